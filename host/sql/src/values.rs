//! Values on their way to a database.

use anyhow::{Context, Result};
use penstock_core::connector::query_values;
use penstock_formats::{format_time, row_to_json};
use penstock_row::{Reader, Type};
use sqlx::mysql::MySqlArguments;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{MySql, Postgres, SqlStr, Sqlite};

#[derive(Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    /// In milliseconds.
    Instant(i64),
}

/// Those of a function's query.
pub fn values(ty: &Type, query: &[u8]) -> Result<Vec<Value>> {
    let mut row = Reader(query);
    query_values(ty).into_iter().map(|ty| value(&mut row, ty)).collect()
}

fn value(row: &mut Reader<'_>, ty: &Type) -> Result<Value> {
    Ok(match ty {
        Type::Bool => Value::Bool(row.flag()?),
        Type::Int(int) => Value::Int(int.value(row.i64()?)),
        Type::Timestamp => Value::Instant(row.i64()?),
        Type::F32 | Type::F64 => Value::Float(row.f64()?),
        Type::String | Type::Json => Value::Text(str::from_utf8(row.blob()?)?.to_owned()),
        Type::Bytes => Value::Bytes(row.blob()?.to_owned()),
        Type::Option(inner) if row.flag()? => value(row, inner)?,
        Type::Option(_) => Value::Null,
        Type::Variant(cases) if cases.iter().all(|case| case.ty.is_unit()) => {
            Value::Text(row.case(cases)?.name.clone())
        }
        _ => Value::Text(row_to_json(row.value(ty)?, ty)?),
    })
}

pub fn for_sqlite(sql: SqlStr, values: &[Value]) -> Result<Query<'static, Sqlite, SqliteArguments>> {
    values.iter().try_fold(sqlx::query(sql), |query, value| {
        Ok(match value {
            Value::Null => query.bind(None::<i64>),
            Value::Bool(flag) => query.bind(flag),
            Value::Int(int) => {
                query.bind(i64::try_from(*int).ok().with_context(|| format!("{int} is too large for SQLite"))?)
            }
            Value::Float(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
            Value::Instant(time) => query.bind(time),
        })
    })
}

/// The session's time zone is UTC.
pub fn for_mysql(sql: SqlStr, values: &[Value]) -> Query<'static, MySql, MySqlArguments> {
    values.iter().fold(sqlx::query(sql), |query, value| match value {
        Value::Null => query.bind(None::<&str>),
        Value::Bool(flag) => query.bind(flag),
        Value::Int(int) if *int > i64::MAX.into() => query.bind(*int as u64),
        Value::Int(int) => query.bind(*int as i64),
        Value::Float(number) => query.bind(number),
        Value::Text(text) => query.bind(text),
        Value::Bytes(bytes) => query.bind(bytes),
        Value::Instant(time) => query.bind(format_time(*time).trim_end_matches('Z')),
    })
}

pub fn for_postgres(sql: SqlStr, values: &[Value]) -> Query<'static, Postgres, PgArguments> {
    values.iter().fold(sqlx::query(sql), |query, value| query.bind(value.for_postgres()))
}

impl Value {
    pub fn for_postgres(&self) -> Option<String> {
        Some(match self {
            Value::Null => return None,
            Value::Bool(flag) => flag.to_string(),
            Value::Int(int) => int.to_string(),
            Value::Float(number) => number.to_string(),
            Value::Text(text) => text.clone(),
            Value::Bytes(bytes) => format!("\\x{}", hex::encode(bytes)),
            Value::Instant(time) => format_time(*time),
        })
    }
}
