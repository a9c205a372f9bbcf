//! Reads files one after another and, when following, what is added to them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::Result;
use penstock_core::batch::Format;
use penstock_core::connector::{Chunk, Source, SourceEvent, SourceSpec, SourceStart, Warn};

use crate::input::{Input, Reading};
use crate::location::{Location, file_format};
use crate::position::Version;
use crate::tracked::{self, Tracked, listing};

const POLL_EVERY: Duration = Duration::from_millis(100);
/// A file that was rotated away is read until it has been quiet for this long, since its writer may not know yet.
const LINGER: Duration = Duration::from_secs(10);
/// Files beyond these are opened again when they change, so that a folder of many needs few descriptors.
const OPEN_FILES: usize = 64;

pub struct Sequence {
    spec: SourceSpec,
    location: Location,
    standard_input: Option<Input>,
    /// The first is being read.
    unread: VecDeque<Tracked>,
    /// When following: files that have been read to their end, and may still grow.
    resting: Vec<Tracked>,
    is_checkpointed: bool,
    warn: Warn,
    /// For the next chunk.
    remember: Vec<u8>,
    /// Of the files that were there at the start.
    total_bytes: u64,
    finished_bytes: u64,
    is_loaded: bool,
    can_grow: bool,
    /// Whether the next read is of a stream, and the job has yet to be told that it may block.
    may_block: bool,
}

impl Sequence {
    pub fn open(spec: SourceSpec, location: Location, start: SourceStart) -> Result<Sequence> {
        let (mut files, follows, mut remember) =
            (listing(location.files(&spec.url)?), spec.follow == Some(true), Vec::new());
        let is_standard = matches!(location, Location::Standard);
        let standard_input =
            is_standard.then(|| Input::open(None, file_format(&spec, None)?, &spec.url)).transpose()?;
        let is_stream = is_standard || files.first().is_some_and(|(path, _)| !path.is_file());
        let total_bytes = files.iter().map(|(_, version)| version.length).sum();
        let mut unread =
            VecDeque::from(tracked::resume(&location, &mut files, &start.remembered, follows, &mut remember)?);
        let mut seen = HashSet::new();
        files.retain(|(_, version)| !follows || seen.insert(version.identity));
        let count = files.len();
        // A table's last row may lack its line break, and must be there when the gate opens.
        let is_complete = |index: usize| index + 1 < count || spec.is_broadcast;
        unread.extend(
            files.into_iter().enumerate().map(|(index, file)| Tracked::new(&location, file, is_complete(index))),
        );
        Ok(Sequence {
            spec,
            location,
            standard_input,
            unread,
            resting: Vec::new(),
            is_checkpointed: start.is_checkpointed,
            warn: start.warn,
            remember,
            total_bytes,
            finished_bytes: 0,
            is_loaded: false,
            can_grow: follows && !is_stream,
            may_block: is_stream,
        })
    }

    /// The next chunk of the files that have not been read to their end.
    fn read(&mut self, bytes: usize) -> Result<Option<Chunk>> {
        if let Some(input) = &mut self.standard_input {
            self.may_block = true;
            return Ok(if let Reading::Chunk(chunk) = input.read(bytes, true, &self.spec)? {
                Some(*chunk)
            } else {
                None
            });
        }
        while let Some(mut file) = self.unread.pop_front() {
            let is_final = !self.can_grow || file.mark.is_complete || file.is_done_with;
            self.open_if_there(&mut file)?;
            let Some(input) = &mut file.input else {
                self.rest(file)?;
                continue;
            };
            let reading = input.read(bytes, is_final, &self.spec)?;
            let (read, is_stream) = (self.finished_bytes + input.bytes_read, input.is_stream);
            file.mark.position = input.position;
            let Reading::Chunk(chunk) = reading else {
                self.finished_bytes = read;
                self.rest(file)?;
                continue;
            };
            if !is_stream {
                file.remember(&mut self.remember)?;
            }
            self.may_block = is_stream;
            let progress = (!self.can_grow && self.total_bytes > 0).then(|| read as f64 / self.total_bytes as f64);
            let holds_watermark = !self.unread.is_empty() && !self.spec.files_in_sequence;
            self.unread.push_front(file);
            let behind = (!is_stream).then(|| self.unread.iter().take(OPEN_FILES).map(Tracked::unread_bytes).sum());
            return Ok(Some(Chunk { progress, holds_watermark, behind, ..*chunk }));
        }
        Ok(None)
    }

