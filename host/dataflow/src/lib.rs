//! Runs a plan: one clock, a reader for each source, timely's workers, and a writer for each sink.
//!
//! This is the only crate that knows timely.

mod clock;
mod control;
mod gates;
mod job;
mod reader;
mod stage;
mod topology;
mod worker;
mod writer;

pub use job::{Ending, Job};
