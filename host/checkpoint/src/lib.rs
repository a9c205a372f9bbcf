//! Checkpoints and savepoints, in a folder or on S3. This is the only crate that knows object_store.
//!
//! A checkpoint is a manifest and the sorted runs of cells that it lists. `docs/architecture.md` has the format.

mod compaction;
mod components;
mod fit;
#[cfg(test)]
mod fuzz;
mod hold;
mod inspect;
mod keyed;
mod lock;
mod manifest;
mod merge;
mod place;
mod restore;
mod run;
mod savepoint;
mod settle;
mod snapshot;
mod store;

pub use components::ComponentFiles;
pub use hold::shut_out;
pub use inspect::{describe, each_entry, latest};
pub use keyed::{broadcast_entries, key_state};
pub use place::Place;
pub use restore::Restore;
pub use savepoint::{delete_savepoint, delete_state, savepoints, take_savepoint};
pub use store::{Resume, Store};
