//! Functions that know their key and can set timers.

use penstock_row::wire::EventKind;

use super::kind::{Ports, kind, on_timer, open, timer};
use crate::record::decode;
use crate::{Emit, Function, KeyedContext, Record, Result};

/// Handles a keyed stream, with state and timers.
pub trait KeyedProcessFunction: Function {
    /// The type of the `key_by` field, or a tuple for several fields.
    type Key: Record;
    /// The fields to read from each element.
    type Input: Record;
    /// What the function emits.
    type Output: Emit;
    open!();
    /// Handles an element.
    fn process_element(&self, input: Self::Input, cx: &mut KeyedContext<Self::Key, Self::Output>) -> Result<()>;
    on_timer!();
}

kind!(
    KeyedProcessFunction as KeyedProcess,
    Ports::new::<F::Input, F::Output>().keyed::<F::Key>(),
    |function, event, call| match event.kind {
        EventKind::First => function.process_element(decode(event.row), &mut KeyedContext::new(call)),
        _ => function.on_timer(timer(event), &mut KeyedContext::new(call)),
    }
);

/// Handles two keyed streams that share state and timers. Either side may come first.
pub trait KeyedCoProcessFunction: Function {
    /// The type of the `key_by` field, or a tuple for several fields.
    type Key: Record;
    /// The elements of `input`.
    type Input1: Record;
    /// The elements of `second_input`.
    type Input2: Record;
    /// What the function emits.
    type Output: Emit;
    open!();
    /// Handles an element of `input`.
    fn process_element1(&self, input: Self::Input1, cx: &mut KeyedContext<Self::Key, Self::Output>) -> Result<()>;
    /// Handles an element of `second_input`.
    fn process_element2(&self, input: Self::Input2, cx: &mut KeyedContext<Self::Key, Self::Output>) -> Result<()>;
    on_timer!();
}

kind!(
    KeyedCoProcessFunction as KeyedCoProcess,
    Ports::new::<F::Input1, F::Output>().second::<F::Input2>().keyed::<F::Key>(),
    |function, event, call| match event.kind {
        EventKind::First => function.process_element1(decode(event.row), &mut KeyedContext::new(call)),
        EventKind::Second => function.process_element2(decode(event.row), &mut KeyedContext::new(call)),
        _ => function.on_timer(timer(event), &mut KeyedContext::new(call)),
    }
);
