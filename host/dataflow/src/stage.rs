//! One worker's share of one stage, a tick at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use penstock_core::credit::Budget;
use penstock_core::keys::KeyGroupTable;
use penstock_core::plan::Producer;
use penstock_core::recovery::Stored;
use penstock_operators::{ChunkSplitter, JobContext, dead_letters, one_for_each_record};

use crate::command::Turn;
use crate::control::Control;
use crate::crew::Seating;
use crate::links::{Bad, Envelope, Link, Outbox, Pass, links, reroute, turn};
use crate::notes::Notes;
use crate::reader;
use crate::subtask::Subtask;
use crate::tick::{Task, Tick, Work};
use crate::topology::{self, Head, StagePlan};

/// A worker's place in its job.
#[derive(Clone)]
pub struct Seat {
    pub job: Arc<JobContext>,
    pub control: Arc<Control>,
    pub stages: Arc<[StagePlan]>,
    pub worker: usize,
    /// By operator: who owns its groups at the start.
    pub owners: Arc<[Arc<KeyGroupTable>]>,
    pub start: Option<Arc<Start>>,
    pub seating: Seating,
    /// Charged with what belongs to no source: lookups that were pending at the start, and what comes from other processes.
    pub carried: Arc<Budget>,
}

impl Seat {
    /// That of the process's first worker.
    pub fn new(job: Arc<JobContext>, control: Arc<Control>, start: Option<Start>, seating: Seating) -> Seat {
        let (plan, no_notes) = (&job.plan, Notes::default());
        let notes = start.as_ref().map_or(&no_notes, |start| &start.notes);
        Seat {
            stages: topology::stages(plan).into(),
            worker: seating.local().start,
            owners: (0..plan.operators.len()).map(|it| Arc::new(notes.owners(it, plan.parallelism))).collect(),
            start: start.map(Arc::new),
            carried: reader::budget(seating.appetite(), control.bell.clone()),
            seating,
            control,
            job,
        }
    }

    pub fn turn(&mut self, turn: &Turn) {
        if let Turn::Swap(swap) = turn {
            (self.job, self.stages) = (swap.job.clone(), swap.stages.clone());
        }
    }
}

/// The checkpoint that an attempt starts from.
pub struct Start {
    pub checkpoints: Arc<dyn Stored>,
    pub notes: Notes,
}

pub struct Stage {
    seat: Seat,
    index: usize,
    head: RunningHead,
    links: Vec<Link>,
}

enum RunningHead {
    Source(usize, ChunkSplitter),
    Operator(Box<Subtask>),
}

impl Stage {
    pub fn new(seat: &Seat, index: usize) -> Stage {
        let plan = &seat.stages[index];
        let head = match plan.head {
            Head::Source(source) => RunningHead::Source(source, ChunkSplitter::new(&seat.job.plan.sources[source])),
            Head::Operator(operator) => RunningHead::Operator(Box::new(Subtask::new(seat, index, operator))),
        };
        Stage { seat: seat.clone(), index, head, links: links(seat, &plan.branches) }
    }

    pub fn worker(&self) -> usize {
        self.seat.worker
    }

    /// Returns whether it had records to deal with.
    pub fn tick(&mut self, tick: &Tick, mut envelopes: Vec<Envelope>, outbox: &mut Outbox) -> bool {
        if self.seat.control.failed_at().is_some_and(|failed| failed <= (tick.number, 0)) {
            return false;
        }
        match &tick.task {
            Task::Arrive(moves) => moves.iter().for_each(|moved| reroute(&mut self.links, moved)),
            Task::Turn(next) => {
                self.seat.turn(next);
                turn(&mut self.links, next, self.seat.worker);
            }
            _ => {}
        }
        let seat = &self.seat;
        let mut pass = Pass { seat, stage: self.index, tick, outbox };
        match &mut self.head {
            RunningHead::Source(source, splitter) => {
                let work = tick.work().filter(|work| (work.source, work.worker) == (*source, seat.worker));
                work.map(|work| read(work, splitter, &mut self.links, &mut pass)).is_some()
            }
            RunningHead::Operator(subtask) => {
                if let Err(error) = envelopes.iter_mut().try_for_each(|envelope| envelope.unpack(&seat.carried)) {
                    seat.control.fail_before(tick.number, error.into());
                }
                let was_busy = envelopes.iter().any(|envelope| !envelope.parcels.is_empty());
                pass.forward(&mut self.links, subtask.tick(tick, envelopes));
                was_busy
            }
        }
    }
}

fn read(work: &Work, splitter: &mut ChunkSplitter, links: &mut [Link], pass: &mut Pass<'_>) {
    let (Seat { job, control, worker, .. }, origin) = (pass.seat, &pass.tick.origin);
    let node = &job.plan.sources[work.source];
    let (batch, rejects) = work.chunk.lock().take().map(|chunk| splitter.split(*chunk, origin)).unzip();
    let (batches, mut rejects) = (Vec::from_iter(batch.map(Arc::new)), rejects.unwrap_or_default());
    let (metrics, stream) =
        (&job.metrics.sources[work.source], |output| Producer::Source { source: work.source, output });
    job.taps.offer(&job.plan, stream(0), &batches);
    metrics.read.add((batches.first().map_or(0, |batch| batch.records.len()) + rejects.len()) as u64);
    control.backlog[*worker].fetch_sub(1, SeqCst);
    for link in links.iter_mut().filter(|link| link.output == 0) {
        let bad = if node.dead_letters { Bad::ToSource(&mut rejects) } else { Bad::Elsewhere(&rejects) };
        pass.send(link, &batches, &work.marks, bad);
    }
    if !node.dead_letters {
        return;
    }
    one_for_each_record(&mut rejects);
    metrics.bad_records.add(rejects.len() as u64);
    let letters = Vec::from_iter(dead_letters(&node.name, rejects, origin).map(Arc::new));
    job.taps.offer(&job.plan, stream(1), &letters);
    for link in links.iter_mut().filter(|link| link.output != 0) {
        pass.send(link, &letters, &work.marks, Bad::Elsewhere(&[]));
    }
}
