//! Functions of elements, broadcast changes and timers.

use penstock_core::batch::Change;
use penstock_core::order::Order;
use penstock_core::plan::Port;
use penstock_row::wire::{EventKind, NO_TIME, change};
use penstock_state::{KeyedStore, Mark, Progress, Timer, Timers};

use crate::runner::{Done, Runner};
use crate::step::{Extra, Step};
use crate::{Element, Failure, Moment};

pub struct Process {
    event_timers: Timers,
    processing_timers: Timers,
    watermark: i64,
}

/// How far through a tick the planning has come.
#[derive(Clone, Copy)]
struct Cursor {
    element: u32,
    mark: u32,
    seq: u32,
    watermark: i64,
}

/// The steps of one call. A guest may stop early, so the cursor is kept as it stood before the first and after each.
#[derive(Default)]
struct Planned<'a> {
    steps: Vec<Step<'a>>,
    cursors: Vec<Cursor>,
    late: Vec<u32>,
}

/// The event time of what has none of its own: the earliest that is not late.
fn just_after(watermark: i64) -> i64 {
    if watermark == NO_TIME { NO_TIME } else { watermark.saturating_add(1) }
}

fn timer_of(step: &Step<'_>) -> Option<Timer> {
    let is_timer = matches!(step.kind, EventKind::EventTimer | EventKind::ProcessingTimer);
    step.key.filter(|_| is_timer).map(|key| Timer { time: step.meta.order.due, hash: step.meta.order.tie, key })
}

/// The step for the broadcast change at the start of `elements`, and how many of them it stands for.
fn broadcast_step<'a>(elements: &[Element<'a>], watermark: i64) -> (Step<'a>, u32) {
    let first = elements[0];
    let is_its_update = |next: &&Element<'_>| next.item.meta.change == Change::Update && next.seq() - first.seq() == 1;
    let (element, extra, count) = match (first.item.meta.change, elements.get(1).filter(is_its_update)) {
        (Change::Retract, Some(new)) => (*new, Extra::Tagged(change::UPDATE, first.row()), 2),
        (Change::Retract | Change::Delete, _) => (first, Extra::Tagged(change::DELETE, &[]), 1),
        (Change::Update, _) => (first, Extra::Tagged(change::UPDATE, &[]), 1),
        (Change::Insert, _) => (first, Extra::Tagged(change::INSERT, &[]), 1),
    };
    let mut step = Step { extra, ..Step::of_element(EventKind::Broadcast, None, element, watermark) };
    if step.meta.time == NO_TIME {
        step.meta.time = just_after(watermark);
    }
    (step, count)
}

