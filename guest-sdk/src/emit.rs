//! What a function can emit.

use penstock_row::Write;

use crate::Record;
use crate::bindings::penstock::function::types::Output;
use crate::declare::schema;

/// The type of an output: any [`Record`], [`Unchanged`], or either within [`Keyed`] and [`Timed`].
#[diagnostic::on_unimplemented(note = "add `#[derive(Record)]` to `{Self}`")]
pub trait Emit {
    #[doc(hidden)]
    fn describe() -> Output;
    #[doc(hidden)]
    #[inline]
    fn write_time(&self, _out: &mut Vec<u8>) {}
    #[doc(hidden)]
    fn write_rest(&self, out: &mut Vec<u8>);
}

/// The record being processed, exactly as it came: with its own bytes, and the fields that the function never read.
#[derive(Clone, Copy, Debug)]
pub struct Unchanged;

/// A record with its key. The next operator needs no `key_by`.
#[derive(Clone, Debug)]
pub struct Keyed<K, T> {
    /// The key.
    pub key: K,
    /// The record, which may be [`Unchanged`] or [`Timed`].
    pub value: T,
}

/// A record with its event time. Watermarks follow from these times and the operator's `disorder`.
#[derive(Clone, Debug)]
pub struct Timed<T> {
    /// Milliseconds since the epoch.
    pub time: i64,
    /// The record, which may be [`Unchanged`] or [`Keyed`].
    pub value: T,
}

impl<T: Record> Emit for T {
    fn describe() -> Output {
        Output { value: Some(schema::<T>()), ..Unchanged::describe() }
    }

    #[inline]
    fn write_rest(&self, out: &mut Vec<u8>) {
        self.write(out);
    }
}

impl Emit for Unchanged {
    fn describe() -> Output {
        Output { name: String::new(), value: None, key: None, timed: false }
    }

    #[inline]
    fn write_rest(&self, _out: &mut Vec<u8>) {}
}

impl<K: Record, T: Emit> Emit for Keyed<K, T> {
    fn describe() -> Output {
        let inner = T::describe();
        assert!(inner.key.is_none(), "an output has one key: `Keyed` cannot hold another `Keyed`");
        Output { key: Some(schema::<K>()), ..inner }
    }

    #[inline]
    fn write_time(&self, out: &mut Vec<u8>) {
        self.value.write_time(out);
    }

    #[inline]
    fn write_rest(&self, out: &mut Vec<u8>) {
        self.key.write(out);
        self.value.write_rest(out);
    }
}

impl<T: Emit> Emit for Timed<T> {
    fn describe() -> Output {
        Output { timed: true, ..T::describe() }
    }

    #[inline]
    fn write_time(&self, out: &mut Vec<u8>) {
        out.put_i64(self.time);
    }

    #[inline]
    fn write_rest(&self, out: &mut Vec<u8>) {
        self.value.write_rest(out);
    }
}
