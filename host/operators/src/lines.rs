//! The sending end of an edge into a sink.

use std::sync::Arc;

use itertools::Either;
use penstock_core::batch::{Batch, Encoding, Meta};
use penstock_core::connector::Framing;
use penstock_core::credit::Credit;
use penstock_core::order::Order;
use penstock_core::plan::{SinkFormat, SinkNode};
use penstock_formats::{BadValue, Decoder, Encoder};
use penstock_row::{Field, Type, Write};

use crate::Reject;
use crate::by_encoding::ByEncoding;

/// A batch as a sink writes it.
pub struct Lines {
    orders: Orders,
    pub(crate) bytes: Vec<u8>,
    /// A record that was left out has no bytes.
    ends: Vec<usize>,
    count: usize,
    _credit: Credit,
}

pub(crate) enum Orders {
    Of(Arc<Batch>),
    Own(Vec<Order>),
}

impl Lines {
    pub(crate) fn new(orders: Orders, bytes: Vec<u8>, ends: Vec<usize>, credit: &Credit) -> Lines {
        let _credit = credit.more(bytes.len() + ends.len() * size_of::<Meta>());
        Lines { orders, bytes, count: ends.len(), ends, _credit }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Order, &[u8])> {
        let mut start = 0;
        let line = move |end: &usize| &self.bytes[std::mem::replace(&mut start, *end)..*end];
        let orders = match &self.orders {
            Orders::Of(batch) => Either::Left(batch.records.iter().map(|meta| &meta.order)),
            Orders::Own(orders) => Either::Right(orders.iter()),
        };
        orders.zip(self.ends.iter().map(line)).filter(|(_, line)| !line.is_empty())
    }
}

pub struct LineEncoder {
    sink: String,
    format: SinkFormat,
    encoders: ByEncoding<Encoder>,
    framer: Option<Framer>,
}

/// Makes the `Frame`s that a sink to another system takes.
struct Framer {
    fields: Type,
    has_text: bool,
    decoders: ByEncoding<Decoder>,
    ends: Vec<usize>,
}

impl Framer {
    fn new(Framing { fields, has_text }: &Framing) -> Framer {
        let fields = fields.iter().map(|name| Field::new(name, Type::Option(Box::new(Type::Json))));
        Framer {
            fields: Type::Record(fields.collect()),
            has_text: *has_text,
            decoders: ByEncoding::default(),
            ends: vec![],
        }
    }

    /// As `Encoder::encode`.
    fn encode(
        &mut self,
        (encoding, encoder): (&Arc<Encoding>, &mut Encoder),
        (bytes, records): (&[u8], &[Meta]),
        out: &mut Vec<u8>,
        ends: &mut Vec<usize>,
    ) -> Result<(), BadValue> {
        let make = || Decoder::new(encoding, &self.fields);
        let mut decoder = (!self.fields.fields().is_empty()).then(|| self.decoders.get(encoding, make)).transpose()?;
        records.iter().try_for_each(|record| {
            let at = out.reserve_u32();
            decoder.as_mut().map_or(Ok(()), |decoder| decoder.decode(record.span.of(bytes), out))?;
            if self.has_text {
                encoder.encode(bytes, std::slice::from_ref(record), out, &mut self.ends)?;
                self.ends.clear();
                out.pop();
            }
            out.set_u32(at, out.len() - at - 4);
            ends.push(out.len());
            Ok(())
        })
    }
}

impl LineEncoder {
    pub fn new(node: &SinkNode) -> LineEncoder {
        let framer = node.info.framing.as_ref().map(Framer::new);
        LineEncoder { sink: node.name.clone(), format: node.format.clone(), encoders: ByEncoding::default(), framer }
    }

    /// Leaves out the records that cannot be written.
    pub fn encode(&mut self, batch: &Arc<Batch>, rejects: &mut Vec<Reject>) -> Lines {
        let Batch { payload, records, .. } = &**batch;
        let mut bytes = Vec::with_capacity((payload.bytes.len() * 2).min(records.len() * 256));
        let (mut ends, mut count) = (Vec::with_capacity(records.len()), records.len());
        while ends.len() < records.len() {
            let encoder = self.encoders.get(&payload.encoding, || Encoder::new(&payload.encoding, &self.format));
            let rest = &records[ends.len()..];
            let encoded = encoder.and_then(|encoder| match &mut self.framer {
                Some(framer) => {
                    framer.encode((&payload.encoding, encoder), (&payload.bytes, rest), &mut bytes, &mut ends)
                }
                None => encoder.encode(&payload.bytes, rest, &mut bytes, &mut ends),
            });
            if let Err(cause) = encoded {
                let reason = format!("sink `{}` cannot write a record: {cause}", self.sink);
                rejects.push(Reject::of_record(reason, &records[ends.len()], payload));
                bytes.truncate(ends.last().copied().unwrap_or(0));
                ends.push(bytes.len());
                count -= 1;
            }
        }
        Lines { count, ..Lines::new(Orders::Of(batch.clone()), bytes, ends, &payload.origin.credit) }
    }
}
