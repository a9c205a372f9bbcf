//! Decides which sources wait for which operators' broadcast inputs, and refuses a wait that could never end.

use std::collections::BTreeSet;

use penstock_core::plan::Port;

use crate::graph::{Graph, Node, Wire};
use crate::spec::JobSpec;

/// Indexed as in the job file.
pub struct Gates {
    /// By operator: the sources behind its broadcast inputs, if it has a gate.
    pub loads: Vec<Option<BTreeSet<usize>>>,
    /// By source: operators.
    pub waits_for: Vec<Vec<usize>>,
}

fn is_data(wire: &Wire) -> bool {
    wire.port != Port::Broadcast
}

impl Gates {
    pub fn new(job: &JobSpec<'_>, graph: &Graph) -> Gates {
        let inputs =
            |operator: usize, data: bool| graph.inputs(Node::Operator(operator)).filter(move |it| is_data(it) == data);
        let loads = job.operators.iter().enumerate().map(|(operator, spec)| {
            let is_gated = spec.gate_timeout.is_some() && !spec.broadcast.is_empty();
            is_gated.then(|| graph.sources_behind(inputs(operator, false), |_| true))
        });
        let mut gates = Gates { loads: loads.collect(), waits_for: vec![Vec::new(); job.sources.len()] };
        let gated: Vec<_> = (0..job.operators.len()).filter(|operator| gates.loads[*operator].is_some()).collect();
        for &operator in &gated {
            for source in gates.hold(operator, graph.sources_behind(inputs(operator, true), is_data)) {
                let (table, source) = (&job.operators[operator].table, job.sources[source].table.name);
                let cause =
                    format!("its data comes from `{source}`, which must also be read for its broadcast input to load");
                let advice = "give the two their own sources, or set `gate = false`";
                table.error("broadcast", format!("the gate of `{}` could never open: {cause}; {advice}", table.name));
            }
        }
        // An operator upstream may emit from its own broadcast side. That waits too, where it can.
        for &operator in &gated {
            gates.hold(operator, graph.sources_behind(inputs(operator, true), |_| true));
        }
        gates
    }

    /// Makes sources wait for an operator, and returns those that cannot because it waits for them.
    fn hold(&mut self, operator: usize, sources: BTreeSet<usize>) -> Vec<usize> {
        let (mut open, mut needed) = (vec![operator], BTreeSet::new());
        while let Some(next) = open.pop() {
            for source in self.loads[next].iter().flatten().filter(|source| needed.insert(**source)) {
                open.extend(&self.waits_for[*source]);
            }
        }
        for source in sources.difference(&needed) {
            if !self.waits_for[*source].contains(&operator) {
                self.waits_for[*source].push(operator);
            }
        }
        sources.intersection(&needed).copied().collect()
    }
}
