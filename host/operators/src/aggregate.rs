//! Functions over windows.

use penstock_core::order::Order;
use penstock_core::plan::WindowSpec;
use penstock_formats::check_time;
use penstock_row::wire::{EventKind, NO_TIME};
use penstock_state::{Mark, Progress, WindowOp, Windows};

use crate::runner::Runner;
use crate::step::{Details, Extra, Step};
use crate::{Element, Failure, Moment, Reject};

/// Planned operations are run once there are this many, so that a watermark that closes millions needs little memory.
const PLAN_AHEAD: usize = 4096;

pub struct Aggregate {
    pub windows: Windows,
    processing_time: bool,
}

type Planned<'a> = Vec<Step<'a>>;

/// `element` is the one that led to the operation. Where the watermark did, `order` has its `seq` and phase.
#[inline(always)]
fn step<'a>(op: WindowOp, element: Option<Element<'a>>, order: &Order) -> Step<'a> {
    let (kind, key, details) = match (op, element) {
        (WindowOp::Add(accumulator), Some(element)) => {
            return Step::plain(EventKind::First, Some(accumulator), NO_TIME, element);
        }
        (WindowOp::Merge { into, from }, Some(element)) => {
            (EventKind::Merge, into, Details::of_element(element, Extra::Slot(from)))
        }
        (WindowOp::Fire { accumulator, start, end, key_hash }, _) => {
            let order = if element.is_some() { *order } else { Order { due: end - 1, tie: key_hash, ..*order } };
            (EventKind::Fire, accumulator, Details::of_trigger(order, end - 1, Extra::Bounds(start, end)))
        }
        _ => unreachable!("only an element adds to a window or merges two"),
    };
    Step::new(kind, Some(key), NO_TIME, details)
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
            (before, elements) = elements.split_at(elements.partition_point(|it| it.seq() <= mark.seq));
            self.add(runner, moment, before, &mut planned)?;
            let before_end = self.windows.watermark();
            self.advance(runner, moment, watermark, mark.seq, &mut planned)?;
            if mark.progress == Progress::Ended {
                self.windows.rewind(before_end);
            }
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
        // The wall clock may have been set back since a checkpoint.
        let now = moment.now.max(self.windows.watermark().saturating_add(1));
        let (mut late, mut rest) = (Vec::new(), elements);
        while !rest.is_empty() {
            let (mut state, mut rejects) = (runner.state.lock(), Vec::new());
            while let Some((&element, after)) = rest.split_first().filter(|_| planned.len() < PLAN_AHEAD) {
                rest = after;
                let time = if self.processing_time { now } else { element.item.meta.time };
                if let Err(error) = check_time(time) {
                    let cause = if time == NO_TIME { "it has no event time".to_owned() } else { error.to_string() };
                    let cause = format!("operator `{}` cannot put a record in a window: {cause}", runner.node().name);
                    rejects.push(Reject::of_record(cause, &element.item.meta, &element.decoded.payload));
                    continue;
                }
                let plan = |op| planned.push(step(op, Some(element), &element.item.meta.order));
                if !self.windows.add(element.key(), element.item.hash, time, &mut state.keys, plan) {
                    late.push(element);
                }
            }
            drop(state);
            rejects.into_iter().try_for_each(|reject| runner.reject(reject))?;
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
        let order = Order::of_trigger(seq, runner.phase(), 0, 0);
        self.windows.advance(watermark);
        while self.windows.next_due().is_some_and(|due| due <= watermark) {
            planned.extend(self.windows.pop_closed(&mut runner.state.lock().keys).map(|op| step(op, None, &order)));
            if planned.len() >= PLAN_AHEAD {
                self.flush(runner, moment, planned)?;
            }
        }
        Ok(())
    }

    fn flush(&mut self, runner: &mut Runner, moment: Moment<'_>, planned: &mut Planned<'_>) -> Result<(), Failure> {
        // Accumulators are pinned, so these steps stay valid from one call to the next.
        let mut rest = &planned[..];
        while !rest.is_empty() {
            rest = &rest[runner.run(moment, &rest[..rest.len().min(runner.pace.limit())])?.handled..];
        }
        planned.clear();
        self.windows.free_retired(&mut runner.state.lock().keys);
        Ok(())
    }
}
