//! One subtask of an operator, of any kind.

use std::sync::Arc;
use std::time::Instant;

use penstock_core::batch::Batch;
use penstock_core::function::Instance;
use penstock_core::plan::{Port, Producer};
use penstock_state::Mark;

use crate::aggregate::Aggregate;
use crate::lookup::AsyncLookup;
use crate::pending::Restored;
use crate::process::Process;
use crate::reread::reread;
use crate::runner::Runner;
use crate::{Element, Failure, Fork, JobContext, Moment, Reject, dead_letters};

pub struct Operator {
    pub(crate) runner: Runner,
    pub(crate) kind: Kind,
    pub(crate) subtask: usize,
    /// With how many subtasks feed it in each tick.
    fork: Option<(Arc<Fork>, usize)>,
}

pub(crate) enum Kind {
    Process(Process),
    Aggregate(Aggregate),
    Lookup(AsyncLookup),
}

/// What a source or operator made in one tick, up to its failure if it had one.
pub struct Produced {
    pub outputs: Vec<Vec<Arc<Batch>>>,
    pub marks: Vec<Mark>,
    pub failure: Option<Failure>,
}

impl Kind {
    fn new(job: &JobContext, operator: usize) -> Kind {
        let node = &job.plan.operators[operator];
        match (node.window, &node.lookup) {
            (_, Some(lookup)) => Kind::Lookup(AsyncLookup::new((job.requests)(job, operator), lookup.policy.order)),
            (Some(window), _) => Kind::Aggregate(Aggregate::new(window)),
            _ => Kind::Process(Process::new()),
        }
    }
}

impl Operator {
    pub fn new(job: &Arc<JobContext>, operator: usize, subtask: usize) -> Operator {
        let (runner, kind) = (Runner::new(job.clone(), operator, subtask), Kind::new(job, operator));
        Operator { runner, kind, subtask, fork: None }
    }

    /// Goes on under another plan, just after a checkpoint's cut. Timers and windows stay where they are, and what waits
    /// for a lookup is decoded and asked again.
    pub fn swap(&mut self, job: &Arc<JobContext>, instance: impl FnOnce() -> Option<Box<dyn Instance>>) {
        let (index, runner) = (self.runner.operator, &mut self.runner);
        if std::mem::replace(&mut runner.job, job.clone()).plan.operators[index].runs_as(runner.node()) {
            return;
        }
        runner.adopt(instance());
        if let Kind::Lookup(old) = &mut self.kind
            && let Kind::Lookup(mut new) = Kind::new(job, index)
        {
            new.watermark = old.pending_elements().next().map_or(old.watermark, |first| first.watermark);
            let Restored { parcels, marks } = old.hand_over();
            let parcels = reread(&parcels, &job.plan, &mut runner.rejects);
            new.restored = Some(Restored { parcels, marks });
            *old = new;
        }
    }

    /// From now on it copies its input to a shadow run, if that is of this operator.
    pub fn feed(&mut self, fork: &Arc<Fork>, feeders: usize) {
        self.fork = (fork.operator == self.runner.operator).then(|| (fork.clone(), feeders));
    }

    /// The processing time at which it next needs a tick.
    pub fn wake_at(&self) -> Option<i64> {
        self.due_at().into_iter().chain(self.runner.state.lock().sweep_at()).min()
    }

    /// That of its next timer or window.
    pub fn due_at(&self) -> Option<i64> {
        match &self.kind {
            Kind::Process(process) => process.wake_at(),
            Kind::Aggregate(aggregate) => aggregate.wake_at(),
            Kind::Lookup(_) => None,
        }
    }

    /// Differs between subtasks if they have not handled their broadcast changes alike.
    pub fn broadcast_digest(&self) -> u64 {
        self.runner.state.lock().broadcast_digest
    }

