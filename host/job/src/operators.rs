//! Checks each operator against its function, and describes its outputs.

use penstock_core::connector::query_values;
use penstock_core::function::{FunctionInfo, OutputInfo, Role};
use penstock_core::plan::{Gate, LookupNode, OperatorNode, Port, Producer, Route, dead_letter_type};
use penstock_core::text::suggestion;
use penstock_row::Type;

use crate::graph::{ERRORS, Node};
use crate::inlets::{Input, Inputs, Routing};
use crate::planner::Planner;
use crate::spec::Operator;
use crate::stream::{Clock, Shape, Stream, check_columns, shapes_of};

const LATE: &str = "late";
/// What `drop` calls the output that has no name.
const MAIN: &str = "main";

/// Checks that the job file gives a function what its kind needs, and nothing that it cannot use.
fn check_kind(spec: &Operator<'_>, info: &FunctionInfo) {
    let (table, has_broadcast) = (&spec.table, info.broadcast_input.is_some());
    let keys = [
        ("second_input", info.second_input.is_some(), true, "a CoMap, CoFlatMap or KeyedCoProcess function"),
        ("second_key_by", info.second_input.is_some(), false, "a CoMap, CoFlatMap or KeyedCoProcess function"),
        ("broadcast", has_broadcast, true, "a BroadcastProcess or KeyedBroadcastProcess function"),
        ("gate", has_broadcast, false, "a function with a broadcast input"),
        ("gate_timeout", has_broadcast, false, "a function with a broadcast input"),
        ("broadcast_in_watermark", has_broadcast, false, "a function with a broadcast input"),
        ("window", info.role == Role::Aggregate, true, "an aggregate function"),
        ("lookup", matches!(info.role, Role::Lookup { .. }), true, "an async function"),
    ];
    for (key, applies, is_needed, kind) in keys {
        if applies && is_needed {
            table.need(key);
        } else if !applies && table.has(key) {
            table.error(key, format!("`{key}` is for {kind}, which `{}` is not", info.name));
        }
    }
    let sets_time = info.outputs.iter().any(|output| output.timed);
    if table.has("disorder") && !sets_time && !table.has("event_time") {
        table.error("disorder", "`disorder` needs an `event_time`, or a function that emits `Timed` records");
    }
    if table.has("event_time") && info.outputs[0].timed {
        table.error("event_time", "the function sets the event time itself");
    }
}

