//! Runs a plan: one clock, a reader for each source, timely's workers, a writer for each sink, and a committer.
//!
//! In a cluster that is the job's leader, and other processes follow it with more workers.
//!
//! This is the only crate that knows timely.

mod attempt;
mod balance;
mod clock;
mod command;
mod committer;
mod control;
mod crew;
mod cuts;
mod gates;
mod interleave;
mod job;
mod links;
mod live;
mod network;
mod notes;
mod pool;
mod reader;
mod remote;
mod shadow;
mod stage;
mod subtask;
mod tick;
mod topology;
mod worker;
mod writer;

pub use crew::Crew;
pub use job::{CHECKPOINT_EVERY, Checkpointing, Ending, Job};
pub use live::Leave;
pub use penstock_operators::hot_key;
pub use remote::{Following, follow};
pub use shadow::{Shadow, ShadowReport};
