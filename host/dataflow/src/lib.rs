//! Runs a plan: one clock, a reader for each source, timely's workers, a writer for each sink, and a committer.
//!
//! This is the only crate that knows timely.

mod attempt;
mod balance;
mod clock;
mod command;
mod committer;
mod control;
mod cuts;
mod gates;
mod job;
mod links;
mod live;
mod notes;
mod pool;
mod reader;
mod shadow;
mod stage;
mod subtask;
mod tick;
mod topology;
mod worker;
mod writer;

pub use job::{CHECKPOINT_EVERY, Checkpointing, Ending, Job};
pub use live::Leave;
pub use shadow::{Shadow, ShadowReport};
