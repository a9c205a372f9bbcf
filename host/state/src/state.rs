//! A subtask's state, changed one call at a time. A call's writes all take effect, or none does.

use std::mem;

use penstock_core::function::{Holds, StateAccess, StateInfo, StateRef};
use penstock_core::layout::Layout;
use penstock_row::{Malformed, Reader, Write};

use crate::collections::{Collection, List, Map, NEVER, Stored};
use crate::keyed::{KeyId, KeyedStore};

pub struct State {
    pub keys: KeyedStore,
    declared: Vec<StateInfo>,
    /// The layout and TTL of each value state.
    values: Vec<(Layout, Option<i64>)>,
    /// Indexed like `declared`: the layouts of a key and of a value.
    entries: Vec<[Layout; 2]>,
    /// Indexed like `declared`. Only the entries of broadcast states are used.
    broadcast: Vec<Collection>,
    has_ttl: bool,
    sweep_position: usize,
    now: i64,
    broadcast_writable: bool,
    slots: Vec<KeyId>,
    undo: Vec<(StateRef, Undo)>,
}

enum Undo {
    Pop(usize),
    Replace(Box<[u8]>, Option<Stored>),
    Restore(Collection),
}

fn empty(holds: &Holds) -> Collection {
    match holds {
        Holds::List(_) => Collection::List(List::default()),
        _ => Collection::Map(Map::default()),
    }
}

fn entry_layouts(holds: &Holds) -> [Layout; 2] {
    match holds {
        Holds::Value(value) | Holds::List(value) => [Layout::new([]), Layout::new([value])],
        Holds::Map(key, value) | Holds::Broadcast(key, value) => [Layout::new([key]), Layout::new([value])],
    }
}

fn expiry(now: i64, ttl_ms: Option<i64>) -> i64 {
    ttl_ms.map_or(NEVER, |ttl| now.saturating_add(ttl).min(NEVER - 1))
}

impl State {
    pub fn new(declared: &[StateInfo]) -> State {
        let values = declared.iter().filter_map(|state| match &state.holds {
            Holds::Value(ty) => Some((Layout::new([ty]), state.ttl_ms)),
            _ => None,
        });
        let values: Vec<_> = values.collect();
        State {
            keys: KeyedStore::new(values.len()),
            declared: declared.to_vec(),
            values,
            entries: declared.iter().map(|state| entry_layouts(&state.holds)).collect(),
            broadcast: declared.iter().map(|state| empty(&state.holds)).collect(),
            has_ttl: declared.iter().any(|state| state.ttl_ms.is_some()),
            sweep_position: 0,
            now: 0,
            broadcast_writable: false,
            slots: Vec::new(),
            undo: Vec::new(),
        }
    }

    pub fn begin(&mut self, now: i64, broadcast_writable: bool) {
        (self.now, self.broadcast_writable) = (now, broadcast_writable);
    }

    /// The key's slot in this call. On first use, the key and its values are added to `slots`.
    #[inline(always)]
    pub fn slot(&mut self, id: KeyId, slots: &mut Vec<u8>) -> u32 {
        let slot = self.keys.entry(id).slot;
        if self.slots.get(slot as usize) == Some(&id) {
            return slot;
        }
        if self.has_ttl {
            self.expire(id);
        }
        let entry = self.keys.entry_mut(id);
        entry.slot = self.slots.len() as u32;
        self.slots.push(id);
        slots.put_bytes(entry.slot_bytes());
        entry.slot
    }

    /// Checks a guest's writes to value states, and applies them if all are sound. The call cannot be undone after.
    pub fn write_values(&mut self, writes: &[u8]) -> Result<(), Malformed> {
        self.each_write(writes, |state, _, index, value| {
            value.map_or(Ok(()), |value| state.values[index as usize].0.check_whole(value))
        })?;
        self.each_write(writes, |state, id, index, value| {
            let entry = state.keys.entry_mut(id);
            entry.set_value(index, value);
            if let ttl @ Some(_) = state.values[index as usize].1 {
                let expiries = &mut entry.more.get_or_insert_default().value_expiries;
                expiries.retain(|(other, _)| *other != index);
                expiries.push((index, expiry(state.now, ttl)));
            }
            Ok(())
        })
    }

    #[inline]
    fn each_write(
        &mut self,
        writes: &[u8],
        mut take: impl FnMut(&mut State, KeyId, u32, Option<&[u8]>) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        let mut writes = Reader(writes);
        while !writes.is_empty() {
            let id = *self.slots.get(writes.u32()? as usize).ok_or(Malformed(&"a write names no slot"))?;
            let index = writes.u32()?;
            if index as usize >= self.values.len() {
                return Err(Malformed(&"a write names no state"));
            }
            take(self, id, index, writes.optional_blob()?)?;
        }
        Ok(())
    }

    /// Ends the call, and keeps its writes.
    pub fn commit(&mut self) {
        self.undo.clear();
        for id in self.slots.drain(..) {
            self.keys.forget_if_unused(id);
        }
    }

    /// Ends the call as if it had never run.
    pub fn roll_back(&mut self) {
        while let Some((at, undo)) = self.undo.pop() {
            match (self.collection(at), undo) {
                (Ok(Collection::List(list)), Undo::Pop(size)) => list.pop(size),
                (Ok(Collection::Map(map)), Undo::Replace(key, old)) => _ = map.replace(&key, old),
                (Ok(collection), Undo::Restore(old)) => *collection = old,
                _ => unreachable!("an undo fits the collection that it was made for"),
            }
        }
        self.commit();
    }

