//! The keys of a job file and of its operators, and their defaults. Nothing here looks beyond one table.

use std::time::Duration;

use penstock_core::connector::Url;
use penstock_core::function::Limits;
use penstock_core::limits::{GUEST_MEMORY_BYTES, GUEST_OUTPUT_BYTES, JOB_NODES, PARALLELISM, WINDOWS_PER_RECORD};
use penstock_core::plan::{Route, WindowShape, WindowSpec};

use crate::document::{Document, Value};
use crate::ends::{Lookup, Sink, Source, lookup, sink, source};
use crate::report::At;
use crate::table::Table;

pub struct JobSpec<'a> {
    pub name: Option<String>,
    pub parallelism: Option<usize>,
    pub state_memory: Option<usize>,
    pub checkpoint_every: Option<Duration>,
    pub sources: Vec<Source<'a>>,
    pub operators: Vec<Operator<'a>>,
    pub lookups: Vec<Lookup<'a>>,
    pub sinks: Vec<Sink<'a>>,
}

pub struct Time {
    pub field: Option<At<String>>,
    pub disorder_ms: i64,
}

/// The case of the function's broadcast type that an input fills, if the job file names one, and the input.
pub type BroadcastInput = (Option<At<String>>, At<String>);

pub struct Operator<'a> {
    pub table: Table<'a>,
    pub component: Option<Url>,
    pub function: Option<String>,
    pub input: Vec<At<String>>,
    pub second_input: Vec<At<String>>,
    pub broadcast: Vec<BroadcastInput>,
    pub key_by: Option<At<Vec<String>>>,
    pub second_key_by: Option<At<Vec<String>>>,
    pub partition: Option<Route>,
    pub gate_timeout: Option<Duration>,
    pub broadcast_in_watermark: bool,
    pub params: Option<Table<'a>>,
    pub ttl: Option<Table<'a>>,
    pub window: Option<WindowSpec>,
    pub lookup: Option<String>,
    pub dropped: Vec<At<String>>,
    pub time: Time,
    pub limits: Limits,
    pub dead_letters: bool,
}

pub fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis() as i64
}

impl<'a> JobSpec<'a> {
    pub fn read(document: &'a Document<'a>) -> JobSpec<'a> {
        let root = Table::root(document);
        let mut names = Vec::new();
        let mut nodes = |kind: &'a str| {
            let Some(tables) = root.table(kind) else { return Vec::new() };
            if names.len() + tables.entries.len() > JOB_NODES {
                root.error(kind, format!("the job has more than {JOB_NODES} sources, operators, lookups and sinks"));
                return Vec::new();
            }
            let nodes: Vec<_> = tables.entries.iter().filter_map(|entry| tables.table(&entry.key)).collect();
            for Table { name, place, .. } in &nodes {
                if name.is_empty() || name.len() > 100 || !name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
                {
                    document.report.error(*place, "a name is 1 to 100 letters, digits, `_` and `-`");
                } else if names.contains(name) {
                    document.report.error(*place, format!("the name `{name}` is used twice"));
                }
                names.push(*name);
            }
            nodes
        };
        let job = JobSpec {
            name: root.text("name"),
            parallelism: root.number("parallelism", 1..=PARALLELISM),
            state_memory: root.size("state_memory", 1 << 50),
            checkpoint_every: root.positive_duration("checkpoint_every"),
            sources: nodes("source").into_iter().map(source).collect(),
            operators: nodes("operator").into_iter().map(operator).collect(),
            lookups: nodes("lookup").into_iter().map(lookup).collect(),
            sinks: nodes("sink").into_iter().map(sink).collect(),
        };
        root.refuse_unknown_keys();
        if job.sources.is_empty() && document.report.is_clean() {
            root.error("source", "the job needs a `[source.NAME]`");
        }
        job
    }
}

pub fn dead_letters(table: &Table<'_>) -> bool {
    table.choice("on_error", &[("fail", false), ("dead-letter", true)]).unwrap_or(false)
}

fn check_paths<'p>(table: &Table<'_>, key: &'static str, mut paths: impl Iterator<Item = &'p String>) {
    if paths.any(|path| path.split('.').any(str::is_empty)) {
        table.error(key, format!("`{key}` needs a field's name, with dots only between names, as in `order.id`"));
    }
}

