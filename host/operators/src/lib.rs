//! What one subtask does with the records of one tick. Nothing here knows how subtasks are scheduled or connected.

mod agenda;
mod aggregate;
mod by_encoding;
mod context;
mod emit;
mod failure;
mod intake;
mod lines;
mod lookup;
mod operator;
mod pace;
mod parcel;
mod pool;
mod process;
mod runner;
mod source;
mod step;

pub use context::{JobContext, Log, Moment};
pub use failure::Failure;
pub use intake::{Intake, Taken};
pub use lines::{LineEncoder, Lines};
pub use operator::{Operator, Produced};
pub use parcel::{Element, Parcel};
pub use source::ChunkSplitter;
