//! One file or stream, cut into chunks of whole records.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::mem;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use memchr::{memchr, memchr_iter};
use penstock_core::batch::{Encoding, Format};
use penstock_core::connector::{Chunk, FileFormat, SourceSpec, Url};
use penstock_core::limits::RECORD_BYTES;
use penstock_core::text::size;
use penstock_formats::{find_header, whole_records};

use crate::position::Position;

/// How much of a file is looked at to find its header.
const START_BYTES: usize = 64 << 10;

const LAST_BYTES: usize = 4 << 10;

pub struct Input {
    file: File,
    name: String,
    place: Arc<str>,
    format: FileFormat,
    /// A pipe or terminal, which blocks when it has nothing.
    pub is_stream: bool,
    /// Known once the start of the file has been read.
    pub encoding: Option<Arc<Encoding>>,
    pub bytes_read: u64,
    /// Read, and not yet in a chunk.
    rest: Vec<u8>,
    /// Whether `rest` ends with a line break that the file lacks.
    is_padded: bool,
    /// Of the start of `rest`. Only its line counts, unless the input is `tracked`.
    pub position: Position,
    is_tracked: bool,
    /// The last bytes read, by which to tell that the file has been written anew.
    last_bytes: Vec<u8>,
    is_cut_off: bool,
}

pub enum Reading {
    Chunk(Box<Chunk>),
    /// The end of the file as it is now. A last line without its line break is still held.
    AtEnd,
}

impl Input {
    /// Without a path, it reads standard input.
    pub fn open(path: Option<&Path>, format: FileFormat, url: &Url) -> Result<Input> {
        path.map_or(Ok(()), |path| url.admit(path))?;
        let name = path.map_or("standard input".to_owned(), |path| path.display().to_string());
        let file = path.map_or_else(|| io::stdin().as_fd().try_clone_to_owned().map(File::from), File::open);
        let file = file.with_context(|| format!("cannot read {name}"))?;
        Ok(Input {
            is_stream: !file.metadata()?.is_file(),
            file,
            place: format!("{name}, line").into(),
            name,
            format,
            encoding: None,
            bytes_read: 0,
            rest: Vec::new(),
            is_padded: false,
            position: Position::START,
            is_tracked: false,
            last_bytes: Vec::new(),
            is_cut_off: false,
        })
    }

    /// Goes on from `position`, and keeps it up to date.
    pub fn track(&mut self, position: Position, spec: &SourceSpec) -> Result<()> {
        self.is_tracked = !self.is_stream;
        if position.offset > 0 {
            // The header is needed again.
            self.read(1, true, spec).or_else(|error| self.encoding.as_ref().map(|_| Reading::AtEnd).ok_or(error))?;
            self.bytes_read = self.file.seek(SeekFrom::Start(position.offset))?;
            (self.rest, self.is_padded, self.position) = (Vec::new(), false, position);
            self.last_bytes = self.bytes_before_offset()?;
        }
        Ok(())
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.file.metadata()
    }

