//! Instants, from numbers and text. Text without an offset is UTC.

use jiff::fmt::{rfc2822, strtime, temporal::Pieces};
use jiff::{Timestamp, tz::Offset};
use penstock_core::batch::TimeFormat;
use penstock_core::text::excerpt;
use penstock_row::{Reader, Type};

use crate::BadValue;

fn from_number(number: f64, format: &TimeFormat) -> i64 {
    (number * if *format == TimeFormat::Seconds { 1000.0 } else { 1.0 }).round() as i64
}

fn standard(text: &str) -> Option<Timestamp> {
    let text = text.strip_suffix("UTC").map_or(text, str::trim_end);
    let dashed;
    let text = match text.as_bytes() {
        [_, _, _, _, separator @ (b'/' | b'.'), ..] => {
            dashed = text.replacen(char::from(*separator), "-", 2);
            &dashed
        }
        _ => text,
    };
    match Pieces::parse(text) {
        Ok(pieces) if pieces.offset().is_none() && pieces.time_zone_annotation().is_some() => None,
        Ok(pieces) => {
            let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            pieces.to_numeric_offset().unwrap_or(Offset::UTC).to_timestamp(civil).ok()
        }
        Err(_) => rfc2822::DateTimeParser::new().parse_timestamp(text).ok(),
    }
}

fn by_pattern(pattern: &str, text: &str) -> Result<Timestamp, jiff::Error> {
    let parsed = strtime::parse(pattern, text)?;
    parsed.to_timestamp().or_else(|_| Offset::UTC.to_timestamp(parsed.to_datetime()?))
}

pub(crate) fn parse_time(text: &str, format: &TimeFormat) -> Result<i64, BadValue> {
    let shown = || excerpt(text.as_bytes());
    if let TimeFormat::Pattern(pattern) = format {
        let failed = |error| BadValue::new(format!("`{}` does not fit the time format `{pattern}`: {error}", shown()));
        return by_pattern(pattern, text).map(Timestamp::as_millisecond).map_err(failed);
    }
    if let Some(number) = text.parse::<f64>().ok().filter(|number| number.is_finite()) {
        const SPREADSHEET_DAYS: std::ops::Range<f64> = 25_569.0..73_051.0;
        if *format == TimeFormat::Standard && number.fract() != 0.0 && SPREADSHEET_DAYS.contains(&number) {
            let advice = "format the column as a date before saving it, or give whole milliseconds";
            return Err(BadValue::new(format!("`{}` looks like a spreadsheet's count of days; {advice}", shown())));
        }
        return check_time(from_number(number, format));
    }
    standard(text).map(Timestamp::as_millisecond).ok_or_else(|| {
        BadValue::new(format!(
            "`{}` is not a real time such as `2020-09-01 10:00:00`; for another spelling, give the source a \
             `time_format` such as \"%d/%m/%Y %H:%M:%S\"",
            shown()
        ))
    })
}

#[inline]
pub fn check_time(milliseconds: i64) -> Result<i64, BadValue> {
    const CALENDAR: std::ops::Range<i64> = -377_705_116_800_000..253_402_300_800_000;
    if CALENDAR.contains(&milliseconds) { Ok(milliseconds) } else { Err(outside_calendar(milliseconds)) }
}

#[cold]
fn outside_calendar(milliseconds: i64) -> BadValue {
    BadValue::new(format!("{milliseconds} ms from 1970 is outside the years -9999 to 9999"))
}

/// The instant that a value of a row stands for.
#[inline]
pub fn event_time(mut value: Reader<'_>, ty: &Type, format: &TimeFormat) -> Result<i64, BadValue> {
    match ty {
        Type::Timestamp => check_time(value.i64()?),
        Type::Int(int) if *format == TimeFormat::Standard => {
            check_time(int.value(value.i64()?).try_into().unwrap_or(i64::MAX))
        }
        Type::Int(int) => parse_time(&int.value(value.i64()?).to_string(), format),
        Type::F32 | Type::F64 => parse_time(&value.f64()?.to_string(), format),
        Type::String => parse_time(String::from_utf8_lossy(value.blob()?).trim(), format),
        Type::Option(inner) if value.flag()? => event_time(value, inner, format),
        _ => Err(BadValue::new("the record has no event time")),
    }
}

/// RFC 3339, or the bare number for what lies outside the calendar.
pub fn format_time(milliseconds: i64) -> String {
    Timestamp::from_millisecond(milliseconds).map_or_else(|_| milliseconds.to_string(), |time| time.to_string())
}

/// Checks that a `strftime` pattern says enough to find a day.
pub fn check_time_pattern(pattern: &str) -> Result<(), String> {
    let sample = strtime::format(pattern, Timestamp::UNIX_EPOCH).map_err(|error| error.to_string())?;
    by_pattern(pattern, &sample).map(drop).map_err(|error| error.to_string())
}

/// As text is read for an event time, in milliseconds.
pub fn parse_instant(text: &str) -> Result<i64, BadValue> {
    parse_time(text, &TimeFormat::Standard)
}

#[cfg(test)]
mod tests {
    use penstock_row::Int;

    use super::*;

    #[test]
    fn a_huge_unsigned_time_does_not_wrap_round() {
        let read =
            |signed| event_time(Reader(&[u8::MAX; 8]), &Type::Int(Int { bits: 64, signed }), &TimeFormat::Standard);
        assert_eq!((read(true).ok(), read(false).ok()), (Some(-1), None));
    }
}
