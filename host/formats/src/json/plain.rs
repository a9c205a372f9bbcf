//! The values that most fields have: text with no escapes, and whole numbers. All else is left to the parser.

use jiter::Peek;
use penstock_row::{Int, Type, Write};

use crate::digits::read_unsigned;
use crate::scan::next_escaped;

#[derive(Clone, Copy)]
pub enum Plain {
    Text,
    Int(Int),
    /// These two fill no field.
    SkippedText,
    SkippedInt,
    No,
}

#[inline(always)]
fn string(text: &[u8], at: usize) -> Option<&[u8]> {
    let end = next_escaped(text, at + 1).filter(|end| text[at] == b'"' && text[*end] == b'"')?;
    Some(&text[at + 1..end])
}

#[inline(always)]
fn integer(text: &[u8], at: usize) -> Option<(i64, usize)> {
    let is_negative = *text.get(at)? == b'-';
    let start = at + usize::from(is_negative);
    let (number, end) = read_unsigned(text, start)?;
    let is_whole = !matches!(text.get(end), Some(b'.' | b'e' | b'E')) & ((text[start] != b'0') | (end == at + 1));
    is_whole.then_some((if is_negative { -(number as i64) } else { number as i64 }, end))
}

impl Plain {
    /// For a value that began with `peek` when it was last seen.
    pub fn of(field: Option<&Type>, peek: Peek) -> Plain {
        match field {
            Some(Type::String) => Plain::Text,
            Some(Type::Int(int)) => Plain::Int(*int),
            None if peek == Peek::String => Plain::SkippedText,
            None if peek.is_num() => Plain::SkippedInt,
            _ => Plain::No,
        }
    }

    /// Returns where the value ends. With None, nothing has been written.
    #[inline(always)]
    pub fn read(self, text: &[u8], at: usize, row: &mut Vec<u8>) -> Option<usize> {
        match self {
            Plain::Text => string(text, at).inspect(|value| row.put_blob(value)).map(|value| at + value.len() + 2),
            Plain::Int(int) => {
                let fits =
                    |number: i64| if int.bits == 64 { int.signed | (number >= 0) } else { int.holds(number.into()) };
                integer(text, at).filter(|it| fits(it.0)).inspect(|it| row.put_i64(it.0)).map(|it| it.1)
            }
            Plain::SkippedText => string(text, at).map(|value| at + value.len() + 2),
            Plain::SkippedInt => integer(text, at).map(|it| it.1),
            Plain::No => None,
        }
    }
}
