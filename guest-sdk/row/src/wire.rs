//! The packed parts of a batch, as `wit/function.wit` lays them out.

use crate::{Malformed, Reader, Write};

/// The length of a value state that is not set, and the slot of an event that has no key.
pub const ABSENT: u32 = u32::MAX;

/// The time of a record that has none, and the watermark before any is known.
pub const NO_TIME: i64 = i64::MIN;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    First,
    Second,
    Broadcast,
    Visit,
    EventTimer,
    ProcessingTimer,
    Merge,
    Fire,
    Answer,
}

/// The first byte of a broadcast event's `extra`.
pub mod change {
    pub const INSERT: u8 = 0;
    pub const UPDATE: u8 = 1;
    pub const DELETE: u8 = 2;
}

/// The first byte of an answer's `extra`.
pub mod answer {
    pub const ROWS: u8 = 0;
    pub const TIMED_OUT: u8 = 1;
    pub const FAILED: u8 = 2;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<'a> {
    pub kind: EventKind,
    pub slot: u32,
    pub time: i64,
    pub watermark: i64,
    pub row: &'a [u8],
    pub extra: &'a [u8],
}

const HEADER: usize = 29;

impl<'a> Event<'a> {
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut header = [0; HEADER];
        header[0] = self.kind as u8;
        header[1..5].copy_from_slice(&self.slot.to_le_bytes());
        header[5..13].copy_from_slice(&self.time.to_le_bytes());
        header[13..21].copy_from_slice(&self.watermark.to_le_bytes());
        header[21..25].copy_from_slice(&(self.row.len() as u32).to_le_bytes());
        header[25..].copy_from_slice(&(self.extra.len() as u32).to_le_bytes());
        out.put_both(header, self.row);
        if !self.extra.is_empty() {
            out.extend_from_slice(self.extra);
        }
    }

    #[inline(always)]
    pub fn read(events: &mut Reader<'a>) -> Result<Event<'a>, Malformed> {
        use EventKind::*;
        const KINDS: [EventKind; 9] =
            [First, Second, Broadcast, Visit, EventTimer, ProcessingTimer, Merge, Fire, Answer];
        let mut header = Reader(events.array::<HEADER>()?);
        Ok(Event {
            kind: *KINDS.get(usize::from(header.u8()?)).ok_or(Malformed(&"no such kind of event"))?,
            slot: header.u32()?,
            time: header.i64()?,
            watermark: header.i64()?,
            row: events.take(header.u32()? as usize)?,
            extra: events.take(header.u32()? as usize)?,
        })
    }
}
