//! Decodes records again, for another version of the function that they were decoded for.

use std::sync::Arc;

use penstock_core::batch::Span;
use penstock_core::credit::Credit;
use penstock_core::plan::Plan;
use penstock_formats::Decoder;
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
