//! Table sources and lookups for SQLite. This is the only crate that knows sqlx.

mod changes;
mod database;
mod lookup;
mod source;
mod values;

pub use lookup::lookup;
pub use source::source;
