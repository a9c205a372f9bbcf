//! Rows of one type to lines of JSON. A record's keys are spelled once, and its plain values need no general writer.

use penstock_row::{Reader, Type, Write};

use super::write::{with_writer, write};
use crate::BadValue;
use crate::scan::is_plain_text;

pub struct LineWriter {
    /// Each value's type, with the text before it.
    values: Vec<(Vec<u8>, Type)>,
    end: &'static [u8],
}

impl LineWriter {
    pub fn new(ty: &Type) -> Result<LineWriter, BadValue> {
        let mut values = Vec::new();
        for field in ty.fields() {
            let mut before = if values.is_empty() { b"{" } else { b"," }.to_vec();
            with_writer(&mut before, |json| Ok(json.write_str(&field.name)?))?;
            before.push(b':');
            values.push((before, field.ty.clone()));
        }
        let (values, end) = if values.is_empty() { (vec![(Vec::new(), ty.clone())], "\n") } else { (values, "}\n") };
        Ok(LineWriter { values, end: end.as_bytes() })
    }

    #[inline]
    pub fn write(&self, row: &[u8], out: &mut Vec<u8>) -> Result<(), BadValue> {
        let mut row = Reader(row);
        for (before, ty) in &self.values {
            out.put_bytes(before);
            let mut ahead = row;
            match ty {
                Type::Int(int) if int.signed => out.put_bytes(itoa::Buffer::new().format(ahead.i64()?).as_bytes()),
                Type::Int(_) => out.put_bytes(itoa::Buffer::new().format(ahead.i64()?.cast_unsigned()).as_bytes()),
                Type::String if let Some(text) = Some(ahead.blob()?).filter(|text| is_plain_text(text)) => {
                    out.put_both([b'"'], text);
                    out.push(b'"');
                }
                _ => ahead = other(row, ty, out)?,
            }
            row = ahead;
        }
        out.put_bytes(self.end);
        Ok(())
    }
}

/// Returns the rest of the row.
#[inline(never)]
fn other<'a>(mut row: Reader<'a>, ty: &Type, out: &mut Vec<u8>) -> Result<Reader<'a>, BadValue> {
    with_writer(out, |json| write(&mut row, ty, json)).map(|()| row)
}
