//! The timers of one clock.

use std::collections::BTreeSet;

use penstock_core::cells::Cell;

use crate::keyed::{KeyId, KeyedStore};

/// Timers fire in this order, which does not depend on parallelism.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer {
    pub time: i64,
    pub hash: u32,
    pub key: KeyId,
}

/// Each timer pins its key, from when it is set until it is deleted or has fired.
pub struct Timers {
    /// That of its cells.
    state: u16,
    armed: BTreeSet<Timer>,
    /// Set by other timers, and kept from firing for now, so that a timer that sets itself again cannot spin.
    held: BTreeSet<Timer>,
}

impl Timers {
    pub fn new(state: u16) -> Timers {
        Timers { state, armed: BTreeSet::new(), held: BTreeSet::new() }
    }

    /// Records that a timer was set, and whether it is held, or else that it is gone.
    fn record(&self, timer: Timer, is_held: Option<bool>, keys: &mut KeyedStore) {
        if keys.journal.is_kept {
            keys.edit(timer.key, |entry, _, journal| {
                self.with_cell(timer, entry.key(), is_held, |it| {
                    journal.record(Cell { is_new: is_held.is_some(), ..it })
                })
            });
        }
    }

    fn with_cell(&self, timer: Timer, key: &[u8], is_held: Option<bool>, each: impl FnOnce(Cell<'_>)) {
        let value = is_held.map(|is_held| if is_held { &[1][..] } else { &[] });
        each(Cell { item: &timer.time.to_be_bytes(), ..Cell::new(timer.hash, key, self.state, value) });
    }

    pub fn load(&mut self, cell: Cell<'_>, keys: &mut KeyedStore) {
        let (time, key) = (cell.item.try_into().map_or(0, i64::from_be_bytes), keys.intern(cell.key, cell.hash));
        keys.pin(key);
        let into = if cell.value == Some(&[1]) { &mut self.held } else { &mut self.armed };
        into.insert(Timer { time, hash: cell.hash, key });
    }

    /// Hands over the timers of some keys, which stay pinned.
    pub fn give_away(&mut self, keys: &KeyedStore, is_leaving: impl Fn(u32) -> bool, mut each: impl FnMut(Cell<'_>)) {
        let armed = self.armed.extract_if(.., |timer| is_leaving(timer.hash)).map(|timer| (timer, false));
        let held = self.held.extract_if(.., |timer| is_leaving(timer.hash)).map(|timer| (timer, true));
        for (timer, is_held) in armed.chain(held).collect::<Vec<_>>() {
            self.with_cell(timer, keys.key(timer.key), Some(is_held), &mut each);
        }
    }

    /// Call it before any timer is set anew, and unpin the key after.
    pub fn fired(&self, timer: Timer, keys: &mut KeyedStore) {
        self.record(timer, None, keys);
    }

    /// Deletes the held timers, and returns how many they were.
    pub fn drop_held(&mut self, keys: &mut KeyedStore) -> usize {
        self.held.clone().into_iter().map(|timer| self.delete(timer, keys)).count()
    }

    pub fn set(&mut self, timer: Timer, hold: bool, keys: &mut KeyedStore) {
        let (into, other) = if hold { (&mut self.held, &self.armed) } else { (&mut self.armed, &self.held) };
        if !other.contains(&timer) && into.insert(timer) {
            keys.pin(timer.key);
            self.record(timer, Some(hold), keys);
        }
    }

    pub fn delete(&mut self, timer: Timer, keys: &mut KeyedStore) {
        if self.armed.remove(&timer) || self.held.remove(&timer) {
            self.record(timer, None, keys);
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

    /// Takes the first timer that is due. The caller says that it has `fired`, or else puts it back.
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
