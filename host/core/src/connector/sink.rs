//! Sinks.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{FileFormat, Pairs, Url};
use crate::tenure::Tenure;

#[derive(Clone)]
pub struct SinkSpec {
    pub name: String,
    pub url: Url,
    pub format: Option<FileFormat>,
    /// The format to use where neither the job file nor the URL names one.
    pub input_format: FileFormat,
    pub overwrite: bool,
    /// Those that the job file names, and those that all of the input is known to have.
    pub columns: Option<Vec<String>>,
    pub input_columns: Option<Vec<String>>,
    pub table: Option<String>,
    pub upsert: bool,
    pub primary_key: Option<Vec<String>>,
    pub key: Vec<String>,
    /// Each with its field.
    pub headers: Pairs,
    pub at_least_once: bool,
    pub settings: Pairs,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SinkInfo {
    pub format: FileFormat,
    /// The file or folder that it writes, unless it can be shared.
    pub path: Option<PathBuf>,
    /// Present for a sink that writes to another system.
    pub framing: Option<Framing>,
    #[serde(skip, default = "super::elsewhere")]
    pub open: SinkOpener,
}

impl SinkInfo {
    /// Whether it shows records as they come, and may stall.
    pub fn is_stream(&self) -> bool {
        self.path.is_none() && self.framing.is_none()
    }
}

/// The sink gets each record as a `Frame`, and not as a line.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Framing {
    pub fields: Vec<String>,
    pub has_text: bool,
}

/// How an attempt finds a sink.
pub struct SinkStart {
    /// The bytes that begin each file.
    pub header: Vec<u8>,
    pub is_checkpointed: bool,
    pub is_trial: bool,
    /// That of the output last staged. Opening publishes that output, if a crash came before it was.
    pub note: Option<Vec<u8>>,
    /// Whether the job starts from a savepoint, and so may go on in a new place.
    pub may_move: bool,
    /// In a cluster, where the last writer may be frozen and not gone.
    pub tenure: Option<Tenure>,
}

/// Fails with a `Misfit` if the output is not as the checkpoint left it.
pub type SinkOpener = Arc<dyn Fn(SinkStart) -> Result<Box<dyn Sink>> + Send + Sync>;

/// Runs on a thread of its own, and may block.
pub trait Sink: Send {
    /// Takes whole records.
    fn write(&mut self, records: &[u8]) -> Result<()>;
    /// The bytes that it holds in memory for the next checkpoint.
    fn buffered(&self) -> usize {
        0
    }
    /// Sets aside what was written since the last call. None if the sink shows records as they come.
    fn stage(&mut self) -> Result<Option<Box<dyn Staged>>>;
}

/// Output that waits for its checkpoint. Each is published, or else the job fails, before the next is secured.
pub trait Staged: Send {
    /// Makes it durable, and returns what the checkpoint must hold to publish it after a crash.
    fn secure(&mut self) -> Result<Vec<u8>>;
    /// A smaller note, which will do once it has been published.
    fn note_after(&self) -> Option<Vec<u8>> {
        None
    }
    /// Output for different ones is published side by side.
    fn destination(&self) -> String {
        String::new()
    }
    fn publish(self: Box<Self>) -> Result<()>;
}