    /// A followed file may have been renamed since it was listed. The next look finds it.
    fn open_if_there(&self, file: &mut Tracked) -> Result<()> {
        if file.input.is_some() {
            return Ok(());
        }
        let mut input = match Input::open(Some(&file.path), file_format(&self.spec, Some(&file.path))?, &self.spec.url)
        {
            Err(_) if self.can_grow && !file.path.exists() => return Ok(()),
            opened => opened?,
        };
        if self.can_grow && Version::of(&input.metadata()?).identity != file.mark.version.identity {
            return Ok(());
        }
        if self.is_checkpointed || self.can_grow {
            input.track(file.mark.position, &self.spec)?;
        }
        file.input = Some(input);
        Ok(())
    }

    fn rest(&mut self, mut file: Tracked) -> Result<()> {
        if file.is_done_with {
            if self.spec.is_broadcast && !self.spec.has_change_field {
                (self.warn)(&format!(
                    "{} was replaced or removed, which deletes none of its rows; to delete, use a `change_field` or a database",
                    file.path.display()
                ));
            }
            file.forget(&mut self.remember);
        } else if self.can_grow {
            if mem::take(&mut file.mark.is_complete) {
                file.remember(&mut self.remember)?;
            }
            self.resting.push(file);
            let oldest = self.resting.iter_mut().nth_back(OPEN_FILES);
            oldest.filter(|file| file.mark.name.is_some()).into_iter().for_each(|file| file.input = None);
        }
        Ok(())
    }

    /// Finds the files that are new, or have grown, moved or been written anew.
    fn look(&mut self) -> Result<()> {
        let files = match &self.location {
            // Between a rotation and the new file there is none.
            Location::File(path) => listing(vec![path.clone()]),
            other => listing(other.files(&self.spec.url)?),
        };
        let mut unknown: HashMap<_, _> = files.iter().rev().map(|file| (file.1.identity, file)).collect();
        for mut file in mem::take(&mut self.resting) {
            let (before, listed) = (file.mark.clone(), unknown.get(&file.mark.version.identity).copied());
            let own = file.input.as_ref().map(Input::metadata).transpose()?;
            file.mark.name = listed.map(|(path, _)| self.location.name_of(path).to_vec());
            file.mark.version = listed.map(|it| it.1).or(own.as_ref().map(Version::of)).unwrap_or(before.version);
            let has_changed = file.mark.version != before.version;
            if let Some((path, _)) = listed {
                (file.path, file.gone_since) = (path.clone(), None);
                file.is_done_with = has_changed
                    && match &mut file.input {
                        Some(input) => input.was_rewritten(),
                        None => !file.mark.position.fits(path).unwrap_or(true),
                    };
            } else {
                let since =
                    *file.gone_since.insert(file.gone_since.filter(|_| !has_changed).unwrap_or_else(Instant::now));
                file.is_done_with = since.elapsed() > LINGER || own.is_some_and(|own| own.nlink() == 0);
            }
            if !file.is_done_with {
                unknown.remove(&file.mark.version.identity);
            }
            if file.mark.name != before.name {
                file.remember(&mut self.remember)?;
            }
            let was_missed = listed.is_some() && file.mark.position.offset < file.mark.version.length;
            match (&file.input, file.is_done_with) {
                (None, false) if was_missed => self.unread.push_back(file),
                (None, true) => file.forget(&mut self.remember),
                (_, is_done_with) if has_changed || is_done_with => self.unread.push_back(file),
                _ => self.resting.push(file),
            }
        }
        for file in files.iter().filter(|file| unknown.remove(&file.1.identity).is_some()) {
            self.unread.push_back(Tracked::new(&self.location, file.clone(), false));
        }
        Ok(())
    }

    /// What there is to remember goes with a chunk, which may have no records.
    fn event_of(&mut self, chunk: Option<Chunk>) -> Option<SourceEvent> {
        let remember = Some(mem::take(&mut self.remember)).filter(|it| self.is_checkpointed && !it.is_empty());
        let empty = || Chunk::new(Vec::new(), Arc::new(Format::Text.into()), Arc::default(), 0);
        let chunk = chunk.or_else(|| remember.as_ref().map(|_| empty()))?;
        Some(SourceEvent::Chunk(Box::new(Chunk { remember: remember.unwrap_or_default(), ..chunk })))
    }
}

impl Source for Sequence {
    fn next(&mut self, bytes: usize) -> Result<SourceEvent> {
        if mem::take(&mut self.may_block) {
            return Ok(SourceEvent::CaughtUp);
        }
        let mut chunk = self.read(bytes)?;
        if chunk.is_none() && self.is_loaded {
            thread::sleep(self.spec.poll_every.unwrap_or(POLL_EVERY));
            self.look()?;
            chunk = self.read(bytes)?;
        }
        Ok(match self.event_of(chunk) {
            Some(event) => event,
            None if !self.can_grow => SourceEvent::Ended,
            None if !mem::replace(&mut self.is_loaded, true) => SourceEvent::Loaded,
            None => SourceEvent::CaughtUp,
        })
    }
}
