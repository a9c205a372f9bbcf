//! What one subtask does with the records of one tick. Nothing here knows how subtasks are scheduled or connected.

mod agenda;
mod aggregate;
mod by_encoding;
mod context;
mod emit;
mod failure;
mod fork;
#[cfg(test)]
mod fuzz;
mod hot_key;
mod intake;
mod lines;
mod load;
mod lookup;
mod operator;
mod pace;
mod packed;
mod parcel;
mod pending;
mod process;
mod requests;
mod reread;
mod runner;
mod saving;
mod source;
mod specimens;
mod step;
mod taps;
mod twins;

pub use context::{JobContext, Log, Moment, OnAnswer, Surroundings};
pub use failure::{Failure, Reject, dead_letters, first_failure, one_for_each_record};
pub use fork::{Copied, Fork};
pub use hot_key::hot_key;
pub use intake::{Intake, Taken};
pub use lines::{LineEncoder, Lines};
pub use load::Load;
pub use operator::{Operator, Produced};
pub use packed::{PackedLines, PackedParcel};
pub use parcel::{Element, Parcel};
pub use requests::{Answer, OpenRequests, Requests, RowReader};
pub use saving::Saved;
pub use source::ChunkSplitter;
pub use specimens::Specimens;
pub use taps::{Hear, Taps};
pub use twins::{Comparison, Example, Forked, Twins};
