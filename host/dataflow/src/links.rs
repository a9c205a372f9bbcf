//! The ways down which a stage sends what it has made: to sinks, through chained operators, and to other stages.

use std::sync::Arc;

use penstock_core::batch::Batch;
use penstock_core::credit::Budget;
use penstock_core::plan::Producer;
use penstock_operators::{
    Element, Intake, LineEncoder, Operator, PackedParcel, Parcel, Produced, Reject, first_failure,
};
use penstock_row::Malformed;
use penstock_state::Mark;
use serde::{Deserialize, Serialize};

use crate::command::Turn;
use crate::stage::Seat;
use crate::tick::{Move, Tick};
use crate::topology::{Branch, Target};
use crate::writer::Piece;

/// What one worker sends another on one branch in one tick.
#[derive(Clone, Serialize, Deserialize)]
pub struct Envelope {
    pub to: usize,
    pub from: usize,
    pub feed: usize,
    #[serde(skip)]
    pub parcels: Vec<Parcel>,
    /// What `parcels` are between processes.
    packed: Vec<PackedParcel>,
    pub marks: Vec<Mark>,
    /// Dead letters of the operator, for records that could not be decoded for it. They stay with their worker.
    #[serde(skip)]
    pub unread: Vec<Reject>,
}

impl Envelope {
    pub fn unpack(&mut self, budget: &Arc<Budget>) -> Result<(), Malformed> {
        self.packed.drain(..).try_for_each(|packed| packed.unpack(&budget.charge(0)).map(|it| self.parcels.push(it)))
    }
}

/// Where a stage leaves what it has made.
#[derive(Default)]
pub struct Outbox {
    /// By port.
    pub envelopes: Vec<Vec<Envelope>>,
    /// Each with its sink.
    pub pieces: Vec<(usize, Piece)>,
}

pub struct Link {
    edge: usize,
    pub output: usize,
    to: Receiver,
}

enum Receiver {
    Sink(usize, LineEncoder),
    Chained(Intake, Box<Operator>, Vec<Link>),
    Stage { intake: Intake, port: usize, feed: usize },
}

pub fn links(seat: &Seat, branches: &[Branch]) -> Vec<Link> {
    let plan = &seat.job.plan;
    let link = |branch: &Branch| {
        let inlet = || plan.edges[branch.edge].inlet().expect("a branch to an operator has an inlet");
        let intake = || Intake::new(&seat.job, branch.edge, seat.worker, seat.owners[inlet().operator].clone());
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

/// From now on, records go to the groups' new owners.
pub fn reroute(links: &mut [Link], moved: &Move) {
    for link in links {
        match &mut link.to {
            Receiver::Chained(_, _, links) => reroute(links, moved),
            Receiver::Stage { intake, .. } if intake.operator == moved.operator => {
                intake.key_groups = Arc::clone(&moved.owners)
            }
            _ => {}
        }
    }
}

pub fn turn(links: &mut [Link], turn: &Turn, worker: usize) {
    for link in links {
        if let Turn::Swap(swap) = turn {
            // A function may declare its outputs in another order.
            let (Producer::Source { output, .. } | Producer::Operator { output, .. }) =
                swap.job.plan.edges[link.edge].from;
            link.output = output;
        }
        match (&mut link.to, turn) {
            (Receiver::Stage { intake, .. }, Turn::Swap(swap)) => intake.swap(&swap.job),
            (Receiver::Chained(intake, operator, links), _) => {
                match turn {
                    Turn::Swap(swap) => {
                        intake.swap(&swap.job);
                        operator.swap(&swap.job, || swap.instance(intake.operator, worker));
                    }
                    Turn::Fork(fork) => operator.feed(fork, 1),
                }
                self::turn(links, turn, worker);
            }
            _ => {}
        }
    }
}

/// Where the records go that a link cannot read.
pub enum Bad<'a> {
    ToSource(&'a mut Vec<Reject>),
    /// With these that their source could not read, to the operator's dead letters. Without those, the job fails.
    Elsewhere(&'a [Reject]),
}

/// One tick's way down a stage's links.
pub struct Pass<'a> {
    pub seat: &'a Seat,
    pub stage: usize,
    pub tick: &'a Tick,
    pub outbox: &'a mut Outbox,
}

impl Pass<'_> {
    pub fn forward(&mut self, links: &mut [Link], produced: Produced) {
        produced.failure.into_iter().for_each(|failure| self.seat.control.fail(self.tick.number, failure));
        for link in links {
            self.send(link, &produced.outputs[link.output], &produced.marks, Bad::Elsewhere(&[]));
        }
    }

    pub fn send(&mut self, link: &mut Link, batches: &[Arc<Batch>], marks: &[Mark], bad: Bad<'_>) {
        if batches.is_empty() && marks.is_empty() {
            return;
        }
        let (seat, tick) = (self.seat, self.tick);
        let (plan, worker) = (&seat.job.plan, seat.worker);
        let sort_out = |mut rejects: Vec<Reject>, operator: Option<usize>| {
            match bad {
                Bad::ToSource(all) => all.append(&mut rejects),
                Bad::Elsewhere(more) => rejects.extend_from_slice(more),
            }
            if operator.is_some_and(|operator| plan.operators[operator].dead_letters) {
                return rejects;
            }
            first_failure(rejects).into_iter().for_each(|failure| seat.control.fail(tick.number, failure));
            Vec::new()
        };
        match &mut link.to {
            Receiver::Sink(sink, encoder) => {
                let mut rejects = Vec::new();
                for batch in batches {
                    let lines = encoder.encode(batch, &mut rejects);
                    self.outbox
                        .pieces
                        .push((*sink, Piece { tick: tick.number, run: (link.edge, self.stage, worker), lines }));
                }
                sort_out(rejects, None);
            }
            Receiver::Chained(intake, operator, links) => {
                let taken = intake.take(batches, marks);
                let unread = sort_out(taken.rejects, Some(intake.operator));
                let parcels: Vec<_> = taken.parcels.into_iter().map(|(_, parcel)| parcel).collect();
                let produced = operator.tick(tick.moment(), &Element::of(&parcels, false), taken.marks, unread);
                drop(parcels);
                self.forward(links, produced);
            }
            Receiver::Stage { intake, port, feed } => {
                let taken = intake.take(batches, marks);
                let envelope = |to| Envelope {
                    to,
                    from: worker,
                    feed: *feed,
                    parcels: vec![],
                    packed: vec![],
                    marks: taken.marks.clone(),
                    unread: vec![],
                };
                let mut envelopes: Vec<_> = (0..plan.parallelism).map(envelope).collect();
                taken.parcels.into_iter().for_each(|(to, parcel)| envelopes[to].parcels.push(parcel));
                envelopes[worker].unread = sort_out(taken.rejects, Some(intake.operator));
                envelopes.retain(|it| !it.parcels.is_empty() || !it.marks.is_empty() || !it.unread.is_empty());
                for envelope in envelopes.iter_mut().filter(|it| !seat.seating.local().contains(&it.to)) {
                    envelope.packed = envelope.parcels.drain(..).map(|parcel| parcel.pack()).collect();
                }
                self.outbox.envelopes[*port].extend(envelopes);
            }
        }
    }
}
