//! How many records each key group of an operator gets.

use parking_lot::Mutex;
use penstock_core::keys::{KEY_GROUPS, key_group};

/// A sender adds its counts to the operator's once it has this many.
const TALLY: usize = 8192;

/// Senders do the counting, since they see all subtasks' shares of a batch at once, however far behind some are.
#[derive(Default)]
pub struct Load(Mutex<(u64, Vec<u64>)>);

impl Load {
    pub fn add(&self, counts: impl Iterator<Item = u64>) {
        let (records, by_group) = &mut *self.0.lock();
        by_group.resize(KEY_GROUPS, 0);
        by_group.iter_mut().zip(counts).for_each(|(all, more)| (*all, *records) = (*all + more, *records + more));
    }

    /// The counts by group, if they add up to at least `records`. Counting then starts again.
    pub fn take(&self, records: u64) -> Option<Vec<u64>> {
        let mut counted = self.0.lock();
        (counted.0 >= records).then(|| std::mem::take(&mut *counted).1)
    }
}

/// One sender's counts.
#[derive(Default)]
pub struct Tally {
    records: usize,
    by_group: Vec<u32>,
}

impl Tally {
    pub fn count(&mut self, hashes: impl ExactSizeIterator<Item = u32>, load: &Load) {
        self.by_group.resize(KEY_GROUPS, 0);
        self.records += hashes.len();
        hashes.for_each(|hash| self.by_group[key_group(hash)] += 1);
        if self.records >= TALLY {
            self.records = 0;
            load.add(self.by_group.iter_mut().map(|own| std::mem::take(own).into()));
        }
    }
}
