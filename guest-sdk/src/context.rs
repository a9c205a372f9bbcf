//! What a function can see and do while it handles one element.

use std::marker::PhantomData;

use penstock_row::wire::NO_TIME;

use crate::call::Call;
use crate::record::decode;
use crate::{Emit, Record};

/// Which parallel copy of an operator is running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Subtask {
    /// From 0.
    pub index: u32,
    /// The job's parallelism.
    pub count: u32,
}

/// The clock that a timer follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeDomain {
    /// The watermark.
    Event,
    /// The wall clock.
    Processing,
}

/// A timer that has come due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    /// The instant that it was set for, in milliseconds since the epoch.
    pub time: i64,
    /// The clock that it followed.
    pub domain: TimeDomain,
}

/// What every context offers.
pub trait Scope {
    #[doc(hidden)]
    fn call(&self) -> &Call;
    #[doc(hidden)]
    fn call_mut(&mut self) -> &mut Call;

    /// The subtask that is handling this element.
    #[inline]
    fn subtask(&self) -> Subtask {
        self.call().subtask
    }

    /// The element's event time in milliseconds since the epoch, if its stream has one.
    #[inline]
    fn timestamp(&self) -> Option<i64> {
        Some(self.call().time).filter(|time| *time != NO_TIME)
    }

    /// The wall clock, in milliseconds since the epoch.
    #[inline]
    fn processing_time(&self) -> i64 {
        self.call().now
    }
}

/// A context in which keyed state can be used.
#[diagnostic::on_unimplemented(
    message = "keyed state cannot be used here, where there is no key",
    note = "from the broadcast side, call `cx.visit_keys()` and implement `visit_key`"
)]
pub trait ElementScope: Scope {}

/// The context of an element, in a function that emits `O`.
pub struct Context<'a, O>(&'a mut Call, PhantomData<O>);

/// The context of an element or timer with a key of type `K`, in a function that emits `O`.
pub struct KeyedContext<'a, K, O>(&'a mut Call, PhantomData<(K, O)>);

/// The context of a broadcast change, and the only one in which broadcast state can be written.
///
/// Every subtask handles every change, but what it emits and counts is taken from one of them, so it appears once.
pub struct BroadcastContext<'a, O>(&'a mut Call, PhantomData<O>);

macro_rules! context {
    ($name:ident<$($generic:ident),*>) => {
        impl<'a, $($generic),*> $name<'a, $($generic),*> {
            #[inline]
            pub(crate) fn new(call: &'a mut Call) -> Self {
                $name(call, PhantomData)
            }

            /// Sends a record to the main output.
            #[inline]
            pub fn emit(&mut self, record: O) where O: Emit {
                self.0.emit(0, &record);
            }
        }

        impl<$($generic),*> Scope for $name<'_, $($generic),*> {
            #[inline]
            fn call(&self) -> &Call {
                self.0
            }

            #[inline]
            fn call_mut(&mut self) -> &mut Call {
                self.0
            }
        }
    };
}

context!(Context<O>);
context!(KeyedContext<K, O>);
context!(BroadcastContext<O>);

impl<O> ElementScope for Context<'_, O> {}
impl<K, O> ElementScope for KeyedContext<'_, K, O> {}

impl<K: Record, O> KeyedContext<'_, K, O> {
    /// The current key.
    #[inline]
    pub fn key(&self) -> K {
        decode(self.0.slots.key(self.0.slot))
    }

    /// The event time up to which the input is taken to be complete. It is `i64::MIN` until one is known.
    pub fn watermark(&self) -> i64 {
        self.0.watermark
    }

    /// Whether the input has ended, so that this timer is among the last. A timer set now will not fire.
    pub fn input_ended(&self) -> bool {
        self.0.input_ended
    }

    /// Calls `on_timer` for this key once the watermark reaches `time`. A key has one timer for each instant.
    pub fn register_event_time_timer(&mut self, time: i64) {
        self.0.change_timer(TimeDomain::Event, time, false);
    }

    /// Calls `on_timer` for this key once the wall clock reaches `time`. A key has one timer for each instant.
    pub fn register_processing_time_timer(&mut self, time: i64) {
        self.0.change_timer(TimeDomain::Processing, time, false);
    }

    /// Deletes this key's event-time timer for `time`, if it has one.
    pub fn delete_event_time_timer(&mut self, time: i64) {
        self.0.change_timer(TimeDomain::Event, time, true);
    }

    /// Deletes this key's processing-time timer for `time`, if it has one.
    pub fn delete_processing_time_timer(&mut self, time: i64) {
        self.0.change_timer(TimeDomain::Processing, time, true);
    }
}

impl<O> BroadcastContext<'_, O> {
    /// Calls `visit_key` for every key that has state or timers, after this change and before anything else.
    pub fn visit_keys(&mut self) {
        self.0.visit = true;
    }
}
