//! Takes what one process of a job has counted to the process that answers for all.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::metrics::{Count, Gauge, Metrics, Named, OperatorMetrics, SubtaskMetrics, Time};
use crate::traffic::Traffic;

/// What has changed since the last was taken, each with the index of its meter.
#[derive(Serialize, Deserialize)]
pub struct News(Vec<(usize, Reading)>);

#[derive(Serialize, Deserialize)]
enum Reading {
    Count(u64),
    Time(Duration),
    Gauge(i64),
    Named(BTreeMap<String, u64>),
    Traffic(Traffic),
}

enum Meter<'a> {
    Count(&'a Count),
    Time(&'a Time),
    Gauge(&'a Gauge),
    Named(&'a Named),
    Traffic(&'a Mutex<Traffic>),
}

fn of_subtask(it: &SubtaskMetrics) -> impl Iterator<Item = Meter<'_>> {
    let SubtaskMetrics { received, busy, in_wasm, keys, state_bytes, pending_lookups, traffic } = it;
    let others = [Meter::Count(received), Meter::Time(busy), Meter::Time(in_wasm), Meter::Traffic(traffic)];
    [keys, state_bytes, pending_lookups].map(Meter::Gauge).into_iter().chain(others)
}

fn of_operator(it: &OperatorMetrics) -> impl Iterator<Item = Meter<'_>> {
    let lookups = [&it.lookups_timed_out, &it.lookups_failed, &it.lookups_cached].into_iter();
    let counts = [&it.late, &it.dead_letters, &it.keys_spilled, &it.unfired_timers].into_iter();
    let counts = counts.chain(lookups).chain(&it.lookup_latency.counts).map(Meter::Count);
    let others = [Meter::Named(&it.emitted), Meter::Named(&it.counters), Meter::Time(&it.lookup_latency.total)];
    counts.chain(others).chain(it.subtasks.iter().flat_map(of_subtask))
}

impl Metrics {
    /// Those that any worker moves.
    fn meters(&self) -> impl Iterator<Item = Meter<'_>> {
        let sources = self.sources.iter().flat_map(|it| [&it.read, &it.bad_records].map(Meter::Count));
        sources.chain(self.operators.iter().flat_map(of_operator))
    }

    pub fn take_news(&self) -> News {
        let read = |meter| match meter {
            Meter::Count(count) => Some(count.take()).filter(|count| *count > 0).map(Reading::Count),
            Meter::Time(time) => Some(time.take()).filter(|time| !time.is_zero()).map(Reading::Time),
            Meter::Gauge(gauge) => gauge.take().map(Reading::Gauge),
            Meter::Named(named) => Some(named.take()).filter(|counts| !counts.is_empty()).map(Reading::Named),
            Meter::Traffic(traffic) => traffic.lock().news().map(Reading::Traffic),
        };
        News(self.meters().enumerate().filter_map(|(index, meter)| Some((index, read(meter)?))).collect())
    }

    pub fn hear(&self, news: News) {
        let meters: Vec<_> = self.meters().collect();
        for (index, reading) in news.0 {
            match (meters.get(index), reading) {
                (Some(Meter::Count(count)), Reading::Count(more)) => count.add(more),
                (Some(Meter::Time(time)), Reading::Time(more)) => time.add(more),
                (Some(Meter::Gauge(gauge)), Reading::Gauge(value)) => gauge.set(value),
                (Some(Meter::Named(named)), Reading::Named(more)) => {
                    more.into_iter().for_each(|(name, more)| named.of(&name).add(more));
                }
                (Some(Meter::Traffic(traffic)), Reading::Traffic(now)) => *traffic.lock() = now,
                _ => {}
            }
        }
    }
}
