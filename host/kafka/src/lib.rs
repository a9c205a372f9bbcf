//! The Kafka source and sink. This is the only crate that knows rdkafka.

mod batch;
mod cluster;
mod fetched;
#[cfg(test)]
mod fuzz;
mod messages;
mod offsets;
mod partitioner;
mod producer;
mod reader;
mod sink;
mod source;

pub use sink::sink;
pub use source::source;