    /// Frees what has expired under the next `count` keys, so that keys which never come again do not stay.
    pub fn sweep(&mut self, now: i64, count: usize) {
        if !self.has_ttl {
            return;
        }
        self.now = now;
        for _ in 0..count {
            self.sweep_position += 1;
            if let Some(id) = self.keys.id_at(self.sweep_position) {
                self.expire(id);
                self.keys.forget_if_unused(id);
            }
        }
    }

    /// Every key that has state or timers, in an order that does not depend on parallelism.
    pub fn live_keys(&mut self, now: i64) -> Vec<KeyId> {
        self.now = now;
        for id in self.keys.ids().filter(|_| self.has_ttl).collect::<Vec<_>>() {
            self.expire(id);
            self.keys.forget_if_unused(id);
        }
        let mut ids: Vec<_> = self.keys.ids().collect();
        ids.sort_by_cached_key(|id| self.keys.hash(*id));
        ids
    }

    fn expire(&mut self, id: KeyId) {
        let (entry, now) = (self.keys.entry_mut(id), self.now);
        let Some(mut more) = entry.more.take() else { return };
        more.collections.iter_mut().for_each(|(_, collection)| collection.expire(now));
        more.value_expiries.retain(|(index, expiry)| {
            if *expiry <= now {
                entry.set_value(*index, None);
            }
            *expiry > now
        });
        entry.more = Some(more);
    }

    fn info(&self, at: StateRef) -> Result<&StateInfo, String> {
        self.declared.get(at.state as usize).ok_or_else(|| format!("there is no state {}", at.state))
    }

    fn collection(&mut self, at: StateRef) -> Result<&mut Collection, String> {
        self.info(at)?;
        let StateInfo { name, holds, .. } = &self.declared[at.state as usize];
        match holds {
            Holds::Value(_) => Err(format!("the state `{name}` is a value")),
            Holds::Broadcast(..) => Ok(&mut self.broadcast[at.state as usize]),
            Holds::List(_) | Holds::Map(..) => {
                let id = self.slots.get(at.slot as usize).ok_or_else(|| format!("the state `{name}` needs a key"))?;
                let collections = &mut self.keys.entry_mut(*id).more.get_or_insert_default().collections;
                let index = collections.iter().position(|(state, _)| *state == at.state).unwrap_or_else(|| {
                    collections.push((at.state, empty(holds)));
                    collections.len() - 1
                });
                Ok(&mut collections[index].1)
            }
        }
    }

    fn list(&mut self, at: StateRef) -> Result<&mut List, String> {
        match self.collection(at)? {
            Collection::List(list) => Ok(list),
            Collection::Map(_) => Err("a map was used as a list".to_owned()),
        }
    }

    fn map(&mut self, at: StateRef) -> Result<&mut Map, String> {
        match self.collection(at)? {
            Collection::Map(map) => Ok(map),
            Collection::List(_) => Err("a list was used as a map".to_owned()),
        }
    }

    /// Checks a write, and returns when what it writes expires.
    fn admit(&self, at: StateRef, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<i64, String> {
        let info = self.info(at)?;
        if !info.is_keyed() && !self.broadcast_writable {
            return Err(format!("the broadcast state `{}` can be written only from the broadcast side", info.name));
        }
        for (row, layout) in [key, value].into_iter().zip(&self.entries[at.state as usize]) {
            row.map_or(Ok(()), |row| layout.check_whole(row))
                .map_err(|error| format!("state `{}`: {error}", info.name))?;
        }
        Ok(expiry(self.now, info.ttl_ms))
    }
}

impl StateAccess for State {
    fn list_append(&mut self, at: StateRef, item: &[u8]) -> Result<(), String> {
        let expiry = self.admit(at, None, Some(item))?;
        self.list(at)?.push(item, expiry);
        self.undo.push((at, Undo::Pop(item.len())));
        Ok(())
    }

    fn list_length(&mut self, at: StateRef) -> Result<u32, String> {
        Ok(self.list(at)?.count())
    }

    fn list_items(&mut self, at: StateRef) -> Result<Vec<u8>, String> {
        Ok(self.list(at)?.to_row())
    }

    fn map_get(&mut self, at: StateRef, key: &[u8]) -> Result<Option<Vec<u8>>, String> {
        Ok(self.map(at)?.get(key).map(<[u8]>::to_vec))
    }

    fn map_set(&mut self, at: StateRef, key: &[u8], value: Option<&[u8]>) -> Result<(), String> {
        let expiry = self.admit(at, Some(key), value)?;
        let old = self.map(at)?.replace(key, value.map(|value| (value.into(), expiry)));
        self.undo.push((at, Undo::Replace(key.into(), old)));
        Ok(())
    }

    fn map_length(&mut self, at: StateRef) -> Result<u32, String> {
        Ok(self.map(at)?.count())
    }

    fn map_entries(&mut self, at: StateRef) -> Result<Vec<u8>, String> {
        Ok(self.map(at)?.to_row())
    }

    fn clear(&mut self, at: StateRef) -> Result<(), String> {
        self.admit(at, None, None)?;
        let fresh = empty(&self.info(at)?.holds);
        let old = mem::replace(self.collection(at)?, fresh);
        self.undo.push((at, Undo::Restore(old)));
        Ok(())
    }
}
