//! Reads files one after another and, when following, what is added to them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{mem, thread};

use anyhow::Result;
use penstock_core::batch::Format;
use penstock_core::connector::{
    BadSetting, Chunk, FileFormat, Source, SourceEvent, SourceInfo, SourceSpec, SourceStart,
};

use crate::input::{Input, Reading};
use crate::location::{Location, format_of};
use crate::position::{self, Position};

const POLL_EVERY: Duration = Duration::from_millis(100);

fn file_format(spec: &SourceSpec, path: Option<&Path>) -> Result<FileFormat> {
    let usual = if spec.columns.is_some() || spec.delimiter.is_some() { FileFormat::Csv } else { FileFormat::Json };
    match (spec.format, path) {
        (Some(format), _) => Ok(format),
        (None, Some(path)) => Ok(format_of(path)?.unwrap_or(usual)),
        (None, None) => Ok(usual),
    }
}

pub fn source(spec: SourceSpec) -> Result<SourceInfo, BadSetting> {
    let bad_url = |error| BadSetting::new("url", error);
    let (location, follows) = (Location::of_source(&spec.url), spec.follow.unwrap_or(false));
    let files = location.files().map_err(bad_url)?;
    if let (Location::Glob(pattern), true) = (&location, files.is_empty() && !follows) {
        return Err(BadSetting::new("url", format!("no file matches {pattern}")));
    }
    let pattern = if let Location::Glob(pattern) = &location { Some(Path::new(pattern)) } else { None };
    let file_format = file_format(&spec, files.first().map(PathBuf::as_path).or(pattern)).map_err(bad_url)?;
    let format = match (file_format, files.first().filter(|path| path.is_file())) {
        (_, Some(path)) => peek(path, file_format, &spec).map_err(bad_url)?,
        (FileFormat::Json, None) => Some(Format::Json),
        (FileFormat::Text, None) => Some(Format::Text),
        (FileFormat::Csv | FileFormat::Tsv, None) => None,
    };
    let columns = match (&format, file_format) {
        (Some(Format::Csv { columns, .. }), _) => Some(columns.clone()),
        (_, FileFormat::Csv | FileFormat::Tsv) => spec.columns.clone(),
        _ => None,
    };
    let is_stream = matches!(location, Location::Standard) || files.iter().any(|path| !path.is_file());
    let paths = match &location {
        Location::Standard => vec![PathBuf::from("/dev/stdin")],
        Location::Folder(folder) => vec![folder.clone()],
        _ => files,
    };
    let open =
        Box::new(
            move |start| Ok(Box::new(FileSource::open(spec.clone(), location.clone(), start)?) as Box<dyn Source>),
        );
    Ok(SourceInfo {
        format,
        file_format,
        columns,
        is_endless: follows || is_stream,
        follows,
        can_replay: !is_stream,
        is_table: false,
        has_changes: false,
        paths,
        open,
    })
}

fn peek(path: &Path, format: FileFormat, spec: &SourceSpec) -> Result<Option<Format>> {
    let mut input = Input::open(Some(path), format)?;
    let outcome = input.read(1, spec.follow != Some(true), spec);
    // What is wrong with a record is for the run to report.
    input.encoding.map_or_else(|| outcome.map(|_| None), |encoding| Ok(Some(encoding.format.clone())))
}

struct FileSource {
    spec: SourceSpec,
    location: Location,
    current: Option<(Option<PathBuf>, Input)>,
    unread: VecDeque<PathBuf>,
    /// When following: files that have been read to their end, and may still grow.
    resting: VecDeque<(Option<PathBuf>, Input)>,
    known: HashSet<PathBuf>,
    /// With checkpoints: where to go on in the files that have been begun.
    positions: Option<HashMap<PathBuf, Position>>,
    /// Of the files that were there at the start.
    total_bytes: u64,
    finished_bytes: u64,
    is_loaded: bool,
    /// Whether the next read is of a stream, and the job has yet to be told that it may block.
    may_block: bool,
}

/// Older files than these are taken to be finished, so that a folder of many needs few descriptors.
const FOLLOWED_FILES: usize = 64;

