//! The sending end of an edge into an operator: decodes each record, finds its key and time, and picks its subtask.

use std::sync::Arc;

use bytes::Bytes;
use penstock_core::batch::{Batch, Meta, Span};
use penstock_core::keys::{KeyGroupTable, hash_key};
use penstock_core::limits::KEY_BYTES;
use penstock_core::plan::{FieldPath, Inlet, KeyFrom, Plan, Port, Route, View};
use penstock_core::text::size;
use penstock_formats::{BadValue, Decoder, event_time};
use penstock_row::wire::NO_TIME;
use penstock_row::{Reader, Type, Write};
use penstock_state::{Mark, Progress};

use crate::Failure;
use crate::by_encoding::ByEncoding;
use crate::parcel::{Decoded, Item, Parcel};

/// A field of a view, as the values to skip before it.
struct Locator {
    name: String,
    before: Vec<Type>,
    ty: Type,
}

impl Locator {
    fn new(view: &View, path: &FieldPath) -> Locator {
        let (mut before, mut ty) = (Vec::new(), Type::Tuple(view.parts.clone()));
        for index in &path.indexes {
            let members = ty.members();
            before.extend(members[..*index].iter().copied().cloned());
            ty = members[*index].clone();
        }
        Locator { name: path.name.clone(), before, ty }
    }

    /// The rest of the row, from the field on.
    #[inline]
    fn find<'a>(&self, row: &'a [u8]) -> Result<Reader<'a>, BadValue> {
        let mut rest = Reader(row);
        for ty in &self.before {
            rest.value(ty)?;
        }
        Ok(rest)
    }
}

pub struct Intake {
    operator: String,
    port: Port,
    route: Route,
    view: View,
    key_fields: Vec<Locator>,
    time_field: Option<Locator>,
    decoders: ByEncoding<Vec<Decoder>>,
    subtasks: usize,
    key_groups: KeyGroupTable,
    sender: usize,
    /// For rebalancing.
    turn: usize,
    latest_time: i64,
}

/// What an edge carries in one tick.
#[derive(Default)]
pub struct Taken {
    /// Each with the subtask that it is for.
    pub parcels: Vec<(usize, Parcel)>,
    pub marks: Vec<Mark>,
    pub failure: Option<Failure>,
}

/// A batch that is being decoded.
struct Decoding {
    /// None where the records are already the rows that are wanted.
    rows: Option<Vec<u8>>,
    /// For keys of several fields. Others are a part of their row.
    joined_keys: Vec<u8>,
    items: Vec<Vec<Item>>,
}

impl Intake {
    pub fn new(plan: &Plan, inlet: &Inlet, sender: usize) -> Intake {
        let view = inlet.view.clone();
        let key_fields = match &view.key {
            Some(KeyFrom::Fields(paths)) => paths.iter().map(|path| Locator::new(&view, path)).collect(),
            _ => Vec::new(),
        };
        Intake {
            operator: plan.operators[inlet.operator].name.clone(),
            port: inlet.port,
            route: inlet.route,
            key_fields,
            time_field: view
                .time
                .as_ref()
                .and_then(|timing| timing.field.as_ref())
                .map(|path| Locator::new(&view, path)),
            view,
            decoders: ByEncoding::new(),
            subtasks: plan.parallelism,
            key_groups: KeyGroupTable::even(plan.parallelism),
            sender,
            turn: sender,
            latest_time: NO_TIME,
        }
    }

    /// Stops at the first bad record.
    pub fn take(&mut self, batches: &[Arc<Batch>], marks: &[Mark]) -> Taken {
        let mut taken = Taken::default();
        let replaced = |mark: &Mark| self.view.time.is_some() && matches!(mark.progress, Progress::Watermark(_));
        taken.marks.extend(marks.iter().filter(|mark| !replaced(mark)));
        for batch in batches {
            if let Err((meta, cause)) = self.take_batch(batch, &mut taken) {
                let cause = format!("operator `{}` cannot read a record: {cause}", self.operator);
                taken.failure = Some(Failure::of_record(cause, meta, &batch.payload));
                break;
            }
        }
        taken
    }

