//! One worker's share of one stage, a tick at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use penstock_operators::{
    ChunkSplitter, Element, Failure, Intake, JobContext, LineEncoder, Moment, Operator, Parcel, Produced,
};
use penstock_state::{Mark, Progress, Tracker};
use serde::{Deserialize, Serialize};

use crate::clock::Tick;
use crate::control::Control;
use crate::topology::{Branch, Head, StagePlan, Target};
use crate::writer::Piece;

/// What one worker sends another on one branch in one tick.
#[derive(Clone, Serialize, Deserialize)]
pub struct Envelope {
    pub to: usize,
    from: usize,
    feed: usize,
    parcels: Vec<Parcel>,
    marks: Vec<Mark>,
}

/// Where a stage leaves what it has made.
#[derive(Default)]
pub struct Outbox {
    /// By port.
    pub envelopes: Vec<Vec<Envelope>>,
    /// Each with its sink.
    pub pieces: Vec<(usize, Piece)>,
}

/// A worker's place in its job.
#[derive(Clone)]
pub struct Seat {
    pub job: Arc<JobContext>,
    pub control: Arc<Control>,
    pub stages: Arc<[StagePlan]>,
    pub worker: usize,
}

pub struct Stage {
    seat: Seat,
    index: usize,
    head: RunningHead,
    links: Vec<Link>,
}

enum RunningHead {
    Source(usize, ChunkSplitter),
    Operator(usize, Box<Operator>, Tracker),
}

struct Link {
    edge: usize,
    output: usize,
    to: Receiver,
}

enum Receiver {
    Sink(usize, LineEncoder),
    Chained(Intake, Box<Operator>, Vec<Link>),
    Stage { intake: Intake, port: usize, feed: usize },
}

fn links(seat: &Seat, branches: &[Branch]) -> Vec<Link> {
    let plan = &seat.job.plan;
    let link = |branch: &Branch| {
        let inlet = || plan.edges[branch.edge].inlet().expect("a branch to an operator has an inlet");
        let intake = || Intake::new(plan, inlet(), seat.worker);
        let to = match &branch.to {
            Target::Sink(sink) => Receiver::Sink(*sink, LineEncoder::new(&plan.sinks[*sink])),
            Target::Stage { port, feed } => Receiver::Stage { intake: intake(), port: *port, feed: *feed },
            Target::Chained(branches) => {
                let operator = Operator::new(&seat.job, inlet().operator, seat.worker);
                Receiver::Chained(intake(), Box::new(operator), links(seat, branches))
            }
        };
        Link { edge: branch.edge, output: branch.output, to }
    };
    branches.iter().map(link).collect()
}

impl Stage {
    pub fn new(seat: &Seat, index: usize) -> Stage {
        let plan = &seat.stages[index];
        let head = match plan.head {
            Head::Source(source) => RunningHead::Source(source, ChunkSplitter::new(&seat.job.plan.sources[source])),
            Head::Operator(operator) => {
                let running = Box::new(Operator::new(&seat.job, operator, seat.worker));
                RunningHead::Operator(operator, running, Tracker::new(plan.lanes.iter().copied()))
            }
        };
        Stage { seat: seat.clone(), index, head, links: links(seat, &plan.branches) }
    }

    pub fn worker(&self) -> usize {
        self.seat.worker
    }

    /// Returns whether it had records to deal with.
    pub fn tick(&mut self, tick: &Tick, envelopes: Vec<Envelope>, outbox: &mut Outbox) -> bool {
        let Seat { job, control, stages, worker } = &self.seat;
        if control.failed_at().is_some_and(|(failed, _)| failed < tick.number) {
            return false;
        }
        let (produced, was_busy) = match &mut self.head {
            RunningHead::Source(source, splitter) => {
                let Some(work) = tick.work.as_ref().filter(|work| (work.source, work.worker) == (*source, *worker))
                else {
                    return false;
                };
                let (batch, failure) =
                    work.chunk.lock().take().map(|chunk| splitter.split(chunk, &tick.origin)).unzip();
                job.metrics.sources[*source].add(batch.as_ref().map_or(0, |batch| batch.records.len() as u64));
                control.backlog[*worker].fetch_sub(1, SeqCst);
                let outputs = vec![batch.into_iter().map(Arc::new).collect()];
                (Produced { outputs, marks: work.marks.clone(), failure: failure.flatten() }, true)
            }
            RunningHead::Operator(index, operator, tracker) => {
                let (parcels, merge, marks) = unpack(&stages[self.index], envelopes);
                let mut produced = operator.tick(tick.moment(), &Element::of(&parcels, merge), tracker.combine(marks));
                if tracker.broadcast_loaded() {
                    control.raise(&control.loaded[*index]);
                }
                if let Some(time) = operator.wake_at() {
                    control.wake(time);
                }
                if produced.marks.iter().any(|mark| mark.progress == Progress::Ended) {
                    control.subtasks_ended.fetch_add(1, SeqCst);
                    control.ring();
                }
                // All subtasks come to the same marks, unless they wait for lookups, so one speaks for all.
                if *worker != 0 && job.plan.operators[*index].lookup.is_none() {
                    produced.marks.clear();
                }
                (produced, !parcels.is_empty())
            }
        };
        Pass { seat: &self.seat, stage: self.index, tick, outbox }.forward(&mut self.links, produced);
        was_busy
    }
}

