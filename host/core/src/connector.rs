//! Sources, sinks and lookups: what a job file says of them, and the traits that connectors implement.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use penstock_row::Type;

use crate::batch::{Change, Encoding, Format, TimeFormat};

/// A `url`, with the folder that a relative path in it starts from.
#[derive(Clone, Debug, Default)]
pub struct Url {
    pub text: String,
    pub base: PathBuf,
}

impl Url {
    /// Where a path within the URL leads.
    pub fn path(&self, path: &str) -> PathBuf {
        self.base.join(path)
    }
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
pub struct SourceInfo {
    /// How its first records are written, if it can be told without consuming them.
    pub format: Option<Format>,
    pub file_format: FileFormat,
    pub columns: Option<Vec<String>>,
    /// Whether it may go on for ever.
    pub is_endless: bool,
    pub is_table: bool,
    /// Whether it can give updates and deletes.
    pub has_changes: bool,
    /// The files that it reads, which no sink may write.
    pub paths: Vec<PathBuf>,
    pub open: SourceOpener,
}

pub type SourceOpener = Box<dyn Fn() -> Result<Box<dyn Source>> + Send + Sync>;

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
}

#[derive(Clone, Debug)]
pub struct SinkSpec {
    pub url: Url,
    pub format: Option<FileFormat>,
    /// The format to use where neither the job file nor the URL names one.
    pub input_format: FileFormat,
    pub overwrite: bool,
    /// Whether the job may run for ever, so that output cannot wait for its end.
    pub endless: bool,
}

pub struct SinkInfo {
    pub format: FileFormat,
    /// The file or folder that it writes, unless it can be shared.
    pub path: Option<PathBuf>,
    pub open: SinkOpener,
}

/// Takes the bytes that begin each file.
pub type SinkOpener = Box<dyn Fn(Vec<u8>) -> Result<Box<dyn Sink>> + Send + Sync>;

/// Runs on a thread of its own, and may block.
pub trait Sink: Send {
    /// Takes whole records.
    fn write(&mut self, records: &[u8]) -> Result<()>;
    /// Called about once a second, whether or not anything was written.
    fn tend(&mut self) -> Result<()> {
        Ok(())
    }
    /// Commits what was written. A sink of a job that failed is dropped without this.
    fn finish(self: Box<Self>) -> Result<()>;
}

#[derive(Clone, Debug)]
pub struct LookupSpec {
    pub url: Url,
    pub query: String,
    pub connections: usize,
}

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
