//! How a job is doing from one second to the next, and what holds it back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::stats::{LookupStats, OperatorStats, Stats};

/// A source that waits for more of its time than this is held back.
const HELD_BACK: f32 = 0.2;
/// A node that is busy for less of its time than this is not the cause.
const BUSY: f32 = 0.3;

/// Rates are for each second, and shares are of the time.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Sample {
    /// In milliseconds since the epoch.
    pub time: i64,
    /// The sources, then the operators, then the sinks.
    #[schema(value_type = Vec<NodeRates>)]
    pub nodes: Arc<[NodeRates]>,
    /// While a source is held back: the busiest operator or sink, if it is busy enough to be the cause.
    pub bottleneck: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeRates {
    pub name: String,
    /// Those read, received or written.
    pub records: f32,
    pub emitted: Vec<OutputRate>,
    pub dead_letters: f32,
    pub late: f32,
    /// The share of its busiest subtask or, if that is more, the share of a lookup's capacity that was in use.
    pub busy: f32,
    pub back_pressure: f32,
    pub subtasks: Vec<SubtaskRates>,
    pub lag: Option<i64>,
    pub watermark: Option<i64>,
    pub state_bytes: i64,
    /// The mean, and a bound on the 99th percentile.
    pub lookup_seconds: Option<[f32; 2]>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OutputRate {
    pub output: String,
    pub records: f32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SubtaskRates {
    pub records: f32,
    pub busy: f32,
}

/// In seconds.
#[derive(Clone, Copy)]
struct Span(f64);

impl Span {
    fn rate(self, old: u64, new: u64) -> f32 {
        (new.saturating_sub(old) as f64 / self.0) as f32
    }

    /// It is rounded, so that an idle job's samples are all the same.
    fn share(self, old: f64, new: f64) -> f32 {
        (((new - old) / self.0).clamp(0.0, 1.0) * 1000.0).round() as f32 / 1000.0
    }

    fn operator(self, (old, new): (&OperatorStats, &OperatorStats)) -> NodeRates {
        let subtasks = old.subtasks.iter().zip(&new.subtasks).map(|(old, new)| SubtaskRates {
            records: self.rate(old.records, new.records),
            busy: self.share(old.busy_seconds, new.busy_seconds).max(self.share(old.wasm_seconds, new.wasm_seconds)),
        });
        let (subtasks, lookups): (Vec<_>, _) = (subtasks.collect(), old.lookups.as_ref().zip(new.lookups.as_ref()));
        let in_use =
            lookups.map_or(0.0, |(old, new)| Span(self.0 * new.capacity as f64).share(old.seconds, new.seconds));
        let emitted = new.emitted.iter().map(|(output, count)| OutputRate {
            output: output.clone(),
            records: self.rate(old.emitted.get(output).copied().unwrap_or(0), *count),
        });
        NodeRates {
            name: new.name.clone(),
            records: subtasks.iter().map(|it| it.records).sum(),
            emitted: emitted.collect(),
            dead_letters: self.rate(old.dead_letters, new.dead_letters),
            late: self.rate(old.late, new.late),
            busy: subtasks.iter().map(|it| it.busy).fold(in_use, f32::max),
            subtasks,
            watermark: new.watermark,
            state_bytes: new.subtasks.iter().map(|it| it.state_bytes).sum(),
            lookup_seconds: lookups.and_then(latency),
            ..NodeRates::default()
        }
    }
}

fn latency((old, new): (&LookupStats, &LookupStats)) -> Option<[f32; 2]> {
    let requests = Some(new.requests.saturating_sub(old.requests) as f64).filter(|count| *count > 0.0)?;
    let (mean, mut buckets) = ((new.seconds - old.seconds) / requests, old.latency.iter().zip(&new.latency));
    let most = buckets.find(|(old, new)| new.requests.saturating_sub(old.requests) as f64 >= 0.99 * requests);
    let bound = most.map(|(_, bucket)| bucket).or(new.latency.last()).map_or(mean, |bucket| bucket.seconds.max(mean));
    Some([mean as f32, bound as f32])
}

impl Sample {
    /// Both are of one process.
    pub fn between(old: &Stats, new: &Stats, seconds: f64, time: i64) -> Sample {
        let span = Span(seconds);
        let sources = old.sources.iter().zip(&new.sources).map(|(old, new)| NodeRates {
            name: new.name.clone(),
            records: span.rate(old.records, new.records),
            dead_letters: span.rate(old.dead_letters, new.dead_letters),
            back_pressure: span.share(old.back_pressure_seconds, new.back_pressure_seconds),
            lag: new.lag,
            ..NodeRates::default()
        });
        let sinks = old.sinks.iter().zip(&new.sinks).map(|(old, new)| NodeRates {
            name: new.name.clone(),
            records: span.rate(old.records, new.records),
            busy: span.share(old.busy_seconds, new.busy_seconds),
            ..NodeRates::default()
        });
        let operators = old.operators.iter().zip(&new.operators).map(|pair| span.operator(pair));
        let nodes: Arc<[_]> = sources.chain(operators).chain(sinks).collect();
        let busiest = nodes.iter().max_by(|a, b| a.busy.total_cmp(&b.busy)).filter(|node| node.busy > BUSY);
        let is_held_back = nodes.iter().any(|node| node.back_pressure > HELD_BACK);
        Sample { time, bottleneck: busiest.filter(|_| is_held_back).map(|node| node.name.clone()), nodes }
    }
}
