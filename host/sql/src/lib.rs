//! Table sources and lookups for SQLite, and a server's catalog. This is the only crate that knows sqlx.

pub mod catalog;
mod changes;
mod database;
mod lookup;
mod source;
mod values;

pub use lookup::lookup;
pub use source::source;
