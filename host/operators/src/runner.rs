//! Runs steps through a function's instance. A call takes effect wholly or not at all.

use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::batch::Batch;
use penstock_core::function::{Call, Effects, Fault, Instance, Launch, Role, TimerChange};
use penstock_core::metrics::OperatorMetrics;
use penstock_core::plan::OperatorNode;
use penstock_core::text::{excerpt, printable};
use penstock_formats::{format_time, row_to_json};
use penstock_row::wire::EventKind;
use penstock_row::{Malformed, Reader};
use penstock_state::{KeyedStore, State};

use crate::emit::{Collector, breach};
use crate::pace::Pace;
use crate::step::{Extra, Step};
use crate::{Element, Failure, JobContext, Moment};

/// A call takes no more steps once it has this many bytes.
const CALL_BYTES: usize = 1 << 20;
const MESSAGE_CHARS: usize = 4000;

pub struct Runner {
    pub job: Arc<JobContext>,
    pub operator: usize,
    pub state: Arc<Mutex<State>>,
    pub pace: Pace,
    /// This tick's records, by output.
    pub emitted: Vec<Vec<Batch>>,
    pub input_ended: bool,
    subtask: usize,
    has_event_time: bool,
    instance: Option<Box<dyn Instance>>,
    call: Call,
}

/// What is left for the caller to do after a call.
#[derive(Default)]
pub struct Done {
    /// May be 0. The steps after these must be planned again, since their keys may have been forgotten.
    pub handled: usize,
    /// Each holds a pin on its key.
    pub timers: Vec<TimerChange>,
    pub visit: bool,
}

fn tidy(message: &str) -> String {
    printable(&message.chars().take(MESSAGE_CHARS).collect::<String>())
}

impl Runner {
    pub fn new(job: Arc<JobContext>, operator: usize, subtask: usize) -> Runner {
        let node = &job.plan.operators[operator];
        let has_event_time = job.plan.inlets(operator).any(|(_, inlet)| inlet.in_watermark);
        Runner {
            operator,
            state: Arc::new(Mutex::new(State::new(&node.function.states))),
            pace: Pace::new(),
            emitted: (0..node.outputs.len().max(job.outlets[operator].len())).map(|_| Vec::new()).collect(),
            input_ended: false,
            subtask,
            has_event_time,
            instance: None,
            call: Call::default(),
            job,
        }
    }

    pub fn node(&self) -> &OperatorNode {
        &self.job.plan.operators[self.operator]
    }

    pub fn metrics(&self) -> &OperatorMetrics {
        &self.job.metrics.operators[self.operator]
    }

    /// The first of three phases that are this operator's own.
    pub fn phase(&self) -> u32 {
        1 + 3 * self.operator as u32
    }

