//! Makes a key's state ready for the function. It may be on disk, or as an earlier version left it.

use penstock_core::cells::Cell;

use crate::keyed::{KeyId, KeyedStore};

impl KeyedStore {
    #[inline(always)]
    pub(crate) fn wake(&mut self, id: KeyId) {
        let entry = self.entry(id);
        if entry.is_cold | (entry.generation != self.kinds.current) {
            self.catch_up(id);
        }
    }

    /// No checkpoint hears of a conversion. It can be done again from what they hold.
    #[inline(never)]
    fn catch_up(&mut self, id: KeyId) {
        if self.entry(id).generation != self.kinds.current {
            let mut cells = Vec::with_capacity(128);
            self.edit(id, |entry, kinds, _| entry.renew(kinds, &mut cells));
            Cell::all(&cells).map_while(Result::ok).for_each(|cell| self.load(id, cell));
        }
        if self.entry(id).is_cold {
            self.fetch(id);
        }
    }

    /// Adds a cell to a key that is awake.
    #[inline]
    pub(crate) fn load(&mut self, id: KeyId, cell: Cell<'_>) {
        let form = self.converter.form(cell.state).unwrap_or(cell.form);
        match self.converter.convert(cell.state, cell.form, cell.value.unwrap_or_default()) {
            Ok(value) => self.edit(id, |entry, kinds, _| entry.load(Cell { value: Some(&value), form, ..cell }, kinds)),
            Err(error) => _ = self.cold.fault.get_or_insert(error.context("cannot convert a stored value")),
        }
    }
}
