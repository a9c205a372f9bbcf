//! Where records begin and end: at line breaks, except within a quoted CSV field.

use memchr::{memchr, memchr_iter, memchr2, memrchr};
use penstock_core::batch::{CsvDialect, Format, Meta, Span};

use crate::scan::each_index;

/// The index of the line break that ends the first record.
pub(crate) fn csv_record_end(bytes: &[u8], dialect: &CsvDialect) -> Option<usize> {
    let mut at = 0;
    loop {
        at += if dialect.quoted { memchr2(b'\n', b'"', &bytes[at..]) } else { memchr(b'\n', &bytes[at..]) }?;
        if bytes[at] == b'\n' {
            return Some(at);
        }
        let mut opens_field = at == 0 || bytes[at - 1] == dialect.delimiter;
        at += 1;
        while opens_field {
            at += memchr(b'"', &bytes[at..])? + 1;
            opens_field = bytes.get(at) == Some(&b'"');
            at += usize::from(opens_field);
        }
    }
}

/// The dialect, if line breaks in these bytes may be within records.
fn with_quotes<'a>(bytes: &[u8], format: &'a Format) -> Option<&'a CsvDialect> {
    match format {
        Format::Csv { dialect, .. } if dialect.quoted && memchr(b'"', bytes).is_some() => Some(dialect),
        _ => None,
    }
}

/// How many of the bytes are complete records.
pub fn whole_records(bytes: &[u8], format: &Format) -> usize {
    let Some(dialect) = with_quotes(bytes, format) else { return memrchr(b'\n', bytes).map_or(0, |at| at + 1) };
    let mut whole = 0;
    while let Some(end) = csv_record_end(&bytes[whole..], dialect) {
        whole += end + 1;
    }
    whole
}

fn is_blank(record: &[u8], format: &Format) -> bool {
    match format {
        Format::Csv { dialect, .. } => {
            record.iter().all(|byte| *byte == dialect.delimiter || byte.is_ascii_whitespace())
        }
        Format::Json => record.trim_ascii_start().is_empty(),
        Format::Text | Format::Row(_) => false,
    }
}

#[inline(always)]
fn add_record(records: &mut Vec<Meta>, bytes: &[u8], mut span: Span, line: u32, format: &Format) {
    let record = span.of(bytes);
    span.end -= u32::from(record.ends_with(b"\r"));
    let may_be_blank = !matches!(record, [b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'{', ..]);
    if !(may_be_blank && is_blank(span.of(bytes), format)) {
        records.push(Meta::of_source(records.len() as u32 + 1, span, line));
    }
}

/// The records of a chunk that ends with a line break.
pub fn split_records(bytes: &[u8], format: &Format) -> Vec<Meta> {
    let mut records = Vec::with_capacity(bytes.len() / 48);
    let (mut start, mut line) = (0, 0);
    match with_quotes(bytes, format) {
        None => {
            _ = each_index(bytes, *b"\n", |end| {
                add_record(&mut records, bytes, Span::new(start, end), line, format);
                (start, line) = (end + 1, line + 1);
                true
            })
        }
        Some(dialect) => {
            while let Some(end) = csv_record_end(&bytes[start..], dialect).map(|length| start + length) {
                add_record(&mut records, bytes, Span::new(start, end), line, format);
                (start, line) = (end + 1, line + memchr_iter(b'\n', &bytes[start..=end]).count() as u32);
            }
        }
    }
    records
}
