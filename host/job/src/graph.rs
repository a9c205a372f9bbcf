//! Which node feeds which, from names alone.

use std::collections::BTreeSet;

use penstock_core::plan::Port;
use penstock_core::text::{excerpt, suggestion};

use crate::report::{At, Place, Report};
use crate::spec::JobSpec;

/// The output that has a node's dead letters.
pub const ERRORS: &str = "errors";

/// Indexes are into the job file's own lists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Node {
    Source(usize),
    Operator(usize),
    Sink(usize),
}

pub struct Wire {
    /// None if the name is wrong, which has been reported.
    pub from: Option<Node>,
    /// Empty for the main output.
    pub output: String,
    pub to: Node,
    pub port: Port,
    pub case: Option<At<String>>,
    pub name: At<String>,
}

pub struct Graph {
    pub wires: Vec<Wire>,
    /// Operators, each after all that feed it. Those in or behind a cycle are left out.
    pub order: Vec<usize>,
}

impl Graph {
    pub fn new(job: &JobSpec<'_>, report: &Report) -> Graph {
        let sources = job.sources.iter().enumerate().map(|(index, it)| (it.table.name, Node::Source(index)));
        let operators = job.operators.iter().enumerate().map(|(index, it)| (it.table.name, Node::Operator(index)));
        let producers: Vec<_> = sources.chain(operators).collect();
        let mut wires = Vec::<Wire>::new();
        let mut connect = |name: &At<String>, to: Node, port: Port, case: Option<At<String>>| {
            let (node, output) = name.value.split_once('.').unwrap_or((&name.value, ""));
            let from = producers.iter().find(|(known, _)| *known == node).map(|(_, from)| *from).or_else(|| {
                let hint = suggestion(node, producers.iter().map(|(known, _)| *known));
                report.refuse(
                    name.place,
                    format!("there is no source or operator `{}`; {hint}", excerpt(node.as_bytes())),
                )
            });
            if wires.iter().any(|wire| (wire.to, wire.port) == (to, port) && wire.name.value == name.value) {
                return report
                    .error(name.place, format!("`{}` is named twice, which would double its records", name.value));
            }
            wires.push(Wire { from, output: output.to_owned(), to, port, case, name: name.clone() });
        };
        for (index, operator) in job.operators.iter().enumerate() {
            let to = Node::Operator(index);
            operator.input.iter().for_each(|name| connect(name, to, Port::First, None));
            operator.second_input.iter().for_each(|name| connect(name, to, Port::Second, None));
            operator.broadcast.iter().for_each(|(case, name)| connect(name, to, Port::Broadcast, case.clone()));
        }
        for (index, sink) in job.sinks.iter().enumerate() {
            sink.input.iter().for_each(|name| connect(name, Node::Sink(index), Port::First, None));
        }
        let mut graph = Graph { wires, order: Vec::new() };
        graph.sort(job, report);
        graph
    }

    pub fn inputs(&self, node: Node) -> impl Iterator<Item = &Wire> {
        self.wires.iter().filter(move |wire| wire.to == node)
    }

    pub fn readers(&self, node: Node) -> impl Iterator<Item = &Wire> {
        self.wires.iter().filter(move |wire| wire.from == Some(node))
    }

    /// Whether an output may be read. A wrong name elsewhere may have been meant for it.
    pub fn may_be_read(&self, node: Node, output: &str) -> bool {
        self.readers(node).any(|wire| wire.output == output) || self.wires.iter().any(|wire| wire.from.is_none())
    }

    /// The sources behind some wires, along the wires that `follow` allows.
    pub fn sources_behind<'a>(
        &'a self,
        wires: impl Iterator<Item = &'a Wire>,
        follow: impl Fn(&Wire) -> bool,
    ) -> BTreeSet<usize> {
        let (mut open, mut seen, mut sources) = (wires.collect::<Vec<_>>(), BTreeSet::new(), BTreeSet::new());
        while let Some(wire) = open.pop() {
            match wire.from {
                Some(Node::Source(source)) => _ = sources.insert(source),
                Some(node @ Node::Operator(operator)) if seen.insert(operator) => {
                    open.extend(self.inputs(node).filter(|wire| follow(wire)));
                }
                _ => {}
            }
        }
        sources
    }

    fn sort(&mut self, job: &JobSpec<'_>, report: &Report) {
        let feeders = |operator: usize| -> Vec<(usize, Place)> {
            let wires = self.inputs(Node::Operator(operator));
            wires
                .filter_map(
                    |it| if let Some(Node::Operator(from)) = it.from { Some((from, it.name.place)) } else { None },
                )
                .collect()
        };
        let feeders: Vec<_> = (0..job.operators.len()).map(feeders).collect();
        let mut placed = vec![false; feeders.len()];
        let waits_for =
            |placed: &[bool], operator: usize| feeders[operator].iter().copied().find(|(from, _)| !placed[*from]);
        while let Some(ready) = (0..placed.len()).find(|it| !placed[*it] && waits_for(&placed, *it).is_none()) {
            placed[ready] = true;
            self.order.push(ready);
        }
        let mut walked = placed.clone();
        for start in 0..placed.len() {
            let (mut path, mut at) = (Vec::new(), start);
            while let Some((from, place)) = waits_for(&placed, at).filter(|_| !walked[at]) {
                walked[at] = true;
                path.push((at, place));
                at = from;
            }
            if let Some(first) = path.iter().position(|(operator, _)| *operator == at) {
                let cycle = [at].into_iter().chain(path[first..].iter().rev().map(|(operator, _)| *operator));
                let names: Vec<_> = cycle.map(|operator| job.operators[operator].table.name).collect();
                report.error(path[first].1, format!("the job has a cycle: {}", names.join(" → ")));
            }
        }
    }
}
