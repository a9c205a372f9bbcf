//! Cells to a CSV record.

use csv_core::{QuoteStyle, Writer, WriterBuilder};
use penstock_core::batch::CsvDialect;

pub struct CsvWriter {
    quoting: Box<Writer>,
    delimiter: u8,
    escape_formulas: bool,
}

/// Whether a spreadsheet would run this text.
fn is_formula(text: &[u8]) -> bool {
    matches!(text, [b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r', _, ..])
        && !str::from_utf8(text).is_ok_and(|text| text.parse::<f64>().is_ok_and(f64::is_finite))
}

impl CsvWriter {
    pub fn new(dialect: &CsvDialect, escape_formulas: bool) -> CsvWriter {
        let quoting = WriterBuilder::new().delimiter(dialect.delimiter).quote_style(QuoteStyle::Necessary).build();
        CsvWriter { quoting: Box::new(quoting), delimiter: dialect.delimiter, escape_formulas }
    }

    /// Appends a cell and its separator.
    pub fn cell(&self, text: &[u8], out: &mut Vec<u8>) {
        let quoted = self.quoting.should_quote(text);
        out.extend(quoted.then_some(b'"'));
        out.extend((self.escape_formulas && is_formula(text)).then_some(b'\''));
        for piece in text.split_inclusive(|byte| *byte == b'"') {
            out.extend_from_slice(piece);
            out.extend(piece.ends_with(b"\"").then_some(b'"'));
        }
        out.extend(quoted.then_some(b'"'));
        out.push(self.delimiter);
    }

    /// Ends the record that began at `start`.
    pub fn end(&self, start: usize, out: &mut Vec<u8>) {
        out.truncate(out.len().saturating_sub(1).max(start));
        // An empty line would be read as no record at all.
        if out.len() == start {
            out.extend_from_slice(b"\"\"");
        }
        out.push(b'\n');
    }
}
