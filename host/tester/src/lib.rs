//! `penstock test` and `penstock replay`: a job's real components, run step by step.

mod compare;
mod fresh;
mod refit;
mod replay;
mod run;
mod script;
mod sources;

use std::sync::Arc;

use penstock_core::function::Level;
use penstock_job::Resources;
pub use replay::Replayed;
pub use script::Script;
use tokio::runtime::Handle;

pub struct Tester<'a> {
    /// For components, and for the inputs that a test asks to have read.
    pub resources: &'a dyn Resources,
    pub runtime: &'a Handle,
}

pub type Log = Arc<dyn Fn(Level, &str) + Send + Sync>;
