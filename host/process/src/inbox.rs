//! `http:` sources. The server keeps their lines until a checkpoint holds them, and hands them over when asked.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use crossbeam_channel::{Receiver, Sender, unbounded};
use memchr::{memchr, memchr_iter};
use parking_lot::Mutex;
use penstock_core::batch::{Encoding, Format, TimeFormat};
use penstock_core::cells::Cell;
use penstock_core::connector::{
    BadSetting, Chunk, FileFormat, Source, SourceEvent, SourceInfo, SourceSpec, SourceStart,
};
use penstock_protocol::line::Mouth;
use penstock_protocol::messages::FromProcess;

/// The line that was asked for, and the first of those that follow.
type Lines = (u64, u64, Bytes);

pub struct Inbox {
    mouth: Mouth,
    /// A checkpoint has the next line under this name. One that comes from another job counts other lines.
    job_id: String,
    readers: Mutex<HashMap<String, Sender<Lines>>>,
    pub time_formats: Mutex<HashMap<String, TimeFormat>>,
}

impl Inbox {
    pub fn new(mouth: Mouth, job_id: String) -> Inbox {
        Inbox { mouth, job_id, readers: Mutex::default(), time_formats: Mutex::default() }
    }

    pub fn deliver(&self, source: &str, lines: Lines) {
        self.readers.lock().get(source).inspect(|reader| _ = reader.send(lines));
    }
}

pub fn source(spec: SourceSpec, inbox: Option<Arc<Inbox>>) -> Result<SourceInfo, BadSetting> {
    if spec.format.is_some_and(|format| format != FileFormat::Json) {
        return Err(BadSetting::new("format", "`http:` takes JSON Lines"));
    }
    inbox.as_ref().inspect(|it| _ = it.time_formats.lock().insert(spec.name.clone(), spec.time_format.clone()));
    let encoding = Arc::new(Encoding { format: Format::Json, time_format: spec.time_format });
    let open = move |start: SourceStart| {
        let (inbox, (sender, answers)) = (inbox.clone().context("`http:` needs a server")?, unbounded());
        let stored = start.remembered.iter().find(|(name, _)| name == inbox.job_id.as_bytes());
        let line = stored.map_or(Ok(1), |(_, line)| line[..].try_into().map(u64::from_le_bytes))?;
        inbox.readers.lock().insert(spec.name.clone(), sender);
        let (name, encoding, place) = (spec.name.clone(), encoding.clone(), format!("`{}`, line", spec.name).into());
        let (rest, is_loaded, may_block) = Default::default();
        Ok(Box::new(Reader { inbox, name, encoding, place, answers, line, rest, is_loaded, may_block })
            as Box<dyn Source>)
    };
    Ok(SourceInfo::new(true, Arc::new(open)))
}

struct Reader {
    inbox: Arc<Inbox>,
    name: String,
    encoding: Arc<Encoding>,
    place: Arc<str>,
    answers: Receiver<Lines>,
    /// The first of `rest`.
    line: u64,
    rest: Bytes,
    is_loaded: bool,
    /// Whether the job has been told that it has caught up.
    may_block: bool,
}

impl Reader {
    fn fetch(&mut self) -> Result<()> {
        self.inbox.mouth.say(&FromProcess::Fetch { source: self.name.clone(), line: self.line, waits: self.may_block });
        loop {
            // An answer to the reader of an earlier attempt may come first.
            let (line, first_line, mut lines) = self.answers.recv()?;
            if line == self.line {
                let read = memchr_iter(b'\n', &lines).take(line.saturating_sub(first_line) as usize);
                lines.advance(read.last().map_or(0, |end| end + 1));
                (self.line, self.rest) = (line.max(first_line), lines);
                return Ok(());
            }
        }
    }
}

impl Source for Reader {
    fn next(&mut self, bytes: usize) -> Result<SourceEvent> {
        if self.rest.is_empty() {
            self.fetch()?;
        }
        if self.rest.is_empty() {
            self.may_block = std::mem::replace(&mut self.is_loaded, true);
            return Ok(if self.may_block { SourceEvent::CaughtUp } else { SourceEvent::Loaded });
        }
        let least = bytes.min(self.rest.len() - 1);
        let lines =
            self.rest.split_to(memchr(b'\n', &self.rest[least..]).map_or(self.rest.len(), |end| least + end + 1));
        let mut chunk = Chunk::new(lines.to_vec(), self.encoding.clone(), self.place.clone(), self.line);
        (self.line, self.may_block) = (self.line + memchr_iter(b'\n', &lines).count() as u64, false);
        Cell::named(self.inbox.job_id.as_bytes(), Some(&self.line.to_le_bytes())).write(&mut chunk.remember);
        let (mouth, committed) =
            (self.inbox.mouth.clone(), FromProcess::Committed { source: self.name.clone(), line: self.line });
        chunk.on_commit = Some(Box::new(move || mouth.say(&committed)));
        Ok(SourceEvent::Chunk(Box::new(chunk)))
    }
}
