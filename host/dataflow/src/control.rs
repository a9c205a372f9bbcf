//! What the threads of a job tell each other, apart from records.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use penstock_operators::Failure;

pub struct Control {
    /// Wakes the clock.
    pub bell: Sender<()>,
    pub stop_asked: AtomicBool,
    /// A thread has died, so that the others must not wait for it.
    pub aborted: AtomicBool,
    pub has_answers: AtomicBool,
    /// The earliest processing time at which some subtask needs a tick.
    pub wake_at: AtomicI64,
    /// By operator: whether its broadcast inputs have loaded.
    pub loaded: Vec<AtomicBool>,
    /// By worker: the chunks that it has yet to decode.
    pub backlog: Vec<AtomicUsize>,
    /// The subtasks that have passed on the end of their input.
    pub subtasks_ended: AtomicUsize,
    /// The bits of an `f64`: the share of bounded input that has been read, or NaN.
    pub progress: AtomicU64,
    failure: Mutex<Option<(u64, Failure)>>,
}

impl Control {
    pub fn new(bell: Sender<()>, operators: usize, workers: usize) -> Control {
        Control {
            bell,
            stop_asked: false.into(),
            aborted: false.into(),
            has_answers: false.into(),
            wake_at: i64::MAX.into(),
            loaded: (0..operators).map(|_| false.into()).collect(),
            backlog: (0..workers).map(|_| 0.into()).collect(),
            subtasks_ended: 0.into(),
            progress: f64::NAN.to_bits().into(),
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

    pub fn wake(&self, time: i64) {
        if self.wake_at.fetch_min(time, SeqCst) > time {
            self.ring();
        }
    }

    /// Keeps the failure that comes first in the input, so that a job fails alike at any parallelism.
    pub fn fail(&self, tick: u64, failure: Failure) {
        let mut first = self.failure.lock();
        if first.as_ref().is_none_or(|(first_tick, first)| (tick, failure.seq) < (*first_tick, first.seq)) {
            *first = Some((tick, failure));
        }
        self.ring();
    }

    /// For a failure that lies before all of a tick's records.
    pub fn fail_before(&self, tick: u64, message: String) {
        self.fail(tick, Failure { seq: 0, message });
    }

    /// The tick and `seq` from which nothing more may be written.
    pub fn failed_at(&self) -> Option<(u64, u32)> {
        self.failure.lock().as_ref().map(|(tick, failure)| (*tick, failure.seq))
    }

    pub fn take_failure(&self) -> Option<String> {
        self.failure.lock().take().map(|(_, failure)| failure.message)
    }
}
