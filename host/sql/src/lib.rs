//! Sources, lookups and sinks for SQL databases, and a server's catalog. This is the only crate that knows sqlx.

mod capturable;
mod capture;
pub mod catalog;
mod changes;
mod connection;
mod database;
mod lookup;
mod merge;
mod poll;
mod pool;
mod postgres;
mod rows;
mod sink;
mod source;
mod statements;
mod values;

pub use lookup::lookup;
pub use sink::sink;
pub use source::source;
