//! One subtask of an operator, of any kind.

use std::sync::Arc;

use penstock_core::batch::Batch;
use penstock_core::function::Role;
use penstock_core::plan::Port;
use penstock_state::Mark;

use crate::aggregate::Aggregate;
use crate::lookup::AsyncLookup;
use crate::pool::Pool;
use crate::process::Process;
use crate::runner::Runner;
use crate::{Element, Failure, JobContext, Moment};

pub struct Operator {
    runner: Runner,
    kind: Kind,
    subtask: usize,
}

enum Kind {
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
        Operator { runner: Runner::new(job.clone(), operator, subtask), kind, subtask }
    }

    /// The processing time at which it next needs a tick.
    pub fn wake_at(&self) -> Option<i64> {
        match &self.kind {
            Kind::Process(process) => process.wake_at(),
            Kind::Aggregate(aggregate) => aggregate.wake_at(),
            Kind::Lookup(_) => None,
        }
    }

    /// `marks` are the operator's own, in order.
    pub fn tick(&mut self, moment: Moment<'_>, elements: &[Element<'_>], marks: Vec<Mark>) -> Produced {
        let runner = &mut self.runner;
        let outcome = match &mut self.kind {
            Kind::Process(process) => process.tick(runner, moment, elements, &marks).map(|()| marks),
            Kind::Aggregate(aggregate) => aggregate.tick(runner, moment, elements, &marks).map(|()| marks),
            Kind::Lookup(lookup) => lookup.tick(runner, moment, elements, &marks),
        };
        // More keys are swept than can have been added, so expired ones cannot pile up.
        runner.state.lock().sweep(moment.now, 2 * elements.len() + 16);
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
