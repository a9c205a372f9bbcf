//! From a source's chunk to its records.

use std::sync::Arc;

use penstock_core::batch::{Batch, Change, Format, Meta, Origin, Payload};
use penstock_core::connector::{Chunk, Records};
use penstock_core::plan::SourceNode;
use penstock_core::text::excerpt;
use penstock_formats::{BadValue, Decoder, split_records, utf8};
use penstock_row::{Field, Reader, Type};

use crate::Reject;
use crate::by_encoding::ByEncoding;

#[derive(Default)]
pub struct ChunkSplitter {
    name: String,
    change_field: Option<String>,
    decoders: ByEncoding<Decoder>,
}

fn change_named(word: &[u8]) -> Result<Change, BadValue> {
    match word.trim_ascii().to_ascii_lowercase().as_slice() {
        b"insert" | b"c" | b"r" | b"+i" => Ok(Change::Insert),
        b"update" | b"u" | b"+u" => Ok(Change::Update),
        b"delete" | b"d" | b"-d" => Ok(Change::Delete),
        b"-u" => Ok(Change::Retract),
        _ => Err(BadValue::new(format!("expected `insert`, `update` or `delete`, found `{}`", excerpt(word)))),
    }
}

impl ChunkSplitter {
    pub fn new(node: &SourceNode) -> ChunkSplitter {
        ChunkSplitter {
            name: node.name.clone(),
            change_field: node.change_field.clone(),
            decoders: ByEncoding::default(),
        }
    }

    /// Returns the good records, and the bad ones.
    pub fn split(&mut self, chunk: Chunk, origin: &Arc<Origin>) -> (Batch, Vec<Reject>) {
        let lines = || Records { good: split_records(&chunk.bytes, &chunk.encoding.format), bad: Vec::new() };
        let Records { good: mut records, bad } = chunk.records.unwrap_or_else(lines);
        let payload = Arc::new(Payload { origin: origin.clone(), encoding: chunk.encoding, bytes: chunk.bytes.into() });
        records.iter_mut().zip(chunk.changes).for_each(|(record, change)| record.change = change);
        // Plain text is checked by what reads it, since a function may want its bytes.
        let is_sound = payload.encoding.format == Format::Text || utf8(&payload.bytes).is_ok();
        let reject = |(meta, cause)| {
            Reject::of_record(format!("source `{}` has a bad record: {cause}", self.name), &meta, &payload)
        };
        let mut rejects: Vec<_> = bad.into_iter().map(reject).collect();
        if !is_sound || self.change_field.is_some() {
            records.retain_mut(|record| {
                let reason =
                    self.check(record, &payload).map_err(|it| format!("source `{}` has a bad record: {it}", self.name));
                reason.map_err(|reason| rejects.push(Reject::of_record(reason, record, &payload))).is_ok()
            });
        }
        (Batch { payload, records, keys: None }, rejects)
    }

    /// Also reads what kind of change the record is.
    fn check(&mut self, record: &mut Meta, payload: &Payload) -> Result<(), BadValue> {
        let (bytes, mut row) = (utf8(record.span.of(&payload.bytes))?.as_bytes(), Vec::new());
        if let Some(field) = &self.change_field {
            let make = || Decoder::new(&payload.encoding, &Type::Record(vec![Field::new(field, Type::String)]));
            self.decoders.get(&payload.encoding, make)?.decode(bytes, &mut row)?;
            record.change = change_named(Reader(&row).blob()?).map_err(|error| error.within(field))?;
        }
        Ok(())
    }
}
