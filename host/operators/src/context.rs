//! What subtasks share.

use std::ops::Deref;
use std::sync::Arc;

use penstock_core::batch::Origin;
use penstock_core::function::{Level, OutputInfo, Role};
use penstock_core::memory::StateMemory;
use penstock_core::metrics::{Count, Metrics};
use penstock_core::plan::Plan;
use penstock_core::schema::Schema;

use crate::emit::Outlet;
use crate::{Load, OpenRequests, Specimens, Taps};

pub type Log = dyn Fn(Level, &str) + Send + Sync;
/// Asks for a tick, because a lookup has been answered.
pub type OnAnswer = Arc<dyn Fn() + Send + Sync>;

/// What lasts from one attempt at a job to the next, and across swaps.
pub struct Surroundings {
    pub metrics: Metrics,
    pub log: Box<Log>,
    pub memory: Arc<StateMemory>,
    pub requests: Arc<OpenRequests>,
    pub taps: Taps,
    pub specimens: Specimens,
}

impl Surroundings {
    pub fn new(plan: &Plan, memory: StateMemory, log: Box<Log>, requests: Arc<OpenRequests>) -> Surroundings {
        let (metrics, specimens) = (Metrics::new(plan), Specimens::new(plan));
        Surroundings { metrics, log, memory: Arc::new(memory), requests, taps: Taps::default(), specimens }
    }
}

/// One for each attempt, and another from each swap on.
pub struct JobContext {
    pub surroundings: Arc<Surroundings>,
    pub plan: Arc<Plan>,
    pub is_checkpointed: bool,
    /// These are by operator.
    pub schemas: Vec<Schema>,
    pub loads: Arc<[Load]>,
    pub(crate) wirings: Vec<Wiring>,
    pub on_answer: OnAnswer,
}

/// Where the things go that a function names by index.
pub(crate) struct Wiring {
    /// Subtasks share their encodings, so that comparing two is comparing pointers.
    pub outlets: Vec<Outlet>,
    pub emitted: Vec<Arc<Count>>,
    pub counters: Vec<Arc<Count>>,
}

/// What is the same for every record of a tick.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub tick: u64,
    pub now: i64,
    pub origin: &'a Arc<Origin>,
}

fn wirings(plan: &Plan, metrics: &Metrics) -> Vec<Wiring> {
    let wirings = plan.operators.iter().zip(&metrics.operators).map(|(node, metrics)| {
        let queries = match &node.function.role {
            Role::Lookup { query, .. } => Some(OutputInfo { value: Some(query.clone()), ..OutputInfo::default() }),
            _ => None,
        };
        Wiring {
            outlets: node.function.outputs.iter().cloned().chain(queries).map(Outlet::new).collect(),
            emitted: node.outputs.iter().map(|output| metrics.emitted.of(&output.name)).collect(),
            counters: node.function.counters.iter().map(|name| metrics.counters.of(name)).collect(),
        }
    });
    wirings.collect()
}

impl JobContext {
    /// There are `schemas` if there are checkpoints.
    pub fn new(
        surroundings: Arc<Surroundings>,
        plan: Arc<Plan>,
        schemas: Option<Vec<Schema>>,
        on_answer: OnAnswer,
    ) -> JobContext {
        let fresh = |node| penstock_state::evolve(&Schema::default(), node, |_, _| {});
        JobContext {
            is_checkpointed: schemas.is_some(),
            schemas: schemas.unwrap_or_else(|| plan.operators.iter().map(fresh).collect()),
            loads: plan.operators.iter().map(|_| Load::default()).collect(),
            wirings: wirings(&plan, &surroundings.metrics),
            surroundings,
            plan,
            on_answer,
        }
    }

    pub fn swapped(&self, plan: Arc<Plan>, schemas: Vec<Schema>) -> JobContext {
        let next = JobContext::new(self.surroundings.clone(), plan, Some(schemas), self.on_answer.clone());
        JobContext { loads: self.loads.clone(), ..next }
    }
}

impl Deref for JobContext {
    type Target = Surroundings;

    fn deref(&self) -> &Surroundings {
        &self.surroundings
    }
}
