//! Sends a table's rows, and the differences between two readings of it.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use foldhash::HashMap;
use penstock_core::batch::{Change, Encoding};
use penstock_core::cells::Cell;
use penstock_core::connector::{Chunk, SourceEvent, SourceStart, Warn};
use penstock_core::recovery::Unreachable;
use tokio::sync::mpsc;

const SNAPSHOT_CHUNK_BYTES: usize = 64 << 10;
/// The changes that one poll finds arrive together, up to this size.
const CHANGES_CHUNK_BYTES: usize = 16 << 20;

const OUTAGE_PAUSE: Duration = Duration::from_millis(250);
/// No row has this name.
const BOOKMARK: &[u8] = b"\0bookmark";

/// Each row's number and line, by name: its key and, if rows before it had that key, how many.
pub type Rows = HashMap<Vec<u8>, (u64, Box<[u8]>)>;

/// Gathers lines into chunks.
pub struct Outgoing {
    /// Whether checkpoints hold the rows that were sent, so that the next attempt can send only what differs.
    pub remembers: bool,
    may_correct: bool,
    /// Whether the user has been told that the database is away.
    pub is_away: bool,
    pub is_loaded: bool,
    pub warn: Warn,
    events: mpsc::Sender<Result<SourceEvent>>,
    place: Arc<str>,
    encoding: Arc<Encoding>,
    bytes: Vec<u8>,
    changes: Vec<Change>,
    remember: Vec<u8>,
    sent: u64,
}

impl Outgoing {
    pub fn new(
        events: mpsc::Sender<Result<SourceEvent>>,
        place: Arc<str>,
        encoding: Arc<Encoding>,
        start: &SourceStart,
    ) -> Outgoing {
        let (remembers, may_correct) = (start.is_checkpointed, start.may_correct);
        Outgoing {
            remembers,
            may_correct,
            is_away: false,
            is_loaded: false,
            warn: start.warn.clone(),
            events,
            place,
            encoding,
            bytes: vec![],
            changes: vec![],
            remember: vec![],
            sent: 0,
        }
    }

    /// From here on, a record's position is its number among the changes.
    pub async fn loaded(&mut self) -> Result<()> {
        (self.place, self.sent, self.is_loaded) = (format!("{} change", self.place).into(), 0, true);
        self.send(SourceEvent::Loaded).await
    }

    /// Takes the bookmark out of what was remembered. It is forgotten, unless it is set again before the next chunk.
    pub fn take_bookmark(&mut self, remembered: &mut Rows) -> Option<Box<[u8]>> {
        let (_, bookmark) = remembered.remove(BOOKMARK)?;
        self.forget_bookmark();
        Some(bookmark)
    }

    pub fn forget_bookmark(&mut self) {
        if self.remembers {
            Cell::named(BOOKMARK, None).write(&mut self.remember);
        }
    }

    /// It says how to go on once all that has been pushed is sent.
    pub fn set_bookmark(&mut self, bookmark: &[u8]) {
        if self.remembers {
            Cell::named(BOOKMARK, Some(bookmark)).write(&mut self.remember);
        }
    }

    /// Once the table is loaded, the job goes on while its database is away. Passes any other error on.
    pub async fn outlast(&mut self, error: Error) -> Result<()> {
        if !self.is_loaded || !error.is::<Unreachable>() {
            return Err(error);
        }
        if !mem::replace(&mut self.is_away, true) {
            (self.warn)(&format!("{error:#}; trying again until it is back"));
        }
        tokio::time::sleep(OUTAGE_PAUSE).await;
        Ok(())
    }

    fn push(&mut self, change: Change, name: &[u8], line: &[u8]) {
        self.bytes.extend_from_slice(line);
        self.changes.push(change);
        if self.remembers && change != Change::Retract {
            Cell::named(name, (change != Change::Delete).then_some(line)).write(&mut self.remember);
        }
    }

    pub async fn send(&self, event: SourceEvent) -> Result<()> {
        self.events.send(Ok(event)).await.map_err(|_| anyhow!("the job has stopped"))
    }

    pub async fn flush(&mut self) -> Result<()> {
        if self.bytes.is_empty() && self.remember.is_empty() { Ok(()) } else { self.send_chunk().await }
    }

    async fn flush_above(&mut self, bytes: usize) -> Result<()> {
        if self.bytes.len() <= bytes { Ok(()) } else { self.send_chunk().await }
    }

    async fn send_chunk(&mut self) -> Result<()> {
        let (bytes, changes, first_line) = (mem::take(&mut self.bytes), mem::take(&mut self.changes), self.sent + 1);
        self.sent += changes.len() as u64;
        let (encoding, place, remember) = (self.encoding.clone(), self.place.clone(), mem::take(&mut self.remember));
        let chunk = Chunk { changes, remember, ..Chunk::new(bytes, encoding, place, first_line) };
        self.send(SourceEvent::Chunk(Box::new(chunk))).await
    }

    pub async fn send_row(&mut self, name: &[u8], line: &[u8]) -> Result<()> {
        self.push(Change::Insert, name, line);
        self.flush_above(SNAPSHOT_CHUNK_BYTES).await
    }

    /// Deletes go first, so that a row which takes another's place is not removed with it. Where nothing can be
    /// corrected, only new rows are sent.
    pub async fn push_changes(&mut self, before: &Rows, after: &Rows) -> Result<()> {
        let gone = before.iter().filter(|(name, _)| self.may_correct && !after.contains_key(*name));
        let mut deleted: Vec<_> = gone.map(|(name, row)| (row, name)).collect();
        deleted.sort_unstable();
        for ((_, line), name) in deleted {
            self.push(Change::Delete, name, line);
            self.flush_above(CHANGES_CHUNK_BYTES).await?;
        }
        let with_old =
            after.iter().map(|(name, (number, line))| (number, name, line, before.get(name).map(|it| &it.1)));
        let mut changed: Vec<_> =
            with_old.filter(|(.., line, old)| old.is_none_or(|old| self.may_correct && old != *line)).collect();
        changed.sort_unstable();
        for (_, name, line, old) in changed {
            old.inspect(|old| self.push(Change::Retract, name, old));
            self.push(if old.is_some() { Change::Update } else { Change::Insert }, name, line);
            self.flush_above(if self.may_correct { CHANGES_CHUNK_BYTES } else { SNAPSHOT_CHUNK_BYTES }).await?;
        }
        Ok(())
    }
}
