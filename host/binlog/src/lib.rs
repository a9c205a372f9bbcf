//! Reads the changes to one MySQL or MariaDB table from the binary log. This is the only crate that knows mysql_async.

mod column;
mod connect;
mod datum;
#[cfg(test)]
mod fuzz;
mod reader;

pub use column::Column;
pub use datum::{Datum, Moment, write_object};
pub use reader::{Commit, Image, Layout, LogIsGone, Position, Reader};
