//! Cuts a plan into stages. A stage is a source or an operator that needs an exchange, with all that is chained to it.

use penstock_core::plan::{Consumer, Inlet, Plan, Port, Producer, Route};
use penstock_state::LaneRole;

#[derive(Clone, Copy, PartialEq)]
pub enum Head {
    Source(usize),
    Operator(usize),
}

pub struct StagePlan {
    pub head: Head,
    pub branches: Vec<Branch>,
    /// The stages that this one sends to.
    pub targets: Vec<usize>,
    pub feeds: Vec<Feed>,
    pub lanes: Vec<LaneRole>,
}

/// An edge, as one stage runs it.
pub struct Branch {
    pub edge: usize,
    pub output: usize,
    pub to: Target,
}

pub enum Target {
    Sink(usize),
    Chained(Vec<Branch>),
    /// `port` is an index into the sending stage's `targets`.
    Stage {
        port: usize,
        feed: usize,
    },
}

/// The receiving end of a branch.
pub struct Feed {
    /// The nodes and outputs that its records pass, from the head of their stage. A checkpoint knows it by this.
    pub name: String,
    pub is_broadcast: bool,
    pub first_lane: usize,
    /// More than one behind a lookup, whose subtasks each make their own progress.
    pub lanes: usize,
    /// Whether watermarks begin in the sending stage, so that any of its subtasks speaks for all.
    pub makes_watermarks: bool,
    /// The head of the sending stage.
    pub sender: Head,
}

struct Cutter<'a> {
    plan: &'a Plan,
    stages: Vec<StagePlan>,
    /// By operator: its stage, if it heads one.
    heads: Vec<Option<usize>>,
}

/// Each stage comes after all that feed it.
pub fn stages(plan: &Plan) -> Vec<StagePlan> {
    let stage =
        |head| StagePlan { head, branches: Vec::new(), targets: Vec::new(), feeds: Vec::new(), lanes: Vec::new() };
    let stages = (0..plan.sources.len()).map(Head::Source).map(stage).collect();
    let mut cutter = Cutter { plan, stages, heads: Vec::new() };
    // An operator that needs no exchange runs in every stage that feeds it, so each input keeps its own watermark.
    let mut runs_in: Vec<Vec<usize>> = Vec::new();
    for (operator, node) in plan.operators.iter().enumerate() {
        let mut upstream = Vec::new();
        for (from, _) in plan.inlets(operator) {
            match from {
                Producer::Source { source, .. } => upstream.push(source),
                Producer::Operator { operator, .. } => upstream.extend(&runs_in[operator]),
            }
        }
        upstream.sort_unstable();
        let must_merge = upstream.windows(2).any(|pair| pair[0] == pair[1]);
        let is_head =
            must_merge || node.lookup.is_some() || plan.inlets(operator).any(|(_, it)| it.route != Route::Forward);
        cutter.heads.push(is_head.then_some(cutter.stages.len()));
        if is_head {
            upstream = vec![cutter.stages.len()];
            cutter.stages.push(stage(Head::Operator(operator)));
        }
        runs_in.push(upstream);
    }
    for stage in 0..cutter.stages.len() {
        cutter.stages[stage].branches = cutter.branches(stage, cutter.stages[stage].head, "", false);
    }
    cutter.stages
}

impl Cutter<'_> {
    fn branches(&mut self, stage: usize, node: Head, way: &str, makes_watermarks: bool) -> Vec<Branch> {
        let name = match node {
            Head::Source(source) => &self.plan.sources[source].name,
            Head::Operator(operator) => &self.plan.operators[operator].name,
        };
        let mut branches = Vec::new();
        for (index, edge) in self.plan.edges.iter().enumerate() {
            let output = match edge.from {
                Producer::Source { source, output } if node == Head::Source(source) => output,
                Producer::Operator { operator, output } if node == Head::Operator(operator) => output,
                _ => continue,
            };
            let to = match &edge.to {
                Consumer::Sink(sink) => Target::Sink(*sink),
                Consumer::Operator(inlet) => {
                    let makes_watermarks = makes_watermarks || inlet.view.time.is_some();
                    let way = format!("{way}{name}.{output} {} ", inlet.port as u8);
                    match self.heads[inlet.operator] {
                        Some(target) => self.connect(stage, target, inlet, way, makes_watermarks),
                        None => Target::Chained(self.branches(
                            stage,
                            Head::Operator(inlet.operator),
                            &way,
                            makes_watermarks,
                        )),
                    }
                }
            };
            branches.push(Branch { edge: index, output, to });
        }
        branches
    }

    fn connect(&mut self, from: usize, to: usize, inlet: &Inlet, name: String, makes_watermarks: bool) -> Target {
        let sender = &mut self.stages[from];
        let port = sender.targets.iter().position(|target| *target == to).unwrap_or_else(|| {
            sender.targets.push(to);
            sender.targets.len() - 1
        });
        let sender = sender.head;
        let is_lookup = matches!(sender, Head::Operator(operator) if self.plan.operators[operator].lookup.is_some());
        let (receiver, lanes) = (&mut self.stages[to], if is_lookup { self.plan.parallelism } else { 1 });
        let is_broadcast = inlet.port == Port::Broadcast;
        receiver.feeds.push(Feed {
            name,
            is_broadcast,
            first_lane: receiver.lanes.len(),
            lanes,
            makes_watermarks,
            sender,
        });
        receiver.lanes.extend(vec![LaneRole { in_watermark: inlet.in_watermark, broadcast: is_broadcast }; lanes]);
        Target::Stage { port, feed: receiver.feeds.len() - 1 }
    }
}
