//! Decodes records again, for another version of the function that they were decoded for.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::batch::{Encoding, Span};
use penstock_core::credit::Credit;
use penstock_core::plan::{Plan, Producer};
use penstock_formats::{Decoder, show};
use penstock_row::Write;

use crate::by_encoding::ByEncoding;
use crate::parcel::{Decoded, Item};
use crate::{Parcel, Reject};

/// Keys and times stay as they are.
pub fn reread(parcels: &[Parcel], plan: &Plan, rejects: &mut Vec<Reject>) -> Vec<Parcel> {
    let mut decoders: Vec<_> = plan.edges.iter().map(|_| ByEncoding::default()).collect();
    let again = parcels.iter().filter_map(|Parcel { decoded, items }| {
        let (Decoded { edge, port, payload, keys, .. }, mut rows) = (&**decoded, Vec::new());
        let inlet = plan.edges[*edge].inlet()?;
        let items = items.iter().filter_map(|item| {
            let start = rows.len();
            inlet.view.case.inspect(|case| rows.put_u32(*case));
            let make = || Decoder::new(&payload.encoding, &inlet.view.parts[0]);
            let decoder = decoders[*edge].get(&payload.encoding, make);
            let read = decoder.and_then(|decoder| decoder.decode(item.meta.span.of(&payload.bytes), &mut rows));
            let name = &plan.operators[inlet.operator].name;
            read.map_err(|cause| rejects.push(Reject::of_unread(name, &cause, &item.meta, payload))).ok()?;
            Some(Item { row: Span::new(start, rows.len()), ..*item })
        });
        let (items, payload, keys) = (items.collect(), payload.clone(), keys.clone());
        let decoded =
            Decoded { edge: *edge, port: *port, payload, rows: rows.into(), keys, _credit: Credit::default() };
        Some(Parcel { decoded: Arc::new(decoded), items })
    });
    again.collect()
}

type Specimen = Option<(Arc<Encoding>, Vec<u8>)>;

/// A recent record of each edge. JSON has no schema, so this is what a new version can be checked against.
pub struct Specimens(Vec<Mutex<Specimen>>);

impl Specimens {
    pub fn new(plan: &Plan) -> Specimens {
        Specimens(plan.edges.iter().map(|_| Mutex::default()).collect())
    }

    pub(crate) fn keep(&self, edge: usize, encoding: &Arc<Encoding>, record: &[u8]) {
        if let Some(mut kept) = self.0[edge].try_lock().filter(|_| record.len() <= 64 << 10) {
            *kept = Some((encoding.clone(), record.to_vec()));
        }
    }

    /// Fails if one of them would stop a job with this plan.
    pub fn check(&self, plan: &Plan) -> Result<(), String> {
        for (edge, kept) in plan.edges.iter().zip(&self.0) {
            let Some((inlet, (encoding, record))) = edge.inlet().zip(kept.lock().clone()) else { continue };
            let node = &plan.operators[inlet.operator];
            if node.dead_letters
                || matches!(edge.from, Producer::Source { source, .. } if plan.sources[source].dead_letters)
            {
                continue;
            }
            let read = |part| Decoder::new(&encoding, part)?.decode(&record, &mut Vec::new());
            inlet.view.parts.iter().try_for_each(read).map_err(|cause| {
                let (input, record) = (plan.stream_name(edge.from), show(&record, &encoding));
                format!("`{}` could not read the latest record of `{input}`: {cause}\n  record: {record}", node.name)
            })?;
        }
        Ok(())
    }
}
