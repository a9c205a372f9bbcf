//! The keys that a subtask has state for.

use std::hint::black_box;

use hashbrown::HashTable;
use penstock_core::cells::{Cell, Journal};
use penstock_row::is_same;
use smallvec::SmallVec;

use crate::cold::Cold;
use crate::converter::Converter;
use crate::entry::Entry;
use crate::kinds::Kinds;

/// Stands for a key until that key has no state and no pins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyId(pub(crate) u32);

/// A subtask's hashes share their high bits, which the table needs to vary.
#[inline]
fn spread(hash: u32) -> u64 {
    let product = u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    product ^ (product >> 32)
}

/// Entries are kept in pages, so that growing never copies them or needs twice the memory.
const PAGE: usize = 1024;

/// An entry, and its place in the index.
const KEY_BYTES: usize = size_of::<Entry>() + 20;

pub struct KeyedStore {
    pub journal: Journal,
    pub(crate) kinds: Kinds,
    pub(crate) converter: Converter,
    pub(crate) cold: Cold,
    /// A bit for each entry whose values are newer than the journal's.
    pub(crate) changed: Vec<u64>,
    /// About the size of those values.
    pub(crate) changed_bytes: usize,
    index: HashTable<(u32, KeyId)>,
    pages: Vec<Box<[Entry; PAGE]>>,
    allocated: u32,
    free: Vec<KeyId>,
    /// Of all entries.
    weight: usize,
}

impl KeyedStore {
    pub(crate) fn new(converter: Converter, journal: Journal, cold: Cold) -> KeyedStore {
        KeyedStore {
            journal,
            kinds: Kinds::default(),
            converter,
            cold,
            changed: Vec::new(),
            changed_bytes: 0,
            index: HashTable::new(),
            pages: Vec::new(),
            allocated: 0,
            free: Vec::new(),
            weight: 0,
        }
    }

    /// About the memory that it uses.
    pub fn bytes(&self) -> usize {
        self.index.len() * KEY_BYTES + self.weight
    }

    /// For any change to an entry that may alter its weight.
    #[inline(always)]
    pub(crate) fn edit<T>(&mut self, id: KeyId, change: impl FnOnce(&mut Entry, &Kinds, &mut Journal) -> T) -> T {
        self.edit_converting(id, |entry, kinds, journal, _| change(entry, kinds, journal))
    }

    #[inline(always)]
    pub(crate) fn edit_converting<T>(
        &mut self,
        id: KeyId,
        change: impl FnOnce(&mut Entry, &Kinds, &mut Journal, &mut Converter) -> T,
    ) -> T {
        let entry = &mut self.pages[id.0 as usize / PAGE][id.0 as usize % PAGE];
        let before = entry.weight();
        let result = change(entry, &self.kinds, &mut self.journal, &mut self.converter);
        self.weight = self.weight + entry.weight() - before;
        result
    }

    #[inline(always)]
    pub(crate) fn mark_changed(&mut self, id: KeyId) {
        let (word, bit) = (id.0 as usize / 64, 1 << (id.0 % 64));
        if self.journal.is_kept && self.changed[word] & bit == 0 {
            self.changed[word] |= bit;
            self.changed_bytes += self.entry(id).slot_bytes().len();
        }
    }

    #[inline]
    pub(crate) fn entry(&self, id: KeyId) -> &Entry {
        &self.pages[id.0 as usize / PAGE][id.0 as usize % PAGE]
    }

    #[inline]
    pub(crate) fn entry_mut(&mut self, id: KeyId) -> &mut Entry {
        &mut self.pages[id.0 as usize / PAGE][id.0 as usize % PAGE]
    }

    /// Guesses the keys' ids from their hashes alone. These tight loops let cache misses overlap, as those of real
    /// lookups do not. It leaves `guesses` empty while the store is small.
    #[inline(never)]
    pub fn prefetch(&self, hashes: impl Iterator<Item = u32>, guesses: &mut Vec<Option<KeyId>>) {
        const FITS_IN_CACHE: usize = 16_384;
        guesses.clear();
        if self.index.len() > FITS_IN_CACHE {
            let places: Vec<_> = hashes.map(|hash| self.index.iter_hash(spread(hash)).next()).collect();
            guesses.extend(places.into_iter().map(|place| place.map(|(_, id)| *id)));
            black_box(guesses.iter().flatten().fold(0, |sum, id| sum ^ self.entry(*id).pins));
        }
    }

