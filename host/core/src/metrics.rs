//! What a running job counts. It goes on counting across swaps and restarts.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::plan::Plan;
use crate::recovery::Committed;
use crate::traffic::Traffic;

const CHECKPOINTS_KEPT: usize = 50;

#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn take(&self) -> u64 {
        self.0.swap(0, Relaxed)
    }
}

/// With when the work that is being measured began.
#[derive(Default)]
pub struct Time(Mutex<(Duration, Option<Instant>)>);

impl Time {
    pub fn add(&self, time: Duration) {
        self.0.lock().0 += time;
    }

    /// For one thread at a time. Work that is stuck counts while it lasts.
    #[inline]
    pub fn measure<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.lock().1 = Some(Instant::now());
        let (result, (total, began)) = (work(), &mut *self.0.lock());
        *total += began.take().map_or(Duration::ZERO, |began| began.elapsed());
        result
    }

    pub(crate) fn take(&self) -> Duration {
        std::mem::take(&mut self.0.lock().0)
    }

    pub fn seconds(&self) -> f64 {
        let (total, began) = *self.0.lock();
        (total + began.map_or(Duration::ZERO, |began| began.elapsed())).as_secs_f64()
    }
}

/// The least `i64` stands for "not known".
pub struct Gauge(AtomicI64);

impl Default for Gauge {
    fn default() -> Gauge {
        Gauge(i64::MIN.into())
    }
}

impl Gauge {
    pub fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    pub(crate) fn take(&self) -> Option<i64> {
        Some(self.0.swap(i64::MIN, Relaxed)).filter(|value| *value != i64::MIN)
    }

    pub fn get(&self) -> Option<i64> {
        Some(self.0.load(Relaxed)).filter(|value| *value != i64::MIN)
    }
}

/// Counts that a function names. Another version takes up those with the same names.
#[derive(Default)]
pub struct Named(Mutex<BTreeMap<String, Arc<Count>>>);

impl Named {
    pub fn of(&self, name: &str) -> Arc<Count> {
        self.0.lock().entry(name.to_owned()).or_default().clone()
    }

    pub(crate) fn take(&self) -> BTreeMap<String, u64> {
        self.0.lock().iter().map(|(name, count)| (name.clone(), count.take())).filter(|it| it.1 > 0).collect()
    }

    pub fn all(&self) -> BTreeMap<String, u64> {
        self.0.lock().iter().map(|(name, count)| (name.clone(), count.get())).collect()
    }
}

#[derive(Default)]
pub struct Latency {
    /// For each bound, and then for all that took longer.
    pub counts: [Count; Latency::BOUNDS.len() + 1],
    pub total: Time,
}

impl Latency {
    /// In seconds.
    pub const BOUNDS: [f64; 12] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0];

    pub fn add(&self, time: Duration) {
        self.counts[Latency::BOUNDS.partition_point(|bound| *bound < time.as_secs_f64())].add(1);
        self.total.add(time);
    }
}

/// Indexed like the plan.
pub struct Metrics {
    pub sources: Vec<SourceMetrics>,
    pub operators: Vec<OperatorMetrics>,
    pub sinks: Vec<SinkMetrics>,
    pub checkpoints: Count,
    /// Each with the time from its cut until it was durable.
    pub recent_checkpoints: Mutex<VecDeque<(Committed, Duration)>>,
}

#[derive(Default)]
pub struct SourceMetrics {
    pub read: Count,
    pub bad_records: Count,
    pub behind: Gauge,
    /// With records to give, and no room for them.
    pub held_back: Time,
}

#[derive(Default)]
pub struct SinkMetrics {
    pub written: Count,
    pub busy: Time,
}

#[derive(Default)]
pub struct SubtaskMetrics {
    /// Broadcast changes are not counted.
    pub received: Count,
    pub busy: Time,
    pub in_wasm: Time,
    /// These two are of what is in memory.
    pub keys: Gauge,
    pub state_bytes: Gauge,
    pub pending_lookups: Gauge,
    pub traffic: Mutex<Traffic>,
}

#[derive(Default)]
pub struct OperatorMetrics {
    pub subtasks: Vec<SubtaskMetrics>,
    pub emitted: Named,
    pub counters: Named,
    pub watermark: Gauge,
    /// 1 while data waits for its broadcast input.
    pub is_gated: Gauge,
    pub late: Count,
    pub dead_letters: Count,
    pub groups_moved: Count,
    /// Each time that a key's state went to disk.
    pub keys_spilled: Count,
    /// Timers that were set while the last ones fired.
    pub unfired_timers: Count,
    pub lookup_latency: Latency,
    pub lookups_timed_out: Count,
    pub lookups_failed: Count,
    pub lookups_cached: Count,
}

fn several<T: Default>(count: usize) -> Vec<T> {
    (0..count).map(|_| T::default()).collect()
}

impl Metrics {
    pub fn new(plan: &Plan) -> Metrics {
        let operator = |_| OperatorMetrics { subtasks: several(plan.parallelism), ..OperatorMetrics::default() };
        Metrics {
            sources: several(plan.sources.len()),
            operators: plan.operators.iter().map(operator).collect(),
            sinks: several(plan.sinks.len()),
            checkpoints: Count::default(),
            recent_checkpoints: Mutex::default(),
        }
    }

    pub fn add_checkpoint(&self, committed: Committed, took: Duration) {
        let mut recent = self.recent_checkpoints.lock();
        recent.truncate(CHECKPOINTS_KEPT - 1);
        recent.push_front((committed, took));
        self.checkpoints.add(1);
    }
}
