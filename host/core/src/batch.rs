//! Records, as they pass between the nodes of a job. `Change` and `Encoding` are part of the checkpoint format.

use std::sync::Arc;

use bytes::Bytes;
use penstock_row::Type;
use penstock_row::wire::NO_TIME;
use serde::{Deserialize, Serialize};

use crate::credit::Credit;
use crate::order::Order;

/// A range of a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline]
    pub fn new(start: usize, end: usize) -> Span {
        Span { start: start as u32, end: end as u32 }
    }

    #[inline]
    pub fn of(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.start as usize..self.end as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Insert,
    Update,
    Delete,
    /// The old row of the update that follows. If a filter drops that update, this counts as a delete.
    Retract,
}

/// All that the host knows of a record, apart from its bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Meta {
    pub order: Order,
    pub time: i64,
    /// Within the payload's bytes.
    pub span: Span,
    /// Counted from the origin's first line; `Meta::NO_LINE` for what a timer or window made.
    pub line: u32,
    pub change: Change,
}

impl Meta {
    pub const NO_LINE: u32 = u32::MAX;

    /// For an event that no record stands behind.
    #[inline]
    pub fn without_record(order: Order, time: i64) -> Meta {
        Meta { order, time, span: Span::default(), line: Meta::NO_LINE, change: Change::Insert }
    }

    #[inline]
    pub fn of_source(seq: u32, span: Span, line: u32) -> Meta {
        Meta { order: Order::of_record(seq), time: NO_TIME, span, line, change: Change::Insert }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CsvDialect {
    pub delimiter: u8,
    pub quoted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Json,
    Text,
    Csv { dialect: CsvDialect, columns: Vec<String> },
    Row(Type),
}

/// How to read a number or text as an instant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimeFormat {
    /// Milliseconds, or text that starts with the year.
    #[default]
    Standard,
    Seconds,
    Pattern(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Encoding {
    pub format: Format,
    pub time_format: TimeFormat,
}

impl From<Format> for Encoding {
    fn from(format: Format) -> Encoding {
        Encoding { format, time_format: TimeFormat::Standard }
    }
}

/// The slice of input that some records came from. Whatever is made from them keeps it, and so holds its credit.
#[derive(Default, Serialize, Deserialize)]
pub struct Origin {
    /// Reads well before a number, as in `readings.jsonl, line`.
    pub place: Arc<str>,
    pub first_line: u64,
    /// Whether the source has other partitions still to read, which may hold earlier times.
    pub holds_watermark: bool,
    /// Where a source has partitions, each of which has its own watermark.
    pub partition: Option<usize>,
    #[serde(skip)]
    pub credit: Credit,
}

impl Origin {
    pub fn position(&self, line: u32) -> Option<String> {
        (line != Meta::NO_LINE).then(|| format!("{} {}", self.place, self.first_line + u64::from(line)))
    }
}

/// The bytes of some records: a source's own until a function replaces them, and rows after that.
pub struct Payload {
    pub origin: Arc<Origin>,
    pub encoding: Arc<Encoding>,
    pub bytes: Bytes,
}

/// The keys that a function set, one for each record.
pub struct Keys {
    pub bytes: Bytes,
    pub spans: Vec<Span>,
}

pub struct Batch {
    pub payload: Arc<Payload>,
    pub records: Vec<Meta>,
    pub keys: Option<Keys>,
}
