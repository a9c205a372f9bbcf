//! The one form in which state leaves a subtask: for a checkpoint, for another subtask, or for the disk.
//!
//! This layout is part of the checkpoint format.

use penstock_row::{Malformed, Reader, Write};

/// The expiry of what has no TTL.
pub const NEVER: i64 = i64::MAX;

/// The states that the host keeps for a key, beside those that a function declares.
pub const EVENT_TIMER: u16 = 0xFFF0;
pub const PROCESSING_TIMER: u16 = 0xFFF1;
pub const WINDOW: u16 = 0xFFF2;

const HAS_ITEM: u8 = 1;
const HAS_VALUE: u8 = 2;
const EXPIRES: u8 = 4;
const IS_NEW: u8 = 8;
const HAS_FORM: u8 = 16;

/// A value state, an item of a list or map, a timer, or a window's bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell<'a> {
    /// Its high bits are the key group.
    pub hash: u32,
    pub key: &'a [u8],
    pub state: u16,
    /// A map's key, or a list's index or a timer's time in big-endian bytes.
    pub item: &'a [u8],
    /// None deletes the cell.
    pub value: Option<&'a [u8]>,
    /// Which of its state's types the value has.
    pub form: u8,
    pub expiry: i64,
    /// Whether the cell is known not to have existed before, so that a delete soon after leaves nothing to store.
    pub is_new: bool,
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn new(hash: u32, key: &'a [u8], state: u16, value: Option<&'a [u8]>) -> Cell<'a> {
        Cell { hash, key, state, item: &[], value, form: 0, expiry: NEVER, is_new: false }
    }

    /// For what has a name of its own, and belongs to no function's key.
    pub fn named(name: &'a [u8], value: Option<&'a [u8]>) -> Cell<'a> {
        Cell::new(crate::keys::hash_key(name), name, 0, value)
    }

    /// What tells one cell from another, in the order in which they are stored.
    #[inline]
    pub fn name(&self) -> (u32, &'a [u8], u16, Option<&'a [u8]>) {
        // `memcmp` is very slow on the dangling pointer of an empty slice.
        (self.hash, self.key, self.state, Some(self.item).filter(|item| !item.is_empty()))
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let flag = |flag: u8, is_set: bool| flag * u8::from(is_set);
        let mut head = [0; 11];
        head[..4].copy_from_slice(&self.hash.to_le_bytes());
        head[4..6].copy_from_slice(&self.state.to_le_bytes());
        head[6] = flag(HAS_ITEM, !self.item.is_empty())
            | flag(HAS_VALUE, self.value.is_some())
            | flag(EXPIRES, self.expiry != NEVER)
            | flag(IS_NEW, self.is_new)
            | flag(HAS_FORM, self.form != 0);
        head[7..].copy_from_slice(&(self.key.len() as u32).to_le_bytes());
        out.put_both(head, self.key);
        if !self.item.is_empty() {
            out.put_blob(self.item);
        }
        if let Some(value) = self.value {
            out.put_blob(value);
        }
        if self.expiry != NEVER {
            out.put_i64(self.expiry);
        }
        if self.form != 0 {
            out.push(self.form);
        }
    }

    #[inline(always)]
    pub fn read(rest: &mut Reader<'a>) -> Result<Cell<'a>, Malformed> {
        let (hash, state, flags) = (rest.u32()?, u16::from_le_bytes(*rest.array()?), rest.u8()?);
        Ok(Cell {
            hash,
            state,
            key: rest.blob()?,
            item: if flags & HAS_ITEM != 0 { rest.blob()? } else { &[] },
            value: if flags & HAS_VALUE != 0 { Some(rest.blob()?) } else { None },
            expiry: if flags & EXPIRES != 0 { rest.i64()? } else { NEVER },
            form: if flags & HAS_FORM != 0 { rest.u8()? } else { 0 },
            is_new: flags & IS_NEW != 0,
        })
    }

    pub fn all(bytes: &'a [u8]) -> impl Iterator<Item = Result<Cell<'a>, Malformed>> {
        let mut rest = Reader(bytes);
        std::iter::from_fn(move || (!rest.is_empty()).then(|| Cell::read(&mut rest).inspect_err(|_| rest.0 = &[])))
    }
}

/// The cells written since the last checkpoint, in order. A job without checkpoints keeps none.
#[derive(Default)]
pub struct Journal {
    pub is_kept: bool,
    pub bytes: Vec<u8>,
}

impl Journal {
    pub fn new(is_kept: bool) -> Journal {
        Journal { is_kept, bytes: Vec::new() }
    }

    #[inline]
    pub fn record(&mut self, cell: Cell<'_>) {
        if self.is_kept {
            cell.write(&mut self.bytes);
        }
    }

    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }
}
