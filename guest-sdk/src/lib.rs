//! Write Penstock functions in Rust: plain types, and one method for each element.
//!
//! ```
//! use penstock_sdk::prelude::*;
//!
//! #[derive(Record)]
//! struct Payment {
//!     cents: u64,
//! }
//!
//! #[derive(Function)]
//! struct Overspend {
//!     #[param(default = 10_000)]
//!     limit: u64,
//!     #[state(ttl = "24h")]
//!     spent: ValueState<u64>,
//! }
//!
//! impl KeyedProcessFunction for Overspend {
//!     type Key = String;
//!     type Input = Payment;
//!     type Output = String;
//!
//!     fn process_element(&self, payment: Payment, cx: &mut KeyedContext<String, String>) -> Result<()> {
//!         let spent = self.spent.get(cx).unwrap_or(0) + payment.cents;
//!         self.spent.set(cx, &spent);
//!         if spent > self.limit {
//!             cx.emit(format!("{} has spent {spent}", cx.key()));
//!         }
//!         Ok(())
//!     }
//! }
//!
//! export!(Overspend);
//! # fn main() {}
//! ```
#![warn(missing_docs)]

#[cfg(target_arch = "wasm32")]
#[allow(missing_docs)]
mod allocator;
mod bindings;
mod call;
#[allow(missing_docs)]
mod component;
mod context;
#[allow(missing_docs)]
mod declare;
mod emit;
mod functions;
mod handles;
#[allow(missing_docs)]
mod host;
#[allow(missing_docs)]
mod log;
mod record;
mod slots;

pub use anyhow::{Error, Result, anyhow, bail, ensure};
pub use context::{BroadcastContext, Context, KeyedContext, Scope, Subtask, TimeDomain, Timer};
pub use declare::Function;
pub use emit::{Emit, Keyed, Timed, Unchanged};
pub use functions::traits::*;
pub use handles::{BroadcastState, Counter, ListState, MapState, SideOutput, ValueState};
pub use penstock_sdk_derive::{Function, Record};
pub use record::{Bytes, Json, Record, Timestamp};

/// Everything that a function's author needs.
pub mod prelude {
    pub use crate::functions::traits::*;
    pub use crate::{
        BroadcastContext, BroadcastState, Bytes, Context, Counter, Function, Json, Keyed, KeyedContext, ListState,
        MapState, Record, Result, Scope, SideOutput, Subtask, TimeDomain, Timed, Timer, Timestamp, Unchanged,
        ValueState, anyhow, bail, debug, ensure, error, export, info, warn,
    };
}

/// What the macros expand to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::component::{Component, Entry, Functions, Opened};
    pub use crate::declare::{Declared, Handle, field, nested};
    pub use crate::functions::Kind;
    pub use crate::host::Level;
    pub use crate::log::log;
    pub use crate::record::{Row, decode};
    pub use penstock_row::{Field, Type, Write};

    #[cfg(target_arch = "wasm32")]
    pub use crate::allocator::Allocator;
    #[cfg(not(target_arch = "wasm32"))]
    pub use crate::host::{HOST, Host};
    pub mod bindings {
        pub use crate::bindings::*;
    }
}
