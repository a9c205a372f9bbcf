//! One event for a function, with all that the host needs to deal with what comes of it.

use penstock_core::batch::{Meta, Payload};
use penstock_core::order::Order;
use penstock_row::Write;
use penstock_row::wire::{ABSENT, Event, EventKind};
use penstock_state::{KeyId, State};

use crate::Element;

#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub kind: EventKind,
    pub key: Option<KeyId>,
    /// What the step's output inherits.
    pub meta: Meta,
    pub watermark: i64,
    pub row: &'a [u8],
    pub extra: Extra<'a>,
    /// The bytes of the record behind the step, if there is one.
    pub payload: Option<&'a Payload>,
}

#[derive(Clone, Copy)]
pub enum Extra<'a> {
    None,
    /// A byte that says what follows.
    Tagged(u8, &'a [u8]),
    Slot(KeyId),
    Bounds(i64, i64),
}

impl<'a> Step<'a> {
    #[inline]
    pub fn of_element(kind: EventKind, key: Option<KeyId>, element: Element<'a>, watermark: i64) -> Step<'a> {
        let payload = Some(&*element.decoded.payload);
        Step { kind, key, meta: element.item.meta, watermark, row: element.row(), extra: Extra::None, payload }
    }

    #[inline]
    pub fn of_trigger(kind: EventKind, key: KeyId, order: Order, time: i64, watermark: i64) -> Step<'a> {
        let meta = Meta::without_record(order, time);
        Step { kind, key: Some(key), meta, watermark, row: &[], extra: Extra::None, payload: None }
    }

    /// Appends the step to a call.
    #[inline]
    pub fn pack(&self, state: &mut State, slots: &mut Vec<u8>, events: &mut Vec<u8>, extra: &mut Vec<u8>) {
        let slot = self.key.map_or(ABSENT, |key| state.slot(key, slots));
        extra.clear();
        match self.extra {
            Extra::None => {}
            Extra::Tagged(tag, bytes) => {
                extra.push(tag);
                extra.extend_from_slice(bytes);
            }
            Extra::Slot(other) => extra.put_u32(state.slot(other, slots)),
            Extra::Bounds(start, end) => [start, end].into_iter().for_each(|bound| extra.put_i64(bound)),
        }
        let time = if self.kind == EventKind::ProcessingTimer { self.meta.order.due } else { self.meta.time };
        Event { kind: self.kind, slot, time, watermark: self.watermark, row: self.row, extra }.write(events);
    }
}
