//! JSON text to a row, led by the row's type. Fields that the type lacks are skipped.

use jiter::{Jiter, JiterError, JiterErrorType, NumberInt, Peek};
use penstock_core::batch::{Span, TimeFormat};
use penstock_core::text::{closest, excerpt, same_name};
use penstock_row::{Field, Type, Write, is_same};
use smallvec::SmallVec;

use crate::BadValue;
use crate::scalar::{case_index, from_text, put_int};

impl From<JiterError> for BadValue {
    #[cold]
    fn from(error: JiterError) -> BadValue {
        let cause = match &error.error_type {
            JiterErrorType::JsonError(cause) => cause.to_string(),
            other => other.to_string(),
        };
        BadValue::new(format!("not valid JSON: {cause} at column {}", error.index + 1))
    }
}

/// `text` must be UTF-8.
#[inline]
pub fn read(text: &[u8], ty: &Type, times: &TimeFormat, out: &mut Vec<u8>) -> Result<(), BadValue> {
    let mut reader = JsonReader { json: Jiter::new(text), times, out };
    let peek = reader.json.peek()?;
    reader.other(peek, ty)?;
    Ok(reader.json.finish()?)
}

/// Reads the value at the start of `text` into a field, or else skips it, and returns what follows.
#[inline(never)]
pub fn read_prefix<'a>(
    text: &'a [u8],
    field: Option<&Field>,
    times: &TimeFormat,
    out: &mut Vec<u8>,
) -> Option<&'a [u8]> {
    let mut reader = JsonReader { json: Jiter::new(text), times, out };
    match field {
        Some(field) => reader.field(field).ok()?,
        None => reader.json.next_skip().ok()?,
    }
    text.get(reader.json.current_index()..)
}

struct JsonReader<'a> {
    json: Jiter<'a>,
    times: &'a TimeFormat,
    out: &'a mut Vec<u8>,
}

/// Where each field's value has been written, if it has.
type Found = SmallVec<Option<Span>, 12>;

#[inline(always)]
fn is_named(field: &Field, key: &str) -> bool {
    is_same(field.name.as_bytes(), key.as_bytes())
}

