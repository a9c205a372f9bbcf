//! A subtask's state, changed one call at a time. A call's writes all take effect, or none does.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use penstock_core::cells::{Journal, NEVER};
use penstock_core::function::{Holds, StateInfo};
use penstock_core::layout::Layout;
use penstock_core::memory::StateMemory;
use penstock_core::plan::OperatorNode;
use penstock_core::schema::Schema;
use penstock_row::{Malformed, Reader, Write};

use crate::access::Written;
use crate::cold::Cold;
use crate::collections::{Collection, Map};
use crate::converter::Converter;
use crate::keyed::{KeyId, KeyedStore};

/// All keys are swept within a TTL's time, in this many parts.
const SWEEPS: i64 = 8;

pub struct State {
    pub keys: KeyedStore,
    /// Sums up all writes to broadcast state, so that subtasks can be compared.
    pub broadcast_digest: u64,
    pub(crate) declared: Vec<Declared>,
    /// By stored state. Only the entries of broadcast states are used.
    pub(crate) broadcast: Vec<Collection>,
    pub(crate) broadcast_journal: Journal,
    pub(crate) broadcast_writable: bool,
    pub(crate) now: i64,
    pub(crate) slots: Vec<KeyId>,
    pub(crate) written: Vec<Written>,
    /// Since memory was last looked at.
    pub(crate) loaded_bytes: usize,
    /// The value states among `declared`.
    values: Vec<Declared>,
    least_ttl: Option<i64>,
    sweep_position: usize,
    sweep_at: i64,
}

/// One of the function's states, and how it is stored.
#[derive(Clone)]
pub(crate) struct Declared {
    pub info: StateInfo,
    pub id: u16,
    pub form: u8,
    pub keeps_fields: bool,
    /// Of a key, and of a value.
    pub layouts: [Layout; 2],
}

pub(crate) fn expiry(now: i64, ttl_ms: Option<i64>) -> i64 {
    ttl_ms.map_or(NEVER, |ttl| now.saturating_add(ttl).min(NEVER - 1))
}

impl State {
    /// One subtask journals broadcast state for all.
    pub fn new(
        operator: &OperatorNode,
        schema: &Schema,
        memory: &Arc<StateMemory>,
        journal: Journal,
        broadcast_journal: Journal,
    ) -> State {
        memory.holders.fetch_add(operator.function.states.iter().any(StateInfo::is_keyed).into(), Relaxed);
        let mut state = State {
            keys: KeyedStore::new(Converter::new(schema, operator), journal, Cold::new(memory.clone())),
            broadcast_digest: 0,
            declared: Vec::new(),
            broadcast: Vec::new(),
            broadcast_journal,
            broadcast_writable: false,
            now: 0,
            slots: Vec::new(),
            written: Vec::new(),
            loaded_bytes: 0,
            values: Vec::new(),
            least_ttl: None,
            sweep_position: 0,
            sweep_at: 0,
        };
        state.adopt(operator, schema);
        state
    }

    /// Hands the state to a version of the function, in a time that does not depend on its size. The journals must
    /// have been taken.
    pub fn adopt(&mut self, operator: &OperatorNode, schema: &Schema) {
        let declare = |info: &StateInfo| {
            let id = schema.active(&info.name).expect("a schema has all states of its function");
            let (stored, (key, value)) = (&schema.states[usize::from(id)], info.holds.types());
            let layouts = [Layout::new(key), Layout::new([value])];
            Declared { info: info.clone(), id, form: stored.form, keeps_fields: stored.keeps_fields, layouts }
        };
        self.declared = operator.function.states.iter().map(declare).collect();
        self.values = self.declared.iter().filter(|it| matches!(it.info.holds, Holds::Value(_))).cloned().collect();
        self.broadcast.resize_with(schema.states.len(), || Collection::Map(Map::default()));
        self.least_ttl = schema.states.iter().filter_map(|state| state.ttl_ms).min();
        self.keys.kinds.adopt(&operator.function.states, schema);
        self.keys.converter = Converter::new(schema, operator);
    }

    pub fn begin(&mut self, now: i64, broadcast_writable: bool) {
        (self.now, self.broadcast_writable) = (now, broadcast_writable);
    }

