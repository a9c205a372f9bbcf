//! The kinds of function. Each is a trait for authors, and a [`Kind`] that turns the host's events into its methods.

mod aggregate;
mod broadcast;
mod keyed;
mod kind;
mod lookup;
mod transform;

pub use aggregate::{AggregateFunction, Window};
pub use broadcast::{BroadcastProcessFunction, Change, KeyedBroadcastProcessFunction};
pub use keyed::{KeyedCoProcessFunction, KeyedProcessFunction};
pub(crate) use kind::Kind;
pub use lookup::{AsyncFunction, LookupError};
pub use transform::{CoFlatMapFunction, CoMapFunction, FilterFunction, FlatMapFunction, MapFunction};
