//! Where records begin and end: at line breaks, except within a quoted CSV field.

use memchr::{memchr, memchr_iter, memchr2, memrchr};
use penstock_core::batch::{CsvDialect, Format, Meta, Span};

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

#[inline]
fn is_blank(record: &[u8], format: &Format) -> bool {
    match format {
        Format::Csv { dialect, .. } => {
            record.iter().all(|byte| *byte == dialect.delimiter || byte.is_ascii_whitespace())
        }
        Format::Json => record.trim_ascii_start().is_empty(),
        Format::Text | Format::Row(_) => false,
    }
}

/// The records of a chunk that ends with a line break, and the first that is not UTF-8, at which they stop.
pub fn split_records(bytes: &[u8], format: &Format) -> (Vec<Meta>, Option<Meta>) {
    let mut records = Vec::with_capacity(bytes.len() / 48);
    let mut start = 0;
    let mut add = |end: usize, line: u32| {
        let record = &bytes[start..end];
        let record = record.strip_suffix(b"\r").unwrap_or(record);
        if !is_blank(record, format) {
            records.push(Meta::of_source(records.len() as u32 + 1, Span::new(start, start + record.len()), line));
        }
        start = end + 1;
    };
    match with_quotes(bytes, format) {
        None => memchr_iter(b'\n', bytes).zip(0..).for_each(|(end, line)| add(end, line)),
        Some(dialect) => {
            let (mut at, mut line) = (0, 0);
            while let Some(length) = csv_record_end(&bytes[at..], dialect) {
                add(at + length, line);
                line += memchr_iter(b'\n', &bytes[at..=at + length]).count() as u32;
                at += length + 1;
            }
        }
    }
    // Text is checked by what reads it, since a function may want its bytes.
    if *format == Format::Text || simdutf8::basic::from_utf8(bytes).is_ok() {
        return (records, None);
    }
    let good = records.iter().take_while(|record| str::from_utf8(record.span.of(bytes)).is_ok()).count();
    let bad = records.drain(good..).next();
    (records, bad)
}
