//! Calibrates and counts readings with a table.

use std::borrow::Cow;
use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::files::{Sink, Source};

#[derive(Deserialize)]
struct Config {
    device: String,
    name: String,
    scale: i64,
    bias: i64,
}

#[derive(Deserialize, Serialize)]
struct Reading<'a> {
    #[serde(borrow)]
    device: Cow<'a, str>,
    seq: i64,
    ts: i64,
    raw: i64,
}

#[derive(Serialize)]
struct Calibrated<'a> {
    device: &'a str,
    seq: i64,
    name: &'a str,
    value: i64,
    count: u64,
}

pub fn run(inputs: &Path, out: &Path) -> Result<()> {
    let mut table = Source::open(inputs, "device_config.jsonl")?;
    let mut devices = HashMap::default();
    while let Some(config) = table.record::<Config>()? {
        devices.insert(config.device.clone(), (config, 0));
    }
    let mut readings = Source::open(inputs, "readings.jsonl")?;
    let (mut known, mut unknown) = (Sink::create(out, "out")?, Sink::create(out, "unknown")?);
    while let Some(reading) = readings.record::<Reading>()? {
        let Some((Config { device, name, scale, bias }, count)) = devices.get_mut(&*reading.device) else {
            unknown.write(&reading)?;
            continue;
        };
        *count += 1;
        let value = reading.raw * *scale + *bias;
        known.write(&Calibrated { device, seq: reading.seq, name, value, count: *count })?;
    }
    known.finish()?;
    unknown.finish()
}