impl Process {
    pub fn new() -> Process {
        Process { event_timers: Timers::default(), processing_timers: Timers::default(), watermark: NO_TIME }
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
            runner.metrics().unfired_timers.add((self.event_timers.held() + self.processing_timers.held()) as u64);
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
                Step::of_trigger(kind, timer.key, order, time, watermark)
            });
            let steps: Vec<_> = steps.collect();
            if steps.is_empty() {
                return Ok(());
            }
            self.run(runner, moment, &steps)?;
        }
    }

    fn run_elements<'a>(
        &mut self,
        runner: &mut Runner,
        moment: Moment<'_>,
        elements: &[Element<'a>],
        marks: &[Mark],
    ) -> Result<(), Failure> {
        let mut cursor = Cursor { element: 0, mark: 0, seq: 0, watermark: self.watermark };
        let mut planned = Planned::default();
        loop {
            self.plan(runner, elements, marks, &mut cursor, &mut planned);
            let mut done = Done::default();
            if !planned.steps.is_empty() {
                done = self.run(runner, moment, &planned.steps)?;
                cursor = planned.cursors[done.handled];
            }
            let late = &planned.late[..planned.late.partition_point(|index| *index < cursor.element)];
            runner.late(late.iter().map(|index| elements[*index as usize]));
            if done.visit {
                self.visit(runner, moment, planned.steps[done.handled - 1])?;
            }
            if planned.steps.is_empty() {
                self.watermark = cursor.watermark;
                return Ok(());
            }
        }
    }

    /// Plans the next call: elements in order and, after all that share a `seq`, its marks and the timers then due.
    fn plan<'a>(
        &mut self,
        runner: &Runner,
        elements: &[Element<'a>],
        marks: &[Mark],
        cursor: &mut Cursor,
        Planned { steps, cursors, late }: &mut Planned<'a>,
    ) {
        let (keys, limit) = (&mut runner.state.lock().keys, runner.pace.limit());
        let (is_keyed, diverts_late) = (runner.node().key.is_some(), runner.node().diverts_late);
        keys.prefetch(elements[cursor.element as usize..].iter().take(limit).map(|element| element.item.hash));
        steps.clear();
        cursors.clear();
        late.clear();
        let mut is_broadcast = false;
        while steps.len() < limit {
            let (before, next) = (*cursor, elements.get(cursor.element as usize).copied());
            let seq_is_over = next.is_none_or(|next| next.seq() != cursor.seq);
            let mark = marks.get(cursor.mark as usize).filter(|mark| next.is_none_or(|next| mark.seq < next.seq()));
            let timer_is_due = self.event_timers.next_time().is_some_and(|time| time <= cursor.watermark);
            let step = if timer_is_due && seq_is_over && mark.is_none_or(|mark| mark.seq > cursor.seq) {
                let Some(timer) = (!is_broadcast).then(|| self.event_timers.pop_due(cursor.watermark)).flatten() else {
                    break;
                };
                let order = Order::of_trigger(cursor.seq, runner.phase() + 1, timer.time, timer.hash);
                Step::of_trigger(EventKind::EventTimer, timer.key, order, timer.time, cursor.watermark)
            } else if let Some(mark) = mark {
                // A release cannot be taken back, so it waits until the steps before it have run.
                if self.event_timers.held() > 0 && !steps.is_empty() {
                    break;
                }
                (cursor.mark, cursor.seq) = (cursor.mark + 1, mark.seq);
                if let Progress::Watermark(time) = mark.progress {
                    cursor.watermark = time;
                    self.event_timers.release();
                }
                continue;
            } else if let Some(element) = next {
                let port = element.decoded.port;
                if !steps.is_empty() && is_broadcast != (port == Port::Broadcast) {
                    break;
                }
                is_broadcast = port == Port::Broadcast;
                if is_broadcast {
                    let (step, count) = broadcast_step(&elements[cursor.element as usize..], cursor.watermark);
                    (cursor.element, cursor.seq) = (cursor.element + count, step.meta.order.seq);
                    step
                } else {
                    (cursor.element, cursor.seq) = (cursor.element + 1, element.seq());
                    if is_keyed && (NO_TIME + 1..=cursor.watermark).contains(&element.item.meta.time) {
                        late.push(before.element);
                        if diverts_late {
                            continue;
                        }
                    }
                    let kind = if port == Port::First { EventKind::First } else { EventKind::Second };
                    let key = is_keyed.then(|| keys.intern(element.key(), element.item.hash));
                    Step::of_element(kind, key, element, cursor.watermark)
                }
            } else {
                break;
            };
            if steps.is_empty() {
                cursors.push(before);
            }
            steps.push(step);
            cursors.push(*cursor);
        }
    }

    fn visit(&mut self, runner: &mut Runner, moment: Moment<'_>, change: Step<'_>) -> Result<(), Failure> {
        let mut state = runner.state.lock();
        let keys = state.live_keys(moment.now);
        keys.iter().for_each(|key| state.keys.pin(*key));
        let visits: Vec<_> = keys.into_iter().map(|key| (key, state.keys.hash(key))).collect();
        drop(state);
        let mut rest = &visits[..];
        while !rest.is_empty() {
            let steps = rest.iter().take(runner.pace.limit()).map(|(key, hash)| {
                let mut step = Step { kind: EventKind::Visit, key: Some(*key), ..change };
                // Several changes may come of one record; their paths keep their visits apart.
                let Order { seq, path, .. } = change.meta.order;
                step.meta.order = Order::of_trigger(seq, runner.phase(), path.into(), *hash);
                step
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
        for change in &done.timers {
            let step = &handled[change.event];
            let Some(key) = step.key else { continue };
            let timer = Timer { time: change.time, hash: keys.hash(key), key };
            let could_spin = match step.kind {
                EventKind::ProcessingTimer => change.processing_time,
                EventKind::EventTimer => !change.processing_time && change.time <= step.meta.time,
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
