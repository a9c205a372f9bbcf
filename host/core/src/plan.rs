//! A job that has passed every check, ready to run.

use std::sync::Arc;
use std::time::Duration;

use penstock_row::{Field, Type};
use serde::{Deserialize, Serialize};

use crate::batch::CsvDialect;
use crate::connector::{Lookup, SinkInfo, SourceInfo};
use crate::function::{Component, FunctionInfo, Instance, Launch, Limits, OutputInfo};
use crate::recovery::Node;

pub struct Plan {
    pub name: String,
    /// What a server calls this version of the job. Checkpoints record it.
    pub revision: u64,
    /// Its checkpoints will be thrown away, so a later run may replace the files that it writes.
    pub is_trial: bool,
    /// What lets another process make the same plan, if the job has others.
    pub recipe: Vec<u8>,
    pub parallelism: usize,
    pub checkpoint_every: Option<Duration>,
    /// In bytes, if the job file sets it.
    pub state_memory: Option<usize>,
    pub sources: Vec<SourceNode>,
    /// Each comes after all that feed it.
    pub operators: Vec<OperatorNode>,
    pub sinks: Vec<SinkNode>,
    /// Those into an operator come before those out of it.
    pub edges: Vec<Edge>,
}

pub struct SourceNode {
    pub name: String,
    pub info: SourceInfo,
    pub idle_after: Option<Duration>,
    pub change_field: Option<String>,
    /// Whether bad records go to its second output.
    pub dead_letters: bool,
    /// Whether it feeds broadcast inputs alone, so that the job does not wait for its end.
    pub broadcast_only: bool,
    /// The operators whose gates must open before it is read.
    pub waits_for: Vec<usize>,
}

#[derive(Clone)]
pub struct OperatorNode {
    pub name: String,
    pub component: Arc<dyn Component>,
    /// With the job file's TTLs applied.
    pub function: FunctionInfo,
    pub params: Vec<u8>,
    pub limits: Limits,
    /// The function's outputs, then `late` and `errors` if the operator has them.
    pub outputs: Vec<OutputInfo>,
    pub key: Option<Type>,
    pub diverts_late: bool,
    pub dead_letters: bool,
    pub gate: Option<Gate>,
    pub window: Option<WindowSpec>,
    pub lookup: Option<LookupNode>,
}

#[derive(Clone)]
pub struct Gate {
    pub timeout: Duration,
    /// The sources behind the broadcast inputs.
    pub sources: Vec<usize>,
}

/// Lengths are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowSpec {
    pub shape: WindowShape,
    pub allowed_lateness: i64,
    pub processing_time: bool,
}

/// It is part of the checkpoint format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum WindowShape {
    /// A tumbling window slides by its size.
    Sliding {
        size: i64,
        slide: i64,
        offset: i64,
    },
    Session {
        gap: i64,
    },
}

#[derive(Clone)]
pub struct LookupNode {
    pub name: String,
    pub lookup: Arc<dyn Lookup>,
    pub policy: LookupPolicy,
}

