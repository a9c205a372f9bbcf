//! Rows as lines of JSON.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiter::JsonWriter;
use penstock_binlog::{Datum, Moment, write_object};
use penstock_core::limits::RECORD_BYTES;
use penstock_core::text::size;
use sqlx::mysql::MySqlRow;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Column, MySql, Row as _, Type, TypeInfo, ValueRef};

pub enum Row {
    Sqlite(SqliteRow),
    MySql(MySqlRow),
    Postgres(PgRow),
}

impl Row {
    pub fn len(&self) -> usize {
        match self {
            Row::Sqlite(row) => row.len(),
            Row::MySql(row) => row.len(),
            Row::Postgres(row) => row.len(),
        }
    }

    pub fn text(&self, index: usize) -> Result<String> {
        let text: Option<String> = match self {
            Row::Sqlite(row) => row.try_get_unchecked(index)?,
            Row::MySql(row) => row.try_get_unchecked(index)?,
            Row::Postgres(row) => row.try_get_unchecked(index)?,
        };
        Ok(text.unwrap_or_default())
    }

    /// SQLite lets several rows have a primary key that is null.
    pub fn has_null_key(&self, key: &[usize]) -> bool {
        matches!(self, Row::Sqlite(row) if key.iter().any(|index| row.try_get_raw(*index).is_ok_and(|it| it.is_null())))
    }

    /// Appends some of its columns.
    pub fn write_line(&self, columns: impl Iterator<Item = usize>, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Row::Sqlite(row) => write_sqlite(row, columns, out),
            Row::MySql(row) => write_object(columns.map(|index| (row.column(index).name(), mysql(row, index))), out),
            Row::Postgres(row) => {
                let json =
                    |index| Ok(row.try_get_unchecked::<Option<&str>, _>(index)?.map_or(Datum::Null, Datum::Written));
                write_object(columns.map(|index| (row.column(index).name(), json(index))), out)
            }
        }
    }
}

fn write_sqlite(row: &SqliteRow, columns: impl Iterator<Item = usize>, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    let mut json = JsonWriter::new(&mut *out);
    json.start_object()?;
    for index in columns {
        let name = row.column(index).name();
        json.write_key(name)?;
        write_sqlite_value(row, index, &mut json).with_context(|| format!("column `{name}`"))?;
    }
    json.end_object()?;
    json.finish();
    ensure!(out.len() - start <= RECORD_BYTES, "the row is over the limit of {}", size(RECORD_BYTES));
    out.push(b'\n');
    Ok(())
}

/// SQLite gives each value a type of its own, whatever its column declares.
fn write_sqlite_value(row: &SqliteRow, index: usize, json: &mut JsonWriter<'_>) -> Result<()> {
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

/// From the binary protocol. sqlx's own types for time cannot hold all that MySQL's can.
fn mysql(row: &MySqlRow, index: usize) -> Result<Datum<'_>> {
    let Some(bytes) = row.try_get_unchecked::<Option<&[u8]>, _>(index)? else { return Ok(Datum::Null) };
    let ty = row.column(index).type_info();
    // A time begins with its length, and leaves out the zeros at its end.
    let byte = |at: usize| bytes.get(at).copied().unwrap_or(0);
    let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|offset| byte(at + offset)));
    let clock = |at: usize| Moment {
        hour: byte(at).into(),
        minute: byte(at + 1),
        second: byte(at + 2),
        micros: word(at + 3),
        ..Moment::default()
    };
    let moment = || Moment { year: word(1) as u16, month: byte(3), day: byte(4), ..clock(5) };
    Ok(match ty.name() {
        _ if <str as Type<MySql>>::compatible(ty) => {
            Datum::Text(str::from_utf8(bytes).ok().context("the text is not UTF-8")?.into())
        }
        "BIT" => Datum::bits(bytes),
        name if name == "YEAR" || <u64 as Type<MySql>>::compatible(ty) => {
            Datum::Int(row.try_get_unchecked::<u64, _>(index)?.into())
        }
        "BOOLEAN" | "TINYINT" | "SMALLINT" | "MEDIUMINT" | "INT" | "BIGINT" => {
            Datum::Int(row.try_get_unchecked::<i64, _>(index)?.into())
        }
        "FLOAT" => Datum::Float(row.try_get_unchecked(index)?),
        "DOUBLE" => Datum::Double(row.try_get_unchecked(index)?),
        "DECIMAL" => Datum::Decimal(str::from_utf8(bytes)?.into()),
        "JSON" => Datum::Json(serde_json::from_slice(bytes)?),
        "DATE" => Datum::Date(moment()),
        "DATETIME" => Datum::DateTime(moment()),
        "TIMESTAMP" => Datum::Utc(moment()),
        "TIME" => {
            Datum::Time { is_negative: byte(1) == 1, length: Moment { hour: word(2) * 24 + clock(6).hour, ..clock(6) } }
        }
        _ => Datum::Bytes(bytes.into()),
    })
}
