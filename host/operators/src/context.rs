//! What subtasks share.

use std::ops::Deref;
use std::sync::Arc;

use penstock_core::batch::Origin;
use penstock_core::function::{Level, OutputInfo, Role};
use penstock_core::memory::StateMemory;
use penstock_core::metrics::Metrics;
use penstock_core::plan::{OperatorNode, Plan};
use tokio::runtime::Handle;

use crate::Load;
use crate::emit::Outlet;

pub type Log = dyn Fn(Level, &str) + Send + Sync;

/// What lasts from one attempt at a job to the next.
pub struct Surroundings {
    pub plan: Plan,
    pub metrics: Metrics,
    pub log: Box<Log>,
    pub memory: Arc<StateMemory>,
    /// Lookups run on it.
    pub runtime: Handle,
}

/// One for each attempt.
pub struct JobContext {
    surroundings: Arc<Surroundings>,
    pub is_checkpointed: bool,
    /// By operator.
    pub loads: Vec<Load>,
    /// Asks for a tick, because a lookup has been answered.
    pub(crate) on_answer: Box<dyn Fn() + Send + Sync>,
    /// By operator. Subtasks share their encodings, so that comparing two is comparing pointers.
    pub(crate) outlets: Vec<Vec<Outlet>>,
}

/// What is the same for every record of a tick.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub tick: u64,
    pub now: i64,
    pub origin: &'a Arc<Origin>,
}

fn outlets(node: &OperatorNode) -> Vec<Outlet> {
    let queries = match &node.function.role {
        Role::Lookup { query, .. } => Some(OutputInfo { value: Some(query.clone()), ..OutputInfo::default() }),
        _ => None,
    };
    node.function.outputs.iter().cloned().chain(queries).map(Outlet::new).collect()
}

impl JobContext {
    pub fn new(
        surroundings: Arc<Surroundings>,
        is_checkpointed: bool,
        on_answer: Box<dyn Fn() + Send + Sync>,
    ) -> JobContext {
        let operators = &surroundings.plan.operators;
        let (outlets, loads) = operators.iter().map(|node| (outlets(node), Load::default())).unzip();
        JobContext { surroundings, is_checkpointed, loads, on_answer, outlets }
    }
}

impl Deref for JobContext {
    type Target = Surroundings;

    fn deref(&self) -> &Surroundings {
        &self.surroundings
    }
}
