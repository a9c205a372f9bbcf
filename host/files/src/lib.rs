//! Sources and sinks for files, folders, globs and the standard streams.

mod claim;
mod file_sink;
mod folder_sink;
mod input;
mod lineage;
mod location;
mod position;
mod sequence;
mod sink;
mod source;
mod staging;
mod tracked;

pub use sink::sink;
pub use source::source;
