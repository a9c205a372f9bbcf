//! Runs steps through a function's instance. A call takes effect wholly or not at all.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use penstock_core::batch::Batch;
use penstock_core::cells::Journal;
use penstock_core::function::{Call, Effects, Instance, Role, TimerChange, Trap};
use penstock_core::keys::hash_key;
use penstock_core::metrics::{OperatorMetrics, SubtaskMetrics};
use penstock_core::plan::OperatorNode;
use penstock_core::text::{indented, printable};
use penstock_formats::format_time;
use penstock_row::Malformed;
use penstock_row::wire::EventKind;
use penstock_state::shown::show_key;
use penstock_state::{KeyedStore, State};

use crate::context::Wiring;
use crate::emit::{Collector, breach};
use crate::pace::Pace;
use crate::step::{Extra, Step};
use crate::{Element, Failure, JobContext, Moment, Reject};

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
    /// This tick's dead letters.
    pub rejects: Vec<Reject>,
    pub input_ended: bool,
    /// In a shadow run: until when a failed record is only set aside.
    pub trial_until: Option<Instant>,
    subtask: usize,
    has_event_time: bool,
    instance: Option<Box<dyn Instance>>,
    call: Call,
}

/// What is left for the caller to do after a call.
#[derive(Default)]
pub struct Done {
    /// Rejected steps count. May be 0. The steps after these must be planned again, since their keys may have been forgotten.
    pub handled: usize,
    /// Each holds a pin on its key.
    pub timers: Vec<TimerChange>,
    pub visit: bool,
}

fn clipped(message: &str) -> String {
    message.chars().take(MESSAGE_CHARS).collect()
}

fn no_records(job: &JobContext, operator: usize) -> Vec<Vec<Batch>> {
    (0..job.plan.operators[operator].outputs.len().max(job.wirings[operator].outlets.len()))
        .map(|_| Vec::new())
        .collect()
}

impl Runner {
    pub fn new(job: Arc<JobContext>, operator: usize, subtask: usize) -> Runner {
        let node = &job.plan.operators[operator];
        let has_event_time = job.plan.inlets(operator).any(|(_, inlet)| inlet.in_watermark);
        let journals = [true, subtask == 0].map(|is_its_own| Journal::new(job.is_checkpointed && is_its_own));
        let [keyed, broadcast] = journals;
        let state = State::new(node, &job.schemas[operator], &job.memory, keyed, broadcast);
        Runner {
            operator,
            state: Arc::new(Mutex::new(state)),
            pace: Pace::new(),
            emitted: no_records(&job, operator),
            rejects: Vec::new(),
            input_ended: false,
            trial_until: None,
            subtask,
            has_event_time,
            instance: None,
            call: Call::default(),
            job,
        }
    }

    /// Runs another version from now on, in an instance that has been opened if there is one.
    pub fn adopt(&mut self, mut instance: Option<Box<dyn Instance>>) {
        self.state.lock().adopt(self.node(), &self.job.schemas[self.operator]);
        instance.iter_mut().for_each(|instance| instance.attach(self.state.clone()));
        (self.instance, self.pace, self.emitted) = (instance, Pace::new(), no_records(&self.job, self.operator));
    }

