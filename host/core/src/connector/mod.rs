//! Sources, sinks and lookups: what a job file says of them, and the traits that connectors implement.
//!
//! A connector reads the settings that apply to it and leaves the rest, so that a job moves by changing its URLs.

mod lookup;
mod outbox;
mod sink;
mod source;

use std::fmt::Display;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
pub use lookup::*;
pub use outbox::{Check, Destination, Frame, Outbox, frames};
use serde::{Deserialize, Serialize};
pub use sink::*;
pub use source::*;

use crate::fence::Fence;
use crate::recovery::Unreachable;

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
    /// Whether it may be right, and its system away.
    pub is_unreachable: bool,
}

impl BadSetting {
    pub fn new(key: &'static str, message: impl Display) -> BadSetting {
        BadSetting { key, message: format!("{message:#}"), is_unreachable: false }
    }

    /// Blames a key for an error, unless that is of reaching the system.
    pub fn of(key: &'static str) -> impl Fn(anyhow::Error) -> BadSetting {
        move |error| {
            let is_unreachable = error.is::<Unreachable>();
            BadSetting { is_unreachable, ..BadSetting::new(if is_unreachable { "url" } else { key }, error) }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileFormat {
    Json,
    Csv,
    Tsv,
    Text,
}

/// Opens a source or sink that another process has described.
fn elsewhere<S, T>() -> Arc<dyn Fn(S) -> Result<T> + Send + Sync> {
    Arc::new(|_| anyhow::bail!("it belongs to another process of the job"))
}

/// Names and values, in the order written.
pub type Pairs = Vec<(String, String)>;
