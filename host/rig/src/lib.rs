//! Runs a plan on the caller's thread, with a clock that the caller moves. The operators are those that real jobs run.

mod desk;
mod flow;
mod memory;
mod rig;
mod standins;

pub use desk::Outcome;
pub use flow::Letter;
pub use memory::Stored;
pub use rig::Rig;
pub use standins::{Planned, plan};
