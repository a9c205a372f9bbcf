//! Components, plans and metrics, as a server shows them.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use penstock_core::batch::TimeFormat;
use penstock_core::function::{FunctionInfo, Holds, Role};
use penstock_core::keys::KEY_GROUPS;
use penstock_core::metrics::{Latency, OperatorMetrics, SubtaskMetrics};
use penstock_core::plan::{Consumer, Plan, Port, Producer, Route};
use penstock_core::time::now;
use penstock_dataflow::{Job, hot_key};
use penstock_protocol::messages::{Expected, Planned};
use penstock_protocol::stats::{
    Bucket, GroupLoad, HotKey, KeyLoad, Load, LookupStats, OperatorStats, SinkStats, SourceStats, Stats, SubtaskStats,
};
use penstock_protocol::views::{Checkpoint, Edge, Effect, Example, Function, Outline, ShadowReport};
use penstock_row::Type;
use penstock_state::shown::as_json;

fn output_name(name: &str) -> String {
    if name.is_empty() { "main" } else { name }.to_owned()
}

fn port_name(port: Port) -> String {
    let name = match port {
        Port::First => "input",
        Port::Second => "second_input",
        Port::Broadcast => "broadcast",
    };
    name.to_owned()
}

pub fn function(info: &FunctionInfo) -> Function {
    let inputs = [
        (Port::First, Some(&info.input)),
        (Port::Second, info.second_input.as_ref()),
        (Port::Broadcast, info.broadcast_input.as_ref()),
    ];
    let holds = |holds: &Holds| match holds.types() {
        (Some(key), value) => format!("{} of {key} to {value}", holds.kind()),
        (None, value) => format!("{} of {value}", holds.kind()),
    };
    let kind = match info.role {
        Role::Process => "process",
        Role::Aggregate => "aggregate",
        Role::Lookup { .. } => "lookup",
    };
    let outputs = info.outputs.iter();
    Function {
        name: info.name.clone(),
        kind: kind.to_owned(),
        key: info.key.as_ref().map(Type::to_string),
        inputs: inputs.into_iter().filter_map(|(port, ty)| Some((port_name(port), ty?.to_string()))).collect(),
        outputs: outputs
            .map(|it| (output_name(&it.name), it.value.as_ref().map_or("unchanged".to_owned(), Type::to_string)))
            .collect(),
        params: info.params.fields().iter().map(|field| (field.name.clone(), field.ty.to_string())).collect(),
        states: info.states.iter().map(|state| (state.name.clone(), holds(&state.holds))).collect(),
        counters: info.counters.clone(),
    }
}

/// `ingest` has the `http:` sources.
pub fn planned(plan: &Plan, ingest: &HashMap<String, TimeFormat>, file_user: Option<String>) -> Planned {
    let edges = plan.edges.iter().map(|edge| {
        let (to, port) = match &edge.to {
            Consumer::Operator(inlet) => (&plan.operators[inlet.operator].name, inlet.port),
            Consumer::Sink(sink) => (&plan.sinks[*sink].name, Port::First),
        };
        Edge { from: plan.stream_name(edge.from), to: to.clone(), port: port_name(port) }
    });
    let expected = plan.sources.iter().enumerate().filter_map(|(source, node)| {
        let edges = plan.edges.iter().filter(|edge| edge.from == Producer::Source { source, output: 0 });
        let inlets = edges.filter_map(|edge| edge.inlet()).filter(|it| !plan.operators[it.operator].dead_letters);
        let (types, time_format) =
            (inlets.flat_map(|it| it.view.parts.clone()).collect(), ingest.get(&node.name)?.clone());
        Some((node.name.clone(), Expected { takes_anything: node.dead_letters, types, time_format }))
    });
    let streams = plan.streams().map(|stream| plan.stream_name(stream)).collect();
    Planned {
        outline: Outline { parallelism: plan.parallelism, streams, edges: edges.collect() },
        ingest: expected.collect(),
        file_user,
    }
}

fn lookups(metrics: &OperatorMetrics, capacity: usize) -> LookupStats {
    let Latency { counts, total } = &metrics.lookup_latency;
    let within = |bounds: usize| counts[..bounds].iter().map(|count| count.get()).sum();
    LookupStats {
        pending: metrics.subtasks.iter().filter_map(|it| it.pending_lookups.get()).sum(),
        capacity,
        timed_out: metrics.lookups_timed_out.get(),
        failed: metrics.lookups_failed.get(),
        cached: metrics.lookups_cached.get(),
        latency: (1..)
            .zip(Latency::BOUNDS)
            .map(|(bounds, seconds)| Bucket { seconds, requests: within(bounds) })
            .collect(),
        requests: within(counts.len()),
        seconds: total.seconds(),
    }
}

