//! Walks over rows, by their type.

use crate::{Int, Malformed, Reader, Type};

impl<'a> Reader<'a> {
    /// Takes one value, and returns its bytes.
    #[inline]
    pub fn value(&mut self, ty: &Type) -> Result<&'a [u8], Malformed> {
        let start = self.0;
        self.walk::<false>(ty, |_| true)?;
        Ok(&start[..start.len() - self.0.len()])
    }

    /// Takes one value that is not trusted. `is_json` judges the text of a `json` value.
    #[inline]
    pub fn checked_value(&mut self, ty: &Type, is_json: fn(&[u8]) -> bool) -> Result<&'a [u8], Malformed> {
        let start = self.0;
        self.walk::<true>(ty, is_json)?;
        Ok(&start[..start.len() - self.0.len()])
    }

    /// Takes an integer, which with `CHECK` must be in its type's range.
    #[inline(always)]
    pub fn pass_int<const CHECK: bool>(&mut self, int: Int) -> Result<(), Malformed> {
        let encoded = self.i64()?;
        if CHECK && int.bits < 64 && !int.holds(int.value(encoded)) {
            return Err(Malformed(&"an integer is out of its type's range"));
        }
        Ok(())
    }

    /// Inlined so that a record's scalar fields cost no call each.
    #[inline(always)]
    fn walk<const CHECK: bool>(&mut self, ty: &Type, is_json: fn(&[u8]) -> bool) -> Result<(), Malformed> {
        match ty {
            Type::Int(int) => self.pass_int::<CHECK>(*int),
            Type::String => {
                let text = self.blob()?;
                if CHECK && !text.is_ascii() && str::from_utf8(text).is_err() {
                    return Err(Malformed(&"a string is not UTF-8"));
                }
                Ok(())
            }
            _ => self.walk_other::<CHECK>(ty, is_json),
        }
    }

    fn walk_other<const CHECK: bool>(&mut self, ty: &Type, is_json: fn(&[u8]) -> bool) -> Result<(), Malformed> {
        match ty {
            Type::Record(fields) => {
                for field in fields {
                    self.walk::<CHECK>(&field.ty, is_json)?;
                }
            }
            Type::Int(_) | Type::String => self.walk::<CHECK>(ty, is_json)?,
            Type::Bool => _ = self.flag()?,
            Type::F32 | Type::F64 | Type::Timestamp => _ = self.take(8)?,
            Type::Bytes => _ = self.blob()?,
            Type::Json => {
                if !is_json(self.blob()?) {
                    return Err(Malformed(&"a json value is not JSON"));
                }
            }
            Type::Option(inner) => {
                if self.flag()? {
                    self.walk::<CHECK>(inner, is_json)?;
                }
            }
            Type::List(item) => {
                let count = self.u32()?;
                let before = self.0.len();
                for _ in 0..count {
                    self.walk::<CHECK>(item, is_json)?;
                    // Otherwise four bytes could stand for billions of items.
                    if self.0.len() == before {
                        return Err(Malformed(&"a list has items of no size"));
                    }
                }
            }
            Type::Map(value) => {
                for _ in 0..self.u32()? {
                    self.walk::<CHECK>(&Type::String, is_json)?;
                    self.walk::<CHECK>(value, is_json)?;
                }
            }
            Type::Tuple(members) => {
                for member in members {
                    self.walk::<CHECK>(member, is_json)?;
                }
            }
            Type::Variant(cases) => {
                let case = self.case(cases)?;
                self.walk::<CHECK>(&case.ty, is_json)?;
            }
        }
        Ok(())
    }
}
