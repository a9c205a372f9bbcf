//! What subtasks share.

use std::sync::Arc;

use penstock_core::batch::Origin;
use penstock_core::function::{Level, OutputInfo, Role};
use penstock_core::metrics::Metrics;
use penstock_core::plan::{OperatorNode, Plan};
use tokio::runtime::Handle;

use crate::emit::Outlet;

pub type Log = dyn Fn(Level, &str) + Send + Sync;

/// One for each job.
pub struct JobContext {
    pub plan: Plan,
    pub metrics: Metrics,
    pub log: Box<Log>,
    /// Asks for a tick, because a lookup has been answered.
    pub(crate) on_answer: Box<dyn Fn() + Send + Sync>,
    pub(crate) runtime: Handle,
    /// By operator. Subtasks share their encodings, so that comparing two is comparing pointers.
    pub(crate) outlets: Vec<Vec<Outlet>>,
}

/// What is the same for every record of a tick.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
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
    pub fn new(plan: Plan, log: Box<Log>, on_answer: Box<dyn Fn() + Send + Sync>, runtime: Handle) -> JobContext {
        let outlets = plan.operators.iter().map(outlets).collect();
        JobContext { metrics: Metrics::new(&plan), plan, log, on_answer, runtime, outlets }
    }
}
