//! A record in any encoding, to the row that a function asked for.

use penstock_core::batch::{Encoding, Format, TimeFormat};
use penstock_row::{Reader, Type, Write};

use crate::BadValue;
use crate::convert::Conversion;
use crate::csv::read::CsvReader;
use crate::json::read::read;
use crate::json::template::JsonDecoder;
use crate::json::write::{put_json, with_writer};
use crate::scalar::{from_text, is_scalar};

pub struct Decoder {
    how: How,
    times: TimeFormat,
}

enum How {
    Json(JsonDecoder),
    Csv(CsvReader),
    /// For a type that has no fixed fields: the record goes through JSON.
    CsvAsJson(CsvReader, Type, Vec<u8>),
    Text(Type),
    /// The record's own bytes.
    Raw,
    Row(Conversion),
}

pub fn utf8(record: &[u8]) -> Result<&str, BadValue> {
    simdutf8::basic::from_utf8(record).map_err(|_| BadValue::new("the text is not UTF-8; save the file as UTF-8"))
}

impl Decoder {
    /// Fails where no record in this encoding could give a value of the type.
    pub fn new(encoding: &Encoding, ty: &Type) -> Result<Decoder, BadValue> {
        let how = match (&encoding.format, ty) {
            (Format::Row(from), _) => How::Row(Conversion::new(from, ty)?),
            (_, Type::Bytes) | (Format::Csv { .. }, Type::String) => How::Raw,
            (Format::Json, _) => How::Json(JsonDecoder::new(ty)),
            (Format::Csv { dialect, columns }, Type::Record(fields)) => {
                How::Csv(CsvReader::new(dialect, columns, fields)?)
            }
            (Format::Csv { dialect, columns }, Type::Json | Type::Map(_)) => {
                How::CsvAsJson(CsvReader::new(dialect, columns, &[])?, ty.clone(), Vec::new())
            }
            (Format::Csv { .. }, _) => {
                return Err(BadValue::new(format!("the input has columns, where {ty} is needed")));
            }
            (Format::Text, _) if is_scalar(ty) || *ty == Type::Json => How::Text(ty.clone()),
            (Format::Text, _) => {
                let advice = "set the source's `format` to \"json\", \"csv\" or \"tsv\"";
                return Err(BadValue::new(format!("the input is plain text, where {ty} is needed; {advice}")));
            }
        };
        Ok(Decoder { how, times: encoding.time_format.clone() })
    }

    /// Whether every record is already the row that it would decode to.
    pub fn changes_nothing(&self) -> bool {
        matches!(self.how, How::Row(Conversion::Copy(_)))
    }

    /// Appends the row to `out`. After an error, `out` may hold a part of it.
    pub fn decode(&mut self, record: &[u8], out: &mut Vec<u8>) -> Result<(), BadValue> {
        match &mut self.how {
            How::Json(decoder) => decoder.read(record, &self.times, out),
            How::Csv(reader) => reader.read(record, &self.times, out),
            How::CsvAsJson(reader, ty, text) => {
                text.clear();
                with_writer(text, |json| reader.write_json(record, json))?;
                read(text, ty, &self.times, out)
            }
            How::Text(Type::Json) => put_json(out, |json| Ok(json.write_str(utf8(record)?)?)),
            How::Text(ty) => from_text(utf8(record)?.as_bytes(), ty, &self.times, out),
            How::Raw => {
                out.put_blob(record);
                Ok(())
            }
            How::Row(conversion) => conversion.apply(&mut Reader(record), out),
        }
    }
}
