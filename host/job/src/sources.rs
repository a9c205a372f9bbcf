//! Checks the sources.

use penstock_core::plan::{Port, Producer, SourceNode};
use penstock_row::Type;

use crate::graph::{ERRORS, Node, Wire};
use crate::inlets::key_fields;
use crate::planner::Planner;
use crate::stream::{Clock, Shape, Stream};

impl Planner<'_> {
    /// The fields that the job reads from a source.
    fn wanted(&self, source: usize) -> Vec<String> {
        let spec = &self.job.sources[source];
        let mut wanted: Vec<_> =
            spec.time.field.iter().map(|field| field.value.clone()).chain(spec.change_field.clone()).collect();
        for wire in self.graph.readers(Node::Source(source)).filter(|wire| wire.output.is_empty()) {
            match wire.to {
                Node::Operator(operator) => {
                    let ty = self.functions[operator]
                        .as_ref()
                        .and_then(|function| self.input_type(wire, &function.info).ok());
                    wanted.extend(ty.iter().flat_map(|(_, ty)| Type::fields(ty)).map(|field| field.name.clone()));
                    let key = key_fields(&self.job.operators[operator], wire.port);
                    wanted.extend(key.into_iter().flat_map(|fields| fields.value.clone()));
                }
                Node::Sink(sink) => wanted.extend(self.job.sinks[sink].columns.iter().flatten().cloned()),
                Node::Source(_) => {}
            }
        }
        wanted.sort();
        wanted.dedup();
        wanted
    }

    pub fn add_sources(&mut self) {
        let wires = || self.graph.wires.iter();
        let is_data = |wire: &Wire| wire.port != Port::Broadcast;
        // A table whose dead letters are written is still no reason for the job to go on.
        let leads_on = |wire: &Wire| is_data(wire) && wire.output != ERRORS;
        let into_sinks = wires().filter(|wire| matches!(wire.to, Node::Sink(_)) && leads_on(wire));
        let behind_sinks = self.graph.sources_behind(into_sinks, leads_on);
        let behind_broadcasts = self.graph.sources_behind(wires().filter(|wire| !is_data(wire)), |_| true);
        for (index, spec) in self.job.sources.iter().enumerate() {
            let table = &spec.table;
            if !self.graph.may_be_read(Node::Source(index), "") {
                table.error("", format!("nothing reads the source `{}`", table.name));
            }
            if table.has("disorder") && !table.has("event_time") {
                table.error("disorder", "`disorder` needs an `event_time`");
            }
            let Some(mut connector) = spec.connector.clone() else { continue };
            let is_standard_input = |url: &str| url == "-";
            let mut earlier = self.job.sources[..index].iter().filter_map(|source| source.connector.as_ref());
            if is_standard_input(&connector.url.text) && earlier.any(|other| is_standard_input(&other.url.text)) {
                table.error("url", "only one source can read standard input");
            }
            connector.job.clone_from(&self.plan.name);
            (connector.wanted, connector.is_broadcast) = (self.wanted(index), behind_broadcasts.contains(&index));
            let Some(info) = table.accept(self.resources.source(connector)) else { continue };
            let stream = Stream {
                from: Producer::Source { source: index, output: 0 },
                shapes: vec![Shape {
                    format: info.format.clone(),
                    file_format: info.file_format,
                    columns: info.columns.clone(),
                }],
                key: None,
                has_event_time: spec.time.field.is_some(),
                clock: spec
                    .time
                    .field
                    .clone()
                    .map(|field| Clock { field: Some(field), disorder_ms: spec.time.disorder_ms }),
                has_changes: info.has_changes || spec.change_field.is_some(),
                is_table: info.query.is_some(),
            };
            let mut outputs = vec![(String::new(), stream)];
            if spec.dead_letters {
                self.check_errors_are_read(Node::Source(index), table);
                outputs
                    .push((ERRORS.to_owned(), Stream::of_dead_letters(Producer::Source { source: index, output: 1 })));
            }
            self.outputs.push((Node::Source(index), outputs));
            self.plan.sources.push(SourceNode {
                name: table.name.to_owned(),
                info,
                idle_after: spec.idle_after,
                change_field: spec.change_field.clone(),
                dead_letters: spec.dead_letters,
                broadcast_only: behind_broadcasts.contains(&index) && !behind_sinks.contains(&index),
                waits_for: Vec::new(),
            });
        }
    }
}
