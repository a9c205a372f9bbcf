pub mod lines;
mod plain;
pub mod read;
pub mod template;
pub mod write;