impl JsonReader<'_> {
    /// Inlined so that a record's plain fields cost no call each.
    #[inline(always)]
    fn value(&mut self, peek: Peek, ty: &Type) -> Result<(), BadValue> {
        match ty {
            Type::String if peek == Peek::String => {
                self.out.put_blob(self.json.known_str()?.as_bytes());
                Ok(())
            }
            Type::Int(int) if peek.is_num() => match self.json.known_int(peek) {
                Ok(NumberInt::Int(value)) if int.bits == 64 && (int.signed || value >= 0) => {
                    self.out.put_i64(value);
                    Ok(())
                }
                Ok(NumberInt::Int(value)) => put_int(value.into(), *int, self.out),
                _ => self.other(peek, ty),
            },
            _ => self.other(peek, ty),
        }
    }

    #[inline(never)]
    fn other(&mut self, peek: Peek, ty: &Type) -> Result<(), BadValue> {
        match (ty, peek) {
            (Type::Record(fields), Peek::Object) => return self.record(fields),
            (Type::Option(_), Peek::Null) => {
                self.json.known_null()?;
                self.out.push(0);
            }
            (Type::Option(inner), _) => {
                self.out.push(1);
                self.value(peek, inner)?;
            }
            (Type::Json, _) => {
                let start = self.json.current_index();
                self.json.known_skip(peek)?;
                self.out.put_blob(self.json.slice_to_current(start));
            }
            (Type::List(item), Peek::Array) => {
                let at = self.out.reserve_u32();
                let count = self.array(|_| Some(item))?;
                self.out.set_u32(at, count);
            }
            (Type::Tuple(members), Peek::Array) => {
                if self.array(|index| members.get(index))? != members.len() {
                    return Err(BadValue::new(format!("expected an array of {} values", members.len())));
                }
            }
            (Type::Tuple(members), Peek::Null) if members.is_empty() => self.json.known_null()?,
            (Type::Map(value), Peek::Object) => self.map(value)?,
            (Type::Variant(cases), Peek::Object) => self.variant(cases)?,
            (Type::Bool, Peek::True | Peek::False) => self.out.push(self.json.known_bool(peek)?.into()),
            (Type::F32 | Type::F64, _) if peek.is_num() => self.out.put_f64(self.json.known_float(peek)?),
            (_, Peek::String) => from_text(self.json.known_str()?.as_bytes(), ty, self.times, self.out)?,
            _ if peek.is_num() => from_text(self.json.known_number_bytes(peek)?, ty, self.times, self.out)?,
            _ => {
                let start = self.json.current_index();
                self.json.known_skip(peek)?;
                let expected = if let Type::Record(_) = ty { "an object".to_owned() } else { ty.to_string() };
                let found = excerpt(self.json.slice_to_current(start));
                return Err(BadValue::new(format!("expected {expected}, found `{found}`")));
            }
        }
        Ok(())
    }

    /// Returns the number of items. Those for which `type_at` has no type are skipped.
    fn array<'t>(&mut self, type_at: impl Fn(usize) -> Option<&'t Type>) -> Result<usize, BadValue> {
        let (mut next, mut count) = (self.json.known_array()?, 0);
        while let Some(peek) = next {
            match type_at(count) {
                Some(ty) => self.value(peek, ty).map_err(|error| error.within(count))?,
                None => self.json.known_skip(peek)?,
            }
            (next, count) = (self.json.array_step()?, count + 1);
        }
        Ok(count)
    }

    fn map(&mut self, value: &Type) -> Result<(), BadValue> {
        let (at, mut count) = (self.out.reserve_u32(), 0);
        let mut next = self.json.next_object()?;
        while let Some(key) = next {
            self.out.put_blob(key.as_bytes());
            let key = Span::new(self.out.len() - key.len(), self.out.len());
            let peek = self.json.peek()?;
            self.value(peek, value).map_err(|error| error.within(excerpt(key.of(self.out))))?;
            (next, count) = (self.json.next_key()?, count + 1);
        }
        self.out.set_u32(at, count);
        Ok(())
    }

    fn variant(&mut self, cases: &[Field]) -> Result<(), BadValue> {
        let one_key = || BadValue::new("expected an object with one key, which names the case");
        let index = case_index(cases, self.json.known_object()?.ok_or_else(one_key)?)?;
        self.out.put_u32(index as u32);
        let peek = self.json.peek()?;
        self.value(peek, &cases[index].ty).map_err(|error| error.within(&cases[index].name))?;
        self.json.next_key()?.map_or(Ok(()), |_| Err(one_key()))
    }

    #[inline(always)]
    fn field(&mut self, field: &Field) -> Result<(), BadValue> {
        let peek = self.json.peek()?;
        if let (Peek::Null, Some(default), false) = (peek, &field.default, matches!(field.ty, Type::Option(_))) {
            self.out.extend_from_slice(default);
            return Ok(self.json.known_null()?);
        }
        self.value(peek, &field.ty).map_err(|error| error.within(&field.name))
    }

    fn record(&mut self, fields: &[Field]) -> Result<(), BadValue> {
        let (text_start, row_start) = (self.json.current_index(), self.out.len());
        let mut found: Found = smallvec::from_elem(None, fields.len());
        let found = found.as_mut_slice();
        let (mut expected, mut in_order, mut skipped) = (0, true, false);
        let mut next = self.json.next_object()?;
        while let Some(key) = next {
            let index = match fields.get(expected) {
                Some(field) if is_named(field, key) => Some(expected),
                _ => fields.iter().position(|field| is_named(field, key)),
            };
            if let Some(index) = index {
                let start = self.out.len();
                self.field(&fields[index])?;
                found[index] = Some(Span::new(start, self.out.len()));
                in_order &= index == expected;
                expected = index + 1;
            } else {
                skipped = true;
                self.json.next_skip()?;
            }
            next = self.json.next_key()?;
        }
        if in_order && expected == fields.len() {
            return Ok(());
        }
        if skipped && found.contains(&None) {
            self.retyped_fields(text_start, fields, found)?;
        }
        let end = self.out.len();
        for (field, found) in fields.iter().zip(found) {
            match (found, field.fallback()) {
                (Some(span), _) => self.out.extend_from_within(span.start as usize..span.end as usize),
                (None, Some(fallback)) => self.out.extend_from_slice(fallback),
                (None, None) => return Err(self.missing(text_start, fields, field)),
            }
        }
        self.out.drain(row_start..end);
        Ok(())
    }

    /// Reads the object again for missing fields under another spelling, such as `userId` for `user_id`.
    fn retyped_fields(
        &mut self,
        text_start: usize,
        fields: &[Field],
        found: &mut [Option<Span>],
    ) -> Result<(), BadValue> {
        let json = Jiter::new(self.json.slice_to_current(text_start));
        let mut again = JsonReader { json, times: self.times, out: self.out };
        let mut next = again.json.next_object()?;
        while let Some(key) = next {
            let retyped =
                (0..fields.len()).find(|index| found[*index].is_none() && same_name(&fields[*index].name, key));
            match retyped.filter(|_| !fields.iter().any(|field| field.name == key)) {
                Some(index) => {
                    let start = again.out.len();
                    again.field(&fields[index])?;
                    found[index] = Some(Span::new(start, again.out.len()));
                }
                None => again.json.next_skip()?,
            }
            next = again.json.next_key()?;
        }
        Ok(())
    }

    #[cold]
    fn missing(&self, text_start: usize, fields: &[Field], field: &Field) -> BadValue {
        let object = jiter::JsonValue::parse(self.json.slice_to_current(text_start), false);
        let near = match &object {
            Ok(jiter::JsonValue::Object(entries)) => {
                let keys = entries.iter().map(|(key, _)| key.as_ref());
                closest(&field.name, keys.filter(|key| fields.iter().all(|field| field.name != *key)))
            }
            _ => None,
        };
        let hint = near.map(|key| format!(", but there is `{}`", excerpt(key.as_bytes()))).unwrap_or_default();
        BadValue::new(format!("it is missing{hint}")).within(&field.name)
    }
}
