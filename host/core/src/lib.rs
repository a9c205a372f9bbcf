//! The records, plans and traits through which the host's crates meet. Nothing here uses a heavy library.

pub mod batch;
pub mod cells;
pub mod connector;
pub mod credit;
pub mod fence;
pub mod function;
#[cfg(test)]
mod fuzz;
pub mod keys;
pub mod layout;
pub mod limits;
pub mod memory;
pub mod metrics;
pub mod news;
pub mod order;
pub mod plan;
pub mod recovery;
pub mod schema;
pub mod secrets;
pub mod tenure;
pub mod text;
pub mod time;
pub mod traffic;
