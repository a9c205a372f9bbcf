//! What a run says at its end.

use std::time::Duration;

use indicatif::HumanCount;
use penstock_core::metrics::{Count, OperatorMetrics, SourceMetrics};
use penstock_core::plan::OperatorNode;
use penstock_core::text::printable;
use penstock_dataflow::{Ending, Job, hot_key};

fn counted(count: &Count, what: &str) -> String {
    format!("{} {what}", HumanCount(count.get()))
}

fn operator(node: &OperatorNode, metrics: &OperatorMetrics) -> String {
    let received: Vec<_> = metrics.subtasks.iter().map(|subtask| subtask.received.get()).collect();
    let total: u64 = received.iter().sum();
    let mut parts = vec![format!("{} in", HumanCount(total))];
    for output in &node.function.outputs {
        parts.push(counted(
            &metrics.emitted.of(&output.name),
            &if output.name.is_empty() { "out".to_owned() } else { format!("to {}", output.name) },
        ));
    }
    let troubles = [
        (&metrics.late, "late"),
        (&metrics.dead_letters, "to errors"),
        (&metrics.groups_moved, "key groups moved"),
        (&metrics.keys_spilled, "spills to disk"),
        (&metrics.lookups_timed_out, "timed out"),
        (&metrics.lookups_failed, "failed"),
        (&metrics.lookups_cached, "from the cache"),
    ];
    parts.extend(troubles.iter().filter(|(count, _)| count.get() > 0).map(|(count, what)| counted(count, what)));
    parts.extend(node.function.counters.iter().map(|name| counted(&metrics.counters.of(name), name)));
    let (busiest, most) = received.iter().enumerate().max_by_key(|(_, count)| **count).unwrap_or((0, &0));
    if node.key.is_some() && total >= 1000 && most * received.len() as u64 > total * 3 / 2 {
        parts.push(format!("{}% on subtask {busiest}", most * 100 / total));
    }
    parts.join(", ")
}

fn hottest(node: &OperatorNode, metrics: &OperatorMetrics) -> Option<(String, f64)> {
    (0..metrics.subtasks.len()).filter_map(|subtask| hot_key(node, metrics, subtask)).max_by(|a, b| a.1.total_cmp(&b.1))
}

pub fn of(job: &Job, ending: Ending, took: Duration) -> String {
    let (plan, metrics) = (job.plan(), job.metrics());
    let operators = || plan.operators.iter().zip(&metrics.operators);
    let sources =
        plan.sources.iter().zip(&metrics.sources).map(|(node, SourceMetrics { read, bad_records: bad, .. })| {
            let bad = (bad.get() > 0).then(|| format!(", {}", counted(bad, "to errors")));
            (&node.name, counted(read, "read") + &bad.unwrap_or_default())
        });
    let sinks = plan.sinks.iter().zip(&metrics.sinks).map(|(node, it)| (&node.name, counted(&it.written, "written")));
    let rows: Vec<_> =
        sources.chain(operators().map(|(node, it)| (&node.name, operator(node, it)))).chain(sinks).collect();
    let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let how = if ending == Ending::Finished { "finished in" } else { "was stopped before the end of its input, after" };
    let checkpoints = match metrics.checkpoints.get() {
        0 => String::new(),
        1 => ", with 1 checkpoint".to_owned(),
        _ => format!(", with {}", counted(&metrics.checkpoints, "checkpoints")),
    };
    let mut lines = vec![format!(
        "{} {how} {:.2} s at parallelism {}{checkpoints}",
        printable(&plan.name),
        took.as_secs_f64(),
        plan.parallelism
    )];
    lines.extend(rows.iter().map(|(name, counts)| format!("  {name:width$}  {counts}")));
    for (node, metrics) in operators().filter(|(_, metrics)| metrics.unfired_timers.get() > 0) {
        let timers = counted(&metrics.unfired_timers, "of its timers");
        lines.push(format!(
            "warn: {}: {timers} did not fire, because they were set after the input had ended",
            node.name
        ));
    }
    for (node, (key, share)) in operators().filter_map(|(node, it)| Some((node, hottest(node, it)?))) {
        let share = share * 100.0;
        lines.push(format!(
            "warn: {}: the key {key} has about {share:.0}% of the records, too many to balance",
            node.name
        ));
    }
    lines.join("\n")
}
