//! One source as the clock sees it, and the thread that reads it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow};
use crossbeam_channel::{Receiver, Sender, bounded};
use penstock_core::connector::{OnCommit, Source, SourceEvent};
use penstock_core::credit::Budget;

/// What each source may have in the job, for each worker.
const BUDGET_PER_WORKER: usize = 8 << 20;

pub fn budget(workers: usize, bell: Sender<()>) -> Arc<Budget> {
    Budget::new(BUDGET_PER_WORKER * workers, bell)
}

pub struct Reader {
    pub budget: Arc<Budget>,
    pub progress: Option<f64>,
    pub caught_up_at: Option<Instant>,
    pub is_idle: bool,
    pub is_loaded: bool,
    pub has_ended: bool,
    /// Before the checkpoint, though the job may have yet to hear it again.
    pub had_ended: bool,
    /// What the chunks since the last cut have said to remember.
    pub journal: Vec<u8>,
    pub on_commit: Option<OnCommit>,
    events: Receiver<Result<SourceEvent>>,
    next: Option<Result<SourceEvent>>,
}

impl Reader {
    /// The thread is never joined, since it may be blocked on input that does not come. There is no source if it
    /// ended before the checkpoint.
    pub fn start(name: &str, mut source: Option<Box<dyn Source>>, workers: usize, bell: Sender<()>) -> Result<Reader> {
        let budget = budget(workers, bell.clone());
        let (sender, events) = bounded(2);
        let had_ended = source.is_none();
        let slices = budget.clone();
        thread::Builder::new().name(format!("read {name}")).spawn(move || {
            loop {
                let event = catch_unwind(AssertUnwindSafe(|| {
                    source.as_mut().map_or(Ok(SourceEvent::Ended), |it| it.next(slices.slice()))
                }));
                let event = event.unwrap_or_else(|_| Err(anyhow!("its reader panicked")));
                let is_last = matches!(event, Ok(SourceEvent::Ended) | Err(_));
                let is_heard = sender.send(event).is_ok();
                _ = bell.try_send(());
                if is_last || !is_heard {
                    return;
                }
            }
        })?;
        let (is_idle, is_loaded, has_ended) = (false, false, false);
        Ok(Reader {
            budget,
            progress: None,
            caught_up_at: None,
            is_idle,
            is_loaded,
            has_ended,
            had_ended,
            journal: vec![],
            on_commit: None,
            events,
            next: None,
        })
    }

    pub fn has_event(&mut self) -> bool {
        if self.next.is_none() {
            self.next = self.events.try_recv().ok();
        }
        self.next.is_some()
    }

    /// The next event, if it has come and, for a chunk, if the budget has room.
    pub fn take_event(&mut self) -> Option<Result<SourceEvent>> {
        self.has_event();
        self.next.take_if(|event| !matches!(event, Ok(SourceEvent::Chunk(_))) || self.budget.has_room())
    }
}
