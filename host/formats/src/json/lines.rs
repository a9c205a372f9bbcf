//! Rows of one type to lines of JSON. A record's keys are spelled once, and its plain values need no general writer.

use penstock_row::{Reader, Type, Write};

use super::write::{with_writer, write};
use crate::BadValue;
use crate::digits::{put_signed, put_unsigned};
use crate::scan::escaped_bytes;

pub struct LineWriter {
    /// Each value's type, with the text before it.
    values: Vec<(Literal, Type)>,
    end: Literal,
}

/// A copy of a fixed size is cheaper than one of the right size.
struct Literal {
    head: [u8; 16],
    text: Vec<u8>,
}

impl Literal {
    fn new(text: Vec<u8>) -> Literal {
        Literal { head: std::array::from_fn(|index| text.get(index).copied().unwrap_or(0)), text }
    }

    #[inline(always)]
    fn write(&self, out: &mut Vec<u8>) {
        if self.text.len() <= 16 {
            out.put_first(&self.head, self.text.len())
        } else {
            out.extend_from_slice(&self.text)
        }
    }
}

/// The string at the start of a row with what follows it, if it is short and needs no escapes.
#[inline(always)]
fn plain_text(mut row: Reader<'_>) -> Option<(&[u8; 32], usize)> {
    let (length, block) = (row.u32().ok()? as usize, row.0.first_chunk::<32>()?);
    let escaped = block.as_chunks().0.iter().rev().fold(1, |bits, half| bits << 16 | u64::from(escaped_bytes(half)));
    (escaped.trailing_zeros() as usize >= length).then_some((block, length))
}

impl LineWriter {
    pub fn new(ty: &Type) -> Result<LineWriter, BadValue> {
        let mut values = Vec::new();
        for field in ty.fields() {
            let mut before = if values.is_empty() { b"{" } else { b"," }.to_vec();
            with_writer(&mut before, |json| Ok(json.write_str(&field.name)?))?;
            before.push(b':');
            values.push((Literal::new(before), field.ty.clone()));
        }
        let (values, end) =
            if values.is_empty() { (vec![(Literal::new(vec![]), ty.clone())], "\n") } else { (values, "}\n") };
        Ok(LineWriter { values, end: Literal::new(end.into()) })
    }

    /// It is faster if any bytes follow the row.
    #[inline(always)]
    pub fn write(&self, row: &[u8], out: &mut Vec<u8>) -> Result<(), BadValue> {
        let mut row = Reader(row);
        for (before, ty) in &self.values {
            before.write(out);
            match ty {
                Type::Int(int) if int.signed => put_signed(row.i64()?, out),
                Type::Int(_) => put_unsigned(row.i64()?.cast_unsigned(), out),
                Type::String if let Some((block, length)) = plain_text(row) => {
                    out.push(b'"');
                    out.put_first(block, length);
                    out.push(b'"');
                    row.take(4 + length)?;
                }
                _ => row = other(row, ty, out)?,
            }
        }
        self.end.write(out);
        Ok(())
    }
}

/// Returns the rest of the row.
#[inline(never)]
fn other<'a>(mut row: Reader<'a>, ty: &Type, out: &mut Vec<u8>) -> Result<Reader<'a>, BadValue> {
    with_writer(out, |json| write(&mut row, ty, json)).map(|()| row)
}