fn operator(plan: &Plan, index: usize, metrics: &OperatorMetrics) -> OperatorStats {
    let node = &plan.operators[index];
    let askers = if plan.inlets(index).any(|(_, inlet)| inlet.route == Route::Single) { 1 } else { plan.parallelism };
    let subtask = |(subtask, it): (_, &SubtaskMetrics)| SubtaskStats {
        records: it.received.get(),
        busy_seconds: it.busy.seconds(),
        wasm_seconds: it.in_wasm.seconds(),
        keys: it.keys.get().unwrap_or(0),
        state_bytes: it.state_bytes.get().unwrap_or(0),
        hot_key: hot_key(node, metrics, subtask).map(|(key, share)| HotKey { key, share }),
    };
    OperatorStats {
        name: node.name.clone(),
        subtasks: metrics.subtasks.iter().enumerate().map(subtask).collect(),
        emitted: metrics
            .emitted
            .all()
            .iter()
            .map(|(name, count)| (output_name(name), *count))
            .collect::<BTreeMap<_, _>>(),
        counters: metrics.counters.all(),
        watermark: metrics.watermark.get(),
        is_gated: metrics.is_gated.get() == Some(1),
        late: metrics.late.get(),
        dead_letters: metrics.dead_letters.get(),
        key_groups_moved: metrics.groups_moved.get(),
        keys_spilled: metrics.keys_spilled.get(),
        lookups: node.lookup.as_ref().map(|lookup| lookups(metrics, lookup.policy.capacity * askers)),
    }
}

pub fn stats(job: &Job) -> Stats {
    let (plan, metrics) = (job.plan(), job.metrics());
    let sources = plan.sources.iter().zip(&metrics.sources).map(|(node, it)| SourceStats {
        name: node.name.clone(),
        records: it.read.get(),
        dead_letters: it.bad_records.get(),
        lag: it.behind.get(),
        back_pressure_seconds: it.held_back.seconds(),
    });
    let sinks = plan.sinks.iter().zip(&metrics.sinks).map(|(node, it)| SinkStats {
        name: node.name.clone(),
        records: it.written.get(),
        busy_seconds: it.busy.seconds(),
    });
    let recent = metrics.recent_checkpoints.lock().clone();
    Stats {
        sources: sources.collect(),
        operators: metrics.operators.iter().enumerate().map(|(index, it)| operator(&plan, index, it)).collect(),
        sinks: sinks.collect(),
        checkpoints: metrics.checkpoints.get(),
        recent_checkpoints: recent
            .into_iter()
            .map(|(committed, took)| Checkpoint::new(committed, Some(took)))
            .collect(),
        progress: job.progress(),
    }
}

pub fn load(job: &Job, operator: &str) -> Option<Load> {
    const HOT_KEYS: usize = 10;
    let plan = job.plan();
    let (node, metrics) =
        plan.operators.iter().zip(&job.metrics().operators).find(|(node, _)| node.name == operator)?;
    let (ty, all) =
        (node.key.as_ref()?, Vec::from_iter(metrics.subtasks.iter().map(|it| it.traffic.lock().as_of(now()))));
    let total: f64 = all.iter().map(|traffic| traffic.total).sum();
    let (mut groups, mut keys, share) = (Vec::new(), Vec::new(), |records: &f64| (records / total) as f32);
    for (subtask, traffic) in all.iter().enumerate().filter(|_| total > 0.0) {
        groups.extend(traffic.groups.iter().map(|(group, it)| GroupLoad { group: *group, subtask, share: share(it) }));
        keys.extend(traffic.keys.iter().map(|(key, records)| (&key[..], subtask, share(records))));
    }
    groups.sort_by_key(|it| it.group);
    keys.sort_by(|a, b| b.2.total_cmp(&a.2));
    let shown = |(key, subtask, share): (&[u8], _, _)| Some(KeyLoad { key: as_json(key, ty).ok()?, subtask, share });
    Some(Load {
        key_groups: KEY_GROUPS,
        groups,
        keys: keys.into_iter().unique_by(|it| it.0).take(HOT_KEYS).filter_map(shown).collect(),
    })
}

/// The server fills in the component.
pub fn shadow(
    penstock_dataflow::ShadowReport { comparison, share, ended }: penstock_dataflow::ShadowReport,
) -> ShadowReport {
    let examples = comparison.examples.into_iter().map(|example| {
        let [live, candidate] = example.outcomes.map(|(emitted, error)| Effect { emitted, error });
        Example { input: example.input, key: example.key, live, candidate }
    });
    ShadowReport {
        component: String::new(),
        sample: share,
        ended,
        equal: comparison.equal,
        different: comparison.different,
        failed: comparison.failed,
        examples: examples.collect(),
    }
}
