//! Checks what a guest emitted, and makes batches of it.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use penstock_core::batch::{Batch, Change, Encoding, Keys, Meta, Origin, Payload, Span};
use penstock_core::function::{Fault, OutputInfo, is_json};
use penstock_formats::check_time;
use penstock_row::wire::EventKind;
use penstock_row::{Malformed, Reader, Type};

use crate::step::Step;

/// An output of a function.
pub struct Outlet {
    pub info: OutputInfo,
    /// None where records pass unchanged.
    pub encoding: Option<Arc<Encoding>>,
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
    #[inline]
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
        self.copies.extend_from_slice(meta.span.of(&payload.bytes));
        self.records.push(Meta { span: Span::new(start, self.copies.len()), ..meta });
    }

    pub fn finish(mut self) -> Vec<Batch> {
        self.close_batch();
        self.batches
    }
}

pub fn breach(cause: Malformed) -> Fault {
    Fault::Trapped(format!("it broke the contract of `penstock:function`: {cause}"))
}

impl Outlet {
    /// `room` bounds the bytes of unchanged records, which cost a guest next to nothing to emit.
    pub fn read<'a>(
        &'a self,
        frames: Vec<u8>,
        steps: &[Step<'a>],
        tick_origin: &'a Arc<Origin>,
        mut room: usize,
    ) -> Result<Vec<Batch>, Fault> {
        let frames = Bytes::from(frames);
        let records = Vec::with_capacity(steps.len().min(frames.len() / 4));
        let mut collector = Collector { frames: frames.clone(), records, ..Collector::default() };
        let mut rest = Reader(&frames);
        let value = |rest: &mut Reader<'_>, ty: &Type| {
            let start = frames.len() - rest.0.len();
            rest.checked_value(ty, is_json).map(|value| Span::new(start, start + value.len())).map_err(breach)
        };
        let (mut last_event, mut next_child) = (0, 0);
        while !rest.is_empty() {
            let event = rest.u32().map_err(breach)? as usize;
            let step = steps.get(event).filter(|_| event >= last_event);
            let step = step.ok_or_else(|| breach(Malformed(&"a record names the wrong event")))?;
            let child = if event == last_event { next_child } else { 0 };
            (last_event, next_child) = (event, child + 1);
            let refuse = |message: String| Fault::Returned { event, message };
            let mut meta = Meta { order: step.meta.order.child(child), ..step.meta };
            if matches!(step.kind, EventKind::Broadcast | EventKind::Visit) {
                meta.change = Change::Insert;
            }
            if self.info.timed {
                let time = check_time(rest.i64().map_err(breach)?);
                meta.time = time.map_err(|cause| refuse(format!("it set a wrong event time: {cause}")))?;
            }
            let key = self.info.key.as_ref().map(|ty| value(&mut rest, ty)).transpose()?;
            if let (Some(ty), Some(encoding)) = (&self.info.value, &self.encoding) {
                collector.select(step.payload.map_or(tick_origin, |payload| &payload.origin), encoding);
                collector.records.push(Meta { span: value(&mut rest, ty)?, ..meta });
            } else {
                let no_record =
                    || refuse("it emitted `Unchanged`, but a timer or window has no record to pass on".into());
                collector.pass(meta, step.payload.ok_or_else(no_record)?);
                let too_much = || Fault::Trapped("it went over its output limit (`limits.output`)".to_owned());
                room = room.checked_sub((meta.span.end - meta.span.start) as usize).ok_or_else(too_much)?;
            }
            if let Some(key) = key {
                collector.key_spans.push(key);
            }
        }
        Ok(collector.finish())
    }
}
