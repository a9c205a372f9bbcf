//! Sources, sinks and lookups: what a job file says of them, and the traits that connectors implement.

use std::fmt::Display;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use penstock_row::Type;

use crate::batch::{Change, Encoding, Format, TimeFormat};
use crate::fence::Fence;

/// A `url`, with the folder that a relative path in it starts from.
#[derive(Clone, Debug, Default)]
pub struct Url {
    pub text: String,
    pub base: PathBuf,
    /// Present on a server.
    pub fence: Option<Arc<Fence>>,
}

impl Url {
    /// Where a path within the URL leads.
    pub fn path(&self, path: &str) -> PathBuf {
        self.base.join(path)
    }

    /// Fails if the job may not reach a file. A link can change, so this comes before each opening.
    pub fn admit(&self, path: &Path) -> Result<()> {
        self.fence.as_ref().map_or(Ok(()), |fence| fence.admit(path))
    }
}

/// One name for a file, whether or not it exists yet.
pub fn resolved(path: &Path) -> PathBuf {
    let path = path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let through = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(through).unwrap_or_else(|| path.clone())
}

/// What is wrong with one key of a connector's table in the job file.
#[derive(Debug)]
pub struct BadSetting {
    pub key: &'static str,
    pub message: String,
}

impl BadSetting {
    pub fn new(key: &'static str, message: impl Display) -> BadSetting {
        BadSetting { key, message: format!("{message:#}") }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Json,
    Csv,
    Tsv,
    Text,
}

/// A connector reads the settings that apply to it and leaves the rest, so that a job moves by changing its URLs.
#[derive(Clone, Debug)]
pub struct SourceSpec {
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
    /// The fields that the job reads from this source, which tell a header from a title.
    pub wanted: Vec<String>,
    /// Whether it feeds broadcast inputs alone.
    pub is_broadcast: bool,
}

/// What can be known of a source before it is read.
#[derive(Clone)]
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
    pub open: SourceOpener,
}

/// How an attempt finds a source.
#[derive(Default)]
pub struct SourceStart {
    /// Whether chunks should say what to remember.
    pub is_checkpointed: bool,
    /// What the chunks up to the checkpoint said to remember, by name.
    pub remembered: Vec<(Vec<u8>, Vec<u8>)>,
    /// Whether all that read the source can take updates and deletes, so that it may correct what it sent before.
    pub may_correct: bool,
}

/// Fails with a `Misfit` if the input is not the one that was being read.
pub type SourceOpener = Arc<dyn Fn(SourceStart) -> Result<Box<dyn Source>> + Send + Sync>;

/// Runs on a thread of its own, and may block.
pub trait Source: Send {
    /// Reads about `bytes` of whole records, or fewer if no more have come.
    fn next(&mut self, bytes: usize) -> Result<SourceEvent>;
}

pub enum SourceEvent {
    Chunk(Chunk),
    /// All that existed at the start has been read, and the source goes on.
    Loaded,
    /// Nothing more may be there for now. Only a source in this state can become idle.
    CaughtUp,
    Ended,
}

/// Whole records, one a line.
pub struct Chunk {
    pub bytes: Vec<u8>,
    pub encoding: Arc<Encoding>,
    pub place: Arc<str>,
    pub first_line: u64,
    /// One for each record; empty if all are inserts.
    pub changes: Vec<Change>,
    pub holds_watermark: bool,
    /// The share of a bounded source that has been read, this chunk included.
    pub progress: Option<f64>,
    /// Named cells: what to remember, or forget, so as to go on after this chunk.
    pub remember: Vec<u8>,
    /// How much is known to come after it: in bytes, unless the connector counts records.
    pub behind: Option<u64>,
    /// Called once a checkpoint holds this chunk, unless a later one's is called in its place.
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
            holds_watermark: false,
            progress: None,
            remember: Vec::new(),
            behind: None,
            on_commit: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct SinkSpec {
    pub name: String,
    pub url: Url,
    pub format: Option<FileFormat>,
    /// The format to use where neither the job file nor the URL names one.
    pub input_format: FileFormat,
    pub overwrite: bool,
}

#[derive(Clone)]
pub struct SinkInfo {
    pub format: FileFormat,
    /// The file or folder that it writes, unless it can be shared.
    pub path: Option<PathBuf>,
    pub open: SinkOpener,
}

/// How an attempt finds a sink.
pub struct SinkStart {
    /// The bytes that begin each file.
    pub header: Vec<u8>,
    pub is_checkpointed: bool,
    /// That of the output last staged. Opening publishes that output, if a crash came before it was.
    pub note: Option<Vec<u8>>,
    /// Whether the job starts from a savepoint, and so may go on in a new place.
    pub may_move: bool,
}

/// Fails with a `Misfit` if the output is not as the checkpoint left it.
pub type SinkOpener = Arc<dyn Fn(SinkStart) -> Result<Box<dyn Sink>> + Send + Sync>;

/// Runs on a thread of its own, and may block.
pub trait Sink: Send {
    /// Takes whole records.
    fn write(&mut self, records: &[u8]) -> Result<()>;
    /// Sets aside what was written since the last call. None if the sink shows records as they come.
    fn stage(&mut self) -> Result<Option<Box<dyn Staged>>>;
}

/// Output that waits for its checkpoint. Each is published, or else the job fails, before the next is secured.
pub trait Staged: Send {
    /// Makes it durable, and returns what the checkpoint must hold to publish it after a crash.
    fn secure(&mut self) -> Result<Vec<u8>>;
    fn publish(self: Box<Self>) -> Result<()>;
}

#[derive(Clone, Debug)]
pub struct LookupSpec {
    pub name: String,
    pub url: Url,
    pub query: String,
    pub connections: usize,
}

#[derive(Clone)]
pub struct LookupInfo {
    pub parameters: usize,
    pub columns: Vec<String>,
    pub lookup: Arc<dyn Lookup>,
}

/// The types of the values that a function's query binds, in order.
pub fn query_values(ty: &Type) -> Vec<&Type> {
    if matches!(ty, Type::Tuple(_) | Type::Record(_)) { ty.members() } else { vec![ty] }
}

pub trait Lookup: Send + Sync {
    /// Binds the values of `query`, a row of type `ty`, and returns the answer as JSON Lines. Dropping the future
    /// abandons the request.
    fn ask<'a>(&'a self, ty: &'a Type, query: &'a [u8]) -> BoxFuture<'a, Result<Vec<u8>>>;
}
