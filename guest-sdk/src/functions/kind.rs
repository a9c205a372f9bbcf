use penstock_row::wire::{Event, EventKind};

use crate::bindings::penstock::function::types::{Output, Role, Schema};
use crate::call::Call;
use crate::declare::{Declared, schema};
use crate::{Emit, Function, Record, Result, Subtask, TimeDomain, Timer};

/// The one mechanism under every kind of function. `Marker` lets each kind have a blanket implementation.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a function of any kind",
    note = "implement one of the function traits for it, such as `MapFunction` or `KeyedProcessFunction`"
)]
#[doc(hidden)]
pub trait Kind<Marker>: Function {
    fn ports() -> Ports;
    /// Declares state that the kind itself needs, ahead of the author's.
    fn declare_own(_declared: &mut Declared) {}
    fn start(&mut self, subtask: Subtask) -> Result<()>;
    fn handle(&self, event: &Event<'_>, call: &mut Call) -> Result<()>;
}

pub struct Ports {
    pub role: Role,
    pub input: Schema,
    pub second_input: Option<Schema>,
    pub broadcast_input: Option<Schema>,
    pub key: Option<Schema>,
    pub output: Output,
    pub queries: Option<Output>,
}

impl Ports {
    pub fn new<I: Record, O: Emit>() -> Ports {
        Ports {
            role: Role::Process,
            input: schema::<I>(),
            second_input: None,
            broadcast_input: None,
            key: None,
            output: O::describe(),
            queries: None,
        }
    }

    pub fn second<T: Record>(self) -> Ports {
        Ports { second_input: Some(schema::<T>()), ..self }
    }

    pub fn broadcast<T: Record>(self) -> Ports {
        Ports { broadcast_input: Some(schema::<T>()), ..self }
    }

    pub fn keyed<K: Record>(self) -> Ports {
        Ports { key: Some(schema::<K>()), ..self }
    }
}

pub fn timer(event: &Event<'_>) -> Timer {
    let domain = if event.kind == EventKind::EventTimer { TimeDomain::Event } else { TimeDomain::Processing };
    Timer { time: event.time, domain }
}

/// The `open` method that every kind offers.
macro_rules! open {
    () => {
        /// Called before the first element, to check parameters and prepare `#[local]` fields. The host may start a
        /// fresh instance, and so call this again, at any time.
        fn open(&mut self, _subtask: $crate::Subtask) -> $crate::Result<()> {
            Ok(())
        }
    };
}

/// The `on_timer` method that every keyed kind offers.
macro_rules! on_timer {
    () => {
        /// Called when one of the key's timers is due.
        fn on_timer(
            &self,
            _timer: $crate::Timer,
            _cx: &mut $crate::KeyedContext<Self::Key, Self::Output>,
        ) -> $crate::Result<()> {
            $crate::bail!("the function set a timer, but has no `on_timer`")
        }
    };
}

/// Implements [`Kind`] for all functions of an author's trait.
macro_rules! kind {
    ($trait:ident as $marker:ident, $ports:expr, |$this:ident, $event:ident, $call:ident| $handle:expr $(, $more:item)?) => {
        pub struct $marker;

        impl<F: $trait> $crate::functions::Kind<$marker> for F {
            fn ports() -> $crate::functions::kind::Ports {
                $ports
            }

            fn start(&mut self, subtask: $crate::Subtask) -> $crate::Result<()> {
                self.open(subtask)
            }

            #[inline(always)]
            fn handle(&self, $event: &penstock_row::wire::Event<'_>, $call: &mut $crate::call::Call) -> $crate::Result<()> {
                let $this = self;
                $handle
            }

            $($more)?
        }
    };
}

pub(super) use {kind, on_timer, open};