fn key_fields(table: &Table<'_>, key: &'static str) -> Option<At<Vec<String>>> {
    table.at(key, Table::strings).inspect(|fields| check_paths(table, key, fields.value.iter()))
}

pub fn time(table: &Table<'_>) -> Time {
    let field = table.at("event_time", Table::text);
    check_paths(table, "event_time", field.iter().map(|field| &field.value));
    Time { field, disorder_ms: table.duration("disorder").map_or(0, milliseconds) }
}

fn broadcast(table: &Table<'_>) -> Option<Vec<BroadcastInput>> {
    if !matches!(table.item("broadcast")?.value, Value::Table(_)) {
        return Some(table.names("broadcast")?.into_iter().map(|input| (None, input)).collect());
    }
    let cases = table.table("broadcast")?;
    let inputs = cases.entries.iter().flat_map(|entry| {
        let case = At { value: entry.key.clone(), place: entry.key_place };
        cases.names(&entry.key).into_iter().flatten().map(move |input| (Some(case.clone()), input))
    });
    Some(inputs.collect())
}

fn window(table: &Table<'_>) -> Option<WindowSpec> {
    let length = |key| table.positive_duration(key).map(milliseconds);
    let lengths = ["tumbling", "sliding", "every", "session"];
    let offset = table.duration("offset").map_or(0, milliseconds);
    let allowed_lateness = table.duration("allowed_lateness").map_or(0, milliseconds);
    let processing_time = table.choice("time", &[("event", false), ("processing", true)]).unwrap_or(false);
    let shape = match lengths.map(length) {
        [Some(size), None, None, None] => WindowShape::Sliding { size, slide: size, offset },
        [None, Some(size), Some(slide), None] if slide > size => {
            return table.refuse("every", "`every` is longer than the window, so some records would fall in none");
        }
        [None, Some(size), Some(slide), None] if size / slide > WINDOWS_PER_RECORD => {
            return table.refuse("every", format!("each record would fall in more than {WINDOWS_PER_RECORD} windows"));
        }
        [None, Some(size), Some(slide), None] => WindowShape::Sliding { size, slide, offset },
        [None, None, None, Some(_)] if offset != 0 => return table.refuse("offset", "a session has no `offset`"),
        [None, None, None, Some(gap)] => WindowShape::Session { gap },
        read if read.iter().zip(lengths).any(|(length, key)| length.is_none() && table.has(key)) => return None,
        _ => return table.refuse("", "a window has `tumbling`, or `sliding` with `every`, or `session`"),
    };
    Some(WindowSpec { shape, allowed_lateness, processing_time })
}

fn limits(table: &Table<'_>) -> Option<Limits> {
    let usual = Limits::default();
    Some(Limits {
        memory_bytes: table.size("memory", GUEST_MEMORY_BYTES).unwrap_or(usual.memory_bytes),
        time_per_call: table.positive_duration("time").unwrap_or(usual.time_per_call),
        output_bytes: table.size("output", GUEST_OUTPUT_BYTES).unwrap_or(usual.output_bytes),
    })
}

fn operator(table: Table<'_>) -> Operator<'_> {
    let gate_timeout = table.positive_duration("gate_timeout").unwrap_or(Duration::from_secs(600));
    let operator = Operator {
        component: table.url(table.need("component")),
        function: table.text("function"),
        input: table.names(table.need("input")).unwrap_or_default(),
        second_input: table.names("second_input").unwrap_or_default(),
        broadcast: broadcast(&table).unwrap_or_default(),
        key_by: key_fields(&table, "key_by"),
        second_key_by: key_fields(&table, "second_key_by"),
        partition: table.choice("partition", &[("forward", Route::Forward), ("rebalance", Route::Rebalance)]),
        gate_timeout: table.flag("gate").unwrap_or(true).then_some(gate_timeout),
        broadcast_in_watermark: table.flag("broadcast_in_watermark").unwrap_or(false),
        params: table.table("params"),
        ttl: table.table("ttl"),
        window: table.within("window", window),
        lookup: table.text("lookup"),
        dropped: table.names("drop").unwrap_or_default(),
        time: time(&table),
        dead_letters: dead_letters(&table),
        limits: table.within("limits", limits).unwrap_or_default(),
        table,
    };
    operator.table.refuse_unknown_keys();
    operator
}