    fn take_batch<'a>(&mut self, batch: &'a Batch, taken: &mut Taken) -> Result<(), (&'a Meta, BadValue)> {
        let (Some(first), payload) = (batch.records.first(), &batch.payload) else { return Ok(()) };
        let mut cache = std::mem::replace(&mut self.decoders, ByEncoding::new());
        let make = || self.view.parts.iter().map(|part| Decoder::new(&payload.encoding, part)).collect();
        let decoders = cache.get(&payload.encoding, make).map_err(|error| (first, error))?;
        let as_they_are = self.view.case.is_none() && matches!(&decoders[..], [only] if only.changes_nothing());
        let shares = if matches!(self.route, Route::ByKey | Route::Rebalance) { self.subtasks } else { 1 };
        let mut decoding = Decoding {
            rows: (!as_they_are).then(|| Vec::with_capacity(payload.bytes.len().min(batch.records.len() * 128))),
            joined_keys: Vec::new(),
            items: (0..shares).map(|_| Vec::with_capacity(batch.records.len().div_ceil(shares) * 9 / 8)).collect(),
        };
        let outcome = batch.records.iter().enumerate().try_for_each(|(index, meta)| {
            self.take_record(batch, index, decoders, &mut decoding, &mut taken.marks).map_err(|error| (meta, error))
        });
        self.decoders = cache;
        self.wrap(batch, decoding, &mut taken.parcels);
        outcome
    }

    #[inline(always)]
    fn take_record(
        &mut self,
        batch: &Batch,
        index: usize,
        decoders: &mut [Decoder],
        decoding: &mut Decoding,
        marks: &mut Vec<Mark>,
    ) -> Result<(), BadValue> {
        let (mut meta, payload) = (batch.records[index], &*batch.payload);
        let (row, rows): (Span, &[u8]) = match &mut decoding.rows {
            None => (meta.span, &payload.bytes),
            Some(rows) => {
                let start = rows.len();
                self.view.case.inspect(|case| rows.put_u32(*case));
                for decoder in decoders {
                    decoder.decode(meta.span.of(&payload.bytes), rows)?;
                }
                (Span::new(start, rows.len()), rows)
            }
        };
        let parts = &row.of(rows)[if self.view.case.is_some() { 4 } else { 0 }..];
        if let Some(timing) = &self.view.time {
            if let Some(field) = &self.time_field {
                let time = event_time(field.find(parts)?, &field.ty, &payload.encoding.time_format);
                meta.time = time.map_err(|error| error.within(&field.name))?;
            }
            if meta.time > self.latest_time && !payload.origin.holds_watermark {
                self.latest_time = meta.time;
                let progress = Progress::Watermark(meta.time - timing.disorder_ms - 1);
                marks.push(Mark { seq: meta.order.seq, progress });
            }
        }
        let (key, keys): (Span, &[u8]) = match (&self.view.key, &self.key_fields[..], &batch.keys) {
            (Some(KeyFrom::Upstream), _, Some(keys)) => (keys.spans[index], &keys.bytes),
            (_, [], _) => (Span::default(), &[]),
            (_, [field], _) => {
                let mut rest = field.find(parts)?;
                let start = row.end as usize - rest.0.len();
                (Span::new(start, start + rest.value(&field.ty)?.len()), rows)
            }
            (_, fields, _) => {
                let start = decoding.joined_keys.len();
                for field in fields {
                    decoding.joined_keys.extend_from_slice(field.find(parts)?.value(&field.ty)?);
                }
                (Span::new(start, decoding.joined_keys.len()), &decoding.joined_keys)
            }
        };
        if key.of(keys).len() > KEY_BYTES {
            return Err(BadValue::new(format!("its key is over the limit of {}", size(KEY_BYTES))));
        }
        let hash = if self.route == Route::ByKey { hash_key(key.of(keys)) } else { 0 };
        let share = match self.route {
            Route::ByKey => self.key_groups.subtask(hash),
            Route::Rebalance => {
                self.turn = (self.turn + 1) % self.subtasks;
                self.turn
            }
            _ => 0,
        };
        decoding.items[share].push(Item { meta, row, key, hash });
        Ok(())
    }

    fn wrap(&self, batch: &Batch, decoding: Decoding, parcels: &mut Vec<(usize, Parcel)>) {
        let payload = batch.payload.clone();
        let rows = decoding.rows.map_or_else(|| payload.bytes.clone(), Bytes::from);
        let keys = match (&self.view.key, &batch.keys) {
            (Some(KeyFrom::Upstream), Some(keys)) => keys.bytes.clone(),
            _ if self.key_fields.len() > 1 => decoding.joined_keys.into(),
            _ => rows.clone(),
        };
        let bytes =
            decoding.items.iter().flatten().map(|item| (item.row.end - item.row.start) as usize + size_of::<Item>());
        let _credit = payload.origin.credit.more(bytes.sum());
        let decoded = Arc::new(Decoded { port: self.port, payload, rows, keys, _credit });
        for (share, items) in decoding.items.into_iter().enumerate().filter(|(_, items)| !items.is_empty()) {
            let parcel = Parcel { decoded: decoded.clone(), items };
            match self.route {
                Route::Forward => parcels.push((self.sender, parcel)),
                Route::Broadcast => parcels.extend(std::iter::repeat_n(parcel, self.subtasks).enumerate()),
                Route::ByKey | Route::Rebalance | Route::Single => parcels.push((share, parcel)),
            }
        }
    }
}
