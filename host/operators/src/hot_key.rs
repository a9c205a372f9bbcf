//! Names a key that no balance of key groups could make up for.

use penstock_core::metrics::OperatorMetrics;
use penstock_core::plan::OperatorNode;
use penstock_state::shown::show_key;

/// In fair shares of an operator's records.
const TOO_HOT: f64 = 1.3;

/// A subtask's busiest key as JSON, with its share of all the operator's records.
pub fn hot_key(
    node: &OperatorNode,
    OperatorMetrics { subtasks, .. }: &OperatorMetrics,
    subtask: usize,
) -> Option<(String, f64)> {
    let (total, own) = (subtasks.iter().map(|it| it.received.get()).sum::<u64>(), &subtasks[subtask]);
    let traffic = own.traffic.lock();
    let found = traffic.busiest_key().map(|(key, share)| (key, share * own.received.get() as f64 / total as f64));
    let (key, share) = found.filter(|(_, share)| share * subtasks.len() as f64 > TOO_HOT)?;
    Some((show_key(node, key)?, share))
}
