//! Stands in for one follower's workers within the leader.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use penstock_core::credit::Credit;
use penstock_operators::{Fork, PackedLines};

use super::line::Line;
use super::messages::{Gift, Order, Pulse, RemoteTask, Report};
use crate::command::Turn;
use crate::committer::Part;
use crate::stage::Seat;
use crate::tick::{Cut, Task, Tick, Work};
use crate::worker::Finished;
use crate::writer::{Delivery, Piece};

pub struct Attendant<'a> {
    line: &'a Line,
    seat: Seat,
    subtasks: Range<usize>,
    /// Held as a worker would hold them, with their credit and their cuts. None once the follower has gone.
    unfinished: Mutex<Option<VecDeque<Arc<Tick>>>>,
    /// With the tick that began it.
    fork: Mutex<Option<(u64, Arc<Fork>)>>,
}

/// What the leader knows of the follower.
struct Standing {
    /// By its worker.
    next_ticks: Vec<u64>,
    _carried: Credit,
    unsaved: usize,
}

impl<'a> Attendant<'a> {
    pub fn new(line: &'a Line, seat: Seat, subtasks: Range<usize>) -> Attendant<'a> {
        Attendant { line, seat, subtasks, unfinished: Mutex::new(Some(VecDeque::new())), fork: Mutex::default() }
    }

    pub fn speak(&self, ticks: &Receiver<Arc<Tick>>) {
        let (mut watched, mut groups) = (BTreeSet::new(), None);
        for tick in ticks {
            let now = (self.seat.job.taps.watched(), self.fork.lock().as_ref().map(|(_, fork)| fork.groups()));
            if now.0 != watched {
                self.line.say(&Order::Watch(now.0.clone()));
            }
            now.1.filter(|_| now.1 != groups).inspect(|groups| self.line.say(&Order::Narrow(*groups)));
            (watched, groups) = now;
            let order =
                Order::Tick { number: tick.number, now: tick.now, origin: tick.origin.clone(), task: self.task(&tick) };
            self.unfinished.lock().iter_mut().for_each(|unfinished| unfinished.push_back(tick.clone()));
            self.line.say(&order);
        }
        self.line.say(&Order::Close);
    }

    fn task(&self, tick: &Tick) -> RemoteTask {
        match &tick.task {
            Task::None => RemoteTask::None,
            Task::Work(Work { source, worker, chunk, marks, partitions, .. }) => RemoteTask::Work {
                source: *source,
                worker: *worker,
                chunk: chunk.lock().take_if(|_| self.subtasks.contains(worker)),
                marks: marks.clone(),
                partitions: partitions.clone(),
            },
            Task::Cut(Cut { parts, is_last, moves }) => RemoteTask::Cut {
                commits: parts.is_some(),
                is_last: *is_last,
                moves: moves.iter().map(|it| (it.operator, it.owners.note(it.gifts.len()))).collect(),
            },
            Task::Arrive(moves) => RemoteTask::Arrive(Gift::take(moves, |to| self.subtasks.contains(&to))),
            Task::Turn(Turn::Swap(_)) => RemoteTask::Swap,
            Task::Turn(Turn::Fork(fork)) => {
                *self.fork.lock() = Some((tick.number, fork.clone()));
                RemoteTask::Fork { operator: fork.operator, groups: fork.groups() }
            }
        }
    }

    pub fn listen(&self, writers: &[Sender<Delivery>], answers: Option<Sender<Option<String>>>, patience: Duration) {
        let mut standing =
            Standing { next_ticks: vec![0; self.subtasks.len()], _carried: Credit::default(), unsaved: 0 };
        let mut hear_all = || loop {
            for report in self.line.hear::<Vec<Report>>()? {
                match report {
                    Report::Done => return Ok(()),
                    Report::Prepared(refusal) => _ = answers.as_ref().map(|answers| answers.send(refusal)),
                    report => self.take(report, &mut standing, writers)?,
                }
            }
            // Its first report waits for it to open the checkpoint.
            self.line.expect_within(patience)?;
        };
        // The committer takes letting go of a cut for having done it, unless a failure has come first.
        hear_all().unwrap_or_else(|error| self.seat.control.abort(error));
        *self.unfinished.lock() = None;
    }

    fn at_cut(&self, number: u64, act: impl FnOnce(&Cut)) -> Result<()> {
        let tick = self.unfinished.lock().iter().flatten().find(|tick| tick.number == number).cloned();
        tick.as_deref().and_then(Tick::cut).map(act).context("a follower has answered a cut that was not made")
    }

    fn take(&self, report: Report, standing: &mut Standing, writers: &[Sender<Delivery>]) -> Result<()> {
        let Seat { job, control, carried, .. } = &self.seat;
        match report {
            Report::Failed(place, trouble) => control.fail_at(place, trouble.into_error()),
            Report::Digest(digest) => control.compare(&job.plan, digest),
            Report::Saved(tick, state) => {
                self.at_cut(tick, |cut| _ = cut.parts.as_ref().map(|it| it.send(Part::State(state))))?
            }
            Report::Gift(tick, gift) => self.at_cut(tick, |cut| gift.leave(&cut.moves))?,
            Report::Pulse(pulse) => self.feel(pulse, standing),
            Report::Finished { worker, next_tick, pieces } => {
                let unpack = |(sink, Piece { tick, run, lines }): (_, Piece<PackedLines>)| {
                    lines.unpack(&carried.charge(0)).map(|lines| (sink, Piece { tick, run, lines }))
                };
                let pieces = pieces.into_iter().map(unpack).collect::<Result<_, _>>()?;
                Finished { worker, next_tick, pieces, cuts: Vec::new() }.hand_to(writers);
                standing.next_ticks[worker - self.subtasks.start] = next_tick;
                let is_unfinished = |tick: &Arc<Tick>| standing.next_ticks.iter().any(|next| *next <= tick.number);
                self.unfinished.lock().iter_mut().for_each(|ticks| ticks.retain(is_unfinished));
            }
            Report::News(news, loads) => {
                job.metrics.hear(news);
                loads.into_iter().for_each(|(operator, counts)| job.loads[operator].add(counts.into_iter()));
            }
            Report::Log(level, message) => (job.log)(level, &message),
            Report::Sample(stream, record) => _ = record.parse().map(|record| job.taps.pass_on(&stream, record)),
            Report::Copied(copy, groups) => {
                if let Some((_, fork)) = self.fork.lock().as_ref().filter(|(since, _)| copy.tick >= *since) {
                    fork.narrow(groups);
                    fork.queue(copy.convert(|parcel| parcel.unpack(&Credit::default()))?);
                }
            }
            Report::Prepared(_) | Report::Done => {}
        }
        Ok(())
    }

    fn feel(&self, pulse: Pulse, standing: &mut Standing) {
        let Seat { job, control, carried, .. } = &self.seat;
        control.wake(pulse.wake_at);
        if pulse.has_answers {
            control.raise(&control.has_answers);
        }
        if pulse.subtasks_ended > 0 {
            control.subtasks_ended.fetch_add(pulse.subtasks_ended, SeqCst);
            control.ring();
        }
        control.backlog[self.subtasks.clone()]
            .iter()
            .zip(pulse.backlog)
            .for_each(|(own, more)| _ = own.fetch_add(more, SeqCst));
        standing._carried = carried.charge(pulse.carried);
        job.memory
            .unsaved
            .fetch_add(pulse.unsaved.wrapping_sub(std::mem::replace(&mut standing.unsaved, pulse.unsaved)), SeqCst);
    }
}
