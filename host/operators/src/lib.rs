//! What one subtask does with the records of one tick. Nothing here knows how subtasks are scheduled or connected.

mod agenda;
mod aggregate;
mod by_encoding;
mod context;
mod emit;
mod failure;
mod hot_key;
mod intake;
mod lines;
mod load;
mod lookup;
mod operator;
mod pace;
mod parcel;
mod pending;
mod pool;
mod process;
mod runner;
mod saving;
mod source;
mod step;

pub use context::{JobContext, Log, Moment, Surroundings};
pub use failure::{Failure, Reject, dead_letters, first_failure};
pub use intake::{Intake, Taken};
pub use lines::{LineEncoder, Lines};
pub use load::Load;
pub use operator::{Operator, Produced};
pub use parcel::{Element, Parcel};
pub use saving::Saved;
pub use source::ChunkSplitter;