#[derive(Clone, Copy, Debug)]
pub struct LookupPolicy {
    pub order: LookupOrder,
    /// Requests in flight, for each subtask.
    pub capacity: usize,
    /// For all attempts together.
    pub timeout: Duration,
    pub retries: u32,
    pub retry_delay: Duration,
    pub max_retry_delay: Duration,
    pub retry_on_empty: bool,
    /// For how long a record waits for a system that cannot be reached, before its time starts to run.
    pub max_outage: Duration,
    pub cache: Option<CachePolicy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupOrder {
    Ordered,
    Unordered,
    PerKey,
}

#[derive(Clone, Copy, Debug)]
pub struct CachePolicy {
    pub entries: usize,
    pub ttl: Duration,
}

pub struct SinkNode {
    pub name: String,
    pub info: SinkInfo,
    pub format: SinkFormat,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SinkFormat {
    Json,
    Text,
    Csv { dialect: CsvDialect, columns: Vec<String>, header: bool, escape_formulas: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Producer {
    Source { source: usize, output: usize },
    Operator { operator: usize, output: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Port {
    Broadcast,
    First,
    Second,
}

pub struct Edge {
    pub from: Producer,
    pub to: Consumer,
}

pub enum Consumer {
    Operator(Box<Inlet>),
    Sink(usize),
}

/// How an operator takes the records of one edge.
pub struct Inlet {
    pub operator: usize,
    pub port: Port,
    pub route: Route,
    pub view: View,
    /// Whether the edge's watermark counts towards the operator's.
    pub in_watermark: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Forward,
    Rebalance,
    ByKey,
    Broadcast,
    /// Everything goes to one subtask.
    Single,
}

/// What to make of each record: a row for the function, a key and an event time.
#[derive(Clone, Debug)]
pub struct View {
    /// The case of the function's broadcast type that this edge fills.
    pub case: Option<u32>,
    /// Decoded one after another. The function's own type is a prefix of the first.
    pub parts: Vec<Type>,
    pub key: Option<KeyFrom>,
    pub time: Option<Timing>,
}

/// Leads into a view: the index of a part, then of a field at each level.
#[derive(Clone, Debug)]
pub struct FieldPath {
    pub name: String,
    pub indexes: Vec<usize>,
}

#[derive(Clone, Debug)]
pub enum KeyFrom {
    Fields(Vec<FieldPath>),
    Upstream,
}

/// Marks an edge on which event time and watermarks begin.
#[derive(Clone, Debug)]
pub struct Timing {
    /// None where the function upstream has set the time.
    pub field: Option<FieldPath>,
    pub disorder_ms: i64,
}

/// The type of the records of an `errors` output.
pub fn dead_letter_type() -> Type {
    let optional = |ty| Type::Option(Box::new(ty));
    Type::Record(vec![
        Field::new("node", Type::String),
        Field::new("reason", Type::String),
        Field::new("position", optional(Type::String)),
        Field::new("record", optional(Type::String)),
        Field::new("bytes", optional(Type::Bytes)),
    ])
}

impl Plan {
    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        let (sources, operators, sinks) = (0..self.sources.len(), 0..self.operators.len(), 0..self.sinks.len());
        sources.map(Node::Source).chain(operators.map(Node::Operator)).chain(sinks.map(Node::Sink))
    }

    pub fn name_of(&self, node: Node) -> &str {
        match node {
            Node::Source(source) => &self.sources[source].name,
            Node::Operator(operator) => &self.operators[operator].name,
            Node::Sink(sink) => &self.sinks[sink].name,
        }
    }

    /// As a job file names it in an `input`.
    pub fn stream_name(&self, from: Producer) -> String {
        let (node, output) = match from {
            Producer::Source { source, output } => (&self.sources[source].name, ["", "errors"][output]),
            Producer::Operator { operator, output } => {
                (&self.operators[operator].name, self.operators[operator].outputs[output].name.as_str())
            }
        };
        if output.is_empty() { node.clone() } else { format!("{node}.{output}") }
    }

    pub fn streams(&self) -> impl Iterator<Item = Producer> {
        let sources = self.sources.iter().enumerate().flat_map(|(source, node)| {
            (0..=usize::from(node.dead_letters)).map(move |output| Producer::Source { source, output })
        });
        sources.chain(self.operators.iter().enumerate().flat_map(|(operator, node)| {
            (0..node.outputs.len()).map(move |output| Producer::Operator { operator, output })
        }))
    }

    /// Whether a stream leads only to broadcast inputs, through operators that let updates and deletes pass.
    pub fn takes_changes(&self, from: Producer) -> bool {
        let mut open = vec![from];
        for edge in &self.edges {
            let inlet = match edge.inlet() {
                _ if !open.contains(&edge.from) => continue,
                Some(inlet) if inlet.port == Port::Broadcast => continue,
                Some(inlet) if self.operators[inlet.operator].passes_changes() => inlet,
                _ => return false,
            };
            let outputs = 0..self.operators[inlet.operator].function.outputs.len();
            open.extend(outputs.map(|output| Producer::Operator { operator: inlet.operator, output }));
        }
        true
    }

    /// The sources whose records lead to an operator's broadcast inputs.
    pub fn broadcast_sources(&self, operator: usize) -> Vec<usize> {
        let (mut sources, mut behind) = (Vec::new(), Vec::new());
        for (from, inlet) in self.edges.iter().rev().filter_map(|edge| Some((edge.from, edge.inlet()?))) {
            match from {
                _ if (inlet.operator, inlet.port) != (operator, Port::Broadcast)
                    && !behind.contains(&inlet.operator) => {}
                Producer::Source { source, .. } => sources.push(source),
                Producer::Operator { operator, .. } => behind.push(operator),
            }
        }
        sources
    }

    /// The edges into an operator.
    pub fn inlets(&self, operator: usize) -> impl Iterator<Item = (Producer, &Inlet)> {
        let inlets = self.edges.iter().filter_map(|edge| Some((edge.from, edge.inlet()?)));
        inlets.filter(move |(_, inlet)| inlet.operator == operator)
    }
}

impl OperatorNode {
    /// Whether an instance of one would do for the other.
    pub fn runs_as(&self, other: &OperatorNode) -> bool {
        (self.component.digest(), &self.function.name, &self.params, self.limits)
            == (other.component.digest(), &other.function.name, &other.params, other.limits)
    }

    pub fn launch(&self, subtask: usize, subtasks: usize) -> Result<Box<dyn Instance>, String> {
        let OperatorNode { component, function, params, limits, .. } = self;
        component.launch(Launch { function: &function.name, params, limits: *limits, subtask, subtasks })
    }

    fn passes_changes(&self) -> bool {
        self.key.is_none() && self.function.passes_changes()
    }
}

impl Edge {
    pub fn sink(&self) -> Option<usize> {
        if let Consumer::Sink(sink) = self.to { Some(sink) } else { None }
    }

    pub fn inlet(&self) -> Option<&Inlet> {
        match &self.to {
            Consumer::Operator(inlet) => Some(inlet),
            Consumer::Sink(_) => None,
        }
    }
}
