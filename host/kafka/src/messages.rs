//! From Kafka's messages to records and changes.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use penstock_core::batch::{Change, CsvDialect, Encoding, Format, Meta, Span};
use penstock_core::cells::Cell;
use penstock_core::connector::{FileFormat, Records, SourceSpec};
use penstock_formats::find_header;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::fetched::Message;

/// A checkpoint has a table's rows under this, their topic and their message's key.
pub const ROW: &[u8] = b"kafka row ";

/// The records of one partition, on their way into a chunk.
#[derive(Default)]
pub struct Gathered {
    pub bytes: Vec<u8>,
    pub records: Records,
    pub first_offset: i64,
    pub remember: Vec<u8>,
    /// It deletes rows of other partitions too, so it must come after what they have gathered.
    pub has_truncated: bool,
}

impl Gathered {
    #[inline]
    fn append(&mut self, change: Change, offset: i64, record: &[u8]) -> Meta {
        let (start, seq) = (self.bytes.len(), self.records.good.len() + self.records.bad.len() + 1);
        self.bytes.extend_from_slice(record);
        self.bytes.push(b'\n');
        let line = u32::try_from(offset - self.first_offset).unwrap_or(Meta::NO_LINE);
        Meta { change, ..Meta::of_source(seq as u32, Span::new(start, start + record.len()), line) }
    }

    #[inline]
    fn push(&mut self, change: Change, offset: i64, record: &[u8]) {
        let meta = self.append(change, offset, record);
        self.records.good.push(meta);
    }
}

fn row_name(message: &Message, key: &[u8]) -> Vec<u8> {
    [ROW, message.topic(), b" ", key].concat()
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
    op: Option<&'a str>,
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
}

pub struct Shaper {
    spec: SourceSpec,
    /// For CSV, known once a message has shown the delimiter.
    pub encoding: Option<Arc<Encoding>>,
    is_json: bool,
    /// Where the topic is read as a table: the latest record under each key, since a tombstone has no fields.
    pub rows: Option<HashMap<Vec<u8>, Box<[u8]>>>,
}

impl Shaper {
    pub fn new(spec: &SourceSpec, format: Option<Format>, rows: Option<HashMap<Vec<u8>, Box<[u8]>>>) -> Shaper {
        let is_json = format == Some(Format::Json) && spec.format != Some(FileFormat::Text);
        let encoding = format.map(|format| Arc::new(Encoding { format, time_format: spec.time_format.clone() }));
        Shaper { spec: spec.clone(), encoding, is_json, rows }
    }

    #[cold]
    fn settle_csv(&mut self, record: &[u8]) {
        let SourceSpec { format, quoted, columns, time_format, .. } = &self.spec;
        let (delimiters, line) = (self.spec.delimiters(*format == Some(FileFormat::Tsv)), [record, b"\n"].concat());
        let found = find_header(&line, delimiters, *quoted, columns.as_deref(), &[]).map(|header| header.dialect);
        let dialect = found.unwrap_or(CsvDialect { delimiter: delimiters[0], quoted: *quoted });
        let format = Format::Csv { dialect, columns: columns.clone().unwrap_or_default() };
        self.encoding = Some(Arc::new(Encoding { format, time_format: time_format.clone() }));
    }

    #[inline]
    pub fn add(&mut self, message: &Message, out: &mut Gathered) {
        let value = message.payload().map(|value| self.on_one_line(value));
        let value = value.filter(|value| !value.is_empty() || self.spec.format == Some(FileFormat::Text));
        if self.encoding.is_none() {
            value.as_ref().inspect(|value| self.settle_csv(value));
        }
        match value {
            Some(value) if self.rows.is_none() && self.spec.metadata.is_none() => {
                out.push(Change::Insert, message.offset(), &value)
            }
            Some(value) if self.spec.is_debezium => {
                if let Err(cause) = self.add_change(message, &value, out) {
                    let meta = out.append(Change::Insert, message.offset(), &value);
                    out.records.bad.push((meta, format!("it is not a Debezium change: {cause}")));
                }
            }
            value => self.put(message, None, value.as_deref(), out),
        }
    }

