//! What makes a server one node of a cluster. Each job is *held* by one node, which treats it as a lone server would, and
//! seats followers for it on the others.

mod bars;
mod calls;
mod crew;
mod custody;
mod membership;
mod roster;
mod routing;

pub(crate) use bars::Bars;
pub(crate) use crew::{Recruits, Seats};
pub use membership::ClusterSettings;
pub(crate) use membership::{BEAT, Cluster};
pub use routing::Route;
