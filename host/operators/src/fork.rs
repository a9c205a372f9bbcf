//! The live side of a shadow run: copies an operator's input for a sample of its key groups.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender, unbounded};
use penstock_core::batch::{Meta, Payload, Span};
use penstock_core::keys::{KEY_GROUPS, key_group};
use penstock_core::plan::Port;
use penstock_state::Mark;
use serde::{Deserialize, Serialize};

use crate::parcel::{Decoded, Item};
use crate::{Element, Moment, Parcel};

/// The sample is halved each time that the copies which wait have grown by this much. The job itself never waits.
const BACKLOG_STEP: usize = 8 << 20;

pub struct Fork {
    pub operator: usize,
    is_keyed: bool,
    /// The groups below this are in the sample. With none, the run is over.
    groups: AtomicUsize,
    backlog: AtomicUsize,
    halvings: AtomicUsize,
    copies: Sender<Copied>,
}

/// One subtask's input in one tick. It holds no credit.
#[derive(Serialize, Deserialize)]
pub struct Copied<P = Parcel> {
    pub tick: u64,
    pub now: i64,
    /// How many make up the tick.
    pub feeders: usize,
    pub parcels: Vec<P>,
    pub marks: Vec<Mark>,
    bytes: usize,
}

impl<P> Copied<P> {
    pub fn convert<Q, E>(self, convert: impl FnMut(P) -> Result<Q, E>) -> Result<Copied<Q>, E> {
        let Copied { tick, now, feeders, parcels, marks, bytes } = self;
        Ok(Copied {
            tick,
            now,
            feeders,
            parcels: parcels.into_iter().map(convert).collect::<Result<_, _>>()?,
            marks,
            bytes,
        })
    }
}

impl Fork {
    pub fn new(operator: usize, is_keyed: bool, groups: usize) -> (Arc<Fork>, Receiver<Copied>) {
        let ((copies, received), groups) = (unbounded(), groups.min(KEY_GROUPS).into());
        (Arc::new(Fork { operator, is_keyed, groups, backlog: 0.into(), halvings: 0.into(), copies }), received)
    }

    pub fn groups(&self) -> usize {
        self.groups.load(Relaxed)
    }

    pub fn narrow(&self, groups: usize) {
        self.groups.fetch_min(groups, Relaxed);
    }

    pub fn has_taken(&self, copy: &Copied) {
        self.backlog.fetch_sub(copy.bytes, Relaxed);
    }

    /// Returns false once the run is over.
    pub(crate) fn offer(
        &self,
        moment: Moment<'_>,
        subtask: usize,
        feeders: usize,
        elements: &[Element<'_>],
        marks: &[Mark],
    ) -> bool {
        // Subtasks that feed a tick together have the same marks and broadcast changes.
        let (groups, is_first) = (self.groups(), subtask == 0 || feeders == 1);
        let sampled = elements.iter().filter_map(|element| {
            let place = (moment.tick as u32).rotate_left(16) ^ element.seq();
            let hash = if self.is_keyed { element.item.hash } else { place.wrapping_mul(0x9E37_79B9) };
            let is_wanted = if element.decoded.port == Port::Broadcast { is_first } else { key_group(hash) < groups };
            is_wanted.then_some((*element, hash))
        });
        let sampled: Vec<_> = sampled.collect();
        let parcels: Vec<_> = sampled.chunk_by(|a, b| Arc::ptr_eq(a.0.decoded, b.0.decoded)).map(copy).collect();
        let marks = if is_first { marks.to_vec() } else { Vec::new() };
        let records: usize = parcels.iter().map(|it| it.decoded.keys.len() + size_of_val(&it.items[..])).sum();
        let bytes = size_of::<Copied>() + records + size_of_val(&marks[..]);
        self.queue(Copied { tick: moment.tick, now: moment.now, feeders, parcels, marks, bytes })
    }

    /// Returns false once the run is over.
    pub fn queue(&self, copy: Copied) -> bool {
        let (groups, halvings) = (self.groups(), self.halvings.load(Relaxed));
        if self.backlog.fetch_add(copy.bytes, Relaxed) > BACKLOG_STEP * (1 + halvings) {
            self.halvings.store(halvings + 1, Relaxed);
            self.narrow(groups / 2);
        }
        groups > 0 && self.copies.send(copy).is_ok()
    }
}

/// Records and keys, without their rows.
fn copy(elements: &[(Element<'_>, u32)]) -> Parcel {
    let (Decoded { edge, port, payload, .. }, mut bytes) = (&**elements[0].0.decoded, Vec::new());
    let mut append = |part: &[u8]| {
        bytes.extend_from_slice(part);
        Span::new(bytes.len() - part.len(), bytes.len())
    };
    let items = elements.iter().map(|(element, hash)| {
        let meta = Meta { span: append(element.item.meta.span.of(&payload.bytes)), ..element.item.meta };
        let key = if element.decoded.keys.is_empty() { Span::default() } else { append(element.key()) };
        Item { meta, row: Span::default(), key, hash: *hash }
    });
    let (items, bytes) = (items.collect(), bytes::Bytes::from(bytes));
    let payload =
        Arc::new(Payload { origin: Arc::default(), encoding: payload.encoding.clone(), bytes: bytes.clone() });
    let (rows, _credit) = Default::default();
    Parcel { decoded: Arc::new(Decoded { edge: *edge, port: *port, payload, rows, keys: bytes, _credit }), items }
}
