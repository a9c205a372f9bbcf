//! Back-pressure: a source is read only while the bytes that it has in the job stay under a budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_channel::Sender;

const SMALLEST_SLICE: usize = 1 << 10;
const FIRST_SLICE: usize = 16 << 10;
const LARGEST_SLICE: usize = 256 << 10;

pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    slice: AtomicUsize,
    /// Rung when the budget has room again, and when nothing is left in the job.
    bell: Sender<()>,
}

/// Bytes charged to a budget until this is dropped.
#[derive(Default)]
pub struct Credit(Option<(Arc<Budget>, usize)>);

impl Budget {
    pub fn new(limit: usize, bell: Sender<()>) -> Arc<Budget> {
        Arc::new(Budget { limit, used: AtomicUsize::new(0), slice: AtomicUsize::new(FIRST_SLICE), bell })
    }

    pub fn has_room(&self) -> bool {
        self.used.load(Relaxed) < self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn is_unused(&self) -> bool {
        self.used.load(Relaxed) == 0
    }

    /// Never refuses: what is already in the job must be able to move on.
    pub fn charge(self: &Arc<Budget>, bytes: usize) -> Credit {
        if self.used.fetch_add(bytes, Relaxed) + bytes > 4 * self.limit {
            // A function that multiplies its input gets little at a time.
            self.slice.fetch_min(FIRST_SLICE, Relaxed);
        }
        Credit(Some((self.clone(), bytes)))
    }

    /// How much to read next.
    pub fn slice(&self) -> usize {
        self.slice.load(Relaxed)
    }

    /// Called for each slice that has been processed. Growth is slow, since many are in flight before any is known to
    /// multiply.
    pub fn adjust_slice(&self, was_too_large: bool) {
        let next = if was_too_large { self.slice() / 2 } else { self.slice() * 33 / 32 };
        self.slice.store(next.clamp(SMALLEST_SLICE, LARGEST_SLICE), Relaxed);
    }
}

impl Credit {
    /// Charges more bytes to the same budget.
    pub fn more(&self, bytes: usize) -> Credit {
        self.0.as_ref().map_or_else(Credit::default, |(budget, _)| budget.charge(bytes))
    }
}

impl Drop for Credit {
    fn drop(&mut self) {
        if let Some((budget, bytes)) = &self.0 {
            let before = budget.used.fetch_sub(*bytes, Relaxed);
            let after = before - bytes;
            if after == 0 || (after < budget.limit && before >= budget.limit) {
                _ = budget.bell.try_send(());
            }
        }
    }
}
