//! The process of one job: its connectors and components, and its end of the line to a server.

mod follower;
mod host;
mod inbox;
mod pages;
mod planning;
mod reports;
mod resources;
mod served;
mod session;

pub use host::{Host, machine_memory};
pub use pages::use_small_pages;
pub use resources::{Aim, Resources};
pub use served::serve_order;
