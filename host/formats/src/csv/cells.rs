//! One record's cells.

use std::mem;

use csv_core::{ReaderBuilder, Terminator};
use penstock_core::batch::{CsvDialect, Span};

use crate::digits::read_unsigned;
use crate::scan::each_index;

pub struct Splitter {
    dialect: CsvDialect,
    parser: Box<csv_core::Reader>,
    unquoted: Vec<u8>,
    ends: Vec<usize>,
    spans: Vec<Span>,
}

pub struct Cells<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Cells<'a> {
    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &'a [u8] {
        self.spans.get(index).map_or(&[], |span| span.of(self.bytes))
    }

    /// None unless the cell is only a few digits.
    #[inline(always)]
    pub fn digits(&self, index: usize) -> Option<i64> {
        let span = self.spans.get(index)?;
        read_unsigned(self.bytes, span.start as usize).filter(|it| it.1 == span.end as usize).map(|it| it.0 as i64)
    }

    /// The number of cells, less any empty ones at the end.
    pub fn width(&self) -> usize {
        (0..self.len()).rfind(|index| !self.get(*index).trim_ascii().is_empty()).map_or(0, |index| index + 1)
    }
}

impl Splitter {
    pub fn new(dialect: &CsvDialect) -> Splitter {
        let parser = ReaderBuilder::new().delimiter(dialect.delimiter).terminator(Terminator::Any(b'\n')).build();
        Splitter { dialect: dialect.clone(), parser: Box::new(parser), unquoted: vec![], ends: vec![], spans: vec![] }
    }

    #[inline(always)]
    pub fn split<'a>(&'a mut self, record: &'a [u8]) -> Cells<'a> {
        let CsvDialect { delimiter, quoted } = self.dialect;
        let (mut spans, mut start) = (mem::take(&mut self.spans), 0);
        spans.clear();
        let is_plain = each_index(record, [delimiter, if quoted { b'"' } else { delimiter }], |at| {
            spans.push(Span::new(start, at));
            start = at + 1;
            record[at] == delimiter
        });
        spans.push(Span::new(start, record.len()));
        self.spans = spans;
        if is_plain { Cells { bytes: record, spans: &self.spans } } else { self.unquote(record) }
    }

    #[inline(never)]
    fn unquote(&mut self, record: &[u8]) -> Cells<'_> {
        self.unquoted.resize(record.len() + 1, 0);
        self.ends.resize(record.len() + 2, 0);
        self.parser.reset();
        let (_, _, written, ended) = self.parser.read_record(record, &mut self.unquoted, &mut self.ends);
        let (_, _, _, last) = self.parser.read_record(&[], &mut self.unquoted[written..], &mut self.ends[ended..]);
        self.spans.clear();
        let mut start = 0;
        for end in &self.ends[..ended + last] {
            self.spans.push(Span::new(start, *end));
            start = *end;
        }
        Cells { bytes: &self.unquoted, spans: &self.spans }
    }
}
