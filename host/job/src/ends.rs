//! The keys of sources, lookups and sinks, and their defaults.

use std::time::Duration;

use penstock_core::batch::TimeFormat;
use penstock_core::connector::{FileFormat, LookupSpec, SinkSpec, SourceSpec};
use penstock_core::limits::LOOKUP_CAPACITY;
use penstock_core::plan::{CachePolicy, LookupOrder, LookupPolicy};
use penstock_formats::check_time_pattern;

use crate::report::At;
use crate::spec::{Time, dead_letters, time};
use crate::table::Table;

pub struct Source<'a> {
    pub table: Table<'a>,
    pub connector: Option<SourceSpec>,
    pub time: Time,
    pub idle_after: Option<Duration>,
    pub change_field: Option<String>,
    pub dead_letters: bool,
}

pub struct Lookup<'a> {
    pub table: Table<'a>,
    pub connector: Option<LookupSpec>,
    pub policy: LookupPolicy,
}

pub struct Sink<'a> {
    pub table: Table<'a>,
    pub connector: Option<SinkSpec>,
    pub input: Vec<At<String>>,
    pub columns: Option<Vec<String>>,
    pub delimiter: Option<u8>,
    pub header: bool,
    pub escape_formulas: bool,
}

fn format(table: &Table<'_>) -> Option<FileFormat> {
    use FileFormat::*;
    table.choice("format", &[("json", Json), ("jsonl", Json), ("csv", Csv), ("tsv", Tsv), ("text", Text)])
}

fn delimiter(table: &Table<'_>) -> Option<u8> {
    match table.text("delimiter")?.as_bytes() {
        [byte] if !b"\"\r\n".contains(byte) => Some(*byte),
        br"\t" => Some(b'\t'),
        _ => table.refuse("delimiter", "`delimiter` must be one ASCII character, and no quote or line break"),
    }
}

fn time_format(table: &Table<'_>) -> Option<TimeFormat> {
    match table.text("time_format")?.as_str() {
        "milliseconds" => Some(TimeFormat::Standard),
        "seconds" => Some(TimeFormat::Seconds),
        pattern => check_time_pattern(pattern).map(|()| TimeFormat::Pattern(pattern.to_owned())).map_or_else(
            |cause| {
                let expected = "\"milliseconds\", \"seconds\" or a pattern such as \"%d/%m/%Y %H:%M:%S\"";
                table.refuse("time_format", format!("`time_format` must be {expected}: {cause}"))
            },
            Some,
        ),
    }
}

pub fn source(table: Table<'_>) -> Source<'_> {
    let url = table.url(table.need("url"));
    let connector = SourceSpec {
        job: String::new(),
        name: table.name.to_owned(),
        url: url.clone().unwrap_or_default(),
        follow: table.flag("follow"),
        poll_every: table.positive_duration("poll_every"),
        time_format: time_format(&table).unwrap_or_default(),
        format: format(&table),
        columns: table.strings("columns"),
        delimiter: delimiter(&table),
        quoted: table.flag("quote").unwrap_or(true),
        files_in_sequence: table.flag("files_in_sequence").unwrap_or(false),
        table: table.text("table"),
        query: table.text("query"),
        primary_key: table.strings("primary_key"),
        capture: table.flag("capture").unwrap_or(true),
        resnapshot: table.flag("resnapshot").unwrap_or(false),
        topic_pattern: table.text("topic_pattern"),
        start: table.text("start"),
        group: table.text("group"),
        metadata: table.text("metadata"),
        is_debezium: table.choice("envelope", &[("none", false), ("debezium", true)]).unwrap_or(false),
        settings: table.pairs("settings"),
        idle_after: table.positive_duration("idle_after"),
        has_event_time: table.has("event_time"),
        has_change_field: table.has("change_field"),
        wanted: Vec::new(),
        is_broadcast: false,
    };
    let source = Source {
        idle_after: connector.idle_after,
        connector: url.map(|_| connector),
        time: time(&table),
        change_field: table.text("change_field"),
        dead_letters: dead_letters(&table),
        table,
    };
    source.table.refuse_unknown_keys();
    source
}

pub fn lookup(table: Table<'_>) -> Lookup<'_> {
    use LookupOrder::*;
    let cache = |cache: &Table<'_>| {
        let entries = cache.number("entries", 1..=10_000_000).unwrap_or(10_000);
        Some(CachePolicy { entries, ttl: cache.positive_duration(cache.need("ttl"))? })
    };
    let policy = LookupPolicy {
        order: table
            .choice("order", &[("ordered", Ordered), ("unordered", Unordered), ("per-key", PerKey)])
            .unwrap_or(Ordered),
        capacity: table.number("capacity", 1..=LOOKUP_CAPACITY).unwrap_or(30),
        timeout: table.positive_duration("timeout").unwrap_or(Duration::from_secs(10)),
        retries: table.number("retries", 0..=1_000_000).unwrap_or(2) as u32,
        retry_delay: table.positive_duration("retry_delay").unwrap_or(Duration::from_millis(100)),
        max_retry_delay: table.positive_duration("max_retry_delay").unwrap_or(Duration::from_secs(5)),
        retry_on_empty: table.flag("retry_on_empty").unwrap_or(false),
        max_outage: table.duration("max_outage").unwrap_or(Duration::from_secs(300)),
        cache: table.within("cache", cache),
    };
    let url = table.url(table.need("url"));
    let connector = LookupSpec {
        name: table.name.to_owned(),
        url: url.clone().unwrap_or_default(),
        query: table.text("query"),
        table: table.text("table"),
        key: table.strings("key"),
        columns: table.strings("columns"),
        headers: table.pairs("headers"),
        timeout: policy.timeout,
        connections: table.number("connections", 1..=1000),
    };
    table.refuse_unknown_keys();
    Lookup { connector: url.map(|_| connector), policy, table }
}

pub fn sink(table: Table<'_>) -> Sink<'_> {
    let url = table.url(table.need("url"));
    let connector = SinkSpec {
        name: table.name.to_owned(),
        url: url.clone().unwrap_or_default(),
        format: format(&table),
        input_format: FileFormat::Json,
        overwrite: table.flag("overwrite").unwrap_or(false),
        columns: table.strings("columns"),
        input_columns: None,
        table: table.text("table"),
        upsert: table.choice("mode", &[("insert", false), ("upsert", true)]).unwrap_or(false),
        primary_key: table.strings("primary_key"),
        key: table.strings("key").unwrap_or_default(),
        headers: table.pairs("headers"),
        at_least_once: table.choice("delivery", &[("exactly-once", false), ("at-least-once", true)]).unwrap_or(false),
        settings: table.pairs("settings"),
    };
    let sink = Sink {
        input: table.names(table.need("input")).unwrap_or_default(),
        columns: connector.columns.clone(),
        connector: url.map(|_| connector),
        delimiter: delimiter(&table),
        header: table.flag("header").unwrap_or(true),
        escape_formulas: table.flag("escape_formulas").unwrap_or(true),
        table,
    };
    sink.table.refuse_unknown_keys();
    sink
}
