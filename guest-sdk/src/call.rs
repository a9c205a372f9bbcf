//! One call from the host: the loop over a batch's events, and the effects that they add up to.

use std::mem;

use penstock_row::wire::{Event, EventKind};
use penstock_row::{Reader, Write};

use crate::bindings::penstock::function::types::{Batch, Effects, Failure, Timer};
use crate::host;
use crate::record::trusted;
use crate::slots::Slots;
use crate::{Emit, Result, Subtask, TimeDomain};

/// Where a function's methods read their surroundings and leave their effects.
#[derive(Default)]
pub struct Call {
    pub(crate) subtask: Subtask,
    pub(crate) now: i64,
    pub(crate) input_ended: bool,
    pub(crate) slot: u32,
    pub(crate) time: i64,
    pub(crate) watermark: i64,
    pub(crate) slots: Slots,
    counts: Vec<u64>,
    pub(crate) visit: bool,
    /// Counts the broadcast changes that were undone, so that caches of broadcast state can tell.
    pub(crate) failures: u64,
    pub(crate) scratch: Vec<u8>,
    event: u32,
    /// How to take back what this event has done, apart from its value states and main output.
    undo: Vec<Undo>,
    value_states: usize,
    outputs: Vec<Vec<u8>>,
    timers: Vec<Timer>,
    /// The earliest timer set or deleted in this call, for each `TimeDomain`.
    horizons: [i64; 2],
}

enum Undo {
    Emit { output: u32, length: u32 },
    Count { counter: u32, amount: u64 },
    Timer,
    HostWrite,
}

impl Call {
    pub(crate) fn new(subtask: Subtask, outputs: usize, value_states: usize, counters: usize) -> Call {
        Call { subtask, value_states, outputs: vec![Vec::new(); outputs], counts: vec![0; counters], ..Call::default() }
    }

    #[inline(always)]
    pub(crate) fn emit(&mut self, output: usize, record: &impl Emit) {
        let out = &mut self.outputs[output];
        if output != 0 {
            self.undo.push(Undo::Emit { output: output as u32, length: out.len() as u32 });
        }
        out.put_u32(self.event);
        record.write_time(out);
        record.write_rest(out);
    }

    #[inline]
    pub(crate) fn count(&mut self, counter: usize, amount: u64) {
        self.counts[counter] = self.counts[counter].wrapping_add(amount);
        self.undo.push(Undo::Count { counter: counter as u32, amount });
    }

    /// Notes a write that the host is about to be asked for, and returns the slot.
    pub(crate) fn host_write(&mut self) -> u32 {
        self.undo.push(Undo::HostWrite);
        self.slot
    }

    pub(crate) fn last_output(&self) -> usize {
        self.outputs.len() - 1
    }

    pub(crate) fn change_timer(&mut self, domain: TimeDomain, time: i64, delete: bool) {
        let horizon = &mut self.horizons[domain as usize];
        *horizon = time.min(*horizon);
        self.undo.push(Undo::Timer);
        self.timers.push(Timer { event: self.event, time, processing_time: domain == TimeDomain::Processing, delete });
    }

    /// Whether the host must first look again at what comes next.
    #[inline]
    fn must_stop_before(&self, event: &Event<'_>) -> bool {
        let [event_horizon, processing_horizon] = self.horizons;
        self.visit
            || !self.timers.is_empty()
                && match event.kind {
                    EventKind::EventTimer => event.time >= event_horizon,
                    EventKind::ProcessingTimer => event.time >= processing_horizon,
                    _ => event.watermark >= event_horizon,
                }
    }

    #[inline]
    pub(crate) fn run(&mut self, batch: Batch, handle: impl Fn(&Event<'_>, &mut Call) -> Result<()>) -> Effects {
        (self.now, self.input_ended, self.event) = (batch.now, batch.input_ended, 0);
        self.horizons = [i64::MAX; 2];
        self.slots.load(batch.slots, self.value_states);
        self.outputs[0].reserve(batch.events.len() * 2);
        let (mut events, mut failures) = (Reader(&batch.events), Vec::new());
        while !events.is_empty() {
            let event = trusted(Event::read(&mut events));
            if self.must_stop_before(&event) {
                break;
            }
            (self.slot, self.time, self.watermark) = (event.slot, event.time, event.watermark);
            let emitted = self.outputs[0].len();
            if let Err(error) = handle(&event, self) {
                self.outputs[0].truncate(emitted);
                self.take_back(event.kind);
                failures.push(Failure { event: self.event, message: format!("{error:#}") });
            }
            self.undo.clear();
            self.slots.keep();
            self.event += 1;
        }
        self.take_effects(failures)
    }

    #[cold]
    fn take_back(&mut self, kind: EventKind) {
        let mut host_writes = 0;
        for undo in self.undo.drain(..).rev() {
            match undo {
                Undo::Emit { output, length } => self.outputs[output as usize].truncate(length as usize),
                Undo::Count { counter, amount } => {
                    self.counts[counter as usize] = self.counts[counter as usize].wrapping_sub(amount)
                }
                Undo::Timer => _ = self.timers.pop(),
                Undo::HostWrite => host_writes += 1,
            }
        }
        host::undo(host_writes);
        self.slots.take_back();
        self.visit = false;
        self.failures += u64::from(kind == EventKind::Broadcast);
    }

    fn take_effects(&mut self, failures: Vec<Failure>) -> Effects {
        Effects {
            handled: self.event,
            outputs: self.outputs.iter_mut().map(mem::take).collect(),
            writes: self.slots.writes(),
            timers: mem::take(&mut self.timers),
            counts: self.counts.iter_mut().map(mem::take).collect(),
            visit: mem::take(&mut self.visit),
            failures,
        }
    }
}
