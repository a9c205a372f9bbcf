//! What passes between a job's leader and its followers, beside timely's own traffic.
//!
//! A follower gets every tick, and gives back what its workers would have left in the leader's memory.

mod attend;
mod follow;
mod followers;
mod line;
mod messages;
mod report;

pub use follow::{Following, follow};
pub use followers::Followers;
