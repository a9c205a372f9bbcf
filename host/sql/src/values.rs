//! Values on their way to and from the database.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiter::JsonWriter;
use penstock_core::limits::RECORD_BYTES;
use penstock_core::text::size;
use penstock_formats::row_to_json;
use penstock_row::{Reader, Type};
use sqlx::query::Query;
use sqlx::sqlite::{Sqlite, SqliteArguments, SqliteRow};
use sqlx::{Column, Row, TypeInfo, ValueRef};

/// Appends some columns of a row as a line of JSON.
pub fn write_line(row: &SqliteRow, columns: impl Iterator<Item = usize>, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    let mut json = JsonWriter::new(&mut *out);
    json.start_object()?;
    for index in columns {
        let name = row.column(index).name();
        json.write_key(name)?;
        write_value(row, index, &mut json).with_context(|| format!("column `{name}`"))?;
    }
    json.end_object()?;
    json.finish();
    ensure!(out.len() - start <= RECORD_BYTES, "the row is over the limit of {}", size(RECORD_BYTES));
    out.push(b'\n');
    Ok(())
}

/// SQLite gives each value a type of its own, whatever its column declares.
fn write_value(row: &SqliteRow, index: usize, json: &mut JsonWriter<'_>) -> Result<()> {
    let value = row.try_get_raw(index)?;
    match value.type_info().name() {
        _ if value.is_null() => json.write_null()?,
        "INTEGER" => json.write_i64(row.try_get_unchecked(index)?)?,
        "REAL" => match row.try_get_unchecked::<f64, _>(index)? {
            number if number.is_finite() => json.write_f64(number)?,
            infinite => json.write_str(&infinite.to_string())?,
        },
        "BLOB" => json.write_str(&BASE64_STANDARD.encode(row.try_get_unchecked::<&[u8], _>(index)?))?,
        _ => json.write_str(str::from_utf8(row.try_get_unchecked(index)?).ok().context("the text is not UTF-8")?)?,
    }
    Ok(())
}

type Bound<'q> = Query<'q, Sqlite, SqliteArguments>;

/// Binds the next value of a row.
pub fn bind<'q>(query: Bound<'q>, row: &mut Reader<'_>, ty: &Type) -> Result<Bound<'q>> {
    Ok(match ty {
        Type::Bool => query.bind(row.flag()?),
        Type::Int(int) => {
            let value = int.value(row.i64()?);
            query.bind(i64::try_from(value).ok().with_context(|| format!("{value} is too large for SQLite"))?)
        }
        Type::Timestamp => query.bind(row.i64()?),
        Type::F32 | Type::F64 => query.bind(row.f64()?),
        Type::String | Type::Json => query.bind(str::from_utf8(row.blob()?)?),
        Type::Bytes => query.bind(row.blob()?),
        Type::Option(inner) if row.flag()? => bind(query, row, inner)?,
        Type::Option(_) => query.bind(None::<i64>),
        Type::Variant(cases) if cases.iter().all(|case| case.ty.is_unit()) => query.bind(&row.case(cases)?.name),
        _ => query.bind(row_to_json(row.value(ty)?, ty)?),
    })
}
