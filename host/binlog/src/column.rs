//! What a logged value means. The log itself does not say, unless the server is set to.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::Encoding;
use jiff::Timestamp;
use jiff::tz::Offset;
use mysql_async::Value;
use mysql_async::binlog::value::BinlogValue;

use crate::{Datum, Moment};

#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// Changes whenever the meaning of its logged values does.
    pub definition: String,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Int {
        bits: u32,
        is_unsigned: bool,
    },
    Year,
    Bit,
    Decimal {
        scale: usize,
    },
    Text(&'static Encoding),
    /// The log leaves out the zeros at the end of a `BINARY`.
    Bytes {
        length: usize,
    },
    Enum(Vec<String>),
    Set(Vec<String>),
    Date,
    Timestamp,
    Time {
        digits: usize,
    },
    Uuid,
    Inet4,
    Inet6,
    /// The logged value says all.
    Plain,
}

fn encoding(charset: &str) -> Option<&'static Encoding> {
    let label = match charset {
        "utf8" | "utf8mb3" | "utf8mb4" | "ascii" => "utf-8",
        "ucs2" | "utf16" => "utf-16be",
        "utf16le" => "utf-16le",
        "cp932" => "windows-31j",
        "euckr" => "euc-kr",
        "koi8r" => "koi8-r",
        "koi8u" => "koi8-u",
        "latin7" => "iso-8859-13",
        "latin1" | "latin2" | "gbk" | "gb2312" | "gb18030" | "big5" | "cp1250" | "cp1251" | "cp1256" | "cp1257" => {
            charset
        }
        _ => return None,
    };
    Encoding::for_label(label.as_bytes())
}

/// From `'a','it''s'`.
fn labels(list: &str) -> Vec<String> {
    let (mut labels, mut is_inside, mut last) = (vec![String::new()], false, ' ');
    for c in list.chars() {
        is_inside ^= c == '\'';
        match c {
            ',' if !is_inside => labels.push(String::new()),
            '\'' if !(is_inside && last == '\'') => {}
            _ => labels.last_mut().into_iter().for_each(|label| label.push(c)),
        }
        last = c;
    }
    labels
}

/// The server's list of labels has `?` for a character beyond its own character set, and escapes others.
fn label(labels: &[String], index: usize) -> Result<&str> {
    labels.get(index).map(String::as_str).filter(|it| !it.contains(['?', '\\'])).context("its label is not known")
}

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

fn timestamp(text: &str) -> Result<Datum<'static>> {
    let (seconds, micros) = text.split_once('.').unwrap_or((text, "0"));
    // The decoder takes the seconds for signed, and MariaDB's go on past 2038.
    let (seconds, micros) = (seconds.parse::<i64>()? as u32, micros.parse()?);
    if (seconds, micros) == (0, 0) {
        return Ok(Datum::Null);
    }
    let at = Offset::UTC.to_datetime(Timestamp::from_second(seconds.into())?);
    let (year, month, day) = (at.year() as u16, at.month() as u8, at.day() as u8);
    let (hour, minute, second) = (at.hour() as u32, at.minute() as u8, at.second() as u8);
    Ok(Datum::Utc(Moment { year, month, day, hour, minute, second, micros }))
}

impl Column {
    /// From `COLUMN_TYPE` and `CHARACTER_SET_NAME` in `information_schema`.
    pub fn new(name: String, ty: &str, charset: Option<&str>) -> Result<Column> {
        let arguments = ty.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')).map_or("", |(inside, _)| inside);
        let number = |index| arguments.split(',').nth(index).and_then(|it: &str| it.parse().ok()).unwrap_or(0);
        let int = |bits| Kind::Int { bits, is_unsigned: ty.contains("unsigned") };
        let kind = match (ty.split(['(', ' ']).next().unwrap_or(ty), charset) {
            ("tinyint", _) => int(8),
            ("smallint", _) => int(16),
            ("mediumint", _) => int(24),
            ("int", _) => int(32),
            ("bigint", _) => int(64),
            ("year", _) => Kind::Year,
            ("bit", _) => Kind::Bit,
            ("decimal", _) => Kind::Decimal { scale: number(1).min(255) },
            ("binary", _) => Kind::Bytes { length: number(0).min(255) },
            ("enum", _) => Kind::Enum(labels(arguments)),
            ("set", _) => Kind::Set(labels(arguments)),
            ("date", _) => Kind::Date,
            ("timestamp", _) => Kind::Timestamp,
            ("time", _) => Kind::Time { digits: number(0) },
            ("uuid", _) => Kind::Uuid,
            ("inet4", _) => Kind::Inet4,
            ("inet6", _) => Kind::Inet6,
            ("float" | "double" | "datetime" | "json", _) => Kind::Plain,
            _ if ty.contains("COMPRESSED") => {
                bail!("the column `{name}` is compressed, so it cannot be read from the log")
            }
            (_, None | Some("binary")) => Kind::Bytes { length: 0 },
            (_, Some(charset)) => Kind::Text(encoding(charset).with_context(|| {
                format!("the column `{name}` has the character set `{charset}`, which cannot be read from the log")
            })?),
        };
        Ok(Column { definition: format!("{name} {ty} {}", charset.unwrap_or("")), name, kind })
    }

