//! Sums traffic by domain and window, then looks the domain up in a table.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::files::{Sink, Source};

const WINDOW_S: u64 = 10;
const DISORDER_S: u64 = 10;

type Sums = HashMap<String, i64>;

#[derive(Deserialize)]
struct User {
    domain: String,
    userid: i64,
}

#[derive(Serialize)]
struct Billed<'a> {
    window_start: u64,
    domain: &'a str,
    userid: Option<i64>,
    traffic: i64,
}

pub fn run(inputs: &Path, out: &Path) -> Result<()> {
    let mut table = Source::open(inputs, "user_domain_map.jsonl")?;
    let mut users = HashMap::default();
    while let Some(User { domain, userid }) = table.record()? {
        users.insert(domain, userid);
    }
    let mut logs = Source::open(inputs, "logs.tsv")?;
    let mut sink = Sink::create(out, "out")?;
    let mut close = |(start, sums): (u64, Sums)| {
        sums.iter().try_for_each(|(domain, &traffic)| {
            sink.write(&Billed { window_start: start * 1000, domain, userid: users.get(domain).copied(), traffic })
        })
    };
    let mut windows = BTreeMap::<u64, Sums>::new();
    while let Some(line) = logs.line()? {
        let mut cells = line.split(['\t']);
        let mut cell = || cells.next().context("a line has too few cells");
        let (level, time, _ip, domain, traffic) = (cell()?, cell()?, cell()?, cell()?, cell()?);
        if level != "E" {
            continue;
        }
        let Ok(time) = humantime::parse_rfc3339_weak(time) else { continue };
        let (second, traffic) = (time.duration_since(UNIX_EPOCH)?.as_secs(), traffic.parse::<i64>()?);
        let sums = windows.entry(second - second % WINDOW_S).or_default();
        if let Some(sum) = sums.get_mut(domain) {
            *sum += traffic;
        } else {
            sums.insert(domain.to_owned(), traffic);
        }
        while let Some(oldest) = windows.first_entry().filter(|oldest| oldest.key() + WINDOW_S + DISORDER_S <= second) {
            close(oldest.remove_entry())?;
        }
    }
    windows.into_iter().try_for_each(close)?;
    sink.finish()
}
