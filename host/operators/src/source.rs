//! From a source's chunk to its records.

use std::sync::Arc;

use penstock_core::batch::{Batch, Change, Meta, Origin, Payload};
use penstock_core::connector::Chunk;
use penstock_core::plan::SourceNode;
use penstock_core::text::excerpt;
use penstock_formats::{BadValue, Decoder, split_records};
use penstock_row::{Field, Reader, Type};

use crate::Failure;
use crate::by_encoding::ByEncoding;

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
        ChunkSplitter { name: node.name.clone(), change_field: node.change_field.clone(), decoders: ByEncoding::new() }
    }

    /// Returns the records before the first bad one, and that one's failure.
    pub fn split(&mut self, chunk: Chunk, origin: &Arc<Origin>) -> (Batch, Option<Failure>) {
        let (mut records, not_text) = split_records(&chunk.bytes, &chunk.encoding.format);
        let payload = Arc::new(Payload { origin: origin.clone(), encoding: chunk.encoding, bytes: chunk.bytes.into() });
        records.iter_mut().zip(chunk.changes).for_each(|(record, change)| record.change = change);
        let bad = self.read_changes(&mut records, &payload).err();
        let bad = bad.or(not_text.map(|meta| (meta, BadValue::new("the text is not UTF-8; save the file as UTF-8"))));
        let failure = bad.map(|(meta, cause)| {
            records.retain(|record| record.order < meta.order);
            Failure::of_record(format!("source `{}` has a bad record: {cause}", self.name), &meta, &payload)
        });
        (Batch { payload, records, keys: None }, failure)
    }

    fn read_changes(&mut self, records: &mut [Meta], payload: &Payload) -> Result<(), (Meta, BadValue)> {
        let Some(field) = &self.change_field else { return Ok(()) };
        let (ty, mut row) = (Type::Record(vec![Field::new(field, Type::String)]), Vec::new());
        let mut read = |record: &[u8]| {
            row.clear();
            self.decoders.get(&payload.encoding, || Decoder::new(&payload.encoding, &ty))?.decode(record, &mut row)?;
            change_named(Reader(&row).blob()?).map_err(|error| error.within(field))
        };
        for record in records {
            record.change = read(record.span.of(&payload.bytes)).map_err(|error| (*record, error))?;
        }
        Ok(())
    }
}