/// A tick's parcels, whether they need merging, and its marks by lane.
fn unpack(plan: &StagePlan, mut envelopes: Vec<Envelope>) -> (Vec<Parcel>, bool, Vec<(usize, Mark)>) {
    // Where one record reaches both sides, the broadcast side has it first.
    envelopes.sort_by_key(|envelope| (!plan.feeds[envelope.feed].is_broadcast, envelope.feed, envelope.from));
    let (mut parcels, mut runs, mut marks) = (Vec::new(), 0, Vec::new());
    for envelope in envelopes {
        let feed = &plan.feeds[envelope.feed];
        runs += usize::from(!envelope.parcels.is_empty());
        parcels.extend(envelope.parcels);
        for mark in envelope.marks {
            if feed.makes_watermarks && matches!(mark.progress, Progress::Watermark(_)) {
                marks.extend((0..feed.lanes).map(|lane| (feed.first_lane + lane, mark)));
            } else {
                marks.push((feed.first_lane + envelope.from % feed.lanes, mark));
            }
        }
    }
    (parcels, runs > 1, marks)
}

/// One tick's way down a stage's branches.
struct Pass<'a> {
    seat: &'a Seat,
    stage: usize,
    tick: &'a Tick,
    outbox: &'a mut Outbox,
}

impl Pass<'_> {
    fn report(&self, failure: Option<Failure>) {
        if let Some(failure) = failure {
            self.seat.control.fail(self.tick.number, failure);
        }
    }

    fn forward(&mut self, links: &mut [Link], Produced { outputs, marks, failure }: Produced) {
        self.report(failure);
        let (moment, worker): (Moment<'_>, _) = (self.tick.moment(), self.seat.worker);
        for link in links.iter_mut().filter(|link| !outputs[link.output].is_empty() || !marks.is_empty()) {
            let batches = &outputs[link.output];
            match &mut link.to {
                Receiver::Sink(sink, encoder) => {
                    for batch in batches {
                        let (lines, failure) = encoder.encode(batch);
                        self.report(failure);
                        let piece = Piece { tick: self.tick.number, run: (link.edge, self.stage, worker), lines };
                        self.outbox.pieces.push((*sink, piece));
                    }
                }
                Receiver::Chained(intake, operator, links) => {
                    let taken = intake.take(batches, &marks);
                    self.report(taken.failure);
                    let parcels: Vec<_> = taken.parcels.into_iter().map(|(_, parcel)| parcel).collect();
                    let produced = operator.tick(moment, &Element::of(&parcels, false), taken.marks);
                    drop(parcels);
                    self.forward(links, produced);
                }
                Receiver::Stage { intake, port, feed } => {
                    let taken = intake.take(batches, &marks);
                    self.report(taken.failure);
                    let envelope =
                        |to| Envelope { to, from: worker, feed: *feed, parcels: vec![], marks: taken.marks.clone() };
                    let mut envelopes: Vec<_> = (0..self.seat.job.plan.parallelism).map(envelope).collect();
                    taken.parcels.into_iter().for_each(|(to, parcel)| envelopes[to].parcels.push(parcel));
                    envelopes.retain(|envelope| !envelope.parcels.is_empty() || !envelope.marks.is_empty());
                    self.outbox.envelopes[*port].extend(envelopes);
                }
            }
        }
    }
}
