//! What a running job is asked to do at a cut.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use penstock_core::function::Instance;
use penstock_core::plan::Plan;
use penstock_core::recovery::{Checkpoints, Misfit};
use penstock_core::text::indented;
use penstock_operators::{Fork, JobContext};

use crate::notes::Notes;
use crate::topology::{self, StagePlan};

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
type Instances = HashMap<(usize, usize), Box<dyn Instance>>;

pub struct Swap {
    pub job: Arc<JobContext>,
    pub stages: Arc<[StagePlan]>,
    /// Opened before the cut.
    instances: Mutex<Instances>,
}

impl Swap {
    /// For the subtasks of one process. Unless it is forced, it fails if a recent record could not be read.
    pub fn prepare(running: &Plan, job: JobContext, subtasks: Range<usize>, is_forced: bool) -> Result<Arc<Swap>> {
        if let (Err(cause), false) = (job.specimens.check(&job.plan), is_forced) {
            bail!(Misfit(format!("{cause}\n  if no more like it will come, pass `--force`")));
        }
        let mut instances = Instances::new();
        for (index, node) in job.plan.operators.iter().enumerate() {
            for subtask in subtasks.clone().filter(|_| !node.runs_as(&running.operators[index])) {
                let failed = |cause: String| Misfit(format!("`{}` failed to open: {}", node.name, indented(&cause)));
                instances.insert((index, subtask), node.launch(subtask, job.plan.parallelism).map_err(failed)?);
            }
        }
        Ok(Arc::new(Swap {
            stages: topology::stages(&job.plan).into(),
            job: job.into(),
            instances: Mutex::new(instances),
        }))
    }

    pub fn instance(&self, operator: usize, subtask: usize) -> Option<Box<dyn Instance>> {
        self.instances.lock().remove(&(operator, subtask))
    }
}
