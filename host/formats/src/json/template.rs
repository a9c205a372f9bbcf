//! Reads records that are spelled like an earlier one, apart from their values. Most files have one spelling, and
//! comparing the text between the values is much cheaper than parsing it.

use jiter::Jiter;
use penstock_core::batch::{Span, TimeFormat};
use penstock_row::{Field, Type, Write, is_same};

use super::plain::Plain;
use super::read::{read, read_prefix};
use crate::BadValue;

/// A new spelling is learned after this many records in a row have had another.
const PATIENCE: u32 = 16;

pub struct JsonDecoder {
    ty: Type,
    template: Option<Template>,
    misses: u32,
}

struct Template {
    values: Vec<Value>,
    end: Vec<u8>,
    /// None if the values come in the order of the fields. Otherwise they are gathered here first.
    unordered: Option<(Vec<u8>, Vec<Span>)>,
}

struct Value {
    before: Vec<u8>,
    /// The one that it fills.
    field: Option<usize>,
    plain: Plain,
}

impl JsonDecoder {
    pub fn new(ty: &Type) -> JsonDecoder {
        JsonDecoder { ty: ty.clone(), template: None, misses: 0 }
    }

    #[inline]
    pub fn read(&mut self, text: &[u8], times: &TimeFormat, out: &mut Vec<u8>) -> Result<(), BadValue> {
        let start = out.len();
        if self.template.as_mut().is_some_and(|template| template.read(text, self.ty.fields(), times, out).is_some()) {
            self.misses = 0;
            return Ok(());
        }
        out.truncate(start);
        read(text, &self.ty, times, out)?;
        if self.misses.is_multiple_of(PATIENCE) && (self.misses > 0 || self.template.is_none()) {
            self.template = Template::learn(text, &self.ty);
        }
        self.misses = self.misses.wrapping_add(1);
        Ok(())
    }
}

#[inline(always)]
fn after(text: &[u8], at: usize, literal: &[u8]) -> Option<usize> {
    is_same(text.get(at..at + literal.len())?, literal).then_some(at + literal.len())
}

impl Template {
    /// None unless the record has each field once, under its exact name.
    #[cold]
    fn learn(text: &[u8], ty: &Type) -> Option<Template> {
        let Type::Record(fields) = ty else { return None };
        let (mut json, mut values, mut from) = (Jiter::new(text), Vec::new(), 0);
        let mut next = json.next_object().ok()?;
        while let Some(key) = next {
            let field = fields.iter().position(|field| field.name == key);
            let peek = json.peek().ok()?;
            let plain = Plain::of(field.map(|index| &fields[index].ty), peek);
            values.push(Value { before: text[from..json.current_index()].to_vec(), field, plain });
            json.known_skip(peek).ok()?;
            from = json.current_index();
            next = json.next_key().ok()?;
        }
        let mut filled: Vec<_> = values.iter().filter_map(|value| value.field).collect();
        let unordered = (!filled.is_sorted()).then(|| (Vec::new(), vec![Span::default(); fields.len()]));
        filled.sort_unstable();
        filled.into_iter().eq(0..fields.len()).then(|| Template { values, end: text[from..].to_vec(), unordered })
    }

    /// None if anything differs or is wrong, which the full reader must then judge.
    #[inline(always)]
    fn read(&mut self, text: &[u8], fields: &[Field], times: &TimeFormat, out: &mut Vec<u8>) -> Option<()> {
        let (row, spans) = match &mut self.unordered {
            Some((gathered, spans)) => {
                gathered.clear();
                (gathered, &mut spans[..])
            }
            None => (&mut *out, &mut [][..]),
        };
        let mut at = 0;
        for Value { before, field, plain } in &self.values {
            let start = row.len();
            at = after(text, at, before)?;
            at = match plain.read(text, at, row) {
                Some(end) => end,
                None => text.len() - read_prefix(&text[at..], field.map(|index| &fields[index]), times, row)?.len(),
            };
            if let Some(span) = field.and_then(|index| spans.get_mut(index)) {
                *span = Span::new(start, row.len());
            }
        }
        if let Some((gathered, spans)) = &self.unordered {
            spans.iter().for_each(|span| out.put_bytes(span.of(gathered)));
        }
        (after(text, at, &self.end)? == text.len()).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use penstock_row::Int;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    const VALUES: &[&str] = &[
        "1",
        "-7",
        "0",
        "01",
        "-",
        "1.5",
        "2e3",
        "2.0",
        "99999999999999999999",
        "null",
        "true",
        "\"\"",
        "\"x\"",
        "\"12\"",
        r#""a\"b""#,
        r#""\u6e29""#,
        r#""\x""#,
        "\"温\"",
        "\"a\tb\"",
        "\"open",
        "[1, 2]",
        "{\"n\": 1}",
        " 3",
        "",
        "-0",
        "-01",
        "1E2",
        "12345678",
        "-123456789012345",
        "1234567890123456",
        "1, \"n\": 2",
        "\"a long text, of more than thirty-two bytes\"",
    ];
    const SPELLINGS: &[&str] = &[r#"{"n": N, "s": S, "extra": E}"#, r#"{"extra":E,"s":S,"n":N} "#];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_template_reads_what_the_full_reader_does(
            spelling in select(SPELLINGS), n in select(VALUES), s in select(VALUES), extra in select(VALUES),
            tail in select(&["", "", "", "}", " "][..]),
        ) {
            let ty = Type::Record(vec![Field::new("n", Type::Int(Int::I64)), Field::new("s", Type::String)]);
            let fill = |n, s, extra| spelling.replace('N', n).replace('S', s).replace('E', extra);
            let (mut decoder, times) = (JsonDecoder::new(&ty), &TimeFormat::Standard);
            decoder.read(fill("5", "\"a\"", "6").as_bytes(), times, &mut Vec::new()).unwrap();
            prop_assert!(decoder.template.is_some());

            let (text, mut fast, mut full) = (fill(n, s, extra) + tail, Vec::new(), Vec::new());
            let fast = decoder.read(text.as_bytes(), times, &mut fast).map(|()| fast).map_err(|it| it.to_string());
            let full = read(text.as_bytes(), &ty, times, &mut full).map(|()| full).map_err(|it| it.to_string());
            prop_assert_eq!(fast, full);
        }
    }
}
