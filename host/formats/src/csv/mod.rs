mod cells;
pub mod header;
pub mod read;
pub mod write;
