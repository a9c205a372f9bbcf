//! A running count and sum for each key.

use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::files::{Sink, Source};

#[derive(Deserialize)]
struct Event {
    key: i64,
    value: i64,
}

#[derive(Serialize)]
struct Total {
    key: i64,
    count: u64,
    sum: i64,
    subtask: u32,
}

pub fn run(inputs: &Path, out: &Path) -> Result<()> {
    let mut events = Source::open(inputs, "events.jsonl")?;
    let mut sink = Sink::create(out, "out")?;
    let mut totals = HashMap::<i64, (u64, i64)>::default();
    while let Some(Event { key, value }) = events.record()? {
        let (count, sum) = totals.entry(key).or_default();
        *count += 1;
        *sum += value;
        sink.write(&Total { key, count: *count, sum: *sum, subtask: 0 })?;
    }
    sink.finish()
}
