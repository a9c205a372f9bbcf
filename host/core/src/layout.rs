//! A type, flattened so that its rows can be skipped and checked with little work for each.

use penstock_row::{Int, Malformed, Reader, Type};

use crate::function::is_json;

#[derive(Clone)]
pub struct Layout {
    /// Each part comes after some bytes of which any value is valid.
    parts: Vec<(usize, Part)>,
    trailing: usize,
}

#[derive(Clone)]
enum Part {
    Text,
    Narrow(Int),
    Other(Type),
}

/// Whether the first bytes are ASCII. The standard way loops, and so mispredicts on short text of varying length.
#[inline(always)]
fn is_ascii(bytes: &[u8], length: usize) -> bool {
    match bytes.first_chunk() {
        Some(block) if length <= 16 => {
            (u128::from_le_bytes(*block) & u128::from_ne_bytes([0x80; 16])).trailing_zeros() as usize >= 8 * length
        }
        _ => bytes[..length].is_ascii(),
    }
}

impl Layout {
    /// Of some values, one after another.
    pub fn new<'a>(types: impl IntoIterator<Item = &'a Type>) -> Layout {
        let mut layout = Layout { parts: Vec::new(), trailing: 0 };
        types.into_iter().for_each(|ty| layout.add(ty));
        layout
    }

    fn add(&mut self, ty: &Type) {
        let part = match ty {
            Type::Int(int) if int.bits == 64 => return self.trailing += 8,
            Type::F32 | Type::F64 | Type::Timestamp => return self.trailing += 8,
            Type::Record(_) | Type::Tuple(_) => return ty.members().into_iter().for_each(|member| self.add(member)),
            Type::String => Part::Text,
            Type::Int(int) => Part::Narrow(*int),
            other => Part::Other(other.clone()),
        };
        self.parts.push((std::mem::take(&mut self.trailing), part));
    }

    /// Takes a row that is known to be sound.
    #[inline(always)]
    pub fn skip(&self, rest: &mut Reader<'_>) -> Result<(), Malformed> {
        self.walk::<false>(rest)
    }

    /// Takes a row that is not trusted.
    #[inline(always)]
    pub fn check(&self, rest: &mut Reader<'_>) -> Result<(), Malformed> {
        self.walk::<true>(rest)
    }

    /// Checks that bytes from a guest are exactly one row.
    #[inline(always)]
    pub fn check_whole(&self, row: &[u8]) -> Result<(), Malformed> {
        let mut rest = Reader(row);
        self.check(&mut rest)?;
        if rest.is_empty() { Ok(()) } else { Err(Malformed(&"bytes follow its end")) }
    }

    #[inline(always)]
    fn walk<const CHECK: bool>(&self, rest: &mut Reader<'_>) -> Result<(), Malformed> {
        for (before, part) in &self.parts {
            rest.take(*before)?;
            match part {
                Part::Text => {
                    let (length, ahead) = (rest.u32()? as usize, rest.0);
                    let text = rest.take(length)?;
                    if CHECK && !is_ascii(ahead, length) && str::from_utf8(text).is_err() {
                        return Err(Malformed(&"a string is not UTF-8"));
                    }
                }
                Part::Narrow(int) => rest.pass_int::<CHECK>(*int)?,
                Part::Other(ty) => {
                    // A copy, so that `rest` can stay in registers.
                    let mut inner = *rest;
                    if CHECK { inner.checked_value(ty, is_json) } else { inner.value(ty) }?;
                    *rest = inner;
                }
            }
        }
        rest.take(self.trailing).map(drop)
    }
}