    pub fn watermark(&self) -> i64 {
        match &self.kind {
            Kind::Process(process) => process.watermark,
            Kind::Aggregate(aggregate) => aggregate.windows.watermark(),
            Kind::Lookup(lookup) => lookup.watermark,
        }
    }

    pub(crate) fn waiting_lookups(&self) -> usize {
        if let Kind::Lookup(lookup) = &self.kind { lookup.waiting() } else { 0 }
    }

    /// `marks` are the operator's own, in order. `unread` are dead letters of records that it could not decode.
    pub fn tick(
        &mut self,
        moment: Moment<'_>,
        elements: &[Element<'_>],
        marks: Vec<Mark>,
        unread: Vec<Reject>,
    ) -> Produced {
        let started = Instant::now();
        self.fork.take_if(|(fork, feeders)| !fork.offer(moment, self.subtask, *feeders, elements, &marks));
        let outcome = self.run(moment, elements, marks, unread);
        let (job, runner) = (self.runner.job.clone(), &mut self.runner);
        let (node, operator) = (&job.plan.operators[runner.operator], runner.operator);
        let rejects = std::mem::take(&mut runner.rejects);
        if !rejects.is_empty() {
            runner.metrics().dead_letters.add(rejects.len() as u64);
            runner.emitted[node.outputs.len() - 1].extend(dead_letters(&node.name, rejects, moment.origin));
        }
        let outputs = job.wirings[operator].emitted.iter().enumerate().map(|(output, emitted)| {
            let batches: Vec<_> = runner.take_emitted(output).into_iter().map(Arc::new).collect();
            emitted.add(batches.iter().map(|batch| batch.records.len() as u64).sum());
            job.taps.offer(&job.plan, Producer::Operator { operator, output }, &batches);
            batches
        });
        let outputs = outputs.collect();
        self.report(elements, started);
        match outcome {
            Ok(marks) => Produced { outputs, marks, failure: None },
            Err(failure) => Produced { outputs, marks: Vec::new(), failure: Some(failure) },
        }
    }

    /// Leaves records and rejects with the runner.
    pub(crate) fn run(
        &mut self,
        moment: Moment<'_>,
        elements: &[Element<'_>],
        marks: Vec<Mark>,
        unread: Vec<Reject>,
    ) -> Result<Vec<Mark>, Failure> {
        let runner = &mut self.runner;
        // A swap may have left some.
        std::mem::take(&mut runner.rejects).into_iter().try_for_each(|reject| runner.reject(reject))?;
        runner.rejects.extend(unread);
        if runner.node().key.is_some() {
            let keyed = |index: usize| Some(elements[index]).filter(|it| it.decoded.port != Port::Broadcast);
            runner
                .own_metrics()
                .traffic
                .lock()
                .watch(moment.now, elements.len(), |it| keyed(it).map(|it| (it.item.hash, it.key())));
        }
        let outcome = match &mut self.kind {
            Kind::Process(process) => process.tick(runner, moment, elements, &marks).map(|()| marks),
            Kind::Aggregate(aggregate) => aggregate.tick(runner, moment, elements, &marks).map(|()| marks),
            Kind::Lookup(lookup) => lookup.tick(runner, moment, elements, &marks),
        };
        // More keys are swept than can have been added, so expired ones cannot pile up.
        runner.state.lock().sweep(moment.now, 2 * elements.len() + 16);
        runner.check_disk().and(outcome)
    }

    fn report(&self, elements: &[Element<'_>], started: Instant) {
        let (own, keys) = (self.runner.own_metrics(), &self.runner.state.lock().keys);
        own.received.add(elements.iter().filter(|element| element.decoded.port != Port::Broadcast).count() as u64);
        own.keys.set(keys.len() as i64);
        own.state_bytes.set(keys.bytes() as i64);
        own.pending_lookups.set(self.waiting_lookups() as i64);
        if self.subtask == 0 {
            self.runner.metrics().watermark.set(self.watermark());
        }
        own.busy.add(started.elapsed());
    }
}
