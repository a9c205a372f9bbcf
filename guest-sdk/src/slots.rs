//! The keys and value states that travel with a batch.

use penstock_row::wire::ABSENT;
use penstock_row::{Reader, Write};

use crate::Record;
use crate::record::trusted;

#[derive(Clone, Copy)]
struct Cell {
    start: u32,
    /// `ABSENT` for a state that is not set.
    length: u32,
    written: bool,
}

/// For each slot, a cell for its key and then one for each value state.
#[derive(Default)]
pub struct Slots {
    bytes: Vec<u8>,
    cells: Vec<Cell>,
    cells_per_slot: usize,
    /// The cells that this event has written, each as it was before.
    before: Vec<(usize, Cell)>,
    scratch: Vec<u8>,
}

impl Slots {
    pub fn load(&mut self, bytes: Vec<u8>, value_states: usize) {
        self.cells.clear();
        self.cells_per_slot = value_states + 1;
        let mut rest = Reader(&bytes);
        while !rest.is_empty() {
            let start = (bytes.len() - rest.0.len() + 4) as u32;
            let length = trusted(rest.optional_blob()).map_or(ABSENT, |blob| blob.len() as u32);
            self.cells.push(Cell { start, length, written: false });
        }
        self.bytes = bytes;
    }

    #[inline(always)]
    fn index(&self, slot: u32, cell: usize) -> usize {
        assert!(slot != ABSENT, "keyed state needs a key: give the operator a `key_by`");
        slot as usize * self.cells_per_slot + cell
    }

    #[inline(always)]
    fn contents(&self, cell: Cell) -> Option<&[u8]> {
        (cell.length != ABSENT).then(|| &self.bytes[cell.start as usize..][..cell.length as usize])
    }

    #[inline(always)]
    pub fn key(&self, slot: u32) -> &[u8] {
        self.contents(self.cells[self.index(slot, 0)]).unwrap_or_default()
    }

    #[inline(always)]
    pub fn get(&self, slot: u32, state: usize) -> Option<&[u8]> {
        self.contents(self.cells[self.index(slot, state + 1)])
    }

    #[inline(always)]
    pub fn set(&mut self, slot: u32, state: usize, value: &impl Record) {
        let index = self.index(slot, state + 1);
        let start = self.bytes.len();
        value.write(&mut self.bytes);
        let length = (self.bytes.len() - start) as u32;
        self.replace(index, Cell { start: start as u32, length, written: true });
        if self.bytes.len() > self.scratch.len() * 2 + (1 << 20) {
            self.drop_old_values();
        }
    }

    #[inline(always)]
    pub fn clear(&mut self, slot: u32, state: usize) {
        let index = self.index(slot, state + 1);
        self.replace(index, Cell { start: 0, length: ABSENT, written: true });
    }

    #[inline(always)]
    fn replace(&mut self, index: usize, cell: Cell) {
        let old = std::mem::replace(&mut self.cells[index], cell);
        self.before.push((index, old));
    }

    /// Ends an event, and keeps its writes.
    #[inline(always)]
    pub fn keep(&mut self) {
        self.before.clear();
    }

    pub fn take_back(&mut self) {
        self.before.drain(..).rev().for_each(|(index, cell)| self.cells[index] = cell);
    }

    /// A large value that is set again for every element would otherwise fill the guest's memory.
    #[cold]
    fn drop_old_values(&mut self) {
        self.scratch.clear();
        self.before.sort_by_key(|(index, _)| *index);
        self.before.dedup_by_key(|(index, _)| *index);
        let before = self.before.iter_mut().map(|(_, cell)| cell);
        for cell in self.cells.iter_mut().chain(before).filter(|cell| cell.length != ABSENT) {
            let value = &self.bytes[cell.start as usize..][..cell.length as usize];
            cell.start = self.scratch.len() as u32;
            self.scratch.extend_from_slice(value);
        }
        self.bytes.clone_from(&self.scratch);
    }

    /// The states that were written, as `effects.writes`.
    pub fn writes(&self) -> Vec<u8> {
        let mut writes = Vec::with_capacity(self.bytes.len());
        for (slot, cells) in (0..).zip(self.cells.chunks(self.cells_per_slot)) {
            for (state, cell) in (0..).zip(&cells[1..]).filter(|(_, cell)| cell.written) {
                writes.put_i64(state << 32 | slot);
                writes.put_optional_blob(self.contents(*cell));
            }
        }
        writes
    }
}
