//! One record's cells.

use csv_core::{ReaderBuilder, Terminator};
use memchr::memchr2_iter;
use penstock_core::batch::{CsvDialect, Span};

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

    #[inline]
    pub fn split<'a>(&'a mut self, record: &'a [u8]) -> Cells<'a> {
        self.spans.clear();
        let mut start = 0;
        for at in memchr2_iter(self.dialect.delimiter, b'"', record) {
            if record[at] == self.dialect.delimiter {
                self.spans.push(Span::new(start, at));
                start = at + 1;
            } else if self.dialect.quoted {
                return self.unquote(record);
            }
        }
        self.spans.push(Span::new(start, record.len()));
        Cells { bytes: record, spans: &self.spans }
    }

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