    fn bytes_before_offset(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.bytes_read.min(LAST_BYTES as u64) as usize];
        self.file.read_exact_at(&mut bytes, self.bytes_read.saturating_sub(LAST_BYTES as u64)).map(|()| bytes)
    }

    /// Whether the file has been cut short or written anew. If so, only what is held will still be given.
    pub fn was_rewritten(&mut self) -> bool {
        self.is_cut_off |= !self.bytes_before_offset().is_ok_and(|bytes| bytes.ends_with(&self.last_bytes));
        self.is_cut_off
    }

    /// Moves the position past the first bytes of `rest`.
    fn pass(&mut self, length: usize) {
        self.position.line += memchr_iter(b'\n', &self.rest[..length]).count() as u64;
        let padding = length == self.rest.len() && mem::take(&mut self.is_padded);
        if self.is_tracked {
            self.position.pass(&self.rest[..length - usize::from(padding)]);
        }
    }

    /// Returns about `bytes` of records. With `is_final`, the end of the file also ends its last record.
    pub fn read(&mut self, bytes: usize, is_final: bool, spec: &SourceSpec) -> Result<Reading> {
        loop {
            // Doubling keeps a long record from being scanned again and again.
            let wanted =
                if self.encoding.is_some() { bytes.max(self.rest.len()) } else { START_BYTES.max(self.rest.len()) };
            let at_end = self.fill(wanted).with_context(|| format!("cannot read {}", self.name))? == 0;
            if at_end && is_final && self.rest.last().is_some_and(|last| *last != b'\n') {
                self.rest.push(b'\n');
                self.is_padded = true;
            }
            if self.encoding.is_none() {
                self.begin(spec).with_context(|| self.name.clone())?;
            }
            if let Some(chunk) = self.cut()? {
                return Ok(Reading::Chunk(Box::new(chunk)));
            }
            if at_end {
                let is_whole = !is_final || self.rest.trim_ascii().is_empty();
                ensure!(
                    is_whole,
                    "{} {}: a quote is never closed; set `quote = false` if quotes are plain text",
                    self.place,
                    self.position.line
                );
                return Ok(Reading::AtEnd);
            }
        }
    }

    fn fill(&mut self, bytes: usize) -> io::Result<usize> {
        let before = self.rest.len();
        if self.is_stream {
            // One read, which returns with whatever has come.
            self.rest.resize(before + bytes.min(START_BYTES), 0);
            let read = self.file.read(&mut self.rest[before..])?;
            self.rest.truncate(before + read);
        } else if !self.is_cut_off {
            self.rest.reserve_exact(bytes + 1);
            (&self.file).take(bytes as u64).read_to_end(&mut self.rest)?;
            self.last_bytes.extend(&self.rest[before.max(self.rest.len().saturating_sub(LAST_BYTES))..]);
            self.last_bytes.drain(..self.last_bytes.len().saturating_sub(LAST_BYTES));
        }
        self.bytes_read += (self.rest.len() - before) as u64;
        Ok(self.rest.len() - before)
    }

    /// Settles how the records are written, once a whole line is there, and skips what comes before them.
    fn begin(&mut self, spec: &SourceSpec) -> Result<()> {
        let start = self.rest.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.rest);
        match start {
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [1..=255, 0, _, 0, ..] | [0, 1..=255, 0, ..] => {
                bail!("the text is UTF-16; save it as UTF-8")
            }
            [0x1F, 0x8B, ..] | [b'P', b'K', 3, 4, ..] => bail!("it is compressed; unpack it first"),
            _ => {}
        }
        let Some(end) = memchr(b'\n', start).or((start.len() >= START_BYTES).then_some(start.len())) else {
            return Ok(());
        };
        let first_line = start[..end].trim_ascii();
        if self.format != FileFormat::Text && first_line.contains(&b'\r') && end + 1 >= start.len() {
            bail!("its lines end with a bare carriage return; save it with LF or CRLF");
        }
        let (format, skipped) = match self.format {
            FileFormat::Json if matches!(first_line, b"[" | b"{") => {
                bail!("it is one JSON document, where JSON Lines has one record on each line; `jq -c` converts it")
            }
            FileFormat::Json => (Format::Json, 0),
            FileFormat::Text => (Format::Text, 0),
            FileFormat::Csv | FileFormat::Tsv => {
                let delimiters = spec.delimiters(self.format == FileFormat::Tsv);
                let found = find_header(start, delimiters, spec.quoted, spec.columns.as_deref(), &spec.wanted);
                let Some(header) = found else { return Ok(()) };
                penstock_formats::utf8(&start[..header.length])?;
                (Format::Csv { dialect: header.dialect, columns: header.columns }, header.length)
            }
        };
        let skipped = self.rest.len() - start.len() + skipped;
        self.pass(skipped);
        self.rest.drain(..skipped);
        self.encoding = Some(Arc::new(Encoding { format, time_format: spec.time_format.clone() }));
        Ok(())
    }

    fn cut(&mut self) -> Result<Option<Chunk>> {
        let whole = self.encoding.as_ref().map_or(0, |encoding| whole_records(&self.rest, &encoding.format));
        let first_record = if whole == 0 { self.rest.len() } else { memchr(b'\n', &self.rest).unwrap_or(0) };
        if first_record > RECORD_BYTES {
            let hint = if self.rest.contains(&b'\n') && whole == 0 { ", or a quote is never closed" } else { "" };
            bail!(
                "{} {}: the record is over the limit of {}{hint}",
                self.place,
                self.position.line,
                size(RECORD_BYTES)
            );
        }
        let Some(encoding) = self.encoding.clone().filter(|_| whole > 0) else { return Ok(None) };
        let (place, first_line) = (self.place.clone(), self.position.line);
        self.pass(whole);
        let rest = self.rest.split_off(whole);
        let mut bytes = mem::replace(&mut self.rest, rest);
        if bytes.len() < bytes.capacity() / 4 {
            bytes.shrink_to_fit();
        }
        Ok(Some(Chunk::new(bytes, encoding, place, first_line)))
    }
}