    pub fn own_metrics(&self) -> &SubtaskMetrics {
        &self.metrics().subtasks[self.subtask]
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
            let message = format!("operator `{}` failed to open: {}", self.node().name, indented(&clipped(&cause)));
            Failure { seq: steps[0].order().seq, message }
        })?;
        let steps = &steps[..self.pack(moment, steps)];
        // Every subtask handles a broadcast change, and what comes of it must appear once.
        let is_echo = steps[0].kind == EventKind::Broadcast && self.subtask != 0;
        self.check_disk()?;
        let in_wasm = &self.job.metrics.operators[self.operator].subtasks[self.subtask].in_wasm;
        let outcome = in_wasm.measure(|| instance.process(&mut self.call));
        let outcome = outcome.and_then(|effects| self.accept(moment, effects, steps, is_echo));
        let logs = instance.take_logs();
        self.instance = outcome.is_ok().then_some(instance);
        let (done, rejects) = outcome.unwrap_or_else(|trap| self.recover(trap, steps, is_fresh));
        // A call that will be made again would log twice.
        if !is_echo && done.handled > 0 {
            for (level, message) in logs {
                (self.job.log)(
                    level,
                    &format!("{}[{}]: {}", self.node().name, self.subtask, printable(&clipped(&message))),
                );
            }
        }
        for reject in rejects {
            if steps[0].kind == EventKind::Broadcast {
                let digest = &mut self.state.lock().broadcast_digest;
                *digest = digest.wrapping_add(hash_key(&reject.meta.order.seq.to_le_bytes()).into());
            }
            if !is_echo || !self.node().dead_letters {
                self.reject(reject)?;
            }
        }
        Ok(done)
    }

    pub fn reject(&mut self, reject: Reject) -> Result<(), Failure> {
        let may_go_on = self.trial_until.map_or(self.node().dead_letters, |until| Instant::now() < until);
        if !may_go_on || reject.is_fatal {
            return Err(reject.into_failure());
        }
        // One record may fail in each of its sliding windows.
        let place = |reject: &Reject| (reject.meta.order, reject.meta.span);
        if self.node().window.is_none() || self.rejects.last().is_none_or(|last| place(last) != place(&reject)) {
            self.rejects.push(reject);
        }
        Ok(())
    }

    /// A fault of the disk is no record's, so it is never a dead letter.
    pub fn check_disk(&self) -> Result<(), Failure> {
        let failed = |error| Failure { seq: 0, message: format!("operator `{}` failed: {error:#}", self.node().name) };
        match self.state.lock().take_spills().map_err(failed)? {
            0 => {}
            spills => self.metrics().keys_spilled.add(spills),
        }
        Ok(())
    }

    fn launch(&self) -> Result<Box<dyn Instance>, String> {
        let mut instance = self.node().launch(self.subtask, self.job.plan.parallelism)?;
        instance.attach(self.state.clone());
        Ok(instance)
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
    ) -> Result<(Done, Vec<Reject>), Trap> {
        let Effects { handled, outputs, writes, timers, counts, visit, errors, strain } = effects;
        let (job, offered) = (self.job.clone(), steps.len());
        let (node, Wiring { outlets, counters, .. }) =
            (&job.plan.operators[self.operator], &job.wirings[self.operator]);
        let steps = steps.get(..handled).filter(|steps| !steps.is_empty());
        let steps = steps.ok_or_else(|| breach(Malformed(&"it handled no event, or more than it was given")))?;
        if outputs.len() != outlets.len() || counts.len() != node.function.counters.len() {
            return Err(breach(Malformed(&"its outputs or counters are not those that it declared")));
        }
        if visit && (steps[0].kind != EventKind::Broadcast || node.function.key.is_none()) {
            return Err(Trap(
                "it asked to visit its keys, which only the broadcast side of a keyed function can".to_owned(),
            ));
        }
        if !errors.is_sorted_by(|a, b| a.0 < b.0) || errors.last().is_some_and(|(event, _)| *event >= handled) {
            return Err(breach(Malformed(&"an error names the wrong event")));
        }
        let rejects = errors.iter().map(|(event, message)| self.blame(&steps[*event], message)).collect();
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
            counters.iter().zip(counts).for_each(|(counter, count)| counter.add(count));
        }
        self.pace.succeeded(handled, offered, strain);
        Ok((Done { handled, timers, visit }, rejects))
    }

    fn check_timer(&self, timer: &TimerChange, steps: &[Step<'_>]) -> Result<(), Trap> {
        if self.node().function.role != Role::Process || steps.get(timer.event).is_none_or(|step| step.key.is_none()) {
            return Err(breach(Malformed(&"a timer belongs to no keyed event")));
        }
        if !timer.processing_time && !timer.delete && !self.has_event_time {
            let message =
                "it set an event-time timer, but its input has no event time; give the source an `event_time`";
            return Err(Trap(message.to_owned()));
        }
        Ok(())
    }

    /// Undoes a call. Earlier events may have worn the instance out, so a step is blamed only if it traps a fresh one
    /// alone.
    #[cold]
    fn recover(&mut self, Trap(cause): Trap, steps: &[Step<'_>], is_fresh: bool) -> (Done, Vec<Reject>) {
        let rejects = Vec::from_iter((is_fresh && steps.len() == 1).then(|| self.blame(&steps[0], &cause)));
        if rejects.is_empty() {
            self.pace.trapped(steps.len())
        } else {
            self.pace.found()
        }
        self.state.lock().roll_back();
        (Done { handled: rejects.len(), ..Done::default() }, rejects)
    }

    #[cold]
    fn blame(&self, step: &Step<'_>, cause: &str) -> Reject {
        let (reason, (meta, payload)) =
            (format!("operator `{}` failed: {}", self.node().name, indented(&clipped(cause))), step.source());
        if let Some(payload) = payload {
            let mut reject = Reject::of_record(reason, meta, payload);
            // To go on would lose all that one of the sessions holds.
            reject.is_fatal = step.kind == EventKind::Merge;
            return reject;
        }
        let key = step.key.and_then(|key| show_key(self.node(), self.state.lock().keys.key(key)));
        let what = match step.details().extra {
            Extra::Bounds(start, end) => format!("the window from {} to {}", format_time(start), format_time(end)),
            _ => format!("the timer for {}", format_time(step.order().due)),
        };
        Reject::of_trigger(reason, meta, format!("{what}, of key {}", key.unwrap_or_default()))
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