    /// Runs `count` steps that set no timers. `step_at` may be asked twice for one.
    #[inline]
    pub fn run_all<'a>(
        &mut self,
        moment: Moment<'_>,
        count: usize,
        mut step_at: impl FnMut(usize, &mut KeyedStore) -> Step<'a>,
    ) -> Result<(), Failure> {
        let (mut steps, mut next) = (Vec::new(), 0);
        while next < count {
            let mut state = self.state.lock();
            steps.clear();
            steps.extend((next..count.min(next + self.pace.limit())).map(|index| step_at(index, &mut state.keys)));
            drop(state);
            next += self.run(moment, &steps)?.handled;
        }
        Ok(())
    }

    /// Makes one call. Either all of the steps are broadcast changes, or none is.
    pub fn run(&mut self, moment: Moment<'_>, steps: &[Step<'_>]) -> Result<Done, Failure> {
        let is_fresh = self.instance.is_none();
        let mut instance = self.instance.take().map_or_else(|| self.launch(), Ok).map_err(|cause| {
            let message = format!("operator `{}` failed to open: {}", self.node().name, tidy(&cause));
            Failure { seq: steps[0].order().seq, message }
        })?;
        let steps = &steps[..self.pack(moment, steps)];
        // Every subtask handles a broadcast change, and what comes of it must appear once.
        let is_echo = steps[0].kind == EventKind::Broadcast && self.subtask != 0;
        let outcome = instance.process(&mut self.call).and_then(|effects| self.accept(moment, effects, steps, is_echo));
        let logs = instance.take_logs();
        if !matches!(outcome, Err(Fault::Trapped(_))) {
            self.instance = Some(instance);
        }
        let result = match outcome {
            Ok(done) => Ok(done),
            Err(fault) => self.recover(fault, steps, is_fresh).map(|()| Done::default()),
        };
        // A call that will be made again would log twice.
        if !is_echo && !matches!(result, Ok(Done { handled: 0, .. })) {
            for (level, message) in logs {
                (self.job.log)(level, &format!("{}[{}]: {}", self.node().name, self.subtask, tidy(&message)));
            }
        }
        result
    }

    fn launch(&self) -> Result<Box<dyn Instance>, String> {
        let node = self.node();
        node.component.launch(Launch {
            function: &node.function.name,
            params: &node.params,
            limits: node.limits,
            subtask: self.subtask,
            subtasks: self.job.plan.parallelism,
            state: Some(self.state.clone()),
        })
    }

    /// Returns how many steps fit in the call.
    #[inline(never)]
    fn pack(&mut self, moment: Moment<'_>, steps: &[Step<'_>]) -> usize {
        let (mut state, Call { now, input_ended, slots, events }) = (self.state.lock(), &mut self.call);
        (*now, *input_ended) = (moment.now, self.input_ended);
        state.begin(moment.now, steps[0].kind == EventKind::Broadcast);
        slots.clear();
        events.clear();
        for (index, step) in steps.iter().enumerate() {
            if slots.len() + events.len() > CALL_BYTES {
                return index;
            }
            step.pack(&mut state, slots, events);
        }
        steps.len()
    }

    /// Checks all of a call's effects, and only then applies them.
    fn accept(
        &mut self,
        moment: Moment<'_>,
        effects: Effects,
        steps: &[Step<'_>],
        is_echo: bool,
    ) -> Result<Done, Fault> {
        let Effects { handled, outputs, writes, timers, counts, visit, strain } = effects;
        let (job, offered) = (self.job.clone(), steps.len());
        let (node, outlets) = (&job.plan.operators[self.operator], &job.outlets[self.operator]);
        let steps = steps.get(..handled).filter(|steps| !steps.is_empty());
        let steps = steps.ok_or_else(|| breach(Malformed(&"it handled no event, or more than it was given")))?;
        if outputs.len() != outlets.len() || counts.len() != node.function.counters.len() {
            return Err(breach(Malformed(&"its outputs or counters are not those that it declared")));
        }
        if visit && (steps[0].kind != EventKind::Broadcast || node.function.key.is_none()) {
            let message =
                "it asked to visit its keys, which only the broadcast side of a keyed function can".to_owned();
            return Err(Fault::Returned { event: handled - 1, message });
        }
        timers.iter().try_for_each(|timer| self.check_timer(timer, steps))?;
        let read = outlets.iter().zip(outputs);
        let read = read.map(|(outlet, frames)| outlet.read(frames, steps, moment.origin, node.limits.output_bytes));
        let batches = read.collect::<Result<Vec<_>, _>>()?;

        let mut state = self.state.lock();
        state.write_values(&writes).map_err(breach)?;
        timers.iter().filter_map(|timer| steps[timer.event].key).for_each(|key| state.keys.pin(key));
        state.commit();
        if !is_echo {
            self.emitted.iter_mut().zip(batches).for_each(|(emitted, batches)| emitted.extend(batches));
            self.metrics().counters.iter().zip(counts).for_each(|(counter, count)| counter.add(count));
        }
        self.pace.succeeded(handled, offered, strain);
        Ok(Done { handled, timers, visit })
    }

    fn check_timer(&self, timer: &TimerChange, steps: &[Step<'_>]) -> Result<(), Fault> {
        if self.node().function.role != Role::Process || steps.get(timer.event).is_none_or(|step| step.key.is_none()) {
            return Err(breach(Malformed(&"a timer belongs to no keyed event")));
        }
        if !timer.processing_time && !timer.delete && !self.has_event_time {
            let message =
                "it set an event-time timer, but its input has no event time; give the source an `event_time`";
            return Err(Fault::Returned { event: timer.event, message: message.to_owned() });
        }
        Ok(())
    }

    /// Undoes a call. It is a failure once the fault is known to be the first step's.
    #[cold]
    fn recover(&mut self, fault: Fault, steps: &[Step<'_>], is_fresh: bool) -> Result<(), Failure> {
        let cause = match fault {
            Fault::Returned { event, .. } if (1..steps.len()).contains(&event) => {
                self.pace.stop_before(event);
                None
            }
            Fault::Returned { message, .. } => Some(message),
            // Earlier events may have worn the instance out, so a step is blamed only if it traps a fresh one alone.
            Fault::Trapped(cause) => {
                self.pace.trapped(steps.len());
                (is_fresh && steps.len() == 1).then_some(cause)
            }
        };
        let failure = cause.map(|cause| self.blame(&steps[0], &cause));
        self.state.lock().roll_back();
        failure.map_or(Ok(()), Err)
    }

    fn blame(&self, step: &Step<'_>, cause: &str) -> Failure {
        let node = self.node();
        let cause = format!("operator `{}` failed: {}", node.name, tidy(cause));
        if let (meta, Some(payload)) = step.source() {
            return Failure::of_record(cause, meta, payload);
        }
        let state = self.state.lock();
        let key = step.key.zip(node.key.as_ref()).and_then(|(key, ty)| {
            row_to_json(Reader(state.keys.key(key)).value(ty).ok()?, ty).ok().map(|json| excerpt(json.as_bytes()))
        });
        let what = match step.details().extra {
            Extra::Bounds(start, end) => format!("the window from {} to {}", format_time(start), format_time(end)),
            _ => format!("the timer for {}", format_time(step.order().due)),
        };
        Failure { seq: step.order().seq, message: format!("{cause}\n  in {what}, of key {}", key.unwrap_or_default()) }
    }

    /// Counts late elements and, if the operator has a `late` output, sends them to it.
    pub fn late<'a>(&mut self, elements: impl ExactSizeIterator<Item = Element<'a>>) {
        self.metrics().late.add(elements.len() as u64);
        if self.node().diverts_late {
            let mut collector = Collector::default();
            elements.for_each(|element| collector.pass(element.item.meta, &element.decoded.payload));
            let output = self.node().function.outputs.len();
            self.emitted[output].extend(collector.finish());
        }
    }

    pub fn take_emitted(&mut self, output: usize) -> Vec<Batch> {
        mem::take(&mut self.emitted[output])
    }
}
