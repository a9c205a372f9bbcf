//! The sending end of an edge into an operator: decodes each record, finds its key and time, and picks its subtask.

use std::sync::Arc;

use bytes::Bytes;
use penstock_core::batch::{Batch, Change, Format, Meta, Payload, Span};
use penstock_core::keys::{KeyGroupTable, hash_key};
use penstock_core::layout::Layout;
use penstock_core::limits::KEY_BYTES;
use penstock_core::plan::{FieldPath, KeyFrom, Port, Route, View};
use penstock_core::text::size;
use penstock_formats::{BadValue, Decoder, event_time};
use penstock_row::wire::NO_TIME;
use penstock_row::{Malformed, Reader, Type, Write};
use penstock_state::{Mark, Progress};

use crate::by_encoding::ByEncoding;
use crate::load::Tally;
use crate::parcel::{Decoded, Item, Parcel};
use crate::{JobContext, Reject};

/// A field of a view, as the values to skip before it.
struct Locator {
    name: String,
    ty: Type,
    before: Layout,
    own: Layout,
}

impl Locator {
    fn new(view: &View, path: &FieldPath) -> Locator {
        let (mut before, mut ty) = (Vec::new(), &Type::Tuple(view.parts.clone()));
        for index in &path.indexes {
            let members = ty.members();
            before.extend(&members[..*index]);
            ty = members[*index];
        }
        Locator { name: path.name.clone(), ty: ty.clone(), before: Layout::new(before), own: Layout::new([ty]) }
    }

    /// Where the field is, within the parts at `row`.
    #[inline(always)]
    fn find(&self, rows: &[u8], row: Span) -> Result<Span, Malformed> {
        let mut rest = Reader(row.of(rows));
        self.before.skip(&mut rest)?;
        let start = row.end as usize - rest.0.len();
        self.own.skip(&mut rest)?;
        Ok(Span::new(start, row.end as usize - rest.0.len()))
    }
}

pub struct Intake {
    job: Arc<JobContext>,
    edge: usize,
    pub operator: usize,
    port: Port,
    route: Route,
    view: View,
    key_fields: Vec<Locator>,
    time_field: Option<Locator>,
    decoders: ByEncoding<Vec<Decoder>>,
    subtasks: usize,
    pub key_groups: Arc<KeyGroupTable>,
    tally: Tally,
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
    pub rejects: Vec<Reject>,
}

/// A batch on its way through the steps of an intake. Each step takes out the records that it cannot read.
struct Decoding {
    items: Vec<Item>,
    bad: Vec<(Meta, BadValue)>,
}

impl Decoding {
    #[inline(always)]
    fn each(&mut self, mut step: impl FnMut(&mut Item) -> Result<(), BadValue>) {
        let mut failed = Vec::new();
        for (index, item) in self.items.iter_mut().enumerate() {
            if let Err(cause) = step(item) {
                failed.push((index, cause));
            }
        }
        if !failed.is_empty() {
            self.take_out(failed);
        }
    }

    #[cold]
    fn take_out(&mut self, failed: Vec<(usize, BadValue)>) {
        let mut is_good = vec![true; self.items.len()];
        for (index, cause) in failed {
            let meta = self.items[index].meta;
            self.bad.push((meta, cause));
            is_good[index] = false;
            // Left alone, the old row of an update would count as a delete.
            if let [.., old] = &self.items[..index]
                && (old.meta.change, meta.change, old.meta.order.seq + 1)
                    == (Change::Retract, Change::Update, meta.order.seq)
            {
                is_good[index - 1] = false;
            }
        }
        let mut is_good = is_good.into_iter();
        self.items.retain(|_| is_good.next() == Some(true));
    }
}

