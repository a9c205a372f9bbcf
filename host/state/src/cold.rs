//! Keeps keyed state within the job's memory, by moving keys that have not been used lately to disk.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use penstock_core::cells::{Cell, NEVER};
use penstock_core::memory::{Spill, StateMemory};

use crate::entry::Entry;
use crate::keyed::{KeyId, KeyedStore};

/// The first byte of a name on disk. Then come the hash and the key, and the value is the key's cells.
const STATE: u8 = 0;
/// Then come a time and the name of a key's state, of which something expires then.
const EXPIRY: u8 = 1;

pub struct Cold {
    memory: Arc<StateMemory>,
    disk: Option<Box<dyn Spill>>,
    keys: usize,
    position: usize,
    /// This subtask's parts of the job's totals.
    used: usize,
    unsaved: usize,
    pub spills: u64,
    /// Once the disk or a conversion has failed, state is not to be trusted and the job must stop.
    pub fault: Option<anyhow::Error>,
}

fn state_name(hash: u32, key: &[u8]) -> Vec<u8> {
    [&[STATE][..], &hash.to_be_bytes(), key].concat()
}

fn expiry_name(time: i64, state_name: &[u8]) -> Vec<u8> {
    [&[EXPIRY][..], &time.to_be_bytes(), state_name].concat()
}

fn report(total: &AtomicUsize, reported: &mut usize, now: usize) {
    if now != *reported {
        total.fetch_add(now.wrapping_sub(std::mem::replace(reported, now)), Relaxed);
    }
}

impl Cold {
    pub fn new(memory: Arc<StateMemory>) -> Cold {
        Cold { memory, disk: None, keys: 0, position: 0, used: 0, unsaved: 0, spills: 0, fault: None }
    }

    #[inline]
    pub fn has_keys(&self) -> bool {
        self.keys > 0
    }

    fn with_disk<T: Default>(&mut self, act: impl FnOnce(&mut dyn Spill) -> Result<T>) -> T {
        let outcome = match &mut self.disk {
            Some(disk) => act(disk.as_mut()),
            empty => (self.memory.open_spill)().and_then(|disk| act(empty.insert(disk).as_mut())),
        };
        outcome.map_err(|error| _ = self.fault.get_or_insert(error)).unwrap_or_default()
    }

    /// Spilling starts short of the limit, since it takes a while to find what is cold, and checkpoints need room.
    fn is_over(&self, used: usize) -> bool {
        let room = self.memory.limit / 3 * 2;
        self.memory.used.load(Relaxed) + used > room + self.used
            && used > room / self.memory.holders.load(Relaxed).max(1)
    }
}

impl Drop for Cold {
    fn drop(&mut self) {
        report(&self.memory.used, &mut self.used, 0);
        report(&self.memory.unsaved, &mut self.unsaved, 0);
    }
}

impl KeyedStore {
    /// Looks at up to `count` keys while memory is short, and spills those not used since the last look. The ids of
    /// keys that are not pinned do not survive this.
    pub(crate) fn relieve(&mut self, count: usize) {
        for _ in 0..count {
            if !self.cold.is_over(self.bytes()) || self.cold.fault.is_some() {
                break;
            }
            self.cold.position += 1;
            let Some(id) = self.id_at(self.cold.position) else { continue };
            if !std::mem::take(&mut self.entry_mut(id).is_recent) && self.entry(id).has_state() {
                self.spill(id);
            }
        }
        let (used, unsaved) = (self.bytes(), self.journal.bytes.len() + self.changed_bytes);
        report(&self.cold.memory.used, &mut self.cold.used, used);
        report(&self.cold.memory.unsaved, &mut self.cold.unsaved, unsaved);
    }

    fn spill(&mut self, id: KeyId) {
        self.journal_values(id);
        let (entry, mut cells, mut expiry) = (self.entry(id), Vec::new(), NEVER);
        entry.cells(&self.kinds, |cell| {
            expiry = expiry.min(cell.expiry);
            Cell { key: &[], ..cell }.write(&mut cells);
        });
        let name = state_name(entry.hash, entry.key());
        self.cold.with_disk(|disk| disk.put(&name, &cells));
        if expiry != NEVER {
            self.cold.with_disk(|disk| disk.put(&expiry_name(expiry, &name), &[]));
        }
        self.cold.keys += 1;
        self.cold.spills += 1;
        self.edit(id, |entry, kinds, _| {
            let pins = entry.pins;
            *entry = Entry::new(entry.key(), entry.hash, kinds);
            (entry.pins, entry.is_cold) = (pins, true);
        });
        self.forget_if_unused(id);
    }

    /// Brings a key's state back from the disk.
    pub(crate) fn fetch(&mut self, id: KeyId) {
        self.entry_mut(id).is_cold = false;
        let name = state_name(self.hash(id), self.key(id));
        let Some(cells) = self.cold.with_disk(|disk| disk.take(&name)) else { return };
        self.cold.keys -= 1;
        let mut expiry = NEVER;
        for cell in Cell::all(&cells).map_while(Result::ok) {
            expiry = expiry.min(cell.expiry);
            self.load(id, cell);
        }
        if expiry != NEVER {
            self.cold.with_disk(|disk| disk.take(&expiry_name(expiry, &name)));
        }
    }

    /// Gives ids to keys that are on disk, from their names there after `skipped` bytes.
    fn recall(&mut self, from: &[u8], to: &[u8], skipped: usize, most: usize) -> Vec<KeyId> {
        let names = if self.cold.has_keys() { self.cold.with_disk(|disk| disk.keys(from..to, most)) } else { vec![] };
        let keys = names.iter().filter_map(|name| name.get(skipped..)?.split_first_chunk());
        keys.map(|(hash, key)| self.intern(key, u32::from_be_bytes(*hash))).collect()
    }

    pub(crate) fn recall_within(&mut self, hashes: RangeInclusive<u32>) -> Vec<KeyId> {
        let end = hashes.end().checked_add(1).map_or(vec![EXPIRY], |end| state_name(end, &[]));
        self.recall(&state_name(*hashes.start(), &[]), &end, 1, usize::MAX)
    }

    pub(crate) fn recall_expired(&mut self, now: i64, most: usize) -> Vec<KeyId> {
        self.recall(&[EXPIRY], &expiry_name(now + 1, &[]), 10, most)
    }
}
