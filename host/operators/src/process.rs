//! Functions of elements, broadcast changes and timers.

use penstock_core::cells::{EVENT_TIMER, PROCESSING_TIMER};
use penstock_core::order::Order;
use penstock_row::wire::{EventKind, NO_TIME};
use penstock_state::{KeyedStore, Mark, Progress, Timer, Timers};

use crate::agenda::{Agenda, just_after};
use crate::runner::{Done, Runner};
use crate::step::{Details, Extra, Step};
use crate::{Element, Failure, Moment};

pub struct Process {
    pub event_timers: Timers,
    pub processing_timers: Timers,
    pub watermark: i64,
}

fn timer_of(step: &Step<'_>) -> Option<Timer> {
    let is_timer = matches!(step.kind, EventKind::EventTimer | EventKind::ProcessingTimer);
    step.key.filter(|_| is_timer).map(|key| Timer { time: step.order().due, hash: step.order().tie, key })
}

impl Process {
    pub fn new() -> Process {
        Process {
            event_timers: Timers::new(EVENT_TIMER),
            processing_timers: Timers::new(PROCESSING_TIMER),
            watermark: NO_TIME,
        }
    }

    pub fn wake_at(&self) -> Option<i64> {
        self.processing_timers.next_time()
    }

    pub fn tick(
        &mut self,
        runner: &mut Runner,
        moment: Moment<'_>,
        elements: &[Element<'_>],
        marks: &[Mark],
    ) -> Result<(), Failure> {
        let phase = runner.phase();
        self.fire_due(runner, moment, EventKind::ProcessingTimer, Order::of_trigger(0, phase, moment.now, 0))?;
        self.run_elements(runner, moment, elements, marks)?;
        self.processing_timers.release();
        if marks.iter().any(|mark| mark.progress == Progress::Ended) {
            self.event_timers.release();
            runner.input_ended = true;
            let last = |phase| Order::of_trigger(Order::LAST_SEQ, phase, i64::MAX, 0);
            self.fire_due(runner, moment, EventKind::EventTimer, last(phase + 1))?;
            self.fire_due(runner, moment, EventKind::ProcessingTimer, last(phase + 2))?;
            let keys = &mut runner.state.lock().keys;
            let unfired = self.event_timers.drop_held(keys) + self.processing_timers.drop_held(keys);
            runner.metrics().unfired_timers.add(unfired as u64);
        }
        Ok(())
    }

    fn timers(&mut self, processing_time: bool) -> &mut Timers {
        if processing_time { &mut self.processing_timers } else { &mut self.event_timers }
    }

    /// Fires the timers of one clock up to `until.due`, with the `seq` and phase of `until`.
    fn fire_due(
        &mut self,
        runner: &mut Runner,
        moment: Moment<'_>,
        kind: EventKind,
        until: Order,
    ) -> Result<(), Failure> {
        let (processing_time, after_watermark) = (kind == EventKind::ProcessingTimer, just_after(self.watermark));
        let watermark = if runner.input_ended { i64::MAX } else { self.watermark };
        loop {
            let due = std::iter::from_fn(|| self.timers(processing_time).pop_due(until.due));
            let steps = due.take(runner.pace.limit()).map(|timer| {
                let order = Order { due: timer.time, tie: timer.hash, ..until };
                let time = if processing_time { after_watermark } else { timer.time };
                Step::new(kind, Some(timer.key), watermark, Details::of_trigger(order, time, Extra::None))
            });
            let steps: Vec<_> = steps.collect();
            if steps.is_empty() {
                return Ok(());
            }
            self.run(runner, moment, &steps)?;
        }
    }

    fn run_elements(
        &mut self,
        runner: &mut Runner,
        moment: Moment<'_>,
        elements: &[Element<'_>],
        marks: &[Mark],
    ) -> Result<(), Failure> {
        let mut agenda = Agenda::new(elements, marks, self.watermark);
        loop {
            agenda.plan(runner, &mut self.event_timers);
            if agenda.steps.is_empty() {
                runner.late(agenda.settle(0));
                self.watermark = agenda.watermark();
                return Ok(());
            }
            let done = self.run(runner, moment, &agenda.steps)?;
            runner.late(agenda.settle(done.handled));
            if done.visit {
                self.visit(runner, moment, &agenda.steps[done.handled - 1])?;
            }
        }
    }

    fn visit(&mut self, runner: &mut Runner, moment: Moment<'_>, change: &Step<'_>) -> Result<(), Failure> {
        let mut state = runner.state.lock();
        let keys = state.live_keys(moment.now);
        keys.iter().for_each(|key| state.keys.pin(*key));
        let visits: Vec<_> = keys.into_iter().map(|key| (key, state.keys.hash(key))).collect();
        drop(state);
        let mut rest = &visits[..];
        while !rest.is_empty() {
            let steps = rest.iter().take(runner.pace.limit()).map(|(key, hash)| {
                let mut details = change.details();
                // Several changes may come of one record; their paths keep their visits apart.
                let Order { seq, path, .. } = details.meta.order;
                details.meta.order = Order::of_trigger(seq, runner.phase(), path.into(), *hash);
                Step::new(EventKind::Visit, Some(*key), change.watermark, details)
            });
            let steps: Vec<_> = steps.collect();
            rest = &rest[self.run(runner, moment, &steps)?.handled..];
        }
        let mut state = runner.state.lock();
        visits.iter().for_each(|(key, _)| state.keys.unpin(*key));
        Ok(())
    }

    /// Makes one call, and settles the timers that it was given and those that it changed.
    fn run(&mut self, runner: &mut Runner, moment: Moment<'_>, steps: &[Step<'_>]) -> Result<Done, Failure> {
        let done = runner.run(moment, steps)?;
        let keys: &mut KeyedStore = &mut runner.state.lock().keys;
        let (handled, unhandled) = steps.split_at(done.handled);
        for (step, timer) in unhandled.iter().filter_map(|step| Some((step, timer_of(step)?))) {
            self.timers(step.kind == EventKind::ProcessingTimer).put_back(timer);
        }
        for (step, timer) in handled.iter().filter_map(|step| Some((step, timer_of(step)?))) {
            self.timers(step.kind == EventKind::ProcessingTimer).fired(timer, keys);
        }
        for change in &done.timers {
            let step = &handled[change.event];
            let Some(key) = step.key else { continue };
            let timer = Timer { time: change.time, hash: keys.hash(key), key };
            let could_spin = match step.kind {
                EventKind::ProcessingTimer => change.processing_time,
                EventKind::EventTimer => !change.processing_time && change.time <= step.order().due,
                _ => false,
            };
            match change.delete {
                true => self.timers(change.processing_time).delete(timer, keys),
                false => self.timers(change.processing_time).set(timer, could_spin || runner.input_ended, keys),
            }
            keys.unpin(key);
        }
        handled.iter().filter_map(timer_of).for_each(|fired| keys.unpin(fired.key));
        Ok(done)
    }
}
