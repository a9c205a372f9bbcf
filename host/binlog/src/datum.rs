//! MySQL's values as JSON. Queries and the log both write through here, so that they agree.

use std::borrow::Cow;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use penstock_core::limits::RECORD_BYTES;
use penstock_core::text::size;

/// In a `TIME`, only the hours and what follows count.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub year: u16,
    pub month: u8,
    pub day: u8,
    pub hour: u32,
    pub minute: u8,
    pub second: u8,
    pub micros: u32,
}

pub enum Datum<'a> {
    Null,
    Int(i128),
    Float(f32),
    Double(f64),
    Decimal(Cow<'a, str>),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Json(serde_json::Value),
    /// As JSON already.
    Written(&'a str),
    Date(Moment),
    DateTime(Moment),
    Utc(Moment),
    Time {
        is_negative: bool,
        length: Moment,
    },
}

impl Moment {
    fn is_zero(&self) -> bool {
        (self.year, self.month, self.day) == (0, 0, 0)
    }

    fn date(&self) -> String {
        format!("{:04}-{:02}-{:02}", self.year, self.month, self.day)
    }

    fn time(&self) -> String {
        let text = format!("{:02}:{:02}:{:02}.{:06}", self.hour, self.minute, self.second, self.micros);
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    }
}

impl Datum<'_> {
    pub fn bits(most_significant_first: &[u8]) -> Datum<'static> {
        Datum::Int(most_significant_first.iter().fold(0, |bits, byte| bits << 8 | i128::from(*byte)))
    }

    fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Datum::Null => out.extend(b"null"),
            Datum::Date(moment) | Datum::DateTime(moment) | Datum::Utc(moment) if moment.is_zero() => {
                out.extend(b"null")
            }
            Datum::Int(number) => serde_json::to_writer(out, number)?,
            Datum::Float(number) => serde_json::to_writer(out, number)?,
            Datum::Double(number) => serde_json::to_writer(out, number)?,
            // JSON has no room for the padding of `ZEROFILL`.
            Datum::Decimal(digits) => match digits.trim_start_matches('0') {
                rest if rest.is_empty() || rest.starts_with('.') => write!(out, "0{rest}")?,
                rest => out.extend(rest.as_bytes()),
            },
            Datum::Text(text) => serde_json::to_writer(out, text)?,
            Datum::Bytes(bytes) => write!(out, "\"{}\"", BASE64_STANDARD.encode(bytes))?,
            Datum::Json(value) => serde_json::to_writer(out, value)?,
            Datum::Written(json) => out.extend(json.as_bytes()),
            Datum::Date(moment) => write!(out, "\"{}\"", moment.date())?,
            Datum::DateTime(moment) => write!(out, "\"{}T{}\"", moment.date(), moment.time())?,
            Datum::Utc(moment) => write!(out, "\"{}T{}Z\"", moment.date(), moment.time())?,
            Datum::Time { is_negative, length } => {
                write!(out, "\"{}{}\"", if *is_negative { "-" } else { "" }, length.time())?;
            }
        }
        Ok(())
    }
}

/// Appends one line.
pub fn write_object<'a>(fields: impl Iterator<Item = (&'a str, Result<Datum<'a>>)>, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    for (name, datum) in fields {
        out.push(if out.len() == start { b'{' } else { b',' });
        serde_json::to_writer(&mut *out, name)?;
        out.push(b':');
        datum.and_then(|datum| datum.write(out)).with_context(|| format!("column `{name}`"))?;
    }
    ensure!(out.len() - start < RECORD_BYTES, "the row is over the limit of {}", size(RECORD_BYTES));
    out.extend(b"}\n");
    Ok(())
}