    /// The key's slot in this call. On first use, the key and its values are added to `slots`.
    #[inline(always)]
    pub fn slot(&mut self, id: KeyId, slots: &mut Vec<u8>) -> u32 {
        let slot = self.keys.entry(id).slot;
        if self.slots.get(slot as usize) == Some(&id) {
            return slot.into();
        }
        self.keys.wake(id);
        if self.least_ttl.is_some() {
            self.expire(id);
        }
        let entry = self.keys.entry_mut(id);
        (entry.slot, entry.is_recent) = (self.slots.len() as u16, true);
        self.slots.push(id);
        slots.put_bytes(entry.slot_bytes());
        entry.slot.into()
    }

    /// Checks a guest's writes to value states, and applies them if all are sound. The call cannot be undone after.
    pub fn write_values(&mut self, writes: &[u8]) -> Result<(), Malformed> {
        self.each_write(writes, |state, _, index, value| {
            value.map_or(Ok(()), |value| state.values[index as usize].layouts[1].check_whole(value))
        })?;
        self.each_write(writes, |state, id, index, value| {
            let declared = &state.values[index as usize];
            let expiry = expiry(state.now, declared.info.ttl_ms);
            let with_kept = value.filter(|_| declared.keeps_fields).and_then(|row| {
                let (_, kept) = state.keys.converter.split(declared.id, state.keys.entry(id).value(index)?);
                Some([row, kept].concat())
            });
            state.keys.edit(id, |entry, _, _| entry.set_value(index, with_kept.as_deref().or(value), expiry));
            state.keys.mark_changed(id);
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

    /// Ends the call, and keeps its writes. The ids of keys that are not pinned do not survive this.
    pub fn commit(&mut self) {
        self.written.clear();
        let count = self.slots.len();
        for id in self.slots.drain(..) {
            self.keys.forget_if_unused(id);
        }
        self.keys.relieve(8 * count + 256);
    }

    /// Ends the call as if it had never run.
    pub fn roll_back(&mut self) {
        self.undo_to(0);
        self.commit();
    }

    /// How often a key has gone to disk since the last call, or why state can no longer be trusted.
    pub fn take_spills(&mut self) -> anyhow::Result<u64> {
        self.keys.cold.fault.take().map_or_else(|| Ok(std::mem::take(&mut self.keys.cold.spills)), Err)
    }

    fn has_spilled(&self) -> bool {
        self.keys.cold.has_keys()
    }

    /// When `sweep` should next be called, even if no record has come.
    pub fn sweep_at(&self) -> Option<i64> {
        self.least_ttl.filter(|_| !self.keys.is_empty() || self.has_spilled()).map(|_| self.sweep_at)
    }

    /// Frees what has expired under at least the next `count` keys, so that keys which never come again do not stay.
    pub fn sweep(&mut self, now: i64, mut count: usize) {
        let Some(ttl) = self.least_ttl else { return };
        self.now = now;
        if now >= self.sweep_at {
            self.sweep_at = now.saturating_add((ttl / SWEEPS).max(1000));
            count += self.keys.positions() / SWEEPS as usize + 1024;
            self.sweep_disk();
        }
        for _ in 0..count.min(self.keys.positions()) {
            self.sweep_position += 1;
            if let Some(id) = self.keys.id_at(self.sweep_position) {
                self.expire(id);
                self.keys.forget_if_unused(id);
            }
        }
        self.keys.relieve(0);
    }

    fn sweep_disk(&mut self) {
        const AT_ONCE: usize = 256;
        loop {
            let expired = self.keys.recall_expired(self.now, AT_ONCE);
            for id in &expired {
                self.keys.wake(*id);
                self.expire(*id);
                self.keys.forget_if_unused(*id);
            }
            self.keys.relieve(8 * expired.len());
            if expired.len() < AT_ONCE || self.keys.cold.fault.is_some() {
                return;
            }
        }
    }

    /// Every key that has state or timers, in an order that does not depend on parallelism.
    pub fn live_keys(&mut self, now: i64) -> Vec<KeyId> {
        self.now = now;
        self.sweep_disk();
        for id in self.keys.ids().collect::<Vec<_>>() {
            self.expire(id);
            self.keys.forget_if_unused(id);
        }
        self.keys.recall_within(0..=u32::MAX);
        let mut ids: Vec<_> = self.keys.ids().collect();
        ids.sort_by_cached_key(|id| self.keys.hash(*id));
        ids
    }

    fn expire(&mut self, id: KeyId) {
        if self.keys.edit(id, |entry, _, journal| entry.expire(self.now, journal)) {
            self.keys.mark_changed(id);
        }
    }
}
