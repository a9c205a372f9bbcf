//! Starts a job's threads, and waits for them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use parking_lot::Mutex;
use penstock_core::connector::Sink;
use penstock_core::metrics::Metrics;
use penstock_core::plan::{Plan, SinkNode, SourceNode};
use penstock_formats::header_line;
use penstock_operators::{JobContext, Log};
use tokio::runtime::Handle;

use crate::clock::Clock;
use crate::control::Control;
use crate::reader::Reader;
use crate::stage::Seat;
use crate::topology::{self, StagePlan};
use crate::worker;
use crate::writer::{Delivery, Writer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The input ended.
    Finished,
    Stopped,
}

pub struct Job {
    context: Arc<JobContext>,
    control: Arc<Control>,
    bell: Receiver<()>,
}

impl Job {
    /// Lookups run on `runtime`.
    pub fn new(plan: Plan, log: Box<Log>, runtime: Handle) -> Job {
        let (ring, bell) = bounded(1);
        let control = Arc::new(Control::new(ring, plan.operators.len(), plan.parallelism));
        let told = control.clone();
        let on_answer = Box::new(move || told.raise(&told.has_answers));
        Job { context: Arc::new(JobContext::new(plan, log, on_answer, runtime)), control, bell }
    }

    pub fn plan(&self) -> &Plan {
        &self.context.plan
    }

    pub fn metrics(&self) -> &Metrics {
        &self.context.metrics
    }

    /// The share of the input that has been read, where its size is known.
    pub fn progress(&self) -> Option<f64> {
        Some(f64::from_bits(self.control.progress.load(SeqCst))).filter(|share| !share.is_nan())
    }

    /// Stops reading. What has been read is finished and committed; timers and open windows do not fire.
    pub fn stop(&self) {
        self.control.raise(&self.control.stop_asked);
    }

    pub fn run(&self) -> Result<Ending> {
        let plan = self.plan();
        let start = |node: &SourceNode| {
            let source = (node.info.open)().with_context(|| format!("source `{}` failed", node.name))?;
            Reader::start(&node.name, source, plan.parallelism, self.control.bell.clone())
        };
        let readers = plan.sources.iter().map(start).collect::<Result<_>>()?;
        let failed = |node: &SinkNode| format!("sink `{}` failed", node.name);
        let open = |node: &SinkNode| (node.info.open)(header_line(&node.format)).with_context(|| failed(node));
        let mut sinks = plan.sinks.iter().map(open).collect::<Result<Vec<_>>>()?;
        let ending = thread::scope(|scope| {
            let mut writers = Vec::new();
            for (index, sink) in sinks.iter_mut().enumerate() {
                let (writer, deliveries) = unbounded();
                let thread = thread::Builder::new().name(format!("write {}", plan.sinks[index].name));
                thread.spawn_scoped(scope, move || self.write(index, sink.as_mut(), &deliveries))?;
                writers.push(writer);
            }
            self.work(readers, writers)
        })?;
        if let Some(message) = self.control.take_failure() {
            return Err(anyhow!(message));
        }
        sinks.into_iter().zip(&plan.sinks).try_for_each(|(sink, node)| sink.finish().with_context(|| failed(node)))?;
        Ok(ending)
    }

    fn write(&self, index: usize, sink: &mut dyn Sink, deliveries: &Receiver<Delivery>) {
        let mut writer = Writer { sink, control: &self.control, written: &self.metrics().sinks[index] };
        let outcome = catch_unwind(AssertUnwindSafe(|| writer.run(deliveries, self.plan().parallelism)));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("its writer panicked"))) {
            self.control.fail_before(0, format!("sink `{}` failed: {error:#}", self.plan().sinks[index].name));
        }
    }

    /// Runs the workers, with the clock on this thread.
    fn work(&self, readers: Vec<Reader>, writers: Vec<Sender<Delivery>>) -> Result<Ending> {
        let (plan, stages): (_, Arc<[StagePlan]>) = (self.plan(), topology::stages(self.plan()).into());
        let subtasks = (stages.len() - plan.sources.len()) * plan.parallelism;
        let (tick_senders, ticks): (Vec<_>, Vec<_>) = (0..plan.parallelism).map(|_| unbounded()).unzip();
        let seat = Seat { job: self.context.clone(), control: self.control.clone(), stages, worker: 0 };
        let threads = Arc::new(Mutex::new(Vec::new()));
        let guards = timely::execute(timely::Config::process(plan.parallelism), move |timely| {
            let seat = Seat { worker: timely.index(), ..seat.clone() };
            threads.lock().push(thread::current());
            if catch_unwind(AssertUnwindSafe(|| worker::run(timely, &seat, &ticks[seat.worker], &writers))).is_err() {
                seat.control.aborted.store(true, SeqCst);
                seat.control.fail_before(0, "a worker panicked, which is a fault in Penstock".to_owned());
                threads.lock().iter().for_each(thread::Thread::unpark);
            }
            timely.installed_dataflows().into_iter().for_each(|dataflow| timely.drop_dataflow(dataflow));
        });
        let guards = guards.map_err(|cause| anyhow!("cannot start the workers: {cause}"))?;
        let workers = tick_senders.into_iter().zip(guards.guards().iter().map(|guard| guard.thread().clone()));
        let ending = Clock::new(&self.context, &self.control, readers, workers.collect()).run(&self.bell, subtasks);
        guards.join();
        Ok(ending)
    }
}
