//! Records in any encoding, to the lines that a sink writes.

use jiter::Jiter;
use penstock_core::batch::{Encoding, Format, Meta};
use penstock_core::plan::SinkFormat;
use penstock_core::text::excerpt;
use penstock_row::{Field, Reader, Type};

use crate::csv::write::CsvWriter;
use crate::json::lines::LineWriter;
use crate::json::read::read;
use crate::json::write::row_to_json;
use crate::{BadValue, Decoder};

pub struct Encoder(How);

enum How {
    /// The record's own bytes.
    Raw {
        is_json: bool,
    },
    RowAsJson(LineWriter),
    /// The record as one string, bytes or JSON value.
    Whole(Decoder, Vec<u8>),
    /// The record as a JSON value for each column.
    Csv(Decoder, Vec<u8>, CsvWriter),
}

/// What goes before a file's first record.
pub fn header_line(format: &SinkFormat) -> Vec<u8> {
    let mut line = Vec::new();
    if let SinkFormat::Csv { dialect, columns, header: true, escape_formulas } = format {
        let writer = CsvWriter::new(dialect, *escape_formulas);
        columns.iter().for_each(|column| writer.cell(column.as_bytes(), &mut line));
        writer.end(0, &mut line);
    }
    line
}

/// The start of a record, for a message.
pub fn show(record: &[u8], encoding: &Encoding) -> String {
    match &encoding.format {
        Format::Row(ty) => {
            row_to_json(record, ty).map_or_else(|error| error.to_string(), |json| excerpt(json.as_bytes()))
        }
        _ => excerpt(record),
    }
}

impl Encoder {
    /// Fails where records in this encoding cannot be written in this format.
    pub fn new(encoding: &Encoding, format: &SinkFormat) -> Result<Encoder, BadValue> {
        let whole = |ty: &Type| Decoder::new(encoding, ty).map(|decoder| How::Whole(decoder, Vec::new()));
        Ok(Encoder(match (&encoding.format, format) {
            (Format::Row(ty @ (Type::String | Type::Bytes)), SinkFormat::Text) => whole(ty)?,
            (Format::Row(ty), SinkFormat::Json | SinkFormat::Text) => How::RowAsJson(LineWriter::new(ty)?),
            (Format::Json, SinkFormat::Json) => How::Raw { is_json: true },
            (_, SinkFormat::Text) => How::Raw { is_json: false },
            (_, SinkFormat::Json) => whole(&Type::Json)?,
            (_, SinkFormat::Csv { dialect, columns, escape_formulas, .. }) => {
                let cells = columns.iter().map(|column| Field::new(column, Type::Option(Box::new(Type::Json))));
                let decoder = Decoder::new(encoding, &Type::Record(cells.collect()))?;
                How::Csv(decoder, Vec::new(), CsvWriter::new(dialect, *escape_formulas))
            }
        }))
    }

    /// Appends a line to `out` and its end to `ends` for each record, up to the first that cannot be written.
    pub fn encode(
        &mut self,
        bytes: &[u8],
        records: &[Meta],
        out: &mut Vec<u8>,
        ends: &mut Vec<usize>,
    ) -> Result<(), BadValue> {
        let mut spans = records.iter().map(|record| record.span);
        match &mut self.0 {
            How::RowAsJson(writer) => spans
                .try_for_each(|span| writer.write(&bytes[span.start as usize..], out).map(|()| ends.push(out.len()))),
            _ => spans.try_for_each(|span| self.encode_one(span.of(bytes), out).map(|()| ends.push(out.len()))),
        }
    }

    fn encode_one(&mut self, record: &[u8], out: &mut Vec<u8>) -> Result<(), BadValue> {
        match &mut self.0 {
            How::Raw { is_json } => {
                if *is_json {
                    // It may have come straight from a source, so that nothing has parsed it.
                    let mut json = Jiter::new(record);
                    json.next_skip()?;
                    json.finish()?;
                }
                out.extend_from_slice(record);
            }
            How::Whole(decoder, row) => {
                row.clear();
                decoder.decode(record, row)?;
                out.extend_from_slice(Reader(row).blob()?);
            }
            How::RowAsJson(writer) => return writer.write(record, out),
            How::Csv(decoder, row, writer) => {
                row.clear();
                decoder.decode(record, row)?;
                return csv_record(Reader(row), writer, out);
            }
        }
        out.push(b'\n');
        Ok(())
    }
}

fn csv_record(mut cells: Reader<'_>, writer: &CsvWriter, out: &mut Vec<u8>) -> Result<(), BadValue> {
    let (start, mut text) = (out.len(), Vec::new());
    while !cells.is_empty() {
        match if cells.flag()? { cells.blob()? } else { &[] } {
            string @ [b'"', ..] => {
                text.clear();
                read(string, &Type::String, &Default::default(), &mut text)?;
                writer.cell(Reader(&text).blob()?, out);
            }
            other => writer.cell(other, out),
        }
    }
    writer.end(start, out);
    Ok(())
}
