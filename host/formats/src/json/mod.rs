pub mod lines;
pub mod read;
pub mod template;
pub mod write;
