//! What Penstock's server, its jobs' processes and its clients say to each other.

mod fault;
pub mod line;
pub mod messages;
pub mod rates;
pub mod requests;
mod resident;
pub mod stats;
pub mod views;

pub use fault::{Fault, Kind, Outcome};
pub use resident::resident_bytes;
