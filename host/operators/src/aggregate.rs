//! Functions over windows.

use penstock_core::order::Order;
use penstock_core::plan::WindowSpec;
use penstock_formats::check_time;
use penstock_row::wire::{EventKind, NO_TIME};
use penstock_state::{Mark, Progress, WindowOp, Windows};

use crate::runner::Runner;
use crate::step::{Extra, Step};
use crate::{Element, Failure, Moment};

/// Planned operations are run once there are this many, so that a watermark that closes millions needs little memory.
const PLAN_AHEAD: usize = 4096;

pub struct Aggregate {
    windows: Windows,
    processing_time: bool,
}

#[derive(Clone, Copy)]
enum Cause<'a> {
    Element(Element<'a>),
    /// The watermark, at this `seq`.
    Watermark(u32),
}

type Planned<'a> = Vec<(WindowOp, Cause<'a>)>;

#[inline]
fn step<'a>(op: WindowOp, cause: Cause<'a>, phase: u32) -> Step<'a> {
    let (kind, key, extra) = match op {
        WindowOp::Add(accumulator) => (EventKind::First, accumulator, Extra::None),
        WindowOp::Merge { into, from } => (EventKind::Merge, into, Extra::Slot(from)),
        WindowOp::Fire { accumulator, start, end, .. } => (EventKind::Fire, accumulator, Extra::Bounds(start, end)),
    };
    let (time, key_hash) =
        if let WindowOp::Fire { end, key_hash, .. } = op { (end - 1, key_hash) } else { (NO_TIME, 0) };
    let step = match cause {
        Cause::Element(element) if kind != EventKind::Fire => Step::of_element(kind, Some(key), element, NO_TIME),
        Cause::Element(element) => Step::of_trigger(kind, key, element.item.meta.order, time, NO_TIME),
        Cause::Watermark(seq) => {
            Step::of_trigger(kind, key, Order::of_trigger(seq, phase, time, key_hash), time, NO_TIME)
        }
    };
    Step { extra, ..step }
}

impl Aggregate {
    pub fn new(spec: WindowSpec) -> Aggregate {
        Aggregate { windows: Windows::new(spec), processing_time: spec.processing_time }
    }

    pub fn wake_at(&self) -> Option<i64> {
        self.windows.next_due().filter(|_| self.processing_time).map(|due| due + 1)
    }

    pub fn tick<'a>(
        &mut self,
        runner: &mut Runner,
        moment: Moment<'_>,
        mut elements: &[Element<'a>],
        marks: &[Mark],
    ) -> Result<(), Failure> {
        let mut planned = Vec::with_capacity(elements.len().min(PLAN_AHEAD));
        if self.processing_time {
            self.advance(runner, moment, moment.now - 1, 0, &mut planned)?;
        }
        for mark in marks {
            let watermark = match mark.progress {
                Progress::Watermark(time) if !self.processing_time => time,
                Progress::Ended => i64::MAX,
                _ => continue,
            };
            let before;
            (before, elements) = elements.split_at(elements.iter().take_while(|it| it.seq() <= mark.seq).count());
            self.add(runner, moment, before, &mut planned)?;
            self.advance(runner, moment, watermark, mark.seq, &mut planned)?;
        }
        self.add(runner, moment, elements, &mut planned)?;
        self.flush(runner, moment, &mut planned)
    }

    fn add<'a>(
        &mut self,
        runner: &mut Runner,
        moment: Moment<'_>,
        elements: &[Element<'a>],
        planned: &mut Planned<'a>,
    ) -> Result<(), Failure> {
        let (mut late, mut rest) = (Vec::new(), elements);
        while !rest.is_empty() {
            let mut state = runner.state.lock();
            while let Some((&element, after)) = rest.split_first().filter(|_| planned.len() < PLAN_AHEAD) {
                let time = if self.processing_time { moment.now } else { element.item.meta.time };
                if let Err(error) = check_time(time) {
                    let cause = if time == NO_TIME { "it has no event time".to_owned() } else { error.to_string() };
                    let cause = format!("operator `{}` cannot put a record in a window: {cause}", runner.node().name);
                    return Err(Failure::of_record(cause, &element.item.meta, &element.decoded.payload));
                }
                let plan = |op| planned.push((op, Cause::Element(element)));
                if !self.windows.add(element.key(), element.item.hash, time, &mut state.keys, plan) {
                    late.push(element);
                }
                rest = after;
            }
            drop(state);
            if planned.len() >= PLAN_AHEAD {
                self.flush(runner, moment, planned)?;
            }
        }
        if !late.is_empty() {
            runner.late(late.into_iter());
        }
        Ok(())
    }

    fn advance(
        &mut self,
        runner: &mut Runner,
        moment: Moment<'_>,
        watermark: i64,
        seq: u32,
        planned: &mut Planned<'_>,
    ) -> Result<(), Failure> {
        self.windows.advance(watermark);
        while self.windows.next_due().is_some_and(|due| due <= watermark) {
            planned
                .extend(self.windows.pop_closed(&mut runner.state.lock().keys).map(|op| (op, Cause::Watermark(seq))));
            if planned.len() >= PLAN_AHEAD {
                self.flush(runner, moment, planned)?;
            }
        }
        Ok(())
    }

    fn flush(&mut self, runner: &mut Runner, moment: Moment<'_>, planned: &mut Planned<'_>) -> Result<(), Failure> {
        let phase = runner.phase();
        runner.run_all(moment, planned.len(), |index, _| step(planned[index].0, planned[index].1, phase))?;
        planned.clear();
        self.windows.free_retired(&mut runner.state.lock().keys);
        Ok(())
    }
}
