//! A job: one attempt after another, until it ends or fails for good.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;
use penstock_core::function::Level;
use penstock_core::memory::StateMemory;
use penstock_core::metrics::Metrics;
use penstock_core::plan::Plan;
use penstock_core::recovery::{Checkpoints, is_passing};
use penstock_operators::{Log, Surroundings};
use tokio::runtime::Handle;

use crate::attempt::Attempt;
use crate::control::Control;

const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const RESTARTS: u32 = 12;
/// After an attempt that lasted this long, the count of restarts begins again.
const STEADY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The input ended.
    Finished,
    Stopped,
}

pub struct Checkpointing<'a> {
    pub every: Duration,
    /// Called for each attempt.
    pub open: &'a dyn Fn(&Plan) -> Result<Arc<dyn Checkpoints>>,
}

pub struct Job {
    surroundings: Arc<Surroundings>,
    stop_asked: Arc<AtomicBool>,
    bell: (Sender<()>, Receiver<()>),
    /// That of the latest attempt.
    control: Mutex<Option<Arc<Control>>>,
}

impl Job {
    /// Lookups run on `runtime`.
    pub fn new(plan: Plan, memory: StateMemory, log: Box<Log>, runtime: Handle) -> Job {
        let surroundings = Surroundings { metrics: Metrics::new(&plan), plan, log, memory: Arc::new(memory), runtime };
        Job {
            surroundings: Arc::new(surroundings),
            stop_asked: Arc::default(),
            bell: bounded(1),
            control: Mutex::default(),
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.surroundings.plan
    }

    pub fn metrics(&self) -> &Metrics {
        &self.surroundings.metrics
    }

    /// The share of the input that has been read, where its size is known.
    pub fn progress(&self) -> Option<f64> {
        Some(f64::from_bits(self.control.lock().as_ref()?.progress.load(SeqCst))).filter(|share| !share.is_nan())
    }

    /// Stops reading, and commits what has been read. Timers and open windows do not fire.
    pub fn stop(&self) {
        self.stop_asked.store(true, SeqCst);
        _ = self.bell.0.try_send(());
    }

    pub fn run(&self, checkpointing: Option<Checkpointing<'_>>) -> Result<Ending> {
        let may_restart = checkpointing.is_some() && self.plan().sources.iter().all(|source| source.info.can_replay);
        let mut restarts = 0;
        loop {
            let (started, checkpoints) = (Instant::now(), self.metrics().checkpoints.get());
            let error = match self.attempt(checkpointing.as_ref()) {
                Err(error) if may_restart && is_passing(&error) => error,
                outcome => return outcome,
            };
            if started.elapsed() > STEADY && self.metrics().checkpoints.get() > checkpoints {
                restarts = 0;
            }
            if restarts == RESTARTS {
                return Err(error.context(format!("giving up after {RESTARTS} restarts")));
            }
            let wait = (FIRST_WAIT * (1 << restarts)).min(LONGEST_WAIT);
            restarts += 1;
            (self.surroundings.log)(
                Level::Warn,
                &format!("{error:#}; restarting from the last checkpoint in {wait:?}"),
            );
            let until = Instant::now() + wait;
            while !self.stop_asked.load(SeqCst) && self.bell.1.recv_deadline(until).is_ok() {}
            if self.stop_asked.load(SeqCst) {
                return Err(error);
            }
        }
    }

    fn attempt(&self, checkpointing: Option<&Checkpointing<'_>>) -> Result<Ending> {
        let plan = self.plan();
        let control = Arc::new(Control::new(
            self.bell.0.clone(),
            self.stop_asked.clone(),
            plan.operators.len(),
            plan.parallelism,
        ));
        *self.control.lock() = Some(control.clone());
        self.surroundings.memory.holders.store(0, SeqCst);
        // Without checkpoints, a job that may never end still commits its output as it goes.
        let is_endless = plan.sources.iter().any(|source| source.info.is_endless && !source.broadcast_only);
        let every = checkpointing.map(|it| it.every).or(is_endless.then_some(Duration::from_secs(1)));
        let checkpoints = checkpointing.map(|it| (it.open)(plan)).transpose()?;
        Attempt::new(&self.surroundings, control, checkpoints, every).run(&self.bell.1)
    }
}
