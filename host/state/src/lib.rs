//! The rules of keyed and broadcast state, timers, watermarks and windows, for one subtask of one operator.

mod access;
mod cold;
mod collections;
mod entry;
mod keyed;
mod saving;
mod state;
mod timers;
mod watermarks;
mod windows;

pub use keyed::{KeyId, KeyedStore};
pub use state::State;
pub use timers::{Timer, Timers};
pub use watermarks::{LaneRole, Mark, Progress, Tracker};
pub use windows::{WindowOp, Windows};
