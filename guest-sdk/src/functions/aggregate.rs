//! Functions over windows.

use penstock_row::Reader;
use penstock_row::wire::{Event, EventKind};

use super::kind::{Ports, kind, open};
use crate::bindings::penstock::function::types::Role;
use crate::call::Call;
use crate::declare::{Declared, Handle};
use crate::record::{decode, trusted};
use crate::{Context, Emit, Function, Record, Result, ValueState};

/// One key's window. Times are milliseconds since the epoch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window<K> {
    /// The key.
    pub key: K,
    /// The first instant in the window.
    pub start: i64,
    /// The first instant after it.
    pub end: i64,
}

/// Folds each window's elements into an accumulator as they arrive. The job file says which windows.
pub trait AggregateFunction: Function {
    /// The type of the `key_by` field, or a tuple for several fields.
    type Key: Record;
    /// The fields to read from each element.
    type Input: Record;
    /// What is kept for each open window. It starts as its default.
    type Accumulator: Record + Default;
    /// What the function emits.
    type Output: Emit;
    open!();
    /// Adds an element to a window.
    fn add(&self, accumulator: &mut Self::Accumulator, input: Self::Input) -> Result<()>;
    /// Adds a later session to an earlier one, when an element joins the two.
    fn merge(&self, accumulator: &mut Self::Accumulator, other: Self::Accumulator) -> Result<()>;
    /// Emits a window's result: when it closes, and again for each element within the allowed lateness.
    fn result(
        &self,
        window: Window<Self::Key>,
        accumulator: Self::Accumulator,
        cx: &mut Context<Self::Output>,
    ) -> Result<()>;
}

#[inline(always)]
fn accumulator_at<A: Record + Default>(call: &Call, slot: u32) -> A {
    call.slots.get(slot, 0).map(decode).unwrap_or_default()
}

#[inline(always)]
fn handle<F: AggregateFunction>(function: &F, event: &Event<'_>, call: &mut Call) -> Result<()> {
    let mut accumulator = accumulator_at(call, event.slot);
    match event.kind {
        EventKind::First => function.add(&mut accumulator, decode(event.row))?,
        EventKind::Merge => {
            function.merge(&mut accumulator, accumulator_at(call, trusted(Reader(event.extra).u32())))?
        }
        // All of its elements have failed.
        _ if call.slots.get(event.slot, 0).is_none() => return Ok(()),
        _ => {
            let (start, end) = decode(event.extra);
            let window = Window { key: decode(call.slots.key(event.slot)), start, end };
            return function.result(window, accumulator, &mut Context::new(call));
        }
    }
    call.slots.set(event.slot, 0, &accumulator);
    Ok(())
}

kind!(
    AggregateFunction as Aggregate,
    Ports { role: Role::Aggregate, ..Ports::new::<F::Input, F::Output>().keyed::<F::Key>() },
    |function, event, call| handle(function, event, call),
    fn declare_own(declared: &mut Declared) {
        ValueState::<F::Accumulator>::declare(declared, "accumulator", None);
    }
);
