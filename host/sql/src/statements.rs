//! From a sink's frames to the statements that write them.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use foldhash::HashMap;
use jiff::Timestamp;
use penstock_core::connector::{Frame, frames};
use penstock_formats::check_time;
use sqlx::SqlStr;

use crate::connection::sql;
use crate::database::Dialect;
use crate::values::Value;

const MOST_ROWS: usize = 2000;
const MOST_VALUES: usize = 60_000;
const MOST_BYTES: usize = 1 << 20;

/// How a column takes a field.
#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Instant,
    Bytes,
    Json,
    Text,
    Other,
}

impl Takes {
    pub fn of(ty: &str) -> Takes {
        match ty.split(['(', ' ']).next().unwrap_or(ty) {
            "timestamp" | "datetime" => Takes::Instant,
            "json" | "jsonb" => Takes::Json,
            name if name == "bytea" || name.ends_with("blob") || name.ends_with("binary") => Takes::Bytes,
            name if name.ends_with("text") || name.ends_with("char") => Takes::Text,
            _ => Takes::Other,
        }
    }

    fn value(self, json: &[u8]) -> Result<Value> {
        let raw = str::from_utf8(json)?;
        let text =
            (self != Takes::Json && raw.starts_with('"')).then(|| serde_json::from_str::<String>(raw)).transpose()?;
        Ok(match (self, text) {
            (Takes::Bytes, Some(text)) => {
                BASE64_STANDARD.decode(&text).map(Value::Bytes).ok().context("it is not base64")?
            }
            // MariaDB knows no offsets, and sessions are in UTC.
            (Takes::Instant, Some(text)) => {
                Value::Text(text.parse().map_or(text, |at: Timestamp| at.to_string().replace('Z', "")))
            }
            (Takes::Instant, None) => Value::Instant(check_time(raw.parse().ok().context("it is not a time")?)?),
            (_, Some(text)) => Value::Text(text),
            (Takes::Other, None) if matches!(raw, "true" | "false") => Value::Bool(raw == "true"),
            (Takes::Other, None) => {
                raw.parse::<u64>().map_or_else(|_| Value::Text(raw.to_owned()), |int| Value::Int(int.into()))
            }
            (_, None) => Value::Text(raw.to_owned()),
        })
    }
}

#[derive(Clone)]
pub struct Writes {
    pub dialect: Dialect,
    pub table: String,
    pub columns: Vec<String>,
    pub takes: Vec<Takes>,
    /// Present for upserts.
    pub key: Option<Vec<usize>>,
}

impl Writes {
    fn value(&self, index: usize, json: &[u8]) -> Result<Value> {
        self.takes[index].value(json).with_context(|| format!("the value for the column `{}`", self.columns[index]))
    }

    fn fields<'a>(&self, mut frame: Frame<'a>) -> Result<Vec<Option<&'a [u8]>>> {
        self.columns.iter().map(|_| Ok(frame.field()?)).collect()
    }

    pub fn check(&self, records: &[u8]) -> Result<()> {
        if self.takes.iter().any(|takes| matches!(takes, Takes::Instant | Takes::Bytes)) {
            frames(records).try_for_each(|frame| self.row(frame).map(drop))?;
        }
        Ok(())
    }

    fn row(&self, frame: Frame<'_>) -> Result<Vec<Value>> {
        let value = |(index, json): (usize, Option<_>)| json.map_or(Ok(Value::Null), |json| self.value(index, json));
        self.fields(frame)?.into_iter().enumerate().map(value).collect()
    }

    pub fn statements<'a>(
        &'a self,
        records: &'a [u8],
    ) -> impl Iterator<Item = Result<(SqlStr, Vec<Value>)>> + Send + 'a {
        let (mut rest, most) = (frames(records), MOST_ROWS.min(MOST_VALUES / self.columns.len()));
        std::iter::from_fn(move || {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(frame) = (batch.len() < most && bytes < MOST_BYTES).then(|| rest.next()).flatten() {
                bytes += frame.0.len();
                batch.push(frame);
            }
            (!batch.is_empty()).then(|| {
                if self.dialect == Dialect::MySql { self.for_mysql(&batch) } else { self.for_postgres(&batch) }
            })
        })
    }

    fn head(&self) -> String {
        format!("INSERT INTO {} ({})", self.dialect.table(&self.table), self.dialect.columns(&self.columns))
    }

    fn updates(&self, new: impl Fn(&str) -> String) -> String {
        let quoted = self.columns.iter().map(|column| self.dialect.column(column));
        quoted.map(|column| format!("{column} = {}", new(&column))).collect::<Vec<_>>().join(", ")
    }

    fn for_mysql(&self, batch: &[Frame<'_>]) -> Result<(SqlStr, Vec<Value>)> {
        let row = format!("({})", vec!["?"; self.columns.len()].join(","));
        let mut text = format!("{} VALUES {}", self.head(), vec![row; batch.len()].join(","));
        if self.key.is_some() {
            text += &format!(" ON DUPLICATE KEY UPDATE {}", self.updates(|column| format!("VALUES({column})")));
        }
        let rows = batch.iter().map(|frame| self.row(*frame)).collect::<Result<Vec<_>>>()?;
        Ok((sql(text), rows.into_iter().flatten().collect()))
    }

    /// The server reads the rows from JSON, which gives it arrays and its other types.
    fn for_postgres(&self, batch: &[Frame<'_>]) -> Result<(SqlStr, Vec<Value>)> {
        let (mut objects, mut places) = (Vec::<String>::new(), HashMap::default());
        for frame in batch {
            let (fields, mut members) = (self.fields(*frame)?, Vec::new());
            for (index, json) in fields.iter().enumerate().filter_map(|(index, json)| Some((index, (*json)?))) {
                let value = match self.takes[index] {
                    Takes::Instant | Takes::Bytes => serde_json::to_string(&self.value(index, json)?.for_postgres())?,
                    _ => str::from_utf8(json)?.to_owned(),
                };
                members.push(format!("{}:{value}", serde_json::to_string(&self.columns[index])?));
            }
            // One statement cannot write a row twice.
            let key: Option<Vec<_>> =
                self.key.as_ref().and_then(|key| key.iter().map(|index| fields[*index]).collect());
            let place = key.map_or(objects.len(), |key| *places.entry(key).or_insert(objects.len()));
            objects.resize(objects.len().max(place + 1), String::new());
            objects[place] = format!("{{{}}}", members.join(","));
        }
        let (columns, table) = (self.dialect.columns(&self.columns), self.dialect.table(&self.table));
        let mut text =
            format!("{} SELECT {columns} FROM json_populate_recordset(NULL::{table}, $1::json)", self.head());
        if let Some(key) = &self.key {
            let key: Vec<_> = key.iter().map(|index| self.columns[*index].clone()).collect();
            let updates = self.updates(|column| format!("excluded.{column}"));
            text += &format!(" ON CONFLICT ({}) DO UPDATE SET {updates}", self.dialect.columns(&key));
        }
        Ok((sql(text), vec![Value::Text(format!("[{}]", objects.join(",")))]))
    }
}
