//! Elements that wait for a lookup, and how a checkpoint holds them.

use std::sync::Arc;

use anyhow::{Context, Result};
use penstock_core::batch::{Change, Encoding, Format, Meta, Origin, Payload, Span};
use penstock_core::credit::Credit;
use penstock_core::layout::Layout;
use penstock_core::order::Order;
use penstock_core::plan::Port;
use penstock_formats::{Decoder, utf8};
use penstock_row::Type;
use penstock_row::wire::NO_TIME;
use penstock_state::{Mark, Progress};
use serde::{Deserialize, Serialize};

use crate::Answer;
use crate::by_encoding::ByEncoding;
use crate::parcel::{Decoded, Item};
use crate::{Element, Parcel};

pub struct Pending {
    pub item: Item,
    pub decoded: Arc<Decoded>,
    pub answer: Option<Answer>,
    /// When it came.
    pub tick: u64,
    /// The watermark that it came after.
    pub watermark: i64,
}

impl Pending {
    pub fn element(&self) -> Element<'_> {
        Element { item: &self.item, decoded: &self.decoded }
    }
}

/// Elements of one batch. This and `Stored` are part of the checkpoint format.
#[derive(Serialize, Deserialize)]
struct StoredBatch<'a> {
    encoding: Arc<Encoding>,
    place: Arc<str>,
    first_line: u64,
    #[serde(borrow)]
    elements: Vec<Stored<'a>>,
}

/// It has the record's own bytes, since the function that takes it up may read other fields.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    arrival: (u64, Order),
    watermark: i64,
    time: i64,
    line: u32,
    change: Change,
    hash: u32,
    key: &'a [u8],
    record: &'a [u8],
}

/// The bytes of several subtasks can be joined.
pub fn store<'a>(pending: impl Iterator<Item = &'a Pending>) -> Result<Vec<u8>> {
    let (pending, mut bytes): (Vec<_>, _) = (pending.collect(), Vec::new());
    for together in pending.chunk_by(|a, b| Arc::ptr_eq(&a.decoded, &b.decoded)) {
        let Payload { origin, encoding, bytes: records } = &*together[0].decoded.payload;
        let elements = together.iter().map(|pending| {
            let Item { meta: Meta { order, time, span, line, change }, hash, .. } = pending.item;
            let (key, record) = (pending.element().key(), span.of(records));
            Stored {
                arrival: (pending.tick, order),
                watermark: pending.watermark,
                time,
                line,
                change,
                hash,
                key,
                record,
            }
        });
        let (encoding, place, first_line) = (encoding.clone(), origin.place.clone(), origin.first_line);
        postcard::to_extend(&StoredBatch { encoding, place, first_line, elements: elements.collect() }, &mut bytes)?;
    }
    Ok(bytes)
}

/// One subtask's share of the elements, in their order of arrival.
pub struct Restored {
    pub parcels: Vec<Parcel>,
    pub marks: Vec<Mark>,
}

/// They are taken to have come by `edge`. `is_own` gets an element's place among all, and its key's hash. `watermark` comes after the last element.
pub fn restore(
    mut bytes: &[u8],
    (edge, input): (usize, &Type),
    watermark: i64,
    credit: &Credit,
    is_own: impl Fn(usize, u32) -> bool,
) -> Result<Restored> {
    let mut batches = Vec::<StoredBatch<'_>>::new();
    while !bytes.is_empty() {
        let batch;
        (batch, bytes) = postcard::take_from_bytes(bytes)?;
        batches.push(batch);
    }
    let mut all: Vec<_> = batches.iter().flat_map(|batch| batch.elements.iter().map(move |it| (batch, it))).collect();
    all.sort_by_key(|(_, element)| element.arrival);
    let own = all.into_iter().enumerate().filter(|(index, (_, element))| is_own(*index, element.hash));
    let own: Vec<_> = own.map(|(index, (batch, element))| (batch, element, index as u32 + 1)).collect();

    let (mut parcels, mut marks, mut decoders, mut seq) = (Vec::new(), Vec::new(), ByEncoding::default(), 0);
    let mut latest = NO_TIME;
    let mut advance = |time: i64, seq: u32| {
        if time > latest {
            latest = time;
            marks.push(Mark { seq, progress: Progress::Watermark(time) });
        }
    };
    for together in own.chunk_by(|a, b| std::ptr::eq(a.0, b.0)) {
        let (StoredBatch { encoding, place, first_line, .. }, mut bytes, mut items) = (together[0].0, vec![], vec![]);
        for (_, Stored { watermark, time, line, change, hash, key, record, .. }, place_among_all) in together {
            advance(*watermark, seq);
            // The next checkpoint may have to merge the subtasks' shares again.
            seq = *place_among_all;
            match &encoding.format {
                Format::Row(ty) => Layout::new([ty]).check_whole(record)?,
                Format::Json | Format::Csv { .. } => _ = utf8(record)?,
                Format::Text => {}
            }
            let start = bytes.len();
            bytes.extend_from_slice(record);
            bytes.extend_from_slice(key);
            let (key_start, row_start) = (start + record.len(), bytes.len());
            let decoder = decoders.get(encoding, || Decoder::new(encoding, input));
            decoder
                .and_then(|it| it.decode(record, &mut bytes))
                .context("it cannot read a record that waits for its lookup")?;
            let meta =
                Meta { time: *time, change: *change, ..Meta::of_source(seq, Span::new(start, key_start), *line) };
            items.push(Item {
                meta,
                row: Span::new(row_start, bytes.len()),
                key: Span::new(key_start, row_start),
                hash: *hash,
            });
        }
        let (credit, bytes) = (credit.more(bytes.len() + size_of_val(&items[..])), bytes::Bytes::from(bytes));
        let origin = Arc::new(Origin { place: place.clone(), first_line: *first_line, credit, ..Origin::default() });
        let payload = Arc::new(Payload { origin, encoding: encoding.clone(), bytes: bytes.clone() });
        let decoded =
            Decoded { edge, port: Port::First, payload, rows: bytes.clone(), keys: bytes, _credit: Credit::default() };
        parcels.push(Parcel { decoded: Arc::new(decoded), items });
    }
    advance(watermark, seq);
    Ok(Restored { parcels, marks })
}
