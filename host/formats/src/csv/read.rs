//! A CSV record to a row, by the names of its columns.

use jiter::JsonWriter;
use penstock_core::batch::{CsvDialect, TimeFormat};
use penstock_core::text::{find_column, suggestion};
use penstock_row::{Field, Int, Type, Write};

use super::cells::{Cells, Splitter};
use crate::BadValue;
use crate::json::read::read;
use crate::json::write::put_json;
use crate::scalar::{from_text, is_scalar};

pub struct CsvReader {
    splitter: Splitter,
    columns: Vec<String>,
    fields: Vec<FieldFrom>,
}

struct FieldFrom {
    field: Field,
    /// Past the last column, and so empty, where the input has none.
    column: usize,
    plain: Plain,
}

/// The common fields, which have no fallback and so need no more than one look.
#[derive(Clone, Copy)]
enum Plain {
    Text,
    Int(Int),
    No,
}

impl CsvReader {
    pub fn new(dialect: &CsvDialect, columns: &[String], fields: &[Field]) -> Result<CsvReader, BadValue> {
        let place = |field: &Field| match find_column(columns, &field.name) {
            None if field.fallback().is_none() => {
                let hint = suggestion(&field.name, columns.iter().map(String::as_str));
                Err(BadValue::new(format!("the input has no such column; {hint}")).within(&field.name))
            }
            Some(index) if columns[index + 1..].contains(&columns[index]) => {
                Err(BadValue::new("the header has two columns of this name").within(&field.name))
            }
            column => {
                let plain = match (&field.ty, field.fallback()) {
                    (Type::String, None) => Plain::Text,
                    (Type::Int(int), None) => Plain::Int(*int),
                    _ => Plain::No,
                };
                Ok(FieldFrom { field: field.clone(), column: column.unwrap_or(usize::MAX), plain })
            }
        };
        let fields = fields.iter().map(place).collect::<Result<_, _>>()?;
        Ok(CsvReader { splitter: Splitter::new(dialect), columns: columns.to_vec(), fields })
    }

    #[inline]
    pub fn read(&mut self, record: &[u8], times: &TimeFormat, out: &mut Vec<u8>) -> Result<(), BadValue> {
        let cells = cells(&mut self.splitter, record, self.columns.len())?;
        for FieldFrom { field, column, plain } in &self.fields {
            let text = cells.get(*column);
            match plain {
                Plain::Text => out.put_blob(text),
                Plain::Int(int)
                    if let Some(value) =
                        cells.digits(*column).filter(|it| int.bits == 64 || int.holds((*it).into())) =>
                {
                    out.put_i64(value)
                }
                _ => field_value(text, field, times, out)?,
            }
        }
        Ok(())
    }

    /// Writes the record as an object of strings.
    pub fn write_json(&mut self, record: &[u8], json: &mut JsonWriter<'_>) -> Result<(), BadValue> {
        let cells = cells(&mut self.splitter, record, self.columns.len())?;
        json.start_object()?;
        for (index, column) in self.columns.iter().enumerate() {
            json.write_key(column)?;
            json.write_str(&String::from_utf8_lossy(cells.get(index)))?;
        }
        Ok(json.end_object()?)
    }
}

#[inline(always)]
fn cells<'a>(splitter: &'a mut Splitter, record: &'a [u8], columns: usize) -> Result<Cells<'a>, BadValue> {
    let cells = splitter.split(record);
    if cells.len() < columns || (cells.len() > columns && cells.width() > columns) {
        return Err(BadValue::new(format!("expected {columns} columns, found {}", cells.len())));
    }
    Ok(cells)
}

#[inline(never)]
fn field_value(text: &[u8], field: &Field, times: &TimeFormat, out: &mut Vec<u8>) -> Result<(), BadValue> {
    match field.fallback().filter(|_| text.trim_ascii_start().is_empty()) {
        Some(fallback) => out.extend_from_slice(fallback),
        None => cell(text, &field.ty, times, out).map_err(|error| error.within(&field.name))?,
    }
    Ok(())
}

fn cell(text: &[u8], ty: &Type, times: &TimeFormat, out: &mut Vec<u8>) -> Result<(), BadValue> {
    match ty {
        Type::Option(inner) => {
            out.push(1);
            cell(text, inner, times, out)
        }
        Type::Json => put_json(out, |json| Ok(json.write_str(&String::from_utf8_lossy(text))?)),
        _ if is_scalar(ty) || !matches!(text.trim_ascii_start(), [b'{' | b'[', ..]) => from_text(text, ty, times, out),
        _ => read(text, ty, times, out),
    }
}
