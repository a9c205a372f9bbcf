use std::fmt::Display;

use penstock_core::batch::{Meta, Payload};
use penstock_formats::show;

/// Why a job must stop, and where in its tick.
#[derive(Debug)]
pub struct Failure {
    pub seq: u32,
    pub message: String,
}

impl Failure {
    #[cold]
    pub fn of_record(cause: impl Display, meta: &Meta, payload: &Payload) -> Failure {
        let place = payload.origin.position(meta.line).map(|position| format!("\n  at {position}")).unwrap_or_default();
        let record = show(meta.span.of(&payload.bytes), &payload.encoding);
        Failure { seq: meta.order.seq, message: format!("{cause}{place}\n  record: {record}") }
    }
}
