use std::marker::PhantomData;

use crate::Record;
use crate::bindings::penstock::function::types::Holds;
use crate::call::Call;
use crate::context::ElementScope;
use crate::declare::{Declared, Handle, Stores, schema};
use crate::host;
use crate::record::decode;

/// Encodes a key and a value into the call's scratch space.
pub(super) fn encoded<'a>(call: &'a mut Call, key: &impl Record, value: &impl Record) -> (&'a [u8], &'a [u8]) {
    call.scratch.clear();
    key.write(&mut call.scratch);
    let key_length = call.scratch.len();
    value.write(&mut call.scratch);
    call.scratch.split_at(key_length)
}

/// One value for each key. It is read and written whole.
pub struct ValueState<T>(usize, PhantomData<T>);

impl<T: Record> ValueState<T> {
    /// The current key's value, unless it is unset or has expired.
    #[inline]
    pub fn get(&self, cx: &impl ElementScope) -> Option<T> {
        cx.call().slots.get(cx.call().slot, self.0).map(decode)
    }

    /// Replaces the current key's value.
    #[inline]
    pub fn set(&self, cx: &mut impl ElementScope, value: &T) {
        let call = cx.call_mut();
        call.slots.set(call.slot, self.0, value);
    }

    /// Removes the current key's value.
    #[inline]
    pub fn clear(&self, cx: &mut impl ElementScope) {
        let call = cx.call_mut();
        call.slots.clear(call.slot, self.0);
    }
}

impl<T: Record> Stores for ValueState<T> {
    type Value = T;
}

impl<T: Record> Handle for ValueState<T> {
    fn declare(declared: &mut Declared, name: &str, ttl_ms: Option<u64>) -> Self {
        declared.state(name, Holds::Value(schema::<T>()), ttl_ms);
        ValueState(declared.value_states() - 1, PhantomData)
    }
}

/// A list for each key. Appending costs the same however long it is. With a TTL, each item expires by itself.
pub struct ListState<T>(u32, PhantomData<T>);

impl<T: Record> ListState<T> {
    /// Appends to the current key's list.
    pub fn push(&self, cx: &mut impl ElementScope, item: &T) {
        let slot = cx.call_mut().host_write();
        host::list_append(self.0, slot, encoded(cx.call_mut(), &(), item).1);
    }

    /// The current key's items, oldest first.
    pub fn get(&self, cx: &impl ElementScope) -> Vec<T> {
        decode(&host::list_items(self.0, cx.call().slot))
    }

    /// Empties the current key's list, and returns what it held.
    pub fn take(&self, cx: &mut impl ElementScope) -> Vec<T> {
        let items = self.get(cx);
        self.clear(cx);
        items
    }

    /// The number of items.
    pub fn len(&self, cx: &impl ElementScope) -> usize {
        host::list_length(self.0, cx.call().slot) as usize
    }

    /// Whether there are no items.
    pub fn is_empty(&self, cx: &impl ElementScope) -> bool {
        self.len(cx) == 0
    }

    /// Empties the current key's list.
    pub fn clear(&self, cx: &mut impl ElementScope) {
        host::clear(self.0, cx.call_mut().host_write());
    }
}

impl<T: Record> Stores for ListState<T> {
    type Value = T;
}

impl<T: Record> Handle for ListState<T> {
    fn declare(declared: &mut Declared, name: &str, ttl_ms: Option<u64>) -> Self {
        ListState(declared.state(name, Holds::List(schema::<T>()), ttl_ms), PhantomData)
    }
}

/// A map for each key. Entries are read and written one at a time. With a TTL, each entry expires by itself.
pub struct MapState<K, V>(u32, PhantomData<(K, V)>);

impl<K: Record, V: Record> MapState<K, V> {
    /// The value under `key`.
    pub fn get(&self, cx: &impl ElementScope, key: &K) -> Option<V> {
        let mut row = Vec::new();
        key.write(&mut row);
        host::map_get(self.0, cx.call().slot, &row).as_deref().map(decode)
    }

    /// Whether there is a value under `key`.
    pub fn contains(&self, cx: &impl ElementScope, key: &K) -> bool {
        self.get(cx, key).is_some()
    }

    /// Sets the value under `key`.
    pub fn put(&self, cx: &mut impl ElementScope, key: &K, value: &V) {
        let slot = cx.call_mut().host_write();
        let (key, value) = encoded(cx.call_mut(), key, value);
        host::map_put(self.0, slot, key, value);
    }

    /// Removes the value under `key`, if there is one.
    pub fn remove(&self, cx: &mut impl ElementScope, key: &K) {
        let slot = cx.call_mut().host_write();
        host::map_remove(self.0, slot, encoded(cx.call_mut(), key, &()).0);
    }

    /// All entries, in an order that depends on their keys alone but is not the keys' own.
    pub fn entries(&self, cx: &impl ElementScope) -> Vec<(K, V)> {
        decode(&host::map_entries(self.0, cx.call().slot))
    }

    /// The number of entries.
    pub fn len(&self, cx: &impl ElementScope) -> usize {
        host::map_length(self.0, cx.call().slot) as usize
    }

    /// Whether there are no entries.
    pub fn is_empty(&self, cx: &impl ElementScope) -> bool {
        self.len(cx) == 0
    }

    /// Empties the current key's map.
    pub fn clear(&self, cx: &mut impl ElementScope) {
        host::clear(self.0, cx.call_mut().host_write());
    }
}

impl<K: Record, V: Record> Stores for MapState<K, V> {
    type Value = V;
}

impl<K: Record, V: Record> Handle for MapState<K, V> {
    fn declare(declared: &mut Declared, name: &str, ttl_ms: Option<u64>) -> Self {
        MapState(declared.state(name, Holds::Map((schema::<K>(), schema::<V>())), ttl_ms), PhantomData)
    }
}
