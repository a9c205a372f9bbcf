//! What becomes of a record that cannot be handled: a dead letter, or the end of the job.

use std::fmt::Display;
use std::sync::{Arc, LazyLock};

use penstock_core::batch::{Batch, Change, Encoding, Format, Meta, Origin, Payload, Span};
use penstock_core::plan::dead_letter_type;
use penstock_formats::{BadValue, row_to_json, show};
use penstock_row::Write;
use penstock_row::wire::NO_TIME;

/// Why a job must stop, and where in its tick.
#[derive(Debug)]
pub struct Failure {
    pub seq: u32,
    pub message: String,
}

/// A record, timer or window that has been set aside, and why.
#[derive(Clone)]
pub struct Reject {
    pub meta: Meta,
    /// Whether it stops the job even where there are dead letters.
    pub is_fatal: bool,
    pub reason: String,
    subject: Subject,
}

#[derive(Clone)]
enum Subject {
    Record(Arc<Payload>),
    /// In words.
    Trigger(String),
}

static LETTERS: LazyLock<Arc<Encoding>> = LazyLock::new(|| Arc::new(Format::Row(dead_letter_type()).into()));

impl Reject {
    #[cold]
    pub fn of_record(reason: impl Display, meta: &Meta, payload: &Arc<Payload>) -> Reject {
        Reject { meta: *meta, is_fatal: false, reason: reason.to_string(), subject: Subject::Record(payload.clone()) }
    }

    pub fn of_unread(operator: &str, cause: &BadValue, meta: &Meta, payload: &Arc<Payload>) -> Reject {
        Reject::of_record(format!("operator `{operator}` cannot read a record: {cause}"), meta, payload)
    }

    pub fn of_trigger(reason: String, meta: &Meta, trigger: String) -> Reject {
        Reject { meta: *meta, is_fatal: false, reason, subject: Subject::Trigger(trigger) }
    }

    pub fn into_failure(self) -> Failure {
        let Reject { meta, reason, subject, .. } = self;
        let message = match subject {
            Subject::Trigger(trigger) => format!("{reason}\n  in {trigger}"),
            Subject::Record(payload) => {
                let place = payload.origin.position(meta.line).map(|at| format!("\n  at {at}")).unwrap_or_default();
                format!("{reason}{place}\n  record: {}", show(meta.span.of(&payload.bytes), &payload.encoding))
            }
        };
        Failure { seq: meta.order.seq, message }
    }

    /// A row of `dead_letter_type`.
    fn write_letter(&self, node: &str, out: &mut Vec<u8>) {
        let (position, record) = match &self.subject {
            Subject::Trigger(trigger) => (Some(trigger.clone()), None),
            Subject::Record(payload) => {
                let bytes = self.meta.span.of(&payload.bytes);
                let json =
                    if let Format::Row(ty) = &payload.encoding.format { row_to_json(bytes, ty).ok() } else { None };
                (payload.origin.position(self.meta.line), Some(json.map_or_else(|| bytes.to_vec(), String::into_bytes)))
            }
        };
        let text = record.as_deref().map(String::from_utf8_lossy);
        let bytes = record.as_deref().filter(|bytes| str::from_utf8(bytes).is_err());
        out.put_blob(node.as_bytes());
        out.put_blob(self.reason.as_bytes());
        for optional in [position.as_deref().map(str::as_bytes), text.as_deref().map(str::as_bytes), bytes] {
            out.push(optional.is_some().into());
            optional.inspect(|value| out.put_blob(value));
        }
    }
}

/// What a node's `errors` output carries in one tick.
pub fn dead_letters(node: &str, mut rejects: Vec<Reject>, origin: &Arc<Origin>) -> Option<Batch> {
    rejects.sort_by_key(|reject| reject.meta.order);
    let mut bytes = Vec::new();
    let letter = |reject: &Reject| {
        let start = bytes.len();
        reject.write_letter(node, &mut bytes);
        Meta {
            span: Span::new(start, bytes.len()),
            time: NO_TIME,
            line: Meta::NO_LINE,
            change: Change::Insert,
            ..reject.meta
        }
    };
    let records: Vec<_> = rejects.iter().map(letter).collect();
    let payload = || Arc::new(Payload { origin: origin.clone(), encoding: LETTERS.clone(), bytes: bytes.into() });
    (!records.is_empty()).then(|| Batch { payload: payload(), records, keys: None })
}

/// A record that several operators cannot read is one dead letter.
pub fn one_for_each_record(rejects: &mut Vec<Reject>) {
    rejects.sort_by_key(|reject| reject.meta.order);
    rejects.dedup_by_key(|reject| reject.meta.order);
}

/// The failure that comes first in the input.
pub fn first_failure(rejects: Vec<Reject>) -> Option<Failure> {
    rejects.into_iter().min_by_key(|reject| reject.meta.order).map(Reject::into_failure)
}
