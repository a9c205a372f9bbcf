//! A row to JSON text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiter::JsonWriter;
use penstock_row::{Reader, Type, Write};

use crate::BadValue;
use crate::time::format_time;

/// A string of a row.
#[inline(always)]
#[allow(unsafe_code)]
fn text<'a>(row: &mut Reader<'a>) -> Result<&'a str, BadValue> {
    // SAFETY: rows are made by decoders from checked text, or are checked as they leave a guest.
    Ok(unsafe { str::from_utf8_unchecked(row.blob()?) })
}

/// Inlined so that a record's plain fields cost no call each.
#[inline(always)]
fn value(row: &mut Reader<'_>, ty: &Type, json: &mut JsonWriter<'_>) -> Result<(), BadValue> {
    match ty {
        Type::String => json.write_str(text(row)?)?,
        Type::Int(int) if int.signed => json.write_i64(row.i64()?)?,
        Type::Int(_) => json.write_u64(row.i64()?.cast_unsigned())?,
        _ => write(row, ty, json)?,
    }
    Ok(())
}

pub fn write(row: &mut Reader<'_>, ty: &Type, json: &mut JsonWriter<'_>) -> Result<(), BadValue> {
    match ty {
        Type::Record(fields) => {
            json.start_object()?;
            for field in fields {
                json.write_key(&field.name)?;
                value(row, &field.ty, json)?;
            }
            json.end_object()?;
        }
        Type::String | Type::Int(_) => value(row, ty, json)?,
        Type::Bool => json.write_bool(row.flag()?)?,
        Type::F32 | Type::F64 => match row.f64()? {
            float if *ty == Type::F32 && (float as f32).is_finite() => json.write_f32(float as f32)?,
            float if float.is_finite() => json.write_f64(float)?,
            // JSON has no such numbers. As text they are not lost, and read back.
            float => json.write_str(&float.to_string())?,
        },
        Type::Bytes => json.write_str(&BASE64_STANDARD.encode(row.blob()?))?,
        Type::Timestamp => json.write_str(&format_time(row.i64()?))?,
        // In valid JSON a raw line break is only ever white space.
        Type::Json => json.write_raw(&text(row)?.trim().replace(['\n', '\r'], " "))?,
        Type::Option(inner) if row.flag()? => value(row, inner, json)?,
        Type::Option(_) => json.write_null()?,
        Type::Tuple(members) if members.is_empty() => json.write_null()?,
        Type::Tuple(members) => array(row, members.iter(), json)?,
        Type::List(item) => {
            let count = row.u32()? as usize;
            array(row, std::iter::repeat_n(&**item, count), json)?;
        }
        Type::Map(inner) => {
            json.start_object()?;
            for _ in 0..row.u32()? {
                json.write_key(text(row)?)?;
                write(row, inner, json)?;
            }
            json.end_object()?;
        }
        Type::Variant(cases) => match row.case(cases)? {
            case if case.ty.is_unit() => json.write_str(&case.name)?,
            case => {
                json.start_object()?;
                json.write_key(&case.name)?;
                write(row, &case.ty, json)?;
                json.end_object()?;
            }
        },
    }
    Ok(())
}

fn array<'t>(
    row: &mut Reader<'_>,
    types: impl Iterator<Item = &'t Type>,
    json: &mut JsonWriter<'_>,
) -> Result<(), BadValue> {
    json.start_array()?;
    for ty in types {
        value(row, ty, json)?;
    }
    Ok(json.end_array()?)
}

/// Appends one JSON value to `out`.
pub fn with_writer(
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut JsonWriter<'_>) -> Result<(), BadValue>,
) -> Result<(), BadValue> {
    let mut json = JsonWriter::new(out);
    let written = write(&mut json);
    json.finish();
    written
}

/// Appends one JSON value to a row, as a `json` value.
pub fn put_json(
    row: &mut Vec<u8>,
    write: impl FnOnce(&mut JsonWriter<'_>) -> Result<(), BadValue>,
) -> Result<(), BadValue> {
    let at = row.reserve_u32();
    with_writer(row, write)?;
    row.set_u32(at, row.len() - at - 4);
    Ok(())
}

/// `row` must have been checked, if it came from a guest.
pub fn row_to_json(row: &[u8], ty: &Type) -> Result<String, BadValue> {
    let mut text = Vec::new();
    with_writer(&mut text, |json| write(&mut Reader(row), ty, json))?;
    String::from_utf8(text).map_err(BadValue::new)
}
