//! Checks what a guest emitted, and makes batches of it.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use penstock_core::batch::{Batch, Encoding, Format, Keys, Meta, Origin, Payload, Span};
use penstock_core::function::{OutputInfo, Trap};
use penstock_core::layout::Layout;
use penstock_formats::check_time;
use penstock_row::{Malformed, Reader, Write};

use crate::step::Step;

/// An output of a function.
pub struct Outlet {
    is_timed: bool,
    key: Option<Layout>,
    /// None where records pass unchanged.
    value: Option<(Layout, Arc<Encoding>)>,
}

/// Gathers records, and starts a new batch whenever their origin or encoding changes.
#[derive(Default)]
pub struct Collector<'a> {
    batches: Vec<Batch>,
    current: Option<(&'a Arc<Origin>, &'a Arc<Encoding>)>,
    records: Vec<Meta>,
    key_spans: Vec<Span>,
    /// What the guest returned, which holds its rows and keys.
    frames: Bytes,
    copies: Vec<u8>,
}

impl<'a> Collector<'a> {
    #[inline(always)]
    fn select(&mut self, origin: &'a Arc<Origin>, encoding: &'a Arc<Encoding>) {
        if !self.current.is_some_and(|current| Arc::ptr_eq(current.0, origin) && Arc::ptr_eq(current.1, encoding)) {
            self.close_batch();
            self.current = Some((origin, encoding));
        }
    }

    fn close_batch(&mut self) {
        let Some((origin, encoding)) = self.current.take() else { return };
        let bytes = if self.copies.is_empty() { self.frames.clone() } else { mem::take(&mut self.copies).into() };
        let payload = Arc::new(Payload { origin: origin.clone(), encoding: encoding.clone(), bytes });
        let spans = mem::take(&mut self.key_spans);
        let keys = (!spans.is_empty()).then(|| Keys { bytes: self.frames.clone(), spans });
        self.batches.push(Batch { payload, records: mem::take(&mut self.records), keys });
    }

    /// Adds a record as it came, whose bytes are at `meta.span` in `payload`.
    #[inline]
    pub fn pass(&mut self, meta: Meta, payload: &'a Payload) {
        self.select(&payload.origin, &payload.encoding);
        let start = self.copies.len();
        self.copies.put_bytes(meta.span.of(&payload.bytes));
        self.records.push(Meta { span: Span::new(start, self.copies.len()), ..meta });
    }

    pub fn finish(mut self) -> Vec<Batch> {
        self.close_batch();
        self.batches
    }
}

#[cold]
pub fn breach(cause: Malformed) -> Trap {
    Trap(format!("it broke the contract of `penstock:function`: {cause}"))
}

/// Checks the next value of `frames`, and returns where it is.
#[inline(always)]
fn checked(frames: &[u8], rest: &mut Reader<'_>, layout: &Layout) -> Result<Span, Trap> {
    let start = frames.len() - rest.0.len();
    layout.check(rest).map_err(breach)?;
    Ok(Span::new(start, frames.len() - rest.0.len()))
}

impl Outlet {
    pub fn new(info: OutputInfo) -> Outlet {
        let value = info.value.map(|ty| (Layout::new([&ty]), Arc::new(Encoding::from(Format::Row(ty)))));
        Outlet { is_timed: info.timed, key: info.key.map(|ty| Layout::new([&ty])), value }
    }

    /// `room` bounds the bytes of unchanged records, which cost a guest next to nothing to emit.
    #[inline(never)]
    pub fn read<'a>(
        &'a self,
        frames: Vec<u8>,
        steps: &[Step<'a>],
        tick_origin: &'a Arc<Origin>,
        mut room: usize,
    ) -> Result<Vec<Batch>, Trap> {
        let shared = Bytes::from(frames);
        let (frames, mut rest) = (&shared[..], Reader(&shared));
        let records = Vec::with_capacity(steps.len().min(frames.len() / 4));
        let mut collector = Collector { frames: shared.clone(), records, ..Collector::default() };
        let (mut last_event, mut next_child) = (0, 0);
        while !rest.is_empty() {
            let event = rest.u32().map_err(breach)? as usize;
            let Some(step) = steps.get(event).filter(|_| event >= last_event) else {
                return Err(breach(Malformed(&"a record names the wrong event")));
            };
            let child = if event == last_event { next_child } else { 0 };
            (last_event, next_child) = (event, child + 1);
            let (cause, payload) = step.source();
            let mut time = cause.time;
            if self.is_timed {
                time = rest.i64().map_err(breach)?;
                check_time(time).map_err(|cause| Trap(format!("it set a wrong event time: {cause}")))?;
            }
            let key = if let Some(layout) = &self.key { Some(checked(frames, &mut rest, layout)?) } else { None };
            if let Some((layout, encoding)) = &self.value {
                let span = checked(frames, &mut rest, layout)?;
                collector.select(payload.map_or(tick_origin, |payload| &payload.origin), encoding);
                collector.records.push(Meta { order: cause.order.child(child), time, span, ..*cause });
            } else {
                let no_record =
                    || Trap("it emitted `Unchanged`, but a timer or window has no record to pass on".to_owned());
                collector
                    .pass(Meta { order: cause.order.child(child), time, ..*cause }, payload.ok_or_else(no_record)?);
                let too_much = || Trap("it went over its output limit (`limits.output`)".to_owned());
                room = room.checked_sub((cause.span.end - cause.span.start) as usize).ok_or_else(too_much)?;
            }
            if let Some(key) = key {
                collector.key_spans.push(key);
            }
        }
        Ok(collector.finish())
    }
}
