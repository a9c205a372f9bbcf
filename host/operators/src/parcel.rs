//! Records that have been decoded for an operator.

use std::sync::Arc;

use bytes::Bytes;
use penstock_core::batch::{Meta, Payload, Span};
use penstock_core::credit::Credit;
use penstock_core::plan::Port;

#[derive(Clone, Copy)]
pub struct Item {
    pub meta: Meta,
    pub row: Span,
    pub key: Span,
    pub hash: u32,
}

/// The bytes behind the items of one batch, whichever subtasks they go to.
pub struct Decoded {
    pub edge: usize,
    pub port: Port,
    pub payload: Arc<Payload>,
    pub rows: Bytes,
    pub keys: Bytes,
    pub _credit: Credit,
}

/// One subtask's share of a batch.
#[derive(Clone)]
pub struct Parcel {
    pub(crate) decoded: Arc<Decoded>,
    pub(crate) items: Vec<Item>,
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub(crate) item: &'a Item,
    pub(crate) decoded: &'a Arc<Decoded>,
}

impl<'a> Element<'a> {
    /// The parcels' elements in source order. `merge` can be false where one subtask sent all on one edge.
    pub fn of(parcels: &'a [Parcel], merge: bool) -> Vec<Element<'a>> {
        let mut elements = Vec::with_capacity(parcels.iter().map(|parcel| parcel.items.len()).sum());
        for Parcel { decoded, items } in parcels {
            elements.extend(items.iter().map(|item| Element { item, decoded }));
        }
        if merge {
            elements.sort_by_key(|element| &element.item.meta.order);
        }
        elements
    }

    #[inline]
    pub(crate) fn seq(self) -> u32 {
        self.item.meta.order.seq
    }

    #[inline]
    pub(crate) fn row(self) -> &'a [u8] {
        self.item.row.of(&self.decoded.rows)
    }

    #[inline]
    pub(crate) fn key(self) -> &'a [u8] {
        self.item.key.of(&self.decoded.keys)
    }
}
