//! Sources.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{FileFormat, Pairs, Url};
use crate::batch::{Change, Encoding, Format, Meta, TimeFormat};

#[derive(Clone, Default)]
pub struct SourceSpec {
    pub job: String,
    pub name: String,
    pub url: Url,
    pub follow: Option<bool>,
    pub poll_every: Option<Duration>,
    pub time_format: TimeFormat,
    pub format: Option<FileFormat>,
    pub columns: Option<Vec<String>>,
    pub delimiter: Option<u8>,
    pub quoted: bool,
    pub files_in_sequence: bool,
    pub table: Option<String>,
    pub query: Option<String>,
    pub primary_key: Option<Vec<String>>,
    pub capture: bool,
    pub resnapshot: bool,
    pub topic_pattern: Option<String>,
    pub start: Option<String>,
    pub group: Option<String>,
    pub metadata: Option<String>,
    pub is_debezium: bool,
    pub settings: Pairs,
    pub idle_after: Option<Duration>,
    pub has_event_time: bool,
    pub has_change_field: bool,
    /// The fields that the job reads from this source, which tell a header from a title.
    pub wanted: Vec<String>,
    /// Whether it feeds broadcast inputs alone.
    pub is_broadcast: bool,
}

impl SourceSpec {
    /// Those that its cells may have, the likeliest first.
    pub fn delimiters(&self, is_tsv: bool) -> &[u8] {
        self.delimiter.as_ref().map_or(if is_tsv { b"\t,;|" } else { b",;\t|" }, std::slice::from_ref)
    }
}

/// What can be known of a source before it is read.
#[derive(Clone, Serialize, Deserialize)]
pub struct SourceInfo {
    /// How its first records are written, if it can be told without consuming them.
    pub format: Option<Format>,
    pub file_format: FileFormat,
    pub columns: Option<Vec<String>>,
    /// Whether it may go on for ever.
    pub is_endless: bool,
    pub follows: bool,
    /// Whether what has been read can be read again.
    pub can_replay: bool,
    /// What it reads, if it is a table.
    pub query: Option<String>,
    /// Whether it can give updates and deletes.
    pub has_changes: bool,
    /// The files that it reads, which no sink may write.
    pub paths: Vec<PathBuf>,
    #[serde(skip, default = "super::elsewhere")]
    pub open: SourceOpener,
}

impl SourceInfo {
    /// Of JSON records that can be read again.
    pub fn new(follows: bool, open: SourceOpener) -> SourceInfo {
        SourceInfo {
            format: Some(Format::Json),
            file_format: FileFormat::Json,
            columns: None,
            is_endless: follows,
            follows,
            can_replay: true,
            query: None,
            has_changes: false,
            paths: Vec::new(),
            open,
        }
    }
}

/// Tells the user of something that does not stop the job.
pub type Warn = Arc<dyn Fn(&str) + Send + Sync>;

/// How an attempt finds a source.
pub struct SourceStart {
    /// Whether chunks should say what to remember.
    pub is_checkpointed: bool,
    /// What the chunks up to the checkpoint said to remember, by name.
    pub remembered: Vec<(Vec<u8>, Vec<u8>)>,
    /// Whether all that read the source can take updates and deletes, so that it may correct what it sent before.
    pub may_correct: bool,
    pub warn: Warn,
}

/// Fails with a `Misfit` if the input is not the one that was being read.
pub type SourceOpener = Arc<dyn Fn(SourceStart) -> Result<Box<dyn Source>> + Send + Sync>;

/// Runs on a thread of its own, and may block.
pub trait Source: Send {
    /// Reads about `bytes` of whole records, or fewer if no more have come.
    fn next(&mut self, bytes: usize) -> Result<SourceEvent>;
}

pub enum SourceEvent {
    Chunk(Box<Chunk>),
    /// All that existed at the start has been read, and the source goes on.
    Loaded,
    /// Nothing more may be there for now. Only a source in this state can become idle.
    CaughtUp,
    /// Nothing has come, though more may be there.
    Waiting,
    /// By partition: whether the watermark waits for it. It comes before any chunk of a partition that it counts.
    Partitions(Arc<[bool]>),
    Ended,
}

/// Records that are not simply lines, and those of them that are bad, each with why.
#[derive(Default, Serialize, Deserialize)]
pub struct Records {
    pub good: Vec<Meta>,
    pub bad: Vec<(Meta, String)>,
}

/// Whole records: one a line, unless there are `records`.
#[derive(Serialize, Deserialize)]
pub struct Chunk {
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    pub encoding: Arc<Encoding>,
    pub place: Arc<str>,
    pub first_line: u64,
    /// One for each record; empty if all are inserts.
    pub changes: Vec<Change>,
    pub records: Option<Records>,
    pub partition: Option<usize>,
    pub holds_watermark: bool,
    /// The share of a bounded source that has been read, this chunk included.
    pub progress: Option<f64>,
    /// Named cells: what to remember, or forget, so as to go on after this chunk.
    pub remember: Vec<u8>,
    /// How much is known to come after it: in bytes, unless the connector counts records.
    pub behind: Option<u64>,
    /// Called once a checkpoint holds this chunk, unless a later one's is called in its place.
    #[serde(skip)]
    pub on_commit: Option<OnCommit>,
}

pub type OnCommit = Box<dyn FnOnce() + Send>;

impl Chunk {
    pub fn new(bytes: Vec<u8>, encoding: Arc<Encoding>, place: Arc<str>, first_line: u64) -> Chunk {
        Chunk {
            bytes,
            encoding,
            place,
            first_line,
            changes: Vec::new(),
            records: None,
            partition: None,
            holds_watermark: false,
            progress: None,
            remember: Vec::new(),
            behind: None,
            on_commit: None,
        }
    }
}
