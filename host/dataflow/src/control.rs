//! What the threads of a job tell each other, apart from records.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::thread::Thread;

use anyhow::{Error, anyhow};
use crossbeam_channel::Sender;
use parking_lot::Mutex;
use penstock_core::plan::Plan;
use penstock_operators::{Failure, OnAnswer};
use serde::{Deserialize, Serialize};

/// Of a subtask's broadcast changes, up to a tick.
#[derive(Serialize, Deserialize)]
pub struct Digest {
    pub operator: usize,
    pub tick: u64,
    pub digest: u64,
}

pub struct Control {
    /// Wakes the clock.
    pub bell: Sender<()>,
    pub stop_asked: Arc<AtomicBool>,
    /// A thread has died, so that the others must not wait for it.
    pub aborted: AtomicBool,
    pub has_answers: AtomicBool,
    pub is_committing: AtomicBool,
    /// The earliest processing time at which some subtask needs a tick.
    pub wake_at: AtomicI64,
    /// By operator: whether its broadcast inputs have loaded.
    pub loaded: Vec<AtomicBool>,
    /// By worker: the chunks that it has yet to decode.
    pub backlog: Vec<AtomicUsize>,
    /// What sinks hold in memory for the next checkpoint.
    pub buffered_bytes: AtomicUsize,
    /// The subtasks that have passed on the end of their input.
    pub subtasks_ended: AtomicUsize,
    /// The bits of an `f64`: the share of bounded input that has been read, or NaN.
    pub progress: AtomicU64,
    /// By operator and tick: the first subtask's digest of its broadcast changes, and how many have given theirs.
    digests: Mutex<HashMap<(usize, u64), (u64, usize)>>,
    /// In a follower, digests wait here for the leader to compare them.
    pub unjudged: Option<Mutex<Vec<Digest>>>,
    workers: Mutex<Vec<Thread>>,
    /// With its tick and `seq`.
    failure: Mutex<Option<((u64, u32), Error)>>,
}

impl Control {
    pub fn new(bell: Sender<()>, stop_asked: Arc<AtomicBool>, plan: &Plan, is_follower: bool) -> Control {
        let (operators, workers) = (plan.operators.len(), plan.parallelism);
        Control {
            bell,
            stop_asked,
            aborted: false.into(),
            has_answers: false.into(),
            is_committing: false.into(),
            wake_at: i64::MAX.into(),
            loaded: (0..operators).map(|_| false.into()).collect(),
            backlog: (0..workers).map(|_| 0.into()).collect(),
            buffered_bytes: 0.into(),
            subtasks_ended: 0.into(),
            progress: f64::NAN.to_bits().into(),
            digests: Mutex::default(),
            unjudged: is_follower.then(Mutex::default),
            workers: Mutex::default(),
            failure: Mutex::new(None),
        }
    }

    pub fn ring(&self) {
        _ = self.bell.try_send(());
    }

    /// Sets a flag that the clock watches.
    pub fn raise(&self, flag: &AtomicBool) {
        if !flag.swap(true, SeqCst) {
            self.ring();
        }
    }

    pub fn on_answer(self: &Arc<Control>) -> OnAnswer {
        let control = self.clone();
        Arc::new(move || control.raise(&control.has_answers))
    }

    pub fn lower(&self, flag: &AtomicBool) {
        flag.store(false, SeqCst);
        self.ring();
    }

    /// Fails the job if another subtask had another digest after the same tick.
    pub fn compare(&self, plan: &Plan, own @ Digest { operator, tick, digest }: Digest) {
        if let Some(unjudged) = &self.unjudged {
            return unjudged.lock().push(own);
        }
        let mut digests = self.digests.lock();
        let (first, subtasks) = digests.entry((operator, tick)).or_insert((digest, 0));
        *subtasks += 1;
        if *first != digest {
            let cause = "its subtasks did not handle a broadcast change alike: some failed on it, or wrote other keys";
            self.fail_before(
                tick,
                anyhow!(cause).context(format!("operator `{}` failed", plan.operators[operator].name)),
            );
        }
        if *subtasks == plan.parallelism {
            digests.remove(&(operator, tick));
        }
    }

    /// `abort` will wake it.
    pub fn enlist(&self, worker: Thread) {
        self.workers.lock().push(worker);
    }

    /// For when ticks that have begun can never be finished.
    pub fn abort(&self, error: Error) {
        self.fail_before(0, error);
        self.raise(&self.aborted);
        self.workers.lock().iter().for_each(Thread::unpark);
    }

    pub fn wake(&self, time: i64) {
        if self.wake_at.fetch_min(time, SeqCst) > time {
            self.ring();
        }
    }

    pub fn fail(&self, tick: u64, failure: Failure) {
        self.fail_at((tick, failure.seq), anyhow!(failure.message));
    }

    /// For a failure that lies before all of a tick's records.
    pub fn fail_before(&self, tick: u64, error: Error) {
        self.fail_at((tick, 0), error);
    }

    /// Keeps the failure that comes first in the input, so that a job fails alike at any parallelism.
    pub fn fail_at(&self, place: (u64, u32), error: Error) {
        let mut first = self.failure.lock();
        if first.as_ref().is_none_or(|(first, _)| place < *first) {
            *first = Some((place, error));
        }
        self.ring();
    }

    /// Runs a thread's work. Its error or panic fails the job before anything more is written.
    pub fn guard(&self, who: &str, work: impl FnOnce() -> anyhow::Result<()>) {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("{who} panicked, which is a fault in Penstock"))) {
            self.fail_before(0, error);
        }
    }

    /// The tick and `seq` from which nothing more may be written.
    pub fn failed_at(&self) -> Option<(u64, u32)> {
        self.failure.lock().as_ref().map(|(place, _)| *place)
    }

    pub fn with_failure<T>(&self, read: impl FnOnce((u64, u32), &Error) -> Option<T>) -> Option<T> {
        self.failure.lock().as_ref().and_then(|(place, error)| read(*place, error))
    }

    pub fn take_failure(&self) -> Option<Error> {
        self.failure.lock().take().map(|(_, error)| error)
    }
}
