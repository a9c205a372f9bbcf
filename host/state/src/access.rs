//! The lists, maps and broadcast state that a guest reaches during a call. Each write can be taken back.

use penstock_core::cells::{Cell, Journal, NEVER};
use penstock_core::function::{Holds, StateAccess, StateInfo, StateRef};
use penstock_core::keys::hash_key;

use crate::collections::{Collection, Home, List, Map, Stored};
use crate::state::{State, expiry};

/// A write, with how things stood before it.
pub struct Written {
    at: StateRef,
    undo: Undo,
    journal_length: usize,
    broadcast_digest: u64,
}

enum Undo {
    Pop,
    Replace(Box<[u8]>, Option<Stored>),
    Restore(Collection),
}

fn list(collection: &mut Collection) -> Result<&mut List, String> {
    if let Collection::List(list) = collection { Ok(list) } else { Err("a map was used as a list".to_owned()) }
}

fn map(collection: &mut Collection) -> Result<&mut Map, String> {
    if let Collection::Map(map) = collection { Ok(map) } else { Err("a list was used as a map".to_owned()) }
}

impl State {
    fn info(&self, at: StateRef) -> Result<&StateInfo, String> {
        self.declared.get(at.state as usize).ok_or_else(|| format!("there is no state {}", at.state))
    }

    fn with<T>(
        &mut self,
        at: StateRef,
        act: impl FnOnce(&mut Collection, Home<'_>, &mut Journal) -> Result<T, String>,
    ) -> Result<T, String> {
        let (StateInfo { name, holds, .. }, state) = (self.info(at)?, at.state as u16);
        match holds {
            Holds::Value(_) => Err(format!("the state `{name}` is a value")),
            Holds::Broadcast(..) => {
                act(&mut self.broadcast[at.state as usize], Home { key: None, state }, &mut self.broadcast_journal)
            }
            Holds::List(_) | Holds::Map(..) => {
                let id = self.slots.get(at.slot as usize).ok_or_else(|| format!("the state `{name}` needs a key"))?;
                self.keys.edit(*id, |entry, kinds, journal| {
                    let (collection, home) = entry.collection(state, kinds);
                    act(collection, home, journal)
                })
            }
        }
    }

    /// Checks a write and makes it. `act` gets the time at which what it writes expires.
    fn write(
        &mut self,
        at: StateRef,
        rows @ [key, value]: [Option<&[u8]>; 2],
        act: impl FnOnce(&mut Collection, Home<'_>, &mut Journal, i64) -> Result<Undo, String>,
    ) -> Result<(), String> {
        let info = self.info(at)?;
        if !info.is_keyed() && !self.broadcast_writable {
            return Err(format!("the broadcast state `{}` can be written only from the broadcast side", info.name));
        }
        for (row, layout) in rows.into_iter().zip(&self.layouts[at.state as usize]) {
            row.map_or(Ok(()), |row| layout.check_whole(row))
                .map_err(|error| format!("state `{}`: {error}", info.name))?;
        }
        let (expiry, is_keyed, broadcast_digest) =
            (expiry(self.now, info.ttl_ms), info.is_keyed(), self.broadcast_digest);
        let (journal_length, undo) =
            self.with(at, |held, home, journal| Ok((journal.bytes.len(), act(held, home, journal, expiry)?)))?;
        if !is_keyed {
            // Equal values may differ in their bytes, and equal writes in their order, where a guest uses hash maps.
            let write = u64::from(hash_key(key.unwrap_or_default()))
                * (2 * u64::from(at.state) + 1 + u64::from(value.is_some()));
            self.broadcast_digest = broadcast_digest.wrapping_add(write);
        }
        self.written.push(Written { at, undo, journal_length, broadcast_digest });
        Ok(())
    }

    /// Takes back all but the call's first few writes.
    pub(crate) fn undo_to(&mut self, kept: usize) {
        for Written { at, undo, journal_length, broadcast_digest } in self.written.split_off(kept).into_iter().rev() {
            self.broadcast_digest = broadcast_digest;
            let undone = self.with(at, |collection, _, journal| {
                journal.bytes.truncate(journal_length);
                match undo {
                    Undo::Pop => list(collection)?.pop(),
                    Undo::Replace(key, old) => _ = map(collection)?.replace(&key, old),
                    Undo::Restore(old) => *collection = old,
                }
                Ok(())
            });
            undone.expect("an undo fits the collection that it was made for");
        }
    }
}

impl StateAccess for State {
    fn list_append(&mut self, at: StateRef, item: &[u8]) -> Result<(), String> {
        self.write(at, [None, Some(item)], |held, home, journal, expiry| {
            let index = list(held)?.push(item, expiry).to_be_bytes();
            journal.record(Cell { is_new: true, ..home.cell(&index, Some(item), expiry) });
            Ok(Undo::Pop)
        })
    }

    fn list_length(&mut self, at: StateRef) -> Result<u32, String> {
        self.with(at, |held, _, _| Ok(list(held)?.count()))
    }

    fn list_items(&mut self, at: StateRef) -> Result<Vec<u8>, String> {
        self.with(at, |held, _, _| Ok(list(held)?.to_row()))
    }

    fn map_get(&mut self, at: StateRef, key: &[u8]) -> Result<Option<Vec<u8>>, String> {
        self.with(at, |held, _, _| Ok(map(held)?.get(key).map(<[u8]>::to_vec)))
    }

    fn map_set(&mut self, at: StateRef, key: &[u8], value: Option<&[u8]>) -> Result<(), String> {
        self.write(at, [Some(key), value], |held, home, journal, expiry| {
            let old = map(held)?.replace(key, value.map(|value| (value.into(), expiry)));
            journal.record(Cell { is_new: old.is_none(), ..home.cell(key, value, value.map_or(NEVER, |_| expiry)) });
            Ok(Undo::Replace(key.into(), old))
        })
    }

    fn map_length(&mut self, at: StateRef) -> Result<u32, String> {
        self.with(at, |held, _, _| Ok(map(held)?.count()))
    }

    fn map_entries(&mut self, at: StateRef) -> Result<Vec<u8>, String> {
        self.with(at, |held, _, _| Ok(map(held)?.to_row()))
    }

    fn clear(&mut self, at: StateRef) -> Result<(), String> {
        self.write(at, [None, None], |held, home, journal, _| {
            if journal.is_kept {
                held.cells(home, |cell| journal.record(Cell { value: None, expiry: NEVER, ..cell }));
            }
            Ok(Undo::Restore(held.take()))
        })
    }

    fn undo(&mut self, writes: usize) -> Result<(), String> {
        self.undo_to(self.written.len().checked_sub(writes).ok_or("it took back more writes than it had made")?);
        Ok(())
    }
}
