//! The sending end of an edge into a sink.

use std::sync::Arc;

use penstock_core::batch::{Batch, Meta};
use penstock_core::credit::Credit;
use penstock_core::order::Order;
use penstock_core::plan::{SinkFormat, SinkNode};
use penstock_formats::Encoder;

use crate::Failure;
use crate::by_encoding::ByEncoding;

/// A batch as a sink writes it.
pub struct Lines {
    batch: Arc<Batch>,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    _credit: Credit,
}

impl Lines {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Order, &[u8])> {
        let mut start = 0;
        let line = move |end: &usize| &self.bytes[std::mem::replace(&mut start, *end)..*end];
        self.batch.records.iter().map(|meta| &meta.order).zip(self.ends.iter().map(line))
    }
}

pub struct LineEncoder {
    sink: String,
    format: SinkFormat,
    encoders: ByEncoding<Encoder>,
}

impl LineEncoder {
    pub fn new(node: &SinkNode) -> LineEncoder {
        LineEncoder { sink: node.name.clone(), format: node.format.clone(), encoders: ByEncoding::new() }
    }

    /// Returns the lines before the first record that cannot be written, and that one's failure.
    pub fn encode(&mut self, batch: &Arc<Batch>) -> (Lines, Option<Failure>) {
        let Batch { payload, records, .. } = &**batch;
        let mut bytes = Vec::with_capacity((payload.bytes.len() * 2).min(records.len() * 256));
        let mut ends = Vec::with_capacity(records.len());
        let encoder = self.encoders.get(&payload.encoding, || Encoder::new(&payload.encoding, &self.format));
        let rows = records.iter().map(|meta| meta.span.of(&payload.bytes));
        let outcome = encoder.and_then(|encoder| encoder.encode(rows, &mut bytes, &mut ends));
        let failure = outcome.err().zip(records.get(ends.len())).map(|(cause, meta)| {
            Failure::of_record(format!("sink `{}` cannot write a record: {cause}", self.sink), meta, payload)
        });
        bytes.truncate(ends.last().copied().unwrap_or(0));
        let _credit = payload.origin.credit.more(bytes.len() + ends.len() * size_of::<Meta>());
        (Lines { batch: batch.clone(), bytes, ends, _credit }, failure)
    }
}
