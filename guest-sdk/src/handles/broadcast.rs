use std::cell::{RefCell, RefMut};
use std::collections::HashMap;
use std::hash::Hash;
use std::rc::Rc;

use foldhash::fast::FixedState;
use penstock_row::wire::ABSENT;

use super::keyed::encoded;
use crate::bindings::penstock::function::types::Holds;
use crate::declare::{Declared, Handle, Stores, schema};
use crate::host;
use crate::record::decode;
use crate::{BroadcastContext, Change, Record, Scope};

/// A table may be far larger than the guest's memory, so the cache takes no more at this size.
const CACHE_BYTES: usize = 32 << 20;
/// A full cache starts again after this many misses, since other keys may be in use by then. To do so at once would cost
/// a large table more than the cache saves.
const MOST_MISSES: u32 = 4_000_000;
const BYTES_PER_ENTRY: usize = 96;

/// A table that every subtask holds, and that only the broadcast side can write.
///
/// ```compile_fail
/// # use penstock_sdk::prelude::*;
/// fn process_element(limits: &BroadcastState<String, u64>, cx: &mut Context<String>) {
///     limits.put(cx, &"daily".to_owned(), &100);
/// }
/// ```
pub struct BroadcastState<K, V> {
    state: u32,
    cache: RefCell<Cache<K, V>>,
}

/// Decoded entries, which spare most elements a call to the host.
struct Cache<K, V> {
    /// Each with its share of `bytes`.
    by_key: HashMap<K, (Option<Rc<V>>, usize), FixedState>,
    all: Option<Rc<[(K, V)]>>,
    bytes: usize,
    misses: u32,
    failures_seen: u64,
}

impl<K, V> Cache<K, V> {
    fn new(failures_seen: u64) -> Cache<K, V> {
        Cache { by_key: HashMap::default(), all: None, bytes: 0, misses: 0, failures_seen }
    }
}

impl<K: Record + Eq + Hash, V: Record> BroadcastState<K, V> {
    #[inline]
    fn cache(&self, cx: &impl Scope) -> RefMut<'_, Cache<K, V>> {
        let mut cache = self.cache.borrow_mut();
        if cache.failures_seen != cx.call().failures || cache.misses > MOST_MISSES {
            *cache = Cache::new(cx.call().failures);
        }
        cache
    }

    /// The value under `key`.
    #[inline]
    pub fn get(&self, cx: &impl Scope, key: &K) -> Option<Rc<V>> {
        let mut cache = self.cache(cx);
        match cache.by_key.get(key) {
            Some((known, _)) => known.clone(),
            None => self.fetch(&mut cache, key),
        }
    }

    #[cold]
    fn fetch(&self, cache: &mut Cache<K, V>, key: &K) -> Option<Rc<V>> {
        let mut key_row = Vec::with_capacity(64);
        key.write(&mut key_row);
        let value_row = host::map_get(self.state, ABSENT, &key_row);
        let bytes = BYTES_PER_ENTRY + key_row.len() + value_row.as_ref().map_or(0, Vec::len);
        let value = value_row.map(|row| Rc::new(decode(&row)));
        if cache.bytes < CACHE_BYTES {
            cache.bytes += bytes;
            cache.by_key.insert(decode(&key_row), (value.clone(), bytes));
        } else {
            cache.misses += 1;
        }
        value
    }

    /// Whether there is a value under `key`.
    pub fn contains(&self, cx: &impl Scope, key: &K) -> bool {
        self.get(cx, key).is_some()
    }

    /// All entries, in an order that depends on their keys alone but is not the keys' own.
    pub fn entries(&self, cx: &impl Scope) -> Rc<[(K, V)]> {
        let fetch = || decode::<Vec<(K, V)>>(&host::map_entries(self.state, ABSENT)).into();
        self.cache(cx).all.get_or_insert_with(fetch).clone()
    }

    /// The number of entries.
    pub fn len(&self, _cx: &impl Scope) -> usize {
        host::map_length(self.state, ABSENT) as usize
    }

    /// Whether there are no entries.
    pub fn is_empty(&self, cx: &impl Scope) -> bool {
        self.len(cx) == 0
    }

    /// Sets the value under `key`.
    pub fn put<O>(&self, cx: &mut BroadcastContext<O>, key: &K, value: &V) {
        self.forget(key);
        let slot = cx.call_mut().host_write();
        let (key, value) = encoded(cx.call_mut(), key, value);
        host::map_put(self.state, slot, key, value);
    }

    /// Removes the value under `key`, if there is one.
    pub fn remove<O>(&self, cx: &mut BroadcastContext<O>, key: &K) {
        self.forget(key);
        host::map_remove(self.state, cx.call_mut().host_write(), encoded(cx.call_mut(), key, &()).0);
    }

    /// Removes every entry.
    pub fn clear<O>(&self, cx: &mut BroadcastContext<O>) {
        self.cache.replace(Cache::new(cx.call().failures));
        host::clear(self.state, cx.call_mut().host_write());
    }

    /// Keeps this state equal to the broadcast table, with each row under the key that `key_of` gives.
    pub fn apply<O>(&self, cx: &mut BroadcastContext<O>, change: Change<V>, key_of: impl Fn(&V) -> K) {
        let (old, new) = match change {
            Change::Insert(new) => (None, Some(new)),
            Change::Update { old, new } => (old, Some(new)),
            Change::Delete(old) => (Some(old), None),
        };
        if let Some(old) = old {
            self.remove(cx, &key_of(&old));
        }
        if let Some(new) = new {
            self.put(cx, &key_of(&new), &new);
        }
    }

    fn forget(&self, key: &K) {
        let mut cache = self.cache.borrow_mut();
        cache.bytes -= cache.by_key.remove(key).map_or(0, |(_, bytes)| bytes);
        cache.all = None;
    }
}

impl<K, V: Record> Stores for BroadcastState<K, V> {
    type Value = V;
}

impl<K: Record, V: Record> Handle for BroadcastState<K, V> {
    fn declare(declared: &mut Declared, name: &str, ttl_ms: Option<u64>) -> Self {
        let state = declared.state(name, Holds::Broadcast((schema::<K>(), schema::<V>())), ttl_ms);
        BroadcastState { state, cache: RefCell::new(Cache::new(0)) }
    }
}
