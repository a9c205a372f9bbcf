//! Lists and maps of rows, whose items can expire.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use penstock_core::cells::{Cell, NEVER};
use penstock_core::keys::hash_key;
use penstock_row::Write;
use smallvec::SmallVec;

/// What a map spends on an entry, beside its bytes.
const MAP_ENTRY_BYTES: usize = 96;

pub enum Collection {
    List(List),
    Map(Map),
}

/// Whose a collection is.
#[derive(Clone, Copy)]
pub struct Home<'a> {
    /// With its hash. Broadcast state has none.
    pub key: Option<(&'a [u8], u32)>,
    pub state: u16,
}

impl<'a> Home<'a> {
    pub fn cell(self, item: &'a [u8], value: Option<&'a [u8]>, expiry: i64) -> Cell<'a> {
        let (key, hash) = self.key.unwrap_or_else(|| (&[], hash_key(item)));
        Cell { item, expiry, ..Cell::new(hash, key, self.state, value) }
    }
}

impl Collection {
    pub fn is_empty(&self) -> bool {
        match self {
            Collection::List(list) => list.sizes.is_empty(),
            Collection::Map(map) => map.entries.is_empty(),
        }
    }

    /// Empties it, and returns what it was.
    pub fn take(&mut self) -> Collection {
        match self {
            Collection::List(list) => Collection::List(std::mem::take(list)),
            Collection::Map(map) => Collection::Map(std::mem::take(map)),
        }
    }

    /// About the memory that it holds.
    pub fn weight(&self) -> usize {
        match self {
            Collection::List(list) => list.bytes.capacity() + 4 * list.sizes.capacity() + 8 * list.expiries.capacity(),
            Collection::Map(map) => map.bytes + (map.entries.len() + map.expiries.len()) * MAP_ENTRY_BYTES,
        }
    }

    pub fn cells(&self, home: Home<'_>, mut each: impl FnMut(Cell<'_>)) {
        match self {
            Collection::List(list) => {
                let mut rest = &list.bytes[list.start..];
                for (offset, size) in list.sizes.iter().enumerate() {
                    let (index, expiry) = (list.first + offset as u64, list.expiries.get(offset).unwrap_or(&NEVER));
                    let value = rest.split_off(..*size as usize);
                    each(Cell { form: list.form, ..home.cell(&index.to_be_bytes(), value, *expiry) });
                }
            }
            Collection::Map(map) => {
                // In order, since a list that the function lacks for now is kept as a map of its indexes.
                for (key, Stored { value, expiry, form }) in map.sorted() {
                    each(Cell { form: *form, ..home.cell(key, Some(value), *expiry) });
                }
            }
        }
    }

    /// Takes what `cells` gave, in that order.
    pub fn load(&mut self, cell: Cell<'_>) {
        let value = cell.value.unwrap_or_default();
        match self {
            Collection::List(list) => {
                if list.sizes.is_empty() {
                    (list.first, list.form) = (cell.item.try_into().map_or(0, u64::from_be_bytes), cell.form);
                }
                list.push(value, cell.expiry);
            }
            Collection::Map(map) => {
                _ = map.replace(cell.item, Some(Stored { value: value.into(), expiry: cell.expiry, form: cell.form }))
            }
        }
    }

    /// `gone` gets the name of each item that has expired.
    pub fn expire(&mut self, now: i64, gone: impl FnMut(&[u8])) {
        match self {
            Collection::List(list) => list.expire(now, gone),
            Collection::Map(map) => map.expire(now, gone),
        }
    }
}

#[derive(Default)]
pub struct List {
    /// The items are those from `start` on.
    bytes: Vec<u8>,
    start: usize,
    /// The index of the first item, which rises as items expire.
    first: u64,
    sizes: VecDeque<u32>,
    /// Empty where there is no TTL.
    expiries: VecDeque<i64>,
    /// That of all items.
    pub form: u8,
}

impl List {
    pub fn count(&self) -> u32 {
        self.sizes.len() as u32
    }

    /// Returns the item's index.
    pub fn push(&mut self, item: &[u8], expiry: i64) -> u64 {
        self.bytes.put_bytes(item);
        self.sizes.push_back(item.len() as u32);
        self.expiries.extend((expiry != NEVER).then_some(expiry));
        self.first + self.sizes.len() as u64 - 1
    }

    pub fn pop(&mut self) {
        self.bytes.truncate(self.bytes.len() - self.sizes.pop_back().unwrap_or(0) as usize);
        self.expiries.pop_back();
    }

    pub fn to_row(&self) -> Vec<u8> {
        [&self.count().to_le_bytes(), &self.bytes[self.start..]].concat()
    }

    pub fn items(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.bytes[self.start..];
        self.sizes.iter().map_while(move |size| rest.split_off(..*size as usize))
    }

    /// Replaces all items by the same number in another form.
    pub fn refill(&mut self, items: &[Vec<u8>], form: u8) {
        (self.bytes, self.start, self.form) = (items.concat(), 0, form);
        self.sizes = items.iter().map(|item| item.len() as u32).collect();
    }

    fn expire(&mut self, now: i64, mut gone: impl FnMut(&[u8])) {
        while self.expiries.pop_front_if(|expiry| *expiry <= now).is_some() {
            gone(&self.first.to_be_bytes());
            self.first += 1;
            self.start += self.sizes.pop_front().unwrap_or(0) as usize;
        }
        if self.start > self.bytes.len() / 2 {
            self.bytes = self.bytes.split_off(std::mem::take(&mut self.start));
        }
    }
}

/// A map's value. Each has its own form, so that a large table is not converted at once.
pub struct Stored {
    pub value: Box<[u8]>,
    pub expiry: i64,
    pub form: u8,
}

#[derive(Default)]
pub struct Map {
    entries: HashMap<SmallVec<u8, 16>, Stored>,
    expiries: BTreeSet<(i64, Box<[u8]>)>,
    bytes: usize,
}

impl Map {
    pub fn count(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn get(&self, key: &[u8]) -> Option<&Stored> {
        self.entries.get(key)
    }

    /// Sets or removes an entry, and returns what was there.
    pub fn replace(&mut self, key: &[u8], value: Option<Stored>) -> Option<Stored> {
        let bytes = |stored: &Option<Stored>| stored.as_ref().map_or(0, |stored| key.len() + stored.value.len());
        let (expiry, added) = (value.as_ref().map_or(NEVER, |stored| stored.expiry), bytes(&value));
        let old = match value {
            Some(value) => self.entries.insert(SmallVec::from(key), value),
            None => self.entries.remove(key),
        };
        if self.entries.len() < self.entries.capacity() / 8 {
            self.entries.shrink_to_fit();
        }
        self.bytes = self.bytes + added - bytes(&old);
        if let Some(old) = old.as_ref().filter(|old| old.expiry != NEVER) {
            self.expiries.remove(&(old.expiry, key.into()));
        }
        if expiry != NEVER {
            self.expiries.insert((expiry, key.into()));
        }
        old
    }

    /// So that a listing is the same on every subtask and in every run.
    pub fn sorted(&self) -> Vec<(&[u8], &Stored)> {
        let mut entries: Vec<_> = self.entries.iter().map(|(key, stored)| (&**key, stored)).collect();
        entries.sort_unstable_by_key(|(key, _)| *key);
        entries
    }

    fn expire(&mut self, now: i64, mut gone: impl FnMut(&[u8])) {
        while let Some((_, key)) = self.expiries.first().filter(|(expiry, _)| *expiry <= now).cloned() {
            self.replace(&key, None);
            gone(&key);
        }
    }
}
