//! The rules of keyed and broadcast state, timers, watermarks and windows, for one subtask of one operator.

mod access;
mod cold;
mod collections;
mod converter;
mod entry;
mod evolution;
#[cfg(test)]
mod fuzz;
mod keyed;
mod kinds;
mod partitions;
mod reshape;
mod saving;
pub mod shown;
mod state;
mod timers;
mod waking;
mod watermarks;
mod windows;

pub use converter::Converter;
pub use evolution::{evolve, is_crowded};
pub use keyed::{KeyId, KeyedStore};
pub use partitions::Partitions;
pub use reshape::same_shape;
pub use state::State;
pub use timers::{Timer, Timers};
pub use watermarks::{LaneRole, Mark, Progress, Tracker};
pub use windows::{WindowOp, Windows};
