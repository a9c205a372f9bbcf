//! What a checkpoint would hold of one operator.

use std::collections::BTreeMap;

use anyhow::Result;
use penstock_core::cells::Cell;
use penstock_core::credit::Credit;
use penstock_core::keys::KeyGroupTable;
use penstock_core::schema::Schema;
use penstock_operators::Operator;
use penstock_row::Reader;
use penstock_row::wire::NO_TIME;

type Name = (u32, Vec<u8>, u16, Vec<u8>);

#[derive(Clone, Default)]
pub struct Cells(BTreeMap<Name, Vec<u8>>);

#[derive(Clone)]
pub struct Stored {
    pub schema: Schema,
    pub keyed: Cells,
    pub broadcast: Cells,
    pub pending: Vec<u8>,
    pub watermark: i64,
}

impl Cells {
    pub fn put(&mut self, cell: Cell<'_>) {
        let (name, mut bytes) = ((cell.hash, cell.key.to_vec(), cell.state, cell.item.to_vec()), Vec::new());
        cell.write(&mut bytes);
        _ = if cell.value.is_some() { self.0.insert(name, bytes) } else { self.0.remove(&name) };
    }

    pub fn iter(&self) -> impl Iterator<Item = Cell<'_>> {
        self.0.values().flat_map(|bytes| Cell::read(&mut Reader(bytes)))
    }

    pub fn journal(&self) -> Vec<u8> {
        self.0.values().flatten().copied().collect()
    }
}

impl Stored {
    pub fn new(schema: Schema) -> Stored {
        Stored { schema, keyed: Cells::default(), broadcast: Cells::default(), pending: Vec::new(), watermark: NO_TIME }
    }

    pub(crate) fn update_from(&mut self, operator: &mut Operator) -> Result<()> {
        let saved = operator.save()?;
        for (journal, cells) in [(saved.keyed, &mut self.keyed), (saved.broadcast, &mut self.broadcast)] {
            Cell::all(&journal).try_for_each(|cell| cell.map(|cell| cells.put(cell)))?;
        }
        (self.pending, self.watermark) = (saved.pending, saved.watermark);
        Ok(())
    }

    pub(crate) fn load_into(&self, operator: &mut Operator) -> Result<()> {
        operator.resume(self.watermark, &self.pending, &KeyGroupTable::even(1), &Credit::default())?;
        self.broadcast.iter().for_each(|cell| operator.load_broadcast(cell));
        operator.load(|load| self.keyed.iter().try_for_each(load))
    }
}
