//! The server's answers, in words.

use std::collections::BTreeMap;

use indicatif::{HumanBytes, HumanCount};
use penstock_protocol::stats::{OperatorStats, Stats};
use penstock_protocol::views::{
    Action, Changed, Effect, Job, LogLine, Node, RecentError, Revision, ShadowReport, Token,
};
use serde_json::Value;

/// Users' text must not steer a terminal. The escapes are JSON's, so that JSON stays JSON.
pub fn safe(line: &str) -> String {
    line.chars().map(|c| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [_; N] = std::array::from_fn(width);
    let line =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

fn components(components: &BTreeMap<String, String>) -> String {
    components.iter().map(|(operator, component)| format!("{operator} = {component}")).collect::<Vec<_>>().join(", ")
}

fn first_line(text: Option<&String>) -> String {
    text.and_then(|text| text.lines().next()).unwrap_or_default().to_owned()
}

pub fn changed(Changed { name, action, reason, dry_run, revision, components: used, .. }: &Changed) -> String {
    let verb = if *dry_run { "would be" } else { "is" };
    let how = match action {
        Action::Create => "created",
        Action::Swap => "swapped",
        Action::Restart => "restarted",
        Action::Store => "changed for when it runs again",
        Action::None => "unchanged",
    };
    let used = if used.is_empty() { String::new() } else { format!(", {}", components(used)) };
    format!(
        "{name} {verb} {how}: revision {revision}{used}{}",
        reason.as_ref().map(|it| format!(" ({it})")).unwrap_or_default()
    )
}

pub fn jobs(jobs: &[Job]) -> String {
    let rows = jobs.iter().map(|job| {
        let read = job.stats.as_ref().map(|it| HumanCount(it.sources.iter().map(|it| it.records).sum()).to_string());
        let trouble = first_line(job.error.as_ref().or(job.rolled_back.as_ref()));
        [
            job.name.clone(),
            job.state.to_string(),
            job.revision.to_string(),
            read.unwrap_or_default(),
            components(&job.components),
            trouble,
        ]
    });
    table([["JOB", "STATE", "REVISION", "READ", "COMPONENTS", ""].map(str::to_owned)].into_iter().chain(rows))
}

fn operator(it: &OperatorStats) -> String {
    let received = ("in".to_owned(), it.subtasks.iter().map(|subtask| subtask.records).sum());
    let emitted = it
        .emitted
        .iter()
        .map(|(name, count)| (if name == "main" { "out".to_owned() } else { format!("to {name}") }, *count));
    let keys = it.subtasks.iter().map(|subtask| subtask.keys as u64).sum();
    let others = [("late".to_owned(), it.late), ("keys".to_owned(), keys)].into_iter().filter(|(_, count)| *count > 0);
    let counts = [received].into_iter().chain(emitted).chain(others).chain(it.counters.clone());
    let hot = it.subtasks.iter().flat_map(|subtask| &subtask.hot_key);
    let parts = counts.map(|(what, count)| format!("{} {what}", HumanCount(count)));
    let parts = parts.chain(hot.map(|hot| format!("the key {} has {:.0}%", hot.key, hot.share * 100.0)));
    parts.chain(it.is_gated.then(|| "waiting for its broadcast input".to_owned())).collect::<Vec<_>>().join(", ")
}

fn nodes(job: &Job, Stats { sources, operators, sinks, .. }: &Stats) -> String {
    let sources = sources.iter().map(|it| {
        let lag = it.lag.filter(|lag| *lag > 0).map(|lag| format!(", {} behind", HumanCount(lag as u64)));
        [format!("  {}", it.name), String::new(), format!("{} read{}", HumanCount(it.records), lag.unwrap_or_default())]
    });
    let used = |name: &String| job.components.get(name).cloned().unwrap_or_default();
    let operators = operators.iter().map(|it| [format!("  {}", it.name), used(&it.name), operator(it)]);
    let sinks =
        sinks.iter().map(|it| [format!("  {}", it.name), String::new(), format!("{} written", HumanCount(it.records))]);
    table(sources.chain(operators).chain(sinks))
}

pub fn job(job: &Job) -> String {
    let Job { name, state, revision, outline, stats, .. } = job;
    let checkpoint = stats.as_ref().and_then(|stats| stats.recent_checkpoints.first());
    [
        Some(format!("{name} is {state}: revision {revision}, parallelism {}\n", outline.parallelism)),
        Some(stats.as_ref().map_or_else(|| format!("  {}\n", components(&job.components)), |stats| nodes(job, stats))),
        Some(job.nodes.iter().map(|it| format!("node {}: {} of its subtasks\n", it.node, it.subtasks.len())).collect()),
        job.kept.as_ref().map(|reason| format!("{reason}\n")),
        checkpoint.map(|it| format!("checkpoint {} at {}, {}\n", it.number, it.time, HumanBytes(it.bytes))),
        job.rolled_back.as_ref().map(|cause| format!("rolled back: {cause}\n")),
        job.error.as_ref().map(|error| format!("error: {}\n", error.trim_start_matches("error: "))),
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub fn members(nodes: &[Node]) -> String {
    if nodes.is_empty() {
        return "this server is in no cluster".to_owned();
    }
    let rows = nodes
        .iter()
        .map(|it| [it.address.clone(), it.state.clone(), it.version.clone(), it.cores.to_string(), it.jobs.join(", ")]);
    table([["NODE", "STATE", "VERSION", "CORES", "HOLDS"].map(str::to_owned)].into_iter().chain(rows))
}

pub fn history(revisions: &[Revision]) -> String {
    table(revisions.iter().map(|it| {
        [
            it.revision.to_string(),
            it.time.clone(),
            it.cause.clone(),
            components(&it.components),
            first_line(it.detail.as_ref()),
        ]
    }))
}

pub fn tokens(tokens: &[Token]) -> String {
    table(
        tokens
            .iter()
            .map(|it| [it.name.clone(), format!("{:?}", it.scope).to_lowercase(), it.job.clone().unwrap_or_default()]),
    )
}

pub fn log_line(LogLine { time, level, message }: &LogLine) -> String {
    format!("{time} {}: {message}", format!("{level:?}").to_lowercase())
}

pub fn error(RecentError { time, reason, position, record, .. }: &RecentError) -> String {
    let detail =
        |label: &str, text: &Option<String>| text.as_ref().map(|it| format!("\n  {label} {it}")).unwrap_or_default();
    format!("{time} {reason}{}{}", detail("at", position), detail("record:", record))
}

fn effect(Effect { emitted, error }: &Effect) -> String {
    let record = |it: &Value| match it["output"].as_str() {
        Some("main") | None => it["record"].to_string(),
        Some(side) => format!("{} to {side}", it["record"]),
    };
    let parts: Vec<_> = emitted.iter().map(record).chain(error.clone()).collect();
    if parts.is_empty() { "nothing".to_owned() } else { parts.join(", ") }
}

pub fn shadow(ShadowReport { component, sample, ended, equal, different, failed, examples }: &ShadowReport) -> String {
    let [equal, different, failed] = [equal, different, failed].map(|count| HumanCount(*count));
    let share = (sample * 10_000.0).round() / 100.0;
    let mut lines =
        vec![format!("{component} on {share}% of the keys: {equal} equal, {different} different, {failed} failed")];
    lines.extend(ended.iter().map(|cause| format!("ended: {cause}")));
    for example in examples {
        let (live, candidate) = (effect(&example.live), effect(&example.candidate));
        lines.push(format!("{}\n  live:      {live}\n  candidate: {candidate}", example.input));
    }
    lines.join("\n")
}
