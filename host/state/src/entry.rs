//! All that one key has in state.

use penstock_core::cells::{Cell, Journal, NEVER};
use penstock_row::wire::ABSENT;
use penstock_row::{Reader, overwrite};
use smallvec::SmallVec;

use crate::collections::{Collection, Home, List, Map};
use crate::kinds::{Kind, Kinds};

/// One cache line, which holds a short key with its small values.
#[derive(Default)]
#[repr(align(64))]
pub struct Entry {
    /// The key and its value states, laid out as a slot of a batch. Empty if the entry is free.
    slot_bytes: SmallVec<u8, 32>,
    more: Option<Box<More>>,
    pub hash: u32,
    /// How many timers and windows refer to the key.
    pub pins: u32,
    /// The slot that it had in the last batch that used it.
    pub slot: u16,
    /// How its values are laid out.
    pub generation: u16,
    /// Whether a checkpoint may hold values of it.
    pub is_saved: bool,
    /// Whether its state, if it has any, is on disk and not here.
    pub is_cold: bool,
    pub is_recent: bool,
}

const _: () = assert!(size_of::<Entry>() == 64);

/// What most keys do without.
#[derive(Default)]
struct More {
    collections: Vec<(u16, Collection)>,
    /// By index among the value states.
    value_expiries: SmallVec<(u32, i64), 1>,
}

#[inline(always)]
fn joined(parts: &[&[u8]]) -> SmallVec<u8, 32> {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    // The allocator would round it up anyway.
    let mut bytes = smallvec::from_elem(0, length.next_multiple_of(16));
    bytes.truncate(length);
    let mut rest = bytes.as_mut_slice();
    for part in parts {
        let (filled, left) = rest.split_at_mut(part.len());
        overwrite(filled, part);
        rest = left;
    }
    bytes
}

#[inline]
fn split(slot_bytes: &[u8]) -> (&[u8], Reader<'_>) {
    let mut rest = Reader(slot_bytes);
    (rest.blob().unwrap_or_default(), rest)
}

impl Entry {
    #[inline]
    pub fn new(key: &[u8], hash: u32, kinds: &Kinds) -> Entry {
        Entry {
            slot_bytes: joined(&[
                &(key.len() as u32).to_le_bytes(),
                key,
                &kinds.generation(kinds.current).unset_values,
            ]),
            hash,
            generation: kinds.current,
            ..Entry::default()
        }
    }

    #[inline]
    pub fn slot_bytes(&self) -> &[u8] {
        &self.slot_bytes
    }

    #[inline]
    pub fn is_free(&self) -> bool {
        self.slot_bytes.is_empty()
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        split(&self.slot_bytes).0
    }

    #[inline]
    pub fn has_values(&self) -> bool {
        split(&self.slot_bytes).1.0.iter().any(|byte| *byte != u8::MAX)
    }

    #[inline]
    pub fn has_state(&self) -> bool {
        self.has_values() || self.more.as_ref().is_some_and(|more| more.collections.iter().any(|it| !it.1.is_empty()))
    }

    /// About the memory that it holds outside itself.
    #[inline]
    pub fn weight(&self) -> usize {
        let collection = |(_, collection): &(u16, Collection)| size_of::<(u16, Collection)>() + collection.weight();
        let more =
            self.more.as_ref().map(|more| size_of::<More>() + more.collections.iter().map(collection).sum::<usize>());
        more.unwrap_or(0) + if self.slot_bytes.spilled() { self.slot_bytes.capacity() * 9 / 8 } else { 0 }
    }

    pub fn value(&self, index: u32) -> Option<&[u8]> {
        let mut rest = split(&self.slot_bytes).1;
        (0..=index).map(|_| rest.optional_blob().ok().flatten()).last()?
    }

    #[inline(always)]
    pub fn set_value(&mut self, index: u32, value: Option<&[u8]>, expiry: i64) {
        let mut rest = split(&self.slot_bytes).1;
        for _ in 0..index {
            _ = rest.optional_blob();
        }
        let start = self.slot_bytes.len() - rest.0.len();
        let old_length = rest.optional_blob().ok().flatten().map_or(0, <[u8]>::len);
        let (length, value) = value.map_or((ABSENT, &[][..]), |value| (value.len() as u32, value));
        if value.len() == old_length {
            let cell = &mut self.slot_bytes[start..start + 4 + old_length];
            cell[..4].copy_from_slice(&length.to_le_bytes());
            overwrite(&mut cell[4..], value);
        } else if rest.is_empty() && old_length == 0 && start + 4 + value.len() <= self.slot_bytes.capacity() {
            self.slot_bytes[start..].copy_from_slice(&length.to_le_bytes());
            self.slot_bytes.extend_from_slice_copy(value);
        } else {
            self.slot_bytes = joined(&[&self.slot_bytes[..start], &length.to_le_bytes(), value, rest.0]);
        }
        if expiry != NEVER {
            let expiries = &mut self.more.get_or_insert_default().value_expiries;
            expiries.retain(|(other, _)| *other != index);
            expiries.push((index, expiry));
        }
    }

