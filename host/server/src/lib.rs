//! A server without its HTTP: components, tokens, and jobs with their processes. No guest ever runs in it.

mod base;
mod change;
mod cluster;
mod components;
mod edits;
mod inlet;
mod inspect;
mod job;
mod journal;
mod lifecycle;
mod names;
mod process;
mod revision;
mod samples;
mod server;
mod shadow;
mod tasks;
mod tokens;

pub use base::Settings;
pub use change::Options;
pub use cluster::{ClusterSettings, Route};
pub use components::{Components, Upload};
pub use job::Job;
pub use server::Server;
pub use tokens::Tokens;
