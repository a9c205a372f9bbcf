//! The sending end of an edge into a sink.

use std::sync::Arc;

use penstock_core::batch::{Batch, Meta};
use penstock_core::credit::Credit;
use penstock_core::order::Order;
use penstock_core::plan::{SinkFormat, SinkNode};
use penstock_formats::Encoder;

use crate::Reject;
use crate::by_encoding::ByEncoding;

/// A batch as a sink writes it.
pub struct Lines {
    batch: Arc<Batch>,
    bytes: Vec<u8>,
    /// A record that was left out has no bytes.
    ends: Vec<usize>,
    count: usize,
    _credit: Credit,
}

impl Lines {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Order, &[u8])> {
        let mut start = 0;
        let line = move |end: &usize| &self.bytes[std::mem::replace(&mut start, *end)..*end];
        self.batch
            .records
            .iter()
            .map(|meta| &meta.order)
            .zip(self.ends.iter().map(line))
            .filter(|(_, line)| !line.is_empty())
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

    /// Leaves out the records that cannot be written.
    pub fn encode(&mut self, batch: &Arc<Batch>, rejects: &mut Vec<Reject>) -> Lines {
        let Batch { payload, records, .. } = &**batch;
        let mut bytes = Vec::with_capacity((payload.bytes.len() * 2).min(records.len() * 256));
        let (mut ends, mut count) = (Vec::with_capacity(records.len()), records.len());
        while ends.len() < records.len() {
            let encoder = self.encoders.get(&payload.encoding, || Encoder::new(&payload.encoding, &self.format));
            let rows = records[ends.len()..].iter().map(|meta| meta.span.of(&payload.bytes));
            if let Err(cause) = encoder.and_then(|encoder| encoder.encode(rows, &mut bytes, &mut ends)) {
                let reason = format!("sink `{}` cannot write a record: {cause}", self.sink);
                rejects.push(Reject::of_record(reason, &records[ends.len()], payload));
                bytes.truncate(ends.last().copied().unwrap_or(0));
                ends.push(bytes.len());
                count -= 1;
            }
        }
        let _credit = payload.origin.credit.more(bytes.len() + ends.len() * size_of::<Meta>());
        Lines { batch: batch.clone(), bytes, ends, count, _credit }
    }
}