impl FileSource {
    fn open(spec: SourceSpec, location: Location, start: SourceStart) -> Result<FileSource> {
        let files = location.files()?;
        let current = match location {
            Location::Standard => Some((None, Input::open(None, file_format(&spec, None)?)?)),
            _ => None,
        };
        let may_block = current.is_some() || files.first().is_some_and(|path| !path.is_file());
        Ok(FileSource {
            positions: Some(position::resume(&location, &files, &start.remembered)?).filter(|_| start.is_checkpointed),
            spec,
            location,
            current,
            resting: VecDeque::new(),
            known: files.iter().cloned().collect(),
            total_bytes: files.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum(),
            unread: files.into(),
            finished_bytes: 0,
            is_loaded: false,
            may_block,
        })
    }

    fn follows(&self) -> bool {
        self.spec.follow == Some(true)
    }

    /// The next chunk of the files that have not been read to their end.
    fn read_unread(&mut self, bytes: usize) -> Result<Option<Chunk>> {
        loop {
            let follows = self.follows();
            let Some((_, input)) = &mut self.current else {
                let Some(path) = self.unread.pop_front() else { return Ok(None) };
                let mut input = Input::open(Some(&path), file_format(&self.spec, Some(&path))?)?;
                if let Some(positions) = &mut self.positions {
                    input.remember_as(self.location.name_of(&path), positions.remove(&path), &self.spec)?;
                }
                self.current = Some((Some(path), input));
                continue;
            };
            // A table's last row may lack its line break, and must be there when the gate opens.
            let is_final =
                !follows || input.is_stream || !self.unread.is_empty() || (self.spec.is_broadcast && !self.is_loaded);
            if let Reading::Chunk(chunk) = input.read(bytes, is_final, &self.spec)? {
                let share = (self.finished_bytes + input.bytes_read) as f64 / self.total_bytes.max(1) as f64;
                let progress = (!follows && !input.is_stream && self.total_bytes > 0).then_some(share);
                self.may_block = input.is_stream;
                let holds_watermark = !self.unread.is_empty() && !self.spec.files_in_sequence;
                return Ok(Some(Chunk { progress, holds_watermark, ..chunk }));
            }
            self.finished_bytes += input.bytes_read;
            self.resting.extend(self.current.take().filter(|(_, input)| follows && !input.is_stream));
            if self.resting.len() > FOLLOWED_FILES {
                self.resting.pop_front();
            }
        }
    }

    /// The next chunk that has been added to a file. New and replaced files become unread.
    fn read_added(&mut self, bytes: usize) -> Result<Option<Chunk>> {
        for _ in 0..self.resting.len() {
            let Some((path, mut input)) = self.resting.pop_front() else { break };
            let was_replaced = input.was_replaced();
            match input.read(bytes, was_replaced, &self.spec)? {
                Reading::Chunk(chunk) => {
                    self.resting.push_back((path, input));
                    return Ok(Some(chunk));
                }
                Reading::AtEnd if was_replaced => self.unread.extend(path),
                Reading::AtEnd => self.resting.push_back((path, input)),
            }
        }
        if !matches!(self.location, Location::File(_)) {
            self.unread.extend(self.location.files()?.into_iter().filter(|path| self.known.insert(path.clone())));
        }
        self.read_unread(bytes)
    }
}

impl Source for FileSource {
    fn next(&mut self, bytes: usize) -> Result<SourceEvent> {
        if mem::take(&mut self.may_block) {
            return Ok(SourceEvent::CaughtUp);
        }
        if let Some(chunk) = self.read_unread(bytes)? {
            return Ok(SourceEvent::Chunk(chunk));
        }
        let can_grow = !self.resting.is_empty() || matches!(self.location, Location::Folder(_) | Location::Glob(_));
        if !self.follows() || !can_grow {
            return Ok(SourceEvent::Ended);
        }
        if !mem::replace(&mut self.is_loaded, true) {
            return Ok(SourceEvent::Loaded);
        }
        if let Some(chunk) = self.read_added(bytes)? {
            return Ok(SourceEvent::Chunk(chunk));
        }
        thread::sleep(self.spec.poll_every.unwrap_or(POLL_EVERY));
        Ok(self.read_added(bytes)?.map_or(SourceEvent::CaughtUp, SourceEvent::Chunk))
    }
}
