//! The timers of one clock.

use std::collections::BTreeSet;

use crate::keyed::{KeyId, KeyedStore};

/// Timers fire in this order, which does not depend on parallelism.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer {
    pub time: i64,
    pub hash: u32,
    pub key: KeyId,
}

/// Each timer pins its key, from when it is set until it is deleted or has fired.
#[derive(Default)]
pub struct Timers {
    armed: BTreeSet<Timer>,
    /// Set by other timers, and kept from firing for now, so that a timer that sets itself again cannot spin.
    held: BTreeSet<Timer>,
}

impl Timers {
    pub fn set(&mut self, timer: Timer, hold: bool, keys: &mut KeyedStore) {
        let (into, other) = if hold { (&mut self.held, &self.armed) } else { (&mut self.armed, &self.held) };
        if !other.contains(&timer) && into.insert(timer) {
            keys.pin(timer.key);
        }
    }

    pub fn delete(&mut self, timer: Timer, keys: &mut KeyedStore) {
        if self.armed.remove(&timer) || self.held.remove(&timer) {
            keys.unpin(timer.key);
        }
    }

    /// Lets the held timers fire.
    #[inline]
    pub fn release(&mut self) {
        while let Some(timer) = self.held.pop_first() {
            self.armed.insert(timer);
        }
    }

    /// Takes the first timer that is due. The caller unpins its key once it has fired, or else puts it back.
    #[inline]
    pub fn pop_due(&mut self, time: i64) -> Option<Timer> {
        if self.next_time()? <= time { self.armed.pop_first() } else { None }
    }

    pub fn put_back(&mut self, timer: Timer) {
        self.armed.insert(timer);
    }

    #[inline]
    pub fn next_time(&self) -> Option<i64> {
        self.armed.first().map(|timer| timer.time)
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }
}