impl Intake {
    pub fn new(job: &Arc<JobContext>, edge: usize, sender: usize, key_groups: Arc<KeyGroupTable>) -> Intake {
        let inlet = job.plan.edges[edge].inlet().expect("an edge into an operator has an inlet");
        let view = inlet.view.clone();
        let key_fields = match &view.key {
            Some(KeyFrom::Fields(paths)) => paths.iter().map(|path| Locator::new(&view, path)).collect(),
            _ => Vec::new(),
        };
        Intake {
            job: job.clone(),
            edge,
            operator: inlet.operator,
            port: inlet.port,
            route: inlet.route,
            key_fields,
            time_field: view
                .time
                .as_ref()
                .and_then(|timing| timing.field.as_ref())
                .map(|path| Locator::new(&view, path)),
            view,
            decoders: ByEncoding::default(),
            subtasks: job.plan.parallelism,
            key_groups,
            tally: Tally::default(),
            sender,
            turn: sender,
            latest_time: NO_TIME,
        }
    }

    pub fn swap(&mut self, job: &Arc<JobContext>) {
        let next = Intake::new(job, self.edge, self.sender, self.key_groups.clone());
        *self =
            Intake { tally: std::mem::take(&mut self.tally), turn: self.turn, latest_time: self.latest_time, ..next };
    }

    pub fn take(&mut self, batches: &[Arc<Batch>], marks: &[Mark]) -> Taken {
        let mut taken = Taken::default();
        let replaced = |mark: &Mark| self.view.time.is_some() && matches!(mark.progress, Progress::Watermark(_));
        taken.marks.extend(marks.iter().filter(|mark| !replaced(mark)));
        for batch in batches {
            let item = |meta: &Meta| Item { meta: *meta, row: meta.span, key: Span::default(), hash: 0 };
            let mut decoding = Decoding { items: batch.records.iter().map(item).collect(), bad: Vec::new() };
            let upstream_keys = batch.keys.iter().flat_map(|keys| &keys.spans);
            decoding.items.iter_mut().zip(upstream_keys).for_each(|(item, key)| item.key = *key);
            let rows = self.decode(&batch.payload, &mut decoding);
            let keys = self.find_keys(batch, &rows, &mut decoding);
            self.find_times(&batch.payload, &rows, &mut decoding, &mut taken.marks);
            let _credit = batch.payload.origin.credit.more(rows.len() + size_of_val(decoding.items.as_slice()));
            if let Some(last) =
                decoding.items.last().filter(|_| !matches!(batch.payload.encoding.format, Format::Row(_)))
            {
                self.job.specimens.keep(self.edge, &batch.payload.encoding, last.meta.span.of(&batch.payload.bytes));
            }
            let decoded =
                Decoded { edge: self.edge, port: self.port, payload: batch.payload.clone(), rows, keys, _credit };
            self.share_out(Arc::new(decoded), decoding.items, &mut taken.parcels);
            for (meta, cause) in decoding.bad {
                let name = &self.job.plan.operators[self.operator].name;
                taken.rejects.push(Reject::of_unread(name, &cause, &meta, &batch.payload));
            }
        }
        taken
    }

    /// Returns the rows.
    fn decode(&mut self, payload: &Payload, decoding: &mut Decoding) -> Bytes {
        let (View { case, parts, .. }, bytes) = (&self.view, &payload.bytes[..]);
        let make = || parts.iter().map(|part| Decoder::new(&payload.encoding, part)).collect();
        let decoders = match self.decoders.get(&payload.encoding, make) {
            Ok(decoders) if case.is_none() && matches!(&decoders[..], [only] if only.changes_nothing()) => {
                return payload.bytes.clone();
            }
            Ok(decoders) => decoders,
            Err(cause) => {
                decoding.each(|_| Err(BadValue::new(&cause)));
                return Bytes::new();
            }
        };
        let mut rows = Vec::with_capacity(bytes.len().min(decoding.items.len() * 128) * 5 / 4);
        decoding.each(|item| {
            let start = rows.len();
            case.inspect(|case| rows.put_u32(*case));
            decoders.iter_mut().try_for_each(|decoder| decoder.decode(item.meta.span.of(bytes), &mut rows))?;
            item.row = Span::new(start, rows.len());
            Ok(())
        });
        rows.into()
    }

