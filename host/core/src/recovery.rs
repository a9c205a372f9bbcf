//! What a running job needs of its checkpoints, and the kinds of error that recovery tells from the rest.

use std::io;
use std::ops::RangeInclusive;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use thiserror::Error;

use crate::cells::Cell;
use crate::plan::Plan;
use crate::schema::Schema;
use crate::tenure::Tenure;

/// Indexes are into the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Node {
    Source(usize),
    Operator(usize),
    Sink(usize),
}

/// Each node has three sets of cells. Their numbers are part of the checkpoint format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Shelf {
    /// An operator's keyed state, or what a source remembers of its input.
    Keyed = 0,
    Broadcast = 1,
    /// Small things under fixed names, such as watermarks.
    Notes = 2,
}

/// The note that holds the elements which wait for an operator's lookups.
pub const PENDING: &str = "pending";

/// The note that holds `KeyGroupTable::note`.
pub const OWNERS: &str = "owners";

#[derive(Serialize, Deserialize)]
pub struct Changes {
    pub node: Node,
    pub shelf: Shelf,
    /// In the order written. Two journals of one checkpoint never name the same cell.
    #[serde(with = "serde_bytes")]
    pub journal: Vec<u8>,
}

pub type EachCell<'a> = &'a mut dyn FnMut(Cell<'_>) -> Result<()>;

/// A checkpoint that fits the plan.
pub trait Stored: Send + Sync {
    fn schema(&self, operator: usize) -> Schema;
    /// Gives the cells within a range of hashes, in order.
    fn scan(&self, node: Node, shelf: Shelf, hashes: RangeInclusive<u32>, each: EachCell<'_>) -> Result<()>;
}

/// One attempt's hold on a job's checkpoints. What it has stored is the latest.
pub trait Checkpoints: Stored {
    /// Tells its checkpoints from those of any other attempt.
    fn writer(&self) -> &str;
    fn tenure(&self) -> Option<&Tenure>;
    /// Forgets a source or sink that no longer fits what is stored, if the user has allowed that.
    fn discard(&self, node: Node, misfit: &Misfit) -> Result<()>;
    /// Whether it starts from a savepoint, and has yet to commit anything of its own.
    fn is_from_savepoint(&self) -> bool;
    /// Called once all sources and sinks are open, so that a job which cannot start changes nothing.
    fn begin(&self) -> Result<()>;
    /// The operators' schemas after a swap to `plan`. Fails with a `Misfit` or an `Obstacle` if there can be none.
    fn check_swap(&self, plan: &Plan, may_drop: &[String]) -> Result<Vec<Schema>>;
    /// Returns once the checkpoint is durable. One that is cut at a swap belongs to the new plan.
    fn commit(&self, changes: Vec<Changes>, is_finished: bool, swap: Option<(&Plan, &[Schema])>) -> Result<Committed>;
}

#[derive(Clone, Copy)]
pub struct Committed {
    pub number: u64,
    pub time: i64,
    pub new_bytes: u64,
    pub bytes: u64,
}

/// Why a change that may be sound cannot be made while the job runs.
#[derive(Debug, Error)]
pub enum Obstacle {
    #[error("{0}")]
    NeedsRestart(String),
    /// Values of earlier types must be converted first, as they are when the running version starts.
    #[error("values that an earlier version stored have yet to be converted")]
    Unsettled,
}

/// The job, a source's input or a sink's output is not as the checkpoint left it.
#[derive(Debug, Error)]
#[error("{0}")]
pub struct Misfit(pub String);

/// A fault outside the job that may be gone at the next attempt.
#[derive(Debug, Error)]
#[error("{0}")]
pub struct Passing(pub String);

/// A fault that may pass, in which a system has not been reached at all.
#[derive(Debug, Error)]
#[error("{0}")]
pub struct Unreachable(pub String);

/// A fault that may pass, with the node on which it came.
#[derive(Clone, Debug, Error, Serialize, Deserialize)]
#[error("it has lost its process on the node {0}")]
pub struct Lost(pub String);

/// Whether a connector has said so, or the system failed in a way that does not need a person.
pub fn is_passing(error: &anyhow::Error) -> bool {
    use io::ErrorKind::*;
    const EIO: i32 = 5;
    let passes = |error: &io::Error| {
        error.raw_os_error() == Some(EIO)
            || matches!(
                error.kind(),
                TimedOut | Interrupted | ResourceBusy | StaleNetworkFileHandle | NetworkDown | HostUnreachable
            )
    };
    error.chain().any(|cause| {
        cause.is::<Passing>()
            || cause.is::<Unreachable>()
            || cause.is::<Lost>()
            || cause.downcast_ref().is_some_and(passes)
    })
}
