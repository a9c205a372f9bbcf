//! Single values from text: a CSV cell, or a JSON string or number that stands for another type.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use penstock_core::batch::TimeFormat;
use penstock_core::text::{excerpt, same_name, suggestion};
use penstock_row::{Field, Int, Type, Write};

use crate::BadValue;
use crate::time::parse_time;

#[inline(always)]
pub fn put_int(value: i128, int: Int, out: &mut Vec<u8>) -> Result<(), BadValue> {
    if !int.holds(value) {
        return Err(out_of_range(value, int));
    }
    out.put_i64(value as i64);
    Ok(())
}

#[cold]
fn out_of_range(value: i128, int: Int) -> BadValue {
    BadValue::new(format!("{value} is out of range for {}", Type::Int(int)))
}

fn not_a_number(text: &str, expected: &str) -> BadValue {
    let grouped = text.contains([',', ' ', '\u{a0}', '\u{202f}']) && text.ends_with(|c: char| c.is_ascii_digit());
    let hint = if grouped { "; write numbers with a decimal point and no separator between thousands" } else { "" };
    match text {
        "" => BadValue::new(format!("expected {expected}, but it is empty")),
        _ => BadValue::new(format!("expected {expected}, found `{}`{hint}", excerpt(text.as_bytes()))),
    }
}

fn whole_number(text: &str) -> Option<i128> {
    const EXACT: f64 = (1u64 << 53) as f64;
    // `1.000` may be a thousand, written with a point between thousands.
    let ambiguous = text.split_once('.').is_some_and(|(whole, rest)| whole.len() <= 4 && rest.len() == 3);
    let float = || text.parse::<f64>().ok().filter(|float| float.fract() == 0.0 && float.abs() <= EXACT && !ambiguous);
    text.parse().ok().or_else(|| float().map(|float| float as i128))
}

pub fn case_index(cases: &[Field], name: &str) -> Result<usize, BadValue> {
    let exact = cases.iter().position(|case| case.name == name);
    exact.or_else(|| cases.iter().position(|case| same_name(&case.name, name))).ok_or_else(|| {
        let hint = suggestion(name, cases.iter().map(|case| case.name.as_str()));
        BadValue::new(format!("`{}` is not a known value; {hint}", excerpt(name.as_bytes())))
    })
}

/// Whether text can stand for a value of this type.
pub fn is_scalar(ty: &Type) -> bool {
    match ty {
        Type::Variant(cases) => cases.iter().all(|case| case.ty.is_unit()),
        Type::Json => false,
        other => other.members().is_empty() && !matches!(other, Type::Record(_) | Type::Tuple(_)),
    }
}

/// The number that plain digits stand for, if there are too few to overflow.
#[inline(always)]
pub fn digits(text: &[u8]) -> Option<i64> {
    let digit = |byte: &u8| Some(byte.wrapping_sub(b'0')).filter(|digit| *digit < 10).map(i64::from);
    (1..19).contains(&text.len()).then_some(text)?.iter().try_fold(0, |value, byte| Some(value * 10 + digit(byte)?))
}

pub fn from_text(text: &[u8], ty: &Type, times: &TimeFormat, out: &mut Vec<u8>) -> Result<(), BadValue> {
    match ty {
        Type::String => out.put_blob(text),
        Type::Int(int) if let Some(value) = digits(text) => put_int(value.into(), *int, out)?,
        _ => from_other_text(String::from_utf8_lossy(text).trim(), ty, times, out)?,
    }
    Ok(())
}

fn from_other_text(text: &str, ty: &Type, times: &TimeFormat, out: &mut Vec<u8>) -> Result<(), BadValue> {
    let unexpected =
        |expected: &str| BadValue::new(format!("expected {expected}, found `{}`", excerpt(text.as_bytes())));
    match ty {
        Type::Int(int) => put_int(whole_number(text).ok_or_else(|| not_a_number(text, "a whole number"))?, *int, out)?,
        Type::F32 | Type::F64 => out.put_f64(text.parse().map_err(|_| not_a_number(text, "a number"))?),
        Type::Timestamp => out.put_i64(parse_time(text, times)?),
        Type::Bool => out.push(match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "1" => 1,
            "false" | "f" | "no" | "n" | "0" => 0,
            _ => return Err(unexpected("true or false")),
        }),
        Type::Bytes => out.put_blob(&BASE64_STANDARD.decode(text).map_err(|_| unexpected("Base64"))?),
        Type::Variant(cases) => {
            let index = case_index(cases, text)?;
            if !cases[index].ty.is_unit() {
                return Err(unexpected(&format!("{{\"{}\": …}}", cases[index].name)));
            }
            out.put_u32(index as u32);
        }
        other => return Err(unexpected(&other.to_string())),
    }
    Ok(())
}