    /// In JSON a line break can only be white space, and a sink may write the record as a line.
    #[inline]
    fn on_one_line<'a>(&self, value: &'a [u8]) -> Cow<'a, [u8]> {
        match self.is_json {
            true if memchr::memchr(b'\n', value).is_some() => {
                value.trim_ascii().iter().map(|byte| if b"\r\n".contains(byte) { b' ' } else { *byte }).collect()
            }
            true => value.trim_ascii().into(),
            false if self.spec.format == Some(FileFormat::Text) => value.into(),
            false => value.strip_suffix(b"\r\n").or(value.strip_suffix(b"\n")).unwrap_or(value).into(),
        }
    }

    fn add_change(&mut self, message: &Message, value: &[u8], out: &mut Gathered) -> anyhow::Result<()> {
        let outer: Envelope<'_> = serde_json::from_slice(value)?;
        let Envelope { op, before, after, .. } =
            outer.payload.map_or(Ok(outer), |it| serde_json::from_str(it.get()))?;
        let [before, after] = [before, after].map(|row| row.map(|row| row.get().as_bytes()));
        match (op, after) {
            (Some("c" | "r" | "u"), Some(_)) => self.put(message, before, after, out),
            (Some("d"), _) if before.is_some() || message.key().is_some() => self.put(message, before, None, out),
            (Some("t"), _) => {
                out.has_truncated = true;
                let own = &row_name(message, b"");
                for (name, row) in
                    self.rows.iter_mut().flat_map(|rows| rows.extract_if(|name, _| name.starts_with(own)))
                {
                    out.push(Change::Delete, message.offset(), &row);
                    Cell::named(&name, None).write(&mut out.remember);
                }
            }
            _ => anyhow::bail!("expected an `op` of `c`, `r` or `u` with `after`, or `d` with `before`"),
        }
        Ok(())
    }

    /// `before` is the old row, where the message has one.
    fn put(&mut self, message: &Message, before: Option<&[u8]>, after: Option<&[u8]>, out: &mut Gathered) {
        let [before, after] = [before, after].map(|row| row.map(|row| self.with_metadata(message, row)));
        let known = self.rows.as_mut().zip(message.key()).and_then(|(rows, key)| {
            let name = row_name(message, key);
            Cell::named(&name, after.as_deref()).write(&mut out.remember);
            match &after {
                Some(row) => rows.insert(name, row.as_ref().into()),
                None => rows.remove(&name),
            }
        });
        // A database may log only the key of an old row.
        match (known.as_deref().or(before.as_deref()), after) {
            (Some(old), Some(new)) => {
                out.push(Change::Retract, message.offset(), old);
                out.push(Change::Update, message.offset(), &new);
            }
            (Some(old), None) => out.push(Change::Delete, message.offset(), old),
            (None, Some(new)) => out.push(Change::Insert, message.offset(), &new),
            (None, None) => {}
        }
    }

    /// What is not a JSON object becomes the `value` of one.
    fn with_metadata<'a>(&self, message: &Message, record: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(field) = &self.spec.metadata else { return record.into() };
        let text = |bytes: Option<&[u8]>| json!(bytes.map(String::from_utf8_lossy));
        let headers: Map<_, _> = message.headers().map(|(name, value)| (name.into_owned(), text(value))).collect();
        let metadata = json!({
            "topic": text(Some(message.topic())),
            "partition": message.partition(),
            "offset": message.offset(),
            "timestamp": message.timestamp(),
            "key": text(message.key()),
            "headers": headers,
        });
        let own = format!("{}:{metadata}}}", Value::from(field.as_str()));
        let parts: [&[u8]; 3] = match record {
            _ if !self.is_json => return format!("{{\"value\":{},{own}", text(Some(record))).into_bytes().into(),
            [b'{', members @ .., b'}'] => [b"{", members, if members.trim_ascii().is_empty() { b"" } else { b"," }],
            _ => [b"{\"value\":", record, b","],
        };
        [&parts.concat(), own.as_bytes()].concat().into()
    }
}