    /// As `intern`, with a guess that was made since the last key was forgotten.
    #[inline(always)]
    pub fn intern_guessed(&mut self, key: &[u8], hash: u32, guess: Option<KeyId>) -> KeyId {
        match guess {
            Some(id) if is_same(self.key(id), key) => id,
            _ => self.intern(key, hash),
        }
    }

    /// Finds a key, or adds it with no state.
    #[inline(always)]
    pub fn intern(&mut self, key: &[u8], hash: u32) -> KeyId {
        match self.index.find(spread(hash), |(other, id)| *other == hash && is_same(self.key(*id), key)) {
            Some((_, id)) => *id,
            None => self.add(key, hash),
        }
    }

    /// As `intern`, for a key with a number after it.
    #[inline(always)]
    pub(crate) fn intern_numbered(&mut self, key: &[u8], number: i64, hash: u32) -> KeyId {
        let number = number.to_le_bytes();
        let is_it = |id: KeyId| self.key(id).split_last_chunk().is_some_and(|it| *it.1 == number && is_same(it.0, key));
        match self.index.find(spread(hash), |(other, id)| *other == hash && is_it(*id)) {
            Some((_, id)) => *id,
            None => {
                let mut joined = SmallVec::<u8, 64>::from(key);
                joined.extend_from_slice_copy(&number);
                self.add(&joined, hash)
            }
        }
    }

    #[inline(never)]
    fn add(&mut self, key: &[u8], hash: u32) -> KeyId {
        let id = self.free.pop().unwrap_or_else(|| {
            if self.allocated as usize == self.pages.len() * PAGE {
                self.pages.push(Box::new(std::array::from_fn(|_| Entry::default())));
                self.changed.extend([0; PAGE / 64]);
            }
            self.allocated += 1;
            KeyId(self.allocated - 1)
        });
        let is_cold = self.cold.has_keys();
        self.edit(id, |entry, kinds, _| {
            *entry = Entry::new(key, hash, kinds);
            entry.is_cold = is_cold;
        });
        self.index.insert_unique(spread(hash), (hash, id), |(hash, _)| spread(*hash));
        id
    }

    #[inline]
    pub fn key(&self, id: KeyId) -> &[u8] {
        self.entry(id).key()
    }

    #[inline]
    pub fn hash(&self, id: KeyId) -> u32 {
        self.entry(id).hash
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = KeyId> {
        self.index.iter().map(|(_, id)| *id)
    }

    pub(crate) fn positions(&self) -> usize {
        self.allocated as usize
    }

    /// The key at a position, which wraps round, if one is there.
    pub(crate) fn id_at(&self, position: usize) -> Option<KeyId> {
        let id = KeyId(position.checked_rem(self.allocated as usize)? as u32);
        (!self.entry(id).is_free()).then_some(id)
    }

    #[inline]
    pub fn is_pinned(&self, id: KeyId) -> bool {
        self.entry(id).pins > 0
    }

    pub fn pin(&mut self, id: KeyId) {
        self.entry_mut(id).pins += 1;
    }

    pub fn unpin(&mut self, id: KeyId) {
        self.entry_mut(id).pins -= 1;
        self.forget_if_unused(id);
    }

    #[inline]
    pub(crate) fn forget_if_unused(&mut self, id: KeyId) {
        let entry = self.entry(id);
        if entry.pins == 0 && !entry.has_state() && !entry.is_free() {
            self.forget(id);
        }
    }

    /// Drops a key with the values that it has in memory. Its lists and maps must be empty.
    pub(crate) fn forget(&mut self, id: KeyId) {
        if self.entry(id).is_saved {
            self.edit(id, |entry, kinds, journal| {
                let states = kinds.generation(entry.generation).values.iter();
                states.for_each(|(state, _)| journal.record(Cell::new(entry.hash, entry.key(), *state, None)));
            });
        }
        self.remove(id);
    }

    /// Drops a key from memory, and leaves the checkpoints as they are.
    pub(crate) fn remove(&mut self, id: KeyId) {
        let hash = self.edit(id, |entry, _, _| std::mem::take(entry).hash);
        if let Ok(found) = self.index.find_entry(spread(hash), |(_, other)| *other == id) {
            found.remove();
            self.free.push(id);
        }
    }
}
