//! Connections between the nodes of a cluster. Each looks like a local socket to its users, and ends when its other node
//! falls silent. This is the only crate that knows how they are secured.

#[cfg(test)]
mod fuzz;
mod identity;
mod mesh;
mod tunnel;

pub use identity::Identity;
pub use mesh::Mesh;
