//! The type model and row encoding that the host and its guests share. `wit/function.wit` specifies both.

mod check;
mod reader;
mod types;
pub mod wire;
mod writer;

pub use reader::{Malformed, Reader, is_same};
pub use types::{Field, Int, Type};
pub use writer::{Write, overwrite, owned};