    pub fn collection(&mut self, state: u16, kinds: &Kinds) -> (&mut Collection, Home<'_>) {
        let collections = &mut self.more.get_or_insert_default().collections;
        let index = collections.iter().position(|(other, _)| *other == state).unwrap_or_else(|| {
            let is_list = kinds.of(state) == Kind::List;
            collections.reserve_exact(1);
            collections.push((
                state,
                if is_list { Collection::List(List::default()) } else { Collection::Map(Map::default()) },
            ));
            collections.len() - 1
        });
        (&mut collections[index].1, Home { key: Some((split(&self.slot_bytes).0, self.hash)), state })
    }

    /// Returns whether a value has expired. Items that have are journalled here.
    pub fn expire(&mut self, now: i64, journal: &mut Journal) -> bool {
        let Some(mut more) = self.more.take() else { return false };
        for (state, collection) in &mut more.collections {
            let home = Home { key: Some((self.key(), self.hash)), state: *state };
            collection.expire(now, |item| journal.record(home.cell(item, None, NEVER)));
        }
        let expired = more.value_expiries.iter().filter(|(_, expiry)| *expiry <= now);
        let count = expired.map(|(index, _)| self.set_value(*index, None, NEVER)).count();
        more.value_expiries.retain(|(_, expiry)| *expiry > now);
        self.more = Some(more);
        count > 0
    }

    /// A cell for each value state, set or not.
    #[inline]
    pub fn values<'a>(&'a self, kinds: &'a Kinds) -> impl Iterator<Item = Cell<'a>> {
        let (key, mut rest) = split(&self.slot_bytes);
        let expiries = self.more.as_ref().map_or(&[][..], |more| &more.value_expiries);
        (0..).zip(&kinds.generation(self.generation).values).map(move |(index, (state, form))| {
            let value = rest.optional_blob().ok().flatten();
            let expiry = value.and(expiries.iter().find(|it| it.0 == index)).map_or(NEVER, |(_, expiry)| *expiry);
            Cell { expiry, form: *form, ..Cell::new(self.hash, key, *state, value) }
        })
    }

    pub fn cells(&self, kinds: &Kinds, mut each: impl FnMut(Cell<'_>)) {
        self.values(kinds).filter(|cell| cell.value.is_some()).for_each(&mut each);
        for (state, collection) in self.more.iter().flat_map(|more| &more.collections) {
            collection.cells(Home { key: Some((self.key(), self.hash)), state: *state }, &mut each);
        }
    }

    /// Lays it out for the current generation. What has to be loaded again is written to `cells`.
    pub fn renew(&mut self, kinds: &Kinds, cells: &mut Vec<u8>) {
        self.values(kinds).filter(|cell| cell.value.is_some()).for_each(|cell| cell.write(cells));
        let Entry { slot_bytes, generation, .. } = Entry::new(self.key(), self.hash, kinds);
        (self.slot_bytes, self.generation) = (slot_bytes, generation);
        let (Some(more), key) = (&mut self.more, split(&self.slot_bytes).0) else { return };
        more.value_expiries.clear();
        let has_woken =
            |(state, held): &mut (u16, Collection)| matches!(held, Collection::Map(_)) && kinds.of(*state) != Kind::Map;
        for (state, held) in more.collections.extract_if(.., has_woken) {
            held.cells(Home { key: Some((key, self.hash)), state }, |cell| cell.write(cells));
        }
    }

    /// The entry must be of the current generation, and a value or a list's item of the current form.
    #[inline]
    pub fn load(&mut self, cell: Cell<'_>, kinds: &Kinds) {
        self.is_saved = true;
        match kinds.of(cell.state) {
            Kind::Value(index) => self.set_value(index, cell.value, cell.expiry),
            _ => self.collection(cell.state, kinds).0.load(cell),
        }
    }
}
