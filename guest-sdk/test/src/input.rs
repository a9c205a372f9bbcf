//! What a test can give as an element, key, parameter or row.

use anyhow::Result;
use penstock_sdk::Record;
use penstock_state::shown::as_json;
use serde_json::Value;

/// A [`json!`](crate::json) value, a `&str`, or any [`Record`]. `Marker` is inferred.
///
/// An element must have the `key_by` and `event_time` fields, so use JSON where the function's own type lacks them.
pub trait Input<Marker> {
    #[doc(hidden)]
    fn into_json(self) -> Value;
}

impl Input<Value> for Value {
    fn into_json(self) -> Value {
        self
    }
}

impl Input<Value> for &str {
    fn into_json(self) -> Value {
        self.into()
    }
}

impl<T: Record> Input<()> for T {
    #[track_caller]
    fn into_json(self) -> Value {
        let mut row = Vec::new();
        self.write(&mut row);
        passed(as_json(&row, &T::schema()))
    }
}

/// Fails the test, at the line that called the kit.
#[track_caller]
pub fn passed<T>(outcome: Result<T>) -> T {
    match outcome {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}
