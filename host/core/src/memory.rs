//! The memory that a job's keyed state may use, and where the rest goes.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;

/// A sorted store on disk, for one subtask. It is a cache of the checkpoints, and goes with the process.
pub trait Spill: Send {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()>;
    fn take(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>>;
    fn keys(&mut self, range: Range<&[u8]>, most: usize) -> Result<Vec<Vec<u8>>>;
}

pub type SpillOpener = dyn Fn() -> Result<Box<dyn Spill>> + Send + Sync;

/// Shared by all subtasks. Sizes are in bytes.
pub struct StateMemory {
    pub limit: usize,
    pub used: AtomicUsize,
    /// What the next checkpoint will have to hold in memory.
    pub unsaved: AtomicUsize,
    /// The subtasks that have keyed state.
    pub holders: AtomicUsize,
    pub open_spill: Arc<SpillOpener>,
}

impl StateMemory {
    pub fn new(limit: usize, open_spill: Arc<SpillOpener>) -> StateMemory {
        StateMemory { limit, used: 0.into(), unsaved: 0.into(), holders: 0.into(), open_spill }
    }

    /// A checkpoint holds its changes in memory, so one comes early if they are many.
    pub fn has_many_changes(&self) -> bool {
        self.unsaved.load(Relaxed) > (self.limit / 16).max(4 << 20)
    }
}