    pub(crate) fn read<'a>(&'a self, value: &'a BinlogValue<'_>) -> Result<Datum<'a>> {
        let value = match value {
            BinlogValue::Value(value) => value,
            BinlogValue::Jsonb(json) => return Ok(Datum::Json(json.clone().try_into()?)),
            BinlogValue::JsonDiff(_) => bail!("only a part of it is logged"),
        };
        Ok(match (&self.kind, value) {
            (_, Value::NULL) => Datum::Null,
            (_, Value::Bytes(bytes)) => self.read_bytes(bytes)?,
            (_, &Value::Int(number)) => self.read_number(number.cast_unsigned())?,
            (_, &Value::UInt(number)) => self.read_number(number)?,
            (Kind::Plain, Value::Float(number)) => Datum::Float(*number),
            (Kind::Plain, Value::Double(number)) => Datum::Double(*number),
            (Kind::Date | Kind::Plain, &Value::Date(year, month, day, hour, minute, second, micros)) => {
                let moment = Moment { year, month, day, hour: hour.into(), minute, second, micros };
                if matches!(self.kind, Kind::Date) { Datum::Date(moment) } else { Datum::DateTime(moment) }
            }
            (Kind::Time { digits }, &Value::Time(is_negative, days, hours, minute, second, micros)) => {
                let length = Moment { hour: days * 24 + u32::from(hours), minute, second, micros, ..Moment::default() };
                // With one or two digits, the decoder adds 625 hours to a negative time that has a fraction.
                if matches!(digits, 1 | 2) && micros != 0 && (is_negative || micros >= 1_000_000) {
                    bail!("the decoder may have misread it");
                }
                Datum::Time { is_negative, length }
            }
            _ => bail!("its value is of another type"),
        })
    }

    fn read_number(&self, raw: u64) -> Result<Datum<'_>> {
        Ok(match &self.kind {
            Kind::Int { bits, is_unsigned: true } => Datum::Int((raw << (64 - bits) >> (64 - bits)).into()),
            Kind::Int { bits, .. } => Datum::Int((raw.cast_signed() << (64 - bits) >> (64 - bits)).into()),
            Kind::Enum(_) if raw == 0 => Datum::Text("".into()),
            Kind::Enum(labels) => Datum::Text(label(labels, raw as usize - 1)?.into()),
            Kind::Timestamp => timestamp(&raw.to_string())?,
            _ => bail!("its value is of another type"),
        })
    }

    fn read_bytes<'a>(&'a self, bytes: &'a [u8]) -> Result<Datum<'a>> {
        Ok(match &self.kind {
            Kind::Text(encoding) => Datum::Text(
                encoding.decode_without_bom_handling_and_without_replacement(bytes).context("it is not text")?,
            ),
            Kind::Bytes { length } if bytes.len() >= *length => Datum::Bytes(bytes.into()),
            Kind::Bytes { length } => Datum::Bytes([bytes, &vec![0; length - bytes.len()]].concat().into()),
            Kind::Year if bytes == b"1900" => Datum::Int(0),
            Kind::Year => Datum::Int(str::from_utf8(bytes)?.parse()?),
            Kind::Bit => Datum::bits(bytes),
            Kind::Decimal { scale } => {
                let digits = str::from_utf8(bytes)?;
                let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
                let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
                let unsigned = whole.strip_prefix('-').unwrap_or(whole);
                let is_plain = unsigned == "0" || unsigned.starts_with(|first| ('1'..='9').contains(&first));
                ensure!(is_plain && is_digits(unsigned) && is_digits(fraction), "it is not a decimal number");
                Datum::Decimal(if *scale == 0 {
                    whole.into()
                } else {
                    format!("{whole}.{fraction:0<scale$.scale$}").into()
                })
            }
            Kind::Set(labels) => {
                let chosen = (0..64).filter(|bit| u64::from_le_bytes(padded(bytes)) >> bit & 1 == 1);
                Datum::Text(chosen.map(|bit| label(labels, bit)).collect::<Result<Vec<_>>>()?.join(",").into())
            }
            Kind::Timestamp => timestamp(str::from_utf8(bytes)?)?,
            Kind::Uuid => {
                let hex = format!("{:032x}", u128::from_be_bytes(padded(bytes)));
                Datum::Text([0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-").into())
            }
            Kind::Inet4 => Datum::Text(Ipv4Addr::from(padded::<4>(bytes)).to_string().into()),
            Kind::Inet6 => {
                let text = Ipv6Addr::from(padded::<16>(bytes)).to_string();
                // MariaDB shortens these in its own way.
                if text.split(':').any(|group| group == "0") || (text.starts_with("::") && text != "::1") {
                    bail!("its spelling is not known");
                }
                Datum::Text(text.into())
            }
            _ => bail!("its value is of another type"),
        })
    }
}
