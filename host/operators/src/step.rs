//! One event for a function, with all that the host needs to deal with what comes of it.

use std::sync::Arc;

use penstock_core::batch::{Meta, Payload};
use penstock_core::order::Order;
use penstock_row::wire::{ABSENT, Event, EventKind};
use penstock_state::{KeyId, State};

use crate::Element;

pub struct Step<'a> {
    pub kind: EventKind,
    pub key: Option<KeyId>,
    pub watermark: i64,
    cause: Cause<'a>,
}

/// Most steps are plain elements, and stay small.
enum Cause<'a> {
    Element(Element<'a>),
    Other(Box<Details<'a>>),
}

#[derive(Clone, Copy)]
pub struct Details<'a> {
    pub element: Option<Element<'a>>,
    /// What the step's output inherits.
    pub meta: Meta,
    pub extra: Extra<'a>,
}

#[derive(Clone, Copy)]
pub enum Extra<'a> {
    None,
    /// A byte that says what follows.
    Tagged(u8, &'a [u8]),
    Slot(KeyId),
    Bounds(i64, i64),
}

impl<'a> Details<'a> {
    pub fn of_element(element: Element<'a>, extra: Extra<'a>) -> Details<'a> {
        Details { element: Some(element), meta: element.item.meta, extra }
    }

    pub fn of_trigger(order: Order, time: i64, extra: Extra<'a>) -> Details<'a> {
        Details { element: None, meta: Meta::without_record(order, time), extra }
    }
}

impl<'a> Step<'a> {
    #[inline]
    pub fn plain(kind: EventKind, key: Option<KeyId>, watermark: i64, element: Element<'a>) -> Step<'a> {
        Step { kind, key, watermark, cause: Cause::Element(element) }
    }

    pub fn new(kind: EventKind, key: Option<KeyId>, watermark: i64, details: Details<'a>) -> Step<'a> {
        Step { kind, key, watermark, cause: Cause::Other(Box::new(details)) }
    }

    pub fn details(&self) -> Details<'a> {
        match &self.cause {
            Cause::Element(element) => Details::of_element(*element, Extra::None),
            Cause::Other(details) => **details,
        }
    }

    /// What the step's output inherits, and the bytes of the record behind it if there is one.
    #[inline(always)]
    pub fn source(&self) -> (&Meta, Option<&'a Arc<Payload>>) {
        match &self.cause {
            Cause::Element(element) => (&element.item.meta, Some(&element.decoded.payload)),
            Cause::Other(details) => (&details.meta, details.element.map(|element| &element.decoded.payload)),
        }
    }

    pub fn order(&self) -> Order {
        self.source().0.order
    }

    /// Appends the step to a call.
    #[inline(always)]
    pub fn pack(&self, state: &mut State, slots: &mut Vec<u8>, events: &mut Vec<u8>) {
        let (kind, watermark) = (self.kind, self.watermark);
        let slot = match self.key {
            Some(key) => state.slot(key, slots),
            None => ABSENT,
        };
        match &self.cause {
            Cause::Element(element) => {
                Event { kind, slot, time: element.item.meta.time, watermark, row: element.row(), extra: &[] }
                    .write(events);
            }
            Cause::Other(details) => self.pack_details(details, slot, state, slots, events),
        }
    }

    #[inline(never)]
    fn pack_details(
        &self,
        details: &Details<'_>,
        slot: u32,
        state: &mut State,
        slots: &mut Vec<u8>,
        events: &mut Vec<u8>,
    ) {
        let (tagged, slot_bytes, bounds);
        let extra = match details.extra {
            Extra::None => &[][..],
            Extra::Tagged(tag, bytes) => {
                tagged = [&[tag], bytes].concat();
                &tagged
            }
            Extra::Slot(other) => {
                slot_bytes = state.slot(other, slots).to_le_bytes();
                &slot_bytes
            }
            Extra::Bounds(start, end) => {
                bounds = [start, end].map(i64::to_le_bytes);
                bounds.as_flattened()
            }
        };
        let time = if self.kind == EventKind::ProcessingTimer { details.meta.order.due } else { details.meta.time };
        let row = details.element.map_or(&[][..], Element::row);
        Event { kind: self.kind, slot, time, watermark: self.watermark, row, extra }.write(events);
    }
}