    fn find_times(&mut self, payload: &Payload, rows: &[u8], decoding: &mut Decoding, marks: &mut Vec<Mark>) {
        let Some(timing) = &self.view.time else { return };
        if let Some(field) = &self.time_field {
            let case_bytes = if self.view.case.is_some() { 4 } else { 0 };
            decoding.each(|item| {
                let value = field.find(rows, Span { start: item.row.start + case_bytes, ..item.row })?.of(rows);
                let time = event_time(Reader(value), &field.ty, &payload.encoding.time_format);
                time.map(|time| item.meta.time = time).map_err(|error| error.within(&field.name))
            });
        }
        if payload.origin.partition.is_some() {
            self.latest_time = NO_TIME;
        }
        for Item { meta, .. } in decoding.items.iter().filter(|_| !payload.origin.holds_watermark) {
            if meta.time > self.latest_time {
                self.latest_time = meta.time;
                marks.push(Mark {
                    seq: meta.order.seq,
                    progress: Progress::Watermark(meta.time - timing.disorder_ms - 1),
                });
            }
        }
    }

    /// Returns the bytes that hold the keys.
    fn find_keys(&self, batch: &Batch, rows: &Bytes, decoding: &mut Decoding) -> Bytes {
        let keys = match (&self.view.key, &self.key_fields[..], &batch.keys) {
            _ if self.route != Route::ByKey => return Bytes::new(),
            (Some(KeyFrom::Upstream), _, Some(keys)) => keys.bytes.clone(),
            (_, [field], _) => {
                let bytes = &rows[..];
                decoding.each(|item| Ok(field.find(bytes, item.row).map(|key| item.key = key)?));
                rows.clone()
            }
            (_, fields, _) => {
                let mut joined = Vec::new();
                decoding.each(|item| {
                    let start = joined.len();
                    for field in fields {
                        joined.put_bytes(field.find(rows, item.row)?.of(rows));
                    }
                    item.key = Span::new(start, joined.len());
                    Ok(())
                });
                joined.into()
            }
        };
        let bytes = &keys[..];
        decoding.each(|item| match item.key.of(bytes) {
            key if key.len() > KEY_BYTES => {
                Err(BadValue::new(format!("its key is over the limit of {}", size(KEY_BYTES))))
            }
            key => {
                item.hash = hash_key(key);
                Ok(())
            }
        });
        keys
    }

    fn share_out(&mut self, decoded: Arc<Decoded>, items: Vec<Item>, parcels: &mut Vec<(usize, Parcel)>) {
        let subtasks = self.subtasks;
        let shares: Vec<(usize, Vec<Item>)> = match self.route {
            Route::Forward => vec![(self.sender, items)],
            Route::Broadcast => std::iter::repeat_n(items, subtasks).enumerate().collect(),
            Route::ByKey if subtasks > 1 => {
                self.tally.count(items.iter().map(|item| item.hash), &self.job.loads[self.operator]);
                let mut shares: Vec<_> =
                    (0..subtasks).map(|_| Vec::with_capacity(items.len() / subtasks * 9 / 8)).collect();
                items.iter().for_each(|item| shares[self.key_groups.subtask(item.hash)].push(*item));
                shares.into_iter().enumerate().collect()
            }
            Route::Rebalance => {
                let share = |offset| {
                    ((self.turn + offset) % subtasks, items.iter().skip(offset).step_by(subtasks).copied().collect())
                };
                let shares = (0..subtasks).map(share).collect();
                self.turn = (self.turn + items.len()) % subtasks;
                shares
            }
            Route::ByKey | Route::Single => vec![(0, items)],
        };
        let filled = shares.into_iter().filter(|(_, items)| !items.is_empty());
        parcels.extend(filled.map(|(to, items)| (to, Parcel { decoded: decoded.clone(), items })));
    }
}
