//! What a running job is asked to do at a cut.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use penstock_core::function::Instance;
use penstock_core::recovery::Checkpoints;
use penstock_operators::{Fork, JobContext};

use crate::notes::Notes;
use crate::topology::StagePlan;

/// Each commits a checkpoint.
pub struct Command {
    /// It takes effect at the tick after the cut.
    pub turn: Option<Turn>,
    /// Runs once the checkpoint is durable and its output published, and before there is another.
    pub then: AfterCommit,
    pub asked: Instant,
}

pub type AfterCommit = Box<dyn FnOnce(&dyn Checkpoints, &Notes) + Send>;

#[derive(Clone)]
pub enum Turn {
    Swap(Arc<Swap>),
    Fork(Arc<Fork>),
}

/// By operator and subtask.
pub type Instances = HashMap<(usize, usize), Box<dyn Instance>>;

pub struct Swap {
    pub job: Arc<JobContext>,
    pub stages: Arc<[StagePlan]>,
    /// Opened before the cut.
    pub instances: Mutex<Instances>,
}

impl Swap {
    pub fn instance(&self, operator: usize, subtask: usize) -> Option<Box<dyn Instance>> {
        self.instances.lock().remove(&(operator, subtask))
    }
}
