//! Records on their way to another process of the job. Each takes only its own bytes along, and is read where it lands.

use std::sync::Arc;

use bytes::Bytes;
use penstock_core::batch::{Change, Encoding, Meta, Origin, Payload, Span};
use penstock_core::credit::Credit;
use penstock_core::order::Order;
use penstock_core::plan::Port;
use penstock_row::{Malformed, Reader, Write};
use serde::{Deserialize, Serialize};

use crate::lines::Orders;
use crate::parcel::{Decoded, Item};
use crate::{Lines, Parcel};

const CHANGES: [Change; 4] = [Change::Insert, Change::Update, Change::Delete, Change::Retract];
/// A record's flags, above its change. What a flag does not announce is as in the record before.
const HAS_ORDER: u8 = 4;
const HAS_TIME: u8 = 8;
const HAS_LINE: u8 = 16;
/// Its `seq` is more than a byte's step on.
const HAS_SEQ: u8 = 32;

#[derive(Clone, Serialize, Deserialize)]
pub struct PackedParcel {
    edge: usize,
    port: Port,
    origin: Arc<Origin>,
    encoding: Arc<Encoding>,
    count: usize,
    /// Whether rows differ from their records.
    has_rows: bool,
    has_keys: bool,
    bytes: Bytes,
}

#[derive(Serialize, Deserialize)]
pub struct PackedLines {
    /// For each line: its order, and its length.
    index: Bytes,
    #[serde(with = "serde_bytes")]
    lines: Vec<u8>,
}

/// Writes and reads each `Meta` by how it differs from the last. Its span is left to the caller.
struct Steps(Meta);

impl Steps {
    fn new() -> Steps {
        Steps(Meta::of_source(0, Span::default(), 0))
    }

    #[inline]
    fn write(&mut self, meta: &Meta, out: &mut Vec<u8>) {
        let (last, order) = (std::mem::replace(&mut self.0, *meta), meta.order);
        let (step, flag) = (order.seq.wrapping_sub(last.order.seq), |flag: u8, is_set: bool| flag * u8::from(is_set));
        let flags = meta.change as u8
            | flag(HAS_SEQ, step > 255)
            | flag(HAS_ORDER, order != Order { seq: order.seq, ..last.order })
            | flag(HAS_TIME, meta.time != last.time)
            | flag(HAS_LINE, meta.line != last.line.wrapping_add(step));
        out.extend_from_slice(&[flags, step as u8]);
        if flags & HAS_SEQ != 0 {
            out.put_u32(order.seq);
        }
        if flags & HAS_ORDER != 0 {
            [order.phase, order.tie, order.path].into_iter().for_each(|part| out.put_u32(part));
            out.put_i64(order.due);
        }
        if flags & HAS_TIME != 0 {
            out.put_i64(meta.time);
        }
        if flags & HAS_LINE != 0 {
            out.put_u32(meta.line);
        }
    }

    #[inline]
    fn read(&mut self, rest: &mut Reader<'_>) -> Result<Meta, Malformed> {
        let (&[flags, step], meta) = (rest.array()?, &mut self.0);
        let seq = if flags & HAS_SEQ != 0 { rest.u32()? } else { meta.order.seq.wrapping_add(step.into()) };
        let step = seq.wrapping_sub(std::mem::replace(&mut meta.order.seq, seq));
        if flags & HAS_ORDER != 0 {
            meta.order = Order { seq, phase: rest.u32()?, tie: rest.u32()?, path: rest.u32()?, due: rest.i64()? };
        }
        if flags & HAS_TIME != 0 {
            meta.time = rest.i64()?;
        }
        meta.line = if flags & HAS_LINE != 0 { rest.u32()? } else { meta.line.wrapping_add(step) };
        meta.change = CHANGES[usize::from(flags & 3)];
        Ok(*meta)
    }
}

impl Parcel {
    pub fn pack(&self) -> PackedParcel {
        let Decoded { edge, port, payload, rows, keys, .. } = &*self.decoded;
        let (has_rows, has_keys, count) = (rows.as_ptr() != payload.bytes.as_ptr(), !keys.is_empty(), self.items.len());
        let (mut bytes, mut steps) = (Vec::with_capacity((count * 256).min(2 * payload.bytes.len())), Steps::new());
        for item in &self.items {
            steps.write(&item.meta, &mut bytes);
            bytes.put_blob(item.meta.span.of(&payload.bytes));
            if has_rows {
                bytes.put_blob(item.row.of(rows));
            }
            bytes.put_u32(item.hash);
            if has_keys {
                bytes.put_blob(item.key.of(keys));
            }
        }
        let (origin, encoding) = (payload.origin.clone(), payload.encoding.clone());
        PackedParcel { edge: *edge, port: *port, origin, encoding, count, has_rows, has_keys, bytes: bytes.into() }
    }
}

impl PackedParcel {
    /// It, and whatever is made from it, is charged to the budget of `credit`.
    pub fn unpack(self, credit: &Credit) -> Result<Parcel, Malformed> {
        let PackedParcel { edge, port, origin, encoding, count, has_rows, has_keys, bytes } = self;
        let (mut rest, mut steps, mut items) =
            (Reader(&bytes), Steps::new(), Vec::with_capacity(count.min(bytes.len() / 10)));
        let blob = |rest: &mut Reader<'_>| {
            let (length, end) = (rest.blob()?.len(), bytes.len() - rest.0.len());
            Ok::<_, Malformed>(Span::new(end - length, end))
        };
        for _ in 0..count {
            let (meta, span) = (steps.read(&mut rest)?, blob(&mut rest)?);
            let (row, hash) = (if has_rows { blob(&mut rest)? } else { span }, rest.u32()?);
            let key = if has_keys { blob(&mut rest)? } else { Span::default() };
            items.push(Item { meta: Meta { span, ..meta }, row, key, hash });
        }
        let credit = credit.more(bytes.len() + size_of_val(&items[..]));
        let origin = Arc::new(Origin { place: origin.place.clone(), credit, ..*origin });
        let (rows, keys) = (bytes.clone(), if has_keys { bytes.clone() } else { Bytes::new() });
        let (payload, _credit) = (Arc::new(Payload { origin, encoding, bytes }), Credit::default());
        Ok(Parcel { decoded: Arc::new(Decoded { edge, port, payload, rows, keys, _credit }), items })
    }
}

impl Lines {
    pub fn pack(self) -> PackedLines {
        let (mut index, mut steps) = (Vec::with_capacity(self.count() * 6), Steps::new());
        for (order, line) in self.iter() {
            steps.write(&Meta { order: *order, ..Meta::of_source(0, Span::default(), order.seq) }, &mut index);
            index.put_u32(line.len() as u32);
        }
        PackedLines { index: index.into(), lines: self.bytes }
    }
}

impl PackedLines {
    pub fn unpack(self, credit: &Credit) -> Result<Lines, Malformed> {
        let (mut rest, mut steps, mut text) = (Reader(&self.index), Steps::new(), Reader(&self.lines));
        let (mut orders, mut ends) =
            (Vec::with_capacity(self.index.len() / 6), Vec::with_capacity(self.index.len() / 6));
        while !rest.is_empty() {
            orders.push(steps.read(&mut rest)?.order);
            text.take(rest.u32()? as usize)?;
            ends.push(self.lines.len() - text.0.len());
        }
        Ok(Lines::new(Orders::Own(orders), self.lines, ends, credit))
    }
}
