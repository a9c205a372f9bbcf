//! Functions of one element at a time. They can use keyed state where their operator has a `key_by`.

use penstock_row::wire::EventKind;

use super::kind::{Ports, kind, open};
use crate::record::decode;
use crate::{Context, Emit, Function, Record, Result, Unchanged};

/// Turns each element into one record.
pub trait MapFunction: Function {
    /// The fields to read from each element.
    type Input: Record;
    /// What the function emits.
    type Output: Emit;
    open!();
    /// Returns the element's replacement.
    fn map(&self, input: Self::Input, cx: &mut Context<Self::Output>) -> Result<Self::Output>;
}

kind!(MapFunction as Map, Ports::new::<F::Input, F::Output>(), |function, event, call| {
    let cx = &mut Context::new(call);
    function.map(decode(event.row), cx).map(|output| cx.emit(output))
});

/// Keeps some elements, each exactly as it came.
pub trait FilterFunction: Function {
    /// The fields to read from each element.
    type Input: Record;
    open!();
    /// Returns whether to keep the element.
    fn filter(&self, input: Self::Input, cx: &mut Context<Unchanged>) -> Result<bool>;
}

kind!(FilterFunction as Filter, Ports::new::<F::Input, Unchanged>(), |function, event, call| {
    let cx = &mut Context::new(call);
    if function.filter(decode(event.row), cx)? {
        cx.emit(Unchanged);
    }
    Ok(())
});

/// Turns each element into any number of records.
pub trait FlatMapFunction: Function {
    /// The fields to read from each element.
    type Input: Record;
    /// What the function emits.
    type Output: Emit;
    open!();
    /// Emits the element's replacements.
    fn flat_map(&self, input: Self::Input, cx: &mut Context<Self::Output>) -> Result<()>;
}

kind!(FlatMapFunction as FlatMap, Ports::new::<F::Input, F::Output>(), |function, event, call| {
    function.flat_map(decode(event.row), &mut Context::new(call))
});

/// Turns each element of two streams into one record.
pub trait CoMapFunction: Function {
    /// The elements of `input`.
    type Input1: Record;
    /// The elements of `second_input`.
    type Input2: Record;
    /// What the function emits.
    type Output: Emit;
    open!();
    /// Returns the replacement for an element of `input`.
    fn map1(&self, input: Self::Input1, cx: &mut Context<Self::Output>) -> Result<Self::Output>;
    /// Returns the replacement for an element of `second_input`.
    fn map2(&self, input: Self::Input2, cx: &mut Context<Self::Output>) -> Result<Self::Output>;
}

kind!(CoMapFunction as CoMap, Ports::new::<F::Input1, F::Output>().second::<F::Input2>(), |function, event, call| {
    let cx = &mut Context::new(call);
    let output = match event.kind {
        EventKind::First => function.map1(decode(event.row), cx),
        _ => function.map2(decode(event.row), cx),
    };
    output.map(|output| cx.emit(output))
});

/// Turns each element of two streams into any number of records.
pub trait CoFlatMapFunction: Function {
    /// The elements of `input`.
    type Input1: Record;
    /// The elements of `second_input`.
    type Input2: Record;
    /// What the function emits.
    type Output: Emit;
    open!();
    /// Handles an element of `input`.
    fn flat_map1(&self, input: Self::Input1, cx: &mut Context<Self::Output>) -> Result<()>;
    /// Handles an element of `second_input`.
    fn flat_map2(&self, input: Self::Input2, cx: &mut Context<Self::Output>) -> Result<()>;
}

kind!(
    CoFlatMapFunction as CoFlatMap,
    Ports::new::<F::Input1, F::Output>().second::<F::Input2>(),
    |function, event, call| match event.kind {
        EventKind::First => function.flat_map1(decode(event.row), &mut Context::new(call)),
        _ => function.flat_map2(decode(event.row), &mut Context::new(call)),
    }
);
