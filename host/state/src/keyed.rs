//! The keys that a subtask has state for.

use std::hint::black_box;

use hashbrown::HashTable;
use penstock_row::wire::ABSENT;
use penstock_row::{Reader, is_same, overwrite};
use smallvec::SmallVec;

use crate::collections::Collection;

/// Stands for a key until that key has no state and no pins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyId(pub(crate) u32);

/// One cache line, which holds a short key with its small values.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Entry {
    /// The key and its value states, laid out as a slot of a batch. Empty if the entry is free.
    slot_bytes: SmallVec<[u8; 32]>,
    pub more: Option<Box<More>>,
    hash: u32,
    /// How many timers and windows refer to the key.
    pins: u32,
    /// The slot that it had in the last batch that used it.
    pub slot: u32,
}

/// What most keys do without.
#[derive(Default)]
pub(crate) struct More {
    /// By index among all states.
    pub collections: SmallVec<[(u32, Collection); 1]>,
    /// By index among the value states.
    pub value_expiries: SmallVec<[(u32, i64); 1]>,
}

impl Entry {
    #[inline]
    pub fn slot_bytes(&self) -> &[u8] {
        &self.slot_bytes
    }

    /// The key, and a reader at the first value state.
    #[inline]
    fn split(&self) -> (&[u8], Reader<'_>) {
        let mut rest = Reader(&self.slot_bytes);
        (rest.blob().unwrap_or_default(), rest)
    }

    #[inline]
    fn has_values(&self) -> bool {
        self.split().1.0.iter().any(|byte| *byte != u8::MAX)
    }

    #[inline(always)]
    pub fn set_value(&mut self, state: u32, value: Option<&[u8]>) {
        let mut rest = self.split().1;
        for _ in 0..state {
            _ = rest.optional_blob();
        }
        let start = self.slot_bytes.len() - rest.0.len();
        let old_length = rest.optional_blob().ok().flatten().map_or(0, <[u8]>::len);
        let (length, value) = value.map_or((ABSENT, &[][..]), |value| (value.len() as u32, value));
        if value.len() == old_length {
            let cell = &mut self.slot_bytes[start..start + 4 + old_length];
            cell[..4].copy_from_slice(&length.to_le_bytes());
            overwrite(&mut cell[4..], value);
        } else {
            self.slot_bytes = joined(&[&self.slot_bytes[..start], &length.to_le_bytes(), value, rest.0]);
        }
    }
}

#[inline]
fn joined(parts: &[&[u8]]) -> SmallVec<[u8; 32]> {
    let mut bytes = SmallVec::from_elem(0, parts.iter().map(|part| part.len()).sum());
    let mut rest = bytes.as_mut_slice();
    for part in parts {
        let (filled, left) = rest.split_at_mut(part.len());
        overwrite(filled, part);
        rest = left;
    }
    bytes
}

/// A subtask's hashes share their high bits, which the table needs to vary.
#[inline]
fn spread(hash: u32) -> u64 {
    let product = u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    product ^ (product >> 32)
}

/// Entries are kept in pages, so that growing never copies them or needs twice the memory.
const PAGE: usize = 1024;

pub struct KeyedStore {
    index: HashTable<(u32, KeyId)>,
    pages: Vec<Box<[Entry; PAGE]>>,
    allocated: u32,
    free: Vec<KeyId>,
    unset_values: Vec<u8>,
}

impl KeyedStore {
    pub fn new(value_states: usize) -> KeyedStore {
        let unset_values = ABSENT.to_le_bytes().repeat(value_states);
        KeyedStore { index: HashTable::new(), pages: Vec::new(), allocated: 0, free: Vec::new(), unset_values }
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
            guesses.extend(hashes.map(|hash| Some(self.index.find(spread(hash), |(other, _)| *other == hash)?.1)));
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

    #[inline(never)]
    fn add(&mut self, key: &[u8], hash: u32) -> KeyId {
        let id = self.free.pop().unwrap_or_else(|| {
            if self.allocated as usize == self.pages.len() * PAGE {
                self.pages.push(Box::new(std::array::from_fn(|_| Entry::default())));
            }
            self.allocated += 1;
            KeyId(self.allocated - 1)
        });
        let slot_bytes = joined(&[&(key.len() as u32).to_le_bytes(), key, &self.unset_values]);
        *self.entry_mut(id) = Entry { slot_bytes, hash, ..Entry::default() };
        self.index.insert_unique(spread(hash), (hash, id), |(hash, _)| spread(*hash));
        id
    }

    #[inline]
    pub fn key(&self, id: KeyId) -> &[u8] {
        self.entry(id).split().0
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

    /// The key at a position, which wraps round, if one is there.
    pub(crate) fn id_at(&self, position: usize) -> Option<KeyId> {
        let id = KeyId(position.checked_rem(self.allocated as usize)? as u32);
        (!self.entry(id).slot_bytes.is_empty()).then_some(id)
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
        let entry = self.entry_mut(id);
        if entry.pins > 0 || entry.has_values() || entry.slot_bytes.is_empty() {
            return;
        }
        if entry.more.as_ref().is_none_or(|more| more.collections.iter().all(|(_, held)| held.is_empty())) {
            self.forget(id);
        }
    }

    /// Drops a key with all its state.
    pub(crate) fn forget(&mut self, id: KeyId) {
        let hash = std::mem::take(self.entry_mut(id)).hash;
        if let Ok(found) = self.index.find_entry(spread(hash), |(_, other)| *other == id) {
            found.remove();
            self.free.push(id);
        }
    }
}
