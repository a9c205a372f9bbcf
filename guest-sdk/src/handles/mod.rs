//! The fields through which a function reaches what the host holds for it.

mod broadcast;
mod keyed;
mod outputs;

pub use broadcast::BroadcastState;
pub use keyed::{ListState, MapState, ValueState};
pub use outputs::{Counter, SideOutput};
