//! Runs a function under plain `cargo test`, with no WebAssembly and no server.
//!
//! State, timers, windows and errors behave as in a job, because the code that handles them is the host's own.
//!
//! ```
//! use penstock_sdk::prelude::*;
//! use penstock_test::{Testable, json};
//!
//! #[derive(Record)]
//! struct Click {
//!     user: String,
//! }
//!
//! #[derive(Function)]
//! struct GoneQuiet {
//!     due: ValueState<i64>,
//! }
//!
//! impl KeyedProcessFunction for GoneQuiet {
//!     type Key = String;
//!     type Input = Click;
//!     type Output = String;
//!
//!     fn process_element(&self, _: Click, cx: &mut KeyedContext<String, String>) -> Result<()> {
//!         if let Some(due) = self.due.get(cx) {
//!             cx.delete_processing_time_timer(due);
//!         }
//!         let due = cx.processing_time() + 1000;
//!         self.due.set(cx, &due);
//!         cx.register_processing_time_timer(due);
//!         Ok(())
//!     }
//!
//!     fn on_timer(&self, _: Timer, cx: &mut KeyedContext<String, String>) -> Result<()> {
//!         cx.emit(cx.key());
//!         Ok(())
//!     }
//! }
//!
//! let mut test = GoneQuiet::test().key_by("user").start();
//! test.push(Click { user: "u1".into() }).push(json!({"user": "u2"}));
//! test.advance_clock(600).push(json!({"user": "u2"}));
//! assert_eq!(test.state("u2", "due"), 1600);
//! assert_eq!(test.advance_clock(1000).output(), ["u1"]);
//! ```
#![warn(missing_docs)]

#[path = "../../../host/wasm/src/describe.rs"]
mod describe;
#[path = "../../../host/wasm/src/effects.rs"]
mod effects;
mod harness;
mod input;
mod native;
mod orders;
mod setup;

pub use harness::Harness;
pub use input::Input;
pub use orders::OrderMatters;
use penstock_sdk::__private::bindings;
pub use serde_json::{Value, json};
pub use setup::{Setup, Testable};
