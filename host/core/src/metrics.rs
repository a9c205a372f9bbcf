//! What a running job counts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::plan::Plan;

#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Indexed like the plan.
pub struct Metrics {
    pub sources: Vec<Count>,
    /// By source.
    pub bad_records: Vec<Count>,
    pub operators: Vec<OperatorMetrics>,
    pub sinks: Vec<Count>,
    pub checkpoints: Count,
}

#[derive(Default)]
pub struct OperatorMetrics {
    /// Elements received, by subtask. Broadcast changes are not counted.
    pub received: Vec<Count>,
    pub emitted: Vec<Count>,
    pub counters: Vec<Count>,
    pub late: Count,
    pub dead_letters: Count,
    pub groups_moved: Count,
    /// Each time that a key's state went to disk.
    pub keys_spilled: Count,
    /// A key that is more than one subtask's fair share by itself: as JSON, and with its share of the records.
    pub hot_key: Mutex<Option<(String, f64)>>,
    /// Timers that were set while the last ones fired.
    pub unfired_timers: Count,
    pub lookups_timed_out: Count,
    pub lookups_failed: Count,
    pub lookups_cached: Count,
}

impl Metrics {
    pub fn new(plan: &Plan) -> Metrics {
        let counts = |length: usize| (0..length).map(|_| Count::default()).collect();
        let operators = plan.operators.iter().map(|operator| OperatorMetrics {
            received: counts(plan.parallelism),
            emitted: counts(operator.outputs.len()),
            counters: counts(operator.function.counters.len()),
            ..OperatorMetrics::default()
        });
        Metrics {
            sources: counts(plan.sources.len()),
            bad_records: counts(plan.sources.len()),
            checkpoints: Count::default(),
            operators: operators.collect(),
            sinks: counts(plan.sinks.len()),
        }
    }
}
