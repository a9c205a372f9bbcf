//! Sources and sinks for files, folders, globs and the standard streams.

mod folder_sink;
mod input;
mod location;
mod sink;
mod source;

pub use sink::sink;
pub use source::source;
