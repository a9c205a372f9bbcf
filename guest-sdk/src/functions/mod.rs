//! The kinds of function. Each is a trait for authors, and a [`Kind`] that turns the host's events into its methods.

mod aggregate;
mod broadcast;
mod keyed;
mod kind;
mod lookup;
mod transform;

pub use kind::Kind;

pub mod traits {
    pub use super::aggregate::{AggregateFunction, Window};
    pub use super::broadcast::{BroadcastProcessFunction, Change, KeyedBroadcastProcessFunction};
    pub use super::keyed::{KeyedCoProcessFunction, KeyedProcessFunction};
    pub use super::lookup::{AsyncFunction, LookupError};
    pub use super::transform::{CoFlatMapFunction, CoMapFunction, FilterFunction, FlatMapFunction, MapFunction};
}
