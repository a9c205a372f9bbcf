//! The lists, maps and broadcast state that a guest reaches during a call. Each write can be taken back.

use penstock_core::cells::{Cell, Journal, NEVER};
use penstock_core::function::{Holds, StateAccess, StateInfo, StateRef};
use penstock_core::keys::hash_key;
use penstock_row::Write;

use crate::collections::{Collection, Home, List, Map, Stored};
use crate::converter::Converter;
use crate::state::{Declared, State, expiry};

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

/// One state of the key that a guest has named.
struct Held<'a> {
    collection: &'a mut Collection,
    home: Home<'a>,
    journal: &'a mut Journal,
    converter: &'a mut Converter,
    /// That of the function's type.
    form: u8,
    keeps_fields: bool,
}

fn unconverted(error: anyhow::Error) -> String {
    format!("cannot convert a stored value: {error}")
}

fn map(collection: &mut Collection) -> Result<&mut Map, String> {
    if let Collection::Map(map) = collection { Ok(map) } else { Err("a list was used as a map".to_owned()) }
}

/// A map's value as the function reads it, and the fields that are kept beside it.
fn with_value<T>(
    stored: &Stored,
    state: u16,
    converter: &mut Converter,
    take: impl FnOnce(&[u8], &[u8]) -> T,
) -> Result<T, String> {
    let value = converter.convert(state, stored.form, &stored.value).map_err(unconverted)?;
    let (row, kept) = converter.split(state, &value);
    Ok(take(row, kept))
}

impl Held<'_> {
    fn list(&mut self) -> Result<&mut List, String> {
        let Collection::List(list) = self.collection else { return Err("a map was used as a list".to_owned()) };
        if list.form != self.form {
            let items = list.items().map(|item| Ok(self.converter.convert(self.home.state, list.form, item)?.into()));
            list.refill(&items.collect::<anyhow::Result<Vec<_>>>().map_err(unconverted)?, self.form);
        }
        Ok(list)
    }

    fn record(&mut self, item: &[u8], value: Option<&[u8]>, expiry: i64, is_new: bool) {
        self.journal.record(Cell { is_new, form: self.form, ..self.home.cell(item, value, expiry) });
    }
}

impl State {
    fn declared(&self, at: StateRef) -> Result<&Declared, String> {
        self.declared.get(at.state as usize).ok_or_else(|| format!("there is no state {}", at.state))
    }

    fn with<T>(&mut self, at: StateRef, act: impl FnOnce(Held<'_>) -> Result<T, String>) -> Result<T, String> {
        let &Declared { info: StateInfo { ref name, ref holds, .. }, id: state, form, keeps_fields, .. } =
            self.declared(at)?;
        match holds {
            Holds::Value(_) => Err(format!("the state `{name}` is a value")),
            Holds::Broadcast(..) => act(Held {
                collection: &mut self.broadcast[usize::from(state)],
                home: Home { key: None, state },
                journal: &mut self.broadcast_journal,
                converter: &mut self.keys.converter,
                form,
                keeps_fields,
            }),
            Holds::List(_) | Holds::Map(..) => {
                let id = self.slots.get(at.slot as usize).ok_or_else(|| format!("the state `{name}` needs a key"))?;
                self.keys.edit_converting(*id, |entry, kinds, journal, converter| {
                    let (collection, home) = entry.collection(state, kinds);
                    act(Held { collection, home, journal, converter, form, keeps_fields })
                })
            }
        }
    }

    /// Checks a write and makes it. `act` gets the time at which what it writes expires.
    fn write(
        &mut self,
        at: StateRef,
        rows @ [key, value]: [Option<&[u8]>; 2],
        act: impl FnOnce(Held<'_>, i64) -> Result<Undo, String>,
    ) -> Result<(), String> {
        let Declared { info, layouts, .. } = self.declared(at)?;
        if !info.is_keyed() && !self.broadcast_writable {
            return Err(format!("the broadcast state `{}` can be written only from the broadcast side", info.name));
        }
        for (row, layout) in rows.into_iter().zip(layouts) {
            row.map_or(Ok(()), |row| layout.check_whole(row))
                .map_err(|error| format!("state `{}`: {error}", info.name))?;
        }
        let (expiry, is_keyed, broadcast_digest) =
            (expiry(self.now, info.ttl_ms), info.is_keyed(), self.broadcast_digest);
        let (journal_length, undo) = self.with(at, |held| Ok((held.journal.bytes.len(), act(held, expiry)?)))?;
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
            let undone = self.with(at, |mut held| {
                held.journal.bytes.truncate(journal_length);
                match undo {
                    Undo::Pop => held.list()?.pop(),
                    Undo::Replace(key, old) => _ = map(held.collection)?.replace(&key, old),
                    Undo::Restore(old) => *held.collection = old,
                }
                Ok(())
            });
            undone.expect("an undo fits the collection that it was made for");
        }
    }
}

impl StateAccess for State {
    fn list_append(&mut self, at: StateRef, item: &[u8]) -> Result<(), String> {
        self.write(at, [None, Some(item)], |mut held, expiry| {
            let index = held.list()?.push(item, expiry).to_be_bytes();
            held.record(&index, Some(item), expiry, true);
            Ok(Undo::Pop)
        })
    }