impl Planner<'_> {
    pub fn add_operator(&mut self, index: usize) -> Option<()> {
        let (spec, function, node) =
            (&self.job.operators[index], self.functions[index].as_ref()?, Node::Operator(index));
        let (table, info, operator) = (&spec.table, &function.info, self.plan.operators.len());
        check_kind(spec, info);
        let mut lookup = self.lookup(spec, info);
        let inputs = self.inputs(node, info);
        let routing = self.routing(spec, info, &inputs, lookup.as_ref().map(|lookup| lookup.policy.order));
        let Routing { key, route } = routing.unwrap_or(Routing { key: None, route: Route::Forward });
        if let (Some(lookup), Route::Single) = (&mut lookup, route) {
            lookup.policy.capacity *= self.plan.parallelism;
        }
        let edges = self.edges(spec, operator, &inputs, key.as_ref(), route);
        let has_event_time = self.check_inputs(spec, info, &inputs, key.is_some());

        let is_named = |name: &str| {
            self.graph.readers(node).any(|it| it.output == name) || spec.dropped.iter().any(|it| it.value == name)
        };
        let has_own_late = info.outputs.iter().any(|output| output.name == LATE);
        let has_event_windows = spec.window.is_some_and(|window| !window.processing_time);
        let diverts_late = has_event_windows || (is_named(LATE) && !has_own_late && info.role == Role::Process);
        if diverts_late && has_own_late {
            table.error("window", "the function has a side output `late`, which is the name for late records");
        } else if diverts_late && !has_event_windows && !(key.is_some() && has_event_time) && inputs.is_whole {
            table.error("", format!("`{}.late` needs a keyed input with event time", table.name));
        }
        let late = diverts_late.then(|| OutputInfo { name: LATE.to_owned(), ..OutputInfo::default() });
        let mut outputs: Vec<_> = info.outputs.iter().cloned().chain(late).collect();
        self.check_outputs_lead_somewhere(node, spec, &outputs);

        let data = || inputs.list.iter().filter(|input| input.wire.port != Port::Broadcast).map(|input| &input.stream);
        let stream = |(index, output): (usize, &OutputInfo)| {
            let field = spec.time.field.clone().filter(|_| index == 0);
            let clock =
                (output.timed || field.is_some()).then_some(Clock { field, disorder_ms: spec.time.disorder_ms });
            let keeps_time = has_event_time && !spec.window.is_some_and(|window| window.processing_time);
            let stream = Stream {
                from: Producer::Operator { operator, output: index },
                shapes: output.value.as_ref().map_or_else(|| shapes_of(data()), |ty| vec![Shape::of_rows(ty)]),
                key: output.key.clone(),
                has_event_time: clock.is_some() || keeps_time || !inputs.is_whole,
                clock,
                has_changes: key.is_none() && data().any(|stream| stream.has_changes),
                is_table: key.is_none() && inputs.is_whole && data().all(|stream| stream.is_table),
            };
            (output.name.clone(), stream)
        };
        let mut streams: Vec<_> = outputs.iter().enumerate().map(stream).collect();
        if spec.dead_letters {
            self.check_errors_are_read(node, table);
            if outputs.iter().any(|output| output.name == ERRORS) {
                table.error("on_error", "the function has a side output `errors`, which is the name for dead letters");
            }
            streams.push((
                ERRORS.to_owned(),
                Stream::of_dead_letters(Producer::Operator { operator, output: outputs.len() }),
            ));
            outputs.push(OutputInfo {
                name: ERRORS.to_owned(),
                value: Some(dead_letter_type()),
                ..OutputInfo::default()
            });
        }
        let gate = spec.gate_timeout.zip(self.gates.loads[index].as_ref());
        let planned = OperatorNode {
            name: table.name.to_owned(),
            component: function.component.clone(),
            function: info.clone(),
            params: function.params.clone(),
            limits: spec.limits,
            outputs,
            key,
            diverts_late,
            dead_letters: spec.dead_letters,
            gate: gate.map(|(timeout, sources)| Gate { timeout, sources: sources.iter().copied().collect() }),
            window: spec.window,
            lookup,
        };
        for (source, waits_for) in self.plan.sources.iter_mut().zip(&self.gates.waits_for) {
            source.waits_for.extend(waits_for.contains(&index).then_some(operator));
        }
        self.outputs.push((node, streams));
        self.plan.operators.push(planned);
        self.plan.edges.extend(edges);
        Some(())
    }

    /// Returns whether the operator's records have event time.
    fn check_inputs(&self, spec: &Operator<'_>, info: &FunctionInfo, inputs: &Inputs<'_>, is_keyed: bool) -> bool {
        let data = || inputs.list.iter().filter(|input| input.wire.port != Port::Broadcast);
        let passes_changes = !is_keyed && info.passes_changes();
        for Input { wire, stream, .. } in data() {
            let refuse = |problem: &str| self.report.error(wire.name.place, format!("`{}` {problem}", wire.name.value));
            if stream.has_changes && !passes_changes {
                refuse("has updates and deletes, which only a `broadcast` input can tell from new records");
            } else if stream.is_table
                && !is_keyed
                && info.second_input.is_some()
                && !data().all(|it| it.stream.is_table)
            {
                refuse(
                    "is a table, of which each subtask would see only a part; make it a `broadcast` input, or key both sides",
                );
            }
            if !stream.has_event_time && spec.window.is_some_and(|window| !window.processing_time) {
                refuse("has no event time; give its source an `event_time`, or the window `time = \"processing\"`");
            }
        }
        let is_timed = |input: &Input<'_>| input.stream.has_event_time;
        if is_keyed { data().any(is_timed) } else { data().all(is_timed) }
    }

    fn check_outputs_lead_somewhere(&self, node: Node, spec: &Operator<'_>, outputs: &[OutputInfo]) {
        let (operator, shown) = (spec.table.name, |output: &OutputInfo| {
            if output.name.is_empty() { MAIN } else { &output.name }.to_owned()
        });
        let names: Vec<_> = outputs.iter().map(shown).collect();
        let is_known = |name: &str| (spec.dead_letters && name == ERRORS) || outputs.iter().any(|it| it.name == name);
        let mut has_slip = self.graph.readers(node).any(|wire| !is_known(&wire.output));
        for dropped in spec.dropped.iter().filter(|dropped| !names.contains(&dropped.value)) {
            let hint = suggestion(&dropped.value, names.iter().map(String::as_str));
            let message = format!("`{operator}` has no output `{}`; {hint}", dropped.value);
            self.report.error(
                dropped.place,
                if is_known(&dropped.value) { "dead letters cannot be dropped" } else { &message },
            );
            has_slip = true;
        }
        for (output, name) in outputs.iter().zip(&names).filter(|_| !has_slip) {
            if !self.graph.may_be_read(node, &output.name) && spec.dropped.iter().all(|dropped| dropped.value != *name)
            {
                let full = if output.name.is_empty() { operator.to_owned() } else { format!("{operator}.{name}") };
                let advice = format!("make it the `input` of a sink or operator, or add `drop = [\"{name}\"]`");
                spec.table.error("", format!("the output `{full}` leads nowhere; {advice}"));
            }
        }
    }

    fn lookup(&self, spec: &Operator<'_>, info: &FunctionInfo) -> Option<LookupNode> {
        let (name, Role::Lookup { query, row }) = (spec.lookup.as_ref()?, &info.role) else { return None };
        let Some(index) = self.job.lookups.iter().position(|lookup| lookup.table.name == name) else {
            let hint = suggestion(name, self.job.lookups.iter().map(|lookup| lookup.table.name));
            return spec.table.refuse("lookup", format!("there is no lookup `{name}`; {hint}"));
        };
        let (settings, found) = (&self.job.lookups[index], self.lookups[index].as_ref()?);
        let (given, function) = (query_values(query).len(), &info.name);
        if let Some(wanted) = found.parameters.filter(|wanted| *wanted != given) {
            let what = if settings.table.has("query") {
                format!("the query has {wanted} `?`")
            } else {
                format!("the lookup has {wanted} values")
            };
            settings.table.error("query", format!("{what} to bind, but the function `{function}` gives {given}"));
        }
        let fits = match row {
            Type::Record(_) | Type::Json | Type::Map(_) => {
                found.columns.as_ref().map_or(Ok(()), |it| check_columns(it, row))
            }
            other => Err(format!("a row is read into a struct with a field for each column, not into {other}")),
        };
        if let Err(cause) = fits {
            settings.table.error("query", format!("the query's rows do not fit the function `{function}`: {cause}"));
        }
        Some(LookupNode { name: name.clone(), lookup: found.lookup.clone(), policy: settings.policy })
    }
}
