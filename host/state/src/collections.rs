//! Lists and maps of rows, whose items can expire.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use penstock_row::Write;

/// The expiry of what has no TTL.
pub const NEVER: i64 = i64::MAX;

pub enum Collection {
    List(List),
    Map(Map),
}

impl Collection {
    pub fn is_empty(&self) -> bool {
        match self {
            Collection::List(list) => list.count == 0,
            Collection::Map(map) => map.entries.is_empty(),
        }
    }

    pub fn expire(&mut self, now: i64) {
        match self {
            Collection::List(list) => list.expire(now),
            Collection::Map(map) => map.expire(now),
        }
    }
}

#[derive(Default)]
pub struct List {
    bytes: VecDeque<u8>,
    count: u32,
    /// The expiry and size of each item, where there is a TTL.
    lives: VecDeque<(i64, usize)>,
}

impl List {
    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn push(&mut self, item: &[u8], expiry: i64) {
        self.bytes.extend(item);
        self.count += 1;
        if expiry != NEVER {
            self.lives.push_back((expiry, item.len()));
        }
    }

    /// Takes back the last item, whose size this is.
    pub fn pop(&mut self, size: usize) {
        self.bytes.truncate(self.bytes.len() - size);
        self.count -= 1;
        self.lives.pop_back();
    }

    pub fn to_row(&self) -> Vec<u8> {
        let (front, back) = self.bytes.as_slices();
        [&self.count.to_le_bytes(), front, back].concat()
    }

    fn expire(&mut self, now: i64) {
        while let Some((_, size)) = self.lives.pop_front_if(|(expiry, _)| *expiry <= now) {
            self.bytes.drain(..size);
            self.count -= 1;
        }
    }
}

/// A map's value, with its expiry.
pub type Stored = (Box<[u8]>, i64);

/// Ordered, so that listing it gives the same result on every subtask and in every run.
#[derive(Default)]
pub struct Map {
    entries: BTreeMap<Box<[u8]>, Stored>,
    expiries: BTreeSet<(i64, Box<[u8]>)>,
}

impl Map {
    pub fn count(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.entries.get(key).map(|(value, _)| &**value)
    }

    /// Sets or removes an entry, and returns what was there.
    pub fn replace(&mut self, key: &[u8], value: Option<Stored>) -> Option<Stored> {
        let expiry = value.as_ref().map_or(NEVER, |(_, expiry)| *expiry);
        let old = match value {
            Some(value) => self.entries.insert(key.into(), value),
            None => self.entries.remove(key),
        };
        if let Some((_, old_expiry)) = old.as_ref().filter(|(_, expiry)| *expiry != NEVER) {
            self.expiries.remove(&(*old_expiry, key.into()));
        }
        if expiry != NEVER {
            self.expiries.insert((expiry, key.into()));
        }
        old
    }

    pub fn to_row(&self) -> Vec<u8> {
        let mut row = Vec::new();
        row.put_u32(self.count());
        for (key, (value, _)) in &self.entries {
            row.extend_from_slice(key);
            row.extend_from_slice(value);
        }
        row
    }

    fn expire(&mut self, now: i64) {
        while self.expiries.first().is_some_and(|(expiry, _)| *expiry <= now) {
            if let Some((_, key)) = self.expiries.pop_first() {
                self.entries.remove(&key);
            }
        }
    }
}