    fn list_length(&mut self, at: StateRef) -> Result<u32, String> {
        self.with(at, |mut held| Ok(held.list()?.count()))
    }

    fn list_items(&mut self, at: StateRef) -> Result<Vec<u8>, String> {
        self.with(at, |mut held| {
            let mut row = held.list()?.to_row();
            if let (Collection::List(list), true) = (held.collection, held.keeps_fields) {
                row.truncate(size_of::<u32>());
                list.items().for_each(|item| row.put_bytes(held.converter.split(held.home.state, item).0));
            }
            Ok(row)
        })
    }

    fn map_get(&mut self, at: StateRef, key: &[u8]) -> Result<Option<Vec<u8>>, String> {
        self.with(at, |Held { collection, home, converter, .. }| {
            map(collection)?.get(key).map(|it| with_value(it, home.state, converter, |row, _| row.to_vec())).transpose()
        })
    }

    fn map_set(&mut self, at: StateRef, key: &[u8], value: Option<&[u8]>) -> Result<(), String> {
        self.write(at, [Some(key), value], |mut held, expiry| {
            let (state, form) = (held.home.state, held.form);
            let old = if held.keeps_fields { map(held.collection)?.get(key) } else { None };
            let value = value.map(|value| match old {
                Some(old) => with_value(old, state, held.converter, |_, kept| [value, kept].concat().into()),
                None => Ok(Box::<[u8]>::from(value)),
            });
            let value = value.transpose()?;
            let is_new = held.journal.is_kept && map(held.collection)?.get(key).is_none();
            held.record(key, value.as_deref(), value.as_ref().map_or(NEVER, |_| expiry), is_new);
            let old = map(held.collection)?.replace(key, value.map(|value| Stored { value, expiry, form }));
            Ok(Undo::Replace(key.into(), old))
        })
    }

    fn map_length(&mut self, at: StateRef) -> Result<u32, String> {
        self.with(at, |held| Ok(map(held.collection)?.count()))
    }

    fn map_entries(&mut self, at: StateRef) -> Result<Vec<u8>, String> {
        self.with(at, |Held { collection, home, converter, .. }| {
            let (map, mut entries) = (map(collection)?, Vec::new());
            entries.put_u32(map.count());
            for (key, stored) in map.sorted() {
                entries.put_bytes(key);
                with_value(stored, home.state, converter, |row, _| entries.put_bytes(row))?;
            }
            Ok(entries)
        })
    }

    fn clear(&mut self, at: StateRef) -> Result<(), String> {
        self.write(at, [None, None], |Held { collection, home, journal, .. }, _| {
            if journal.is_kept {
                collection.cells(home, |cell| journal.record(Cell { value: None, expiry: NEVER, ..cell }));
            }
            Ok(Undo::Restore(collection.take()))
        })
    }

    fn undo(&mut self, writes: usize) -> Result<(), String> {
        self.undo_to(self.written.len().checked_sub(writes).ok_or("it took back more writes than it had made")?);
        Ok(())
    }
}
