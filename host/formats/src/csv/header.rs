//! Finds the separator and the header of a file as a person or a spreadsheet saved it.

use std::cmp::Reverse;

use penstock_core::batch::CsvDialect;
use penstock_core::text::find_column;

use super::cells::Splitter;
use crate::frame::csv_record_end;

/// Titles and notes above a header are looked past for this many rows.
const ROWS: usize = 30;

pub struct Header {
    pub dialect: CsvDialect,
    pub columns: Vec<String>,
    /// Where the data starts.
    pub length: usize,
}

struct Row {
    cells: Vec<String>,
    end: usize,
}

fn first_rows(start: &[u8], dialect: &CsvDialect) -> Vec<Row> {
    let (mut splitter, mut rows, mut at) = (Splitter::new(dialect), Vec::new(), 0);
    while let Some(length) = csv_record_end(&start[at..], dialect).filter(|_| rows.len() < ROWS) {
        let record = &start[at..at + length];
        let cells = splitter.split(record.strip_suffix(b"\r").unwrap_or(record));
        let cells: Vec<_> =
            (0..cells.width()).map(|index| String::from_utf8_lossy(cells.get(index)).trim().to_owned()).collect();
        at += length + 1;
        if !cells.is_empty() {
            rows.push(Row { cells, end: at });
        }
    }
    rows
}

/// Judges the start of a file by each of `delimiters`, of which the first wins a tie.
///
/// With `given` columns, the file needs no header, but one that repeats them is skipped. Without, the header is the row
/// that has most of the `wanted` names, or else the first of the widest. Returns None if there is no whole row yet.
pub fn find_header(
    start: &[u8],
    delimiters: &[u8],
    quoted: bool,
    given: Option<&[String]>,
    wanted: &[String],
) -> Option<Header> {
    let judged = delimiters.iter().enumerate().filter_map(|(preference, delimiter)| {
        let dialect = CsvDialect { delimiter: *delimiter, quoted };
        let rows = first_rows(start, &dialect);
        let names = given.unwrap_or(wanted);
        let matches = |row: &Row| names.iter().filter(|name| find_column(&row.cells, name).is_some()).count();
        let rows_as_wide = |width: usize| rows.iter().filter(|row| row.cells.len() == width).count();
        let width = |row: &Row| if matches(row) == 0 { row.cells.len() } else { 0 };
        let best = rows.iter().min_by_key(|row| Reverse((matches(row), width(row))))?;
        let (columns, length, named) = match given {
            Some(given) if matches(best) < given.len() => (given.to_vec(), 0, 0),
            _ => (best.cells.clone(), best.end, matches(best)),
        };
        let score = (named, if columns.len() > 1 { rows_as_wide(columns.len()) } else { 0 }, Reverse(preference));
        Some((score, Header { dialect, columns, length }))
    });
    judged.max_by_key(|(score, _)| *score).map(|(_, header)| header)
}
