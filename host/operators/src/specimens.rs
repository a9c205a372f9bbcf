//! A recent record of each edge. JSON has no schema, so this is what a new version can be checked against.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::batch::Encoding;
use penstock_core::plan::{Plan, Producer};
use penstock_formats::{Decoder, show};

type Specimen = Option<(Arc<Encoding>, Vec<u8>)>;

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
