//! One subtask of an operator, of any kind.

use std::sync::Arc;

use penstock_core::batch::Batch;
use penstock_core::function::Role;
use penstock_core::plan::Port;
use penstock_state::Mark;

use crate::aggregate::Aggregate;
use crate::hot_key::HotKey;
use crate::lookup::AsyncLookup;
use crate::pool::Pool;
use crate::process::Process;
use crate::runner::Runner;
use crate::{Element, Failure, JobContext, Moment, Reject, dead_letters};

/// In fair shares of an operator's records.
const TOO_HOT: f64 = 1.3;

pub struct Operator {
    pub(crate) runner: Runner,
    pub(crate) kind: Kind,
    pub(crate) subtask: usize,
    hot_key: HotKey,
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

impl Operator {
    pub fn new(job: &Arc<JobContext>, operator: usize, subtask: usize) -> Operator {
        let node = &job.plan.operators[operator];
        let kind = match (&node.function.role, node.window, &node.lookup) {
            (Role::Lookup { query, row }, _, Some(lookup)) => {
                let pool = Pool::new(job.clone(), operator, lookup, query.clone(), row.clone());
                Kind::Lookup(AsyncLookup::new(pool, lookup.policy.order))
            }
            (_, Some(window), _) => Kind::Aggregate(Aggregate::new(window)),
            _ => Kind::Process(Process::new()),
        };
        Operator { runner: Runner::new(job.clone(), operator, subtask), kind, subtask, hot_key: HotKey::default() }
    }

    /// The processing time at which it next needs a tick.
    pub fn wake_at(&self) -> Option<i64> {
        let due = match &self.kind {
            Kind::Process(process) => process.wake_at(),
            Kind::Aggregate(aggregate) => aggregate.wake_at(),
            Kind::Lookup(_) => None,
        };
        due.into_iter().chain(self.runner.state.lock().sweep_at()).min()
    }

    /// Differs between subtasks if they have not handled their broadcast changes alike.
    pub fn broadcast_digest(&self) -> u64 {
        self.runner.state.lock().broadcast_digest
    }

    /// Names this subtask's busiest key in the metrics, if no balance could make up for it.
    pub fn report_hot_key(&self) {
        let received = &self.runner.metrics().received;
        let total: u64 = received.iter().map(|count| count.get()).sum();
        let Some((key, share)) = self.hot_key.found() else { return };
        let share = share * received[self.subtask].get() as f64 / total as f64;
        let mut hottest = self.runner.metrics().hot_key.lock();
        if share * received.len() as f64 > TOO_HOT && hottest.as_ref().is_none_or(|(_, most)| share > *most) {
            *hottest = self.runner.show_key(key).map(|key| (key, share));
        }
    }

    /// `marks` are the operator's own, in order. `unread` are dead letters of records that it could not decode.
    pub fn tick(
        &mut self,
        moment: Moment<'_>,
        elements: &[Element<'_>],
        marks: Vec<Mark>,
        unread: Vec<Reject>,
    ) -> Produced {
        let runner = &mut self.runner;
        runner.rejects = unread;
        if runner.node().key.is_some() {
            self.hot_key.watch(elements);
        }
        let outcome = match &mut self.kind {
            Kind::Process(process) => process.tick(runner, moment, elements, &marks).map(|()| marks),
            Kind::Aggregate(aggregate) => aggregate.tick(runner, moment, elements, &marks).map(|()| marks),
            Kind::Lookup(lookup) => lookup.tick(runner, moment, elements, &marks),
        };
        // More keys are swept than can have been added, so expired ones cannot pile up.
        runner.state.lock().sweep(moment.now, 2 * elements.len() + 16);
        let outcome = runner.check_disk().and(outcome);
        let rejects = std::mem::take(&mut runner.rejects);
        if !rejects.is_empty() {
            runner.metrics().dead_letters.add(rejects.len() as u64);
            let (letters, errors) =
                (dead_letters(&runner.node().name, rejects, moment.origin), runner.node().outputs.len() - 1);
            runner.emitted[errors].extend(letters);
        }
        let data = elements.iter().filter(|element| element.decoded.port != Port::Broadcast);
        runner.metrics().received[self.subtask].add(data.count() as u64);
        let outputs = (0..runner.node().outputs.len()).map(|output| {
            let batches = runner.take_emitted(output);
            runner.metrics().emitted[output].add(batches.iter().map(|batch| batch.records.len() as u64).sum());
            batches.into_iter().map(Arc::new).collect()
        });
        let outputs = outputs.collect();
        match outcome {
            Ok(marks) => Produced { outputs, marks, failure: None },
            Err(failure) => Produced { outputs, marks: Vec::new(), failure: Some(failure) },
        }
    }
}
