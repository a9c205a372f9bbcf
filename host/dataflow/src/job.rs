//! A job: one attempt after another, until it ends or fails for good.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use parking_lot::{Mutex, RwLock};
use penstock_core::memory::StateMemory;
use penstock_core::metrics::Metrics;
use penstock_core::plan::Plan;
use penstock_core::recovery::{Checkpoints, is_passing};
use penstock_operators::{JobContext, Log, Surroundings, Taps};

use crate::attempt::Attempt;
use crate::command::Turn;
use crate::control::Control;
use crate::crew::Crew;
use crate::live::{Leave, Live, not_running};
use crate::pool;
use crate::remote::Followers;
use crate::shadow::Shadow;

pub const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);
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
    /// Called once an attempt has opened its state, sources and sinks.
    pub begun: &'a dyn Fn(),
    /// Gets a fault, and the wait before the next attempt. Returns whether to make one.
    pub retry: &'a dyn Fn(&anyhow::Error, Duration) -> bool,
}

pub struct Job {
    surroundings: Arc<Surroundings>,
    plan: Mutex<Arc<Plan>>,
    stop_asked: Arc<AtomicBool>,
    bell: (Sender<()>, Receiver<()>),
    /// Present while an attempt runs. Its end waits for those who use this.
    live: RwLock<Option<Live>>,
    /// Set while it is not known whether the latest checkpoint has a swap.
    is_in_doubt: AtomicBool,
    /// It lasts for one attempt.
    crew: Mutex<Option<Crew>>,
}

impl Job {
    pub fn new(plan: Plan, memory: StateMemory, log: Box<Log>) -> Job {
        Job {
            surroundings: Arc::new(Surroundings::new(&plan, memory, log, Arc::new(pool::open))),
            plan: Mutex::new(Arc::new(plan)),
            stop_asked: Arc::default(),
            bell: bounded(1),
            live: RwLock::default(),
            is_in_doubt: false.into(),
            crew: Mutex::default(),
        }
    }

    /// It then needs checkpoints, and must not retry.
    pub fn leading(self, crew: Option<Crew>) -> Job {
        Job { crew: Mutex::new(crew), ..self }
    }

    pub fn plan(&self) -> Arc<Plan> {
        self.plan.lock().clone()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.surroundings.metrics
    }

    pub fn taps(&self) -> &Taps {
        &self.surroundings.taps
    }

    fn with_live<T>(&self, act: impl FnOnce(&Live) -> Result<T>) -> Result<T> {
        act(self.live.read().as_ref().ok_or_else(not_running)?)
    }

    /// Returns once a checkpoint holds all that has been read.
    pub fn commit(&self) -> Result<()> {
        self.with_live(|live| live.command(None, |_, _| ()))
    }

    /// Does all that a swap does before its cut. Fails with a `Misfit` or an `Obstacle` if there could be none.
    pub fn check_swap(&self, plan: Plan, leave: &Leave) -> Result<()> {
        self.with_live(|live| live.prepare(plan, leave).map(drop))
    }

    /// Returns once the swap is live and durable. Callers must take turns.
    pub fn swap(&self, plan: Plan, leave: &Leave) -> Result<()> {
        self.with_live(|live| {
            let swap = live.prepare(plan, leave)?;
            self.is_in_doubt.store(true, SeqCst);
            live.command(Some(Turn::Swap(swap.clone())), |_, _| ())?;
            (*self.plan.lock(), *live.job.lock()) = (swap.job.plan.clone(), swap.job.clone());
            self.is_in_doubt.store(false, SeqCst);
            Ok(())
        })
    }

    /// Runs one operator of `plan` beside the live one, for a share of the key groups or else for what is cheap.
    pub fn shadow(&self, plan: Plan, operator: usize, share: Option<f64>) -> Result<Shadow> {
        self.with_live(|live| Shadow::start(live, plan, operator, share))
    }

    /// The share of the input that has been read, where its size is known.
    pub fn progress(&self) -> Option<f64> {
        Some(f64::from_bits(self.live.try_read()?.as_ref()?.control.progress.load(SeqCst)))
            .filter(|share| !share.is_nan())
    }

    /// Stops reading, and commits what has been read. Timers and open windows do not fire.
    pub fn stop(&self) {
        self.stop_asked.store(true, SeqCst);
        _ = self.bell.0.try_send(());
    }

    pub fn run(&self, checkpointing: Option<Checkpointing<'_>>) -> Result<Ending> {
        let can_replay = self.plan().sources.iter().all(|source| source.info.can_replay);
        let mut restarts = 0;
        loop {
            let (started, checkpoints) = (Instant::now(), self.metrics().checkpoints.get());
            let error = match self.attempt(checkpointing.as_ref()) {
                Err(error) if can_replay && is_passing(&error) && !self.is_in_doubt.load(SeqCst) => error,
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
            if !checkpointing.as_ref().is_some_and(|it| (it.retry)(&error, wait)) {
                return Err(error);
            }
            let until = Instant::now() + wait;
            while !self.stop_asked.load(SeqCst) && self.bell.1.recv_deadline(until).is_ok() {}
            if self.stop_asked.load(SeqCst) {
                return Err(error);
            }
        }
    }

    fn attempt(&self, checkpointing: Option<&Checkpointing<'_>>) -> Result<Ending> {
        let plan = self.plan();
        let control = Arc::new(Control::new(self.bell.0.clone(), self.stop_asked.clone(), &plan, false));
        let followers = Arc::new(Followers::greet(self.crew.lock().take(), &plan)?);
        self.surroundings.memory.holders.store(0, SeqCst);
        // Without checkpoints, a job that may never end still commits its output as it goes.
        let is_endless = plan.sources.iter().any(|source| source.info.is_endless && !source.broadcast_only);
        let every = checkpointing.map(|it| it.every).or(is_endless.then_some(CHECKPOINT_EVERY));
        let checkpoints = checkpointing.map(|it| (it.open)(&plan)).transpose()?;
        let schemas = checkpoints.as_ref().map(|it| (0..plan.operators.len()).map(|index| it.schema(index)).collect());
        let job = Arc::new(JobContext::new(self.surroundings.clone(), plan, schemas, control.on_answer()));
        let (commands, received) = unbounded();
        let live = Live {
            job: Mutex::new(job.clone()),
            control: control.clone(),
            checkpoints: checkpoints.clone(),
            commands,
            followers: followers.clone(),
        };
        let outcome = Attempt::new(job, control, checkpoints, every, followers).run(&self.bell.1, received, || {
            *self.live.write() = Some(live);
            checkpointing.inspect(|it| (it.begun)());
        });
        *self.live.write() = None;
        outcome
    }
}
