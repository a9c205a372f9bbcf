//! Functions that join a stream with tables or streams that every subtask sees.

use penstock_row::wire::{Event, EventKind, change};

use super::kind::{Ports, kind, on_timer, open, timer};
use crate::record::decode;
use crate::{BroadcastContext, Context, Emit, Function, KeyedContext, Record, Result, bail};

/// A change to a broadcast table. The rows of a snapshot, and the records of a plain stream, are inserts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change<T> {
    /// A new row.
    Insert(T),
    /// A row that has changed.
    Update {
        /// The row as it was, where the source knows it.
        old: Option<T>,
        /// The row as it is now.
        new: T,
    },
    /// A row that is gone.
    Delete(T),
}

impl<T> Change<T> {
    /// The row as it is now or, for a delete, as it last was.
    pub fn row(&self) -> &T {
        match self {
            Change::Insert(row) | Change::Update { new: row, .. } | Change::Delete(row) => row,
        }
    }
}

fn change<T: Record>(event: &Event<'_>) -> Change<T> {
    let row = decode(event.row);
    match event.extra {
        [change::UPDATE] => Change::Update { old: None, new: row },
        [change::UPDATE, old @ ..] => Change::Update { old: Some(decode(old)), new: row },
        [change::DELETE] => Change::Delete(row),
        _ => Change::Insert(row),
    }
}

/// Handles a stream with the help of broadcast state. By default, no element comes before the tables have loaded.
pub trait BroadcastProcessFunction: Function {
    /// The fields to read from each element.
    type Input: Record;
    /// The rows of `broadcast`. For tables of different types, an enum with a case for each.
    type Broadcast: Record;
    /// What the function emits.
    type Output: Emit;
    open!();
    /// Handles an element.
    fn process_element(&self, input: Self::Input, cx: &mut Context<Self::Output>) -> Result<()>;
    /// Handles a change to a broadcast input.
    fn process_broadcast_element(
        &self,
        change: Change<Self::Broadcast>,
        cx: &mut BroadcastContext<Self::Output>,
    ) -> Result<()>;
}

kind!(
    BroadcastProcessFunction as BroadcastProcess,
    Ports::new::<F::Input, F::Output>().broadcast::<F::Broadcast>(),
    |function, event, call| match event.kind {
        EventKind::First => function.process_element(decode(event.row), &mut Context::new(call)),
        EventKind::Broadcast => function.process_broadcast_element(change(event), &mut BroadcastContext::new(call)),
        _ => bail!("only a `KeyedBroadcastProcessFunction` can visit keys"),
    }
);

/// Handles a keyed stream with state, timers and broadcast state. By default, no element comes before the tables have
/// loaded.
pub trait KeyedBroadcastProcessFunction: Function {
    /// The type of the `key_by` field, or a tuple for several fields.
    type Key: Record;
    /// The fields to read from each element.
    type Input: Record;
    /// The rows of `broadcast`. For tables of different types, an enum with a case for each.
    type Broadcast: Record;
    /// What the function emits.
    type Output: Emit;
    open!();
    /// Handles an element.
    fn process_element(&self, input: Self::Input, cx: &mut KeyedContext<Self::Key, Self::Output>) -> Result<()>;
    /// Handles a change to a broadcast input.
    fn process_broadcast_element(
        &self,
        change: Change<Self::Broadcast>,
        cx: &mut BroadcastContext<Self::Output>,
    ) -> Result<()>;
    /// Called for each key after a change that called [`BroadcastContext::visit_keys`].
    fn visit_key(
        &self,
        _change: Change<Self::Broadcast>,
        _cx: &mut KeyedContext<Self::Key, Self::Output>,
    ) -> Result<()> {
        bail!("the function asked to visit its keys, but has no `visit_key`")
    }
    on_timer!();
}

kind!(
    KeyedBroadcastProcessFunction as KeyedBroadcastProcess,
    Ports::new::<F::Input, F::Output>().broadcast::<F::Broadcast>().keyed::<F::Key>(),
    |function, event, call| match event.kind {
        EventKind::First => function.process_element(decode(event.row), &mut KeyedContext::new(call)),
        EventKind::Broadcast => function.process_broadcast_element(change(event), &mut BroadcastContext::new(call)),
        EventKind::Visit => function.visit_key(change(event), &mut KeyedContext::new(call)),
        _ => function.on_timer(timer(event), &mut KeyedContext::new(call)),
    }
);
