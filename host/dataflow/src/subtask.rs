//! The operator at the head of a stage, on one worker. Only such operators have state.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use penstock_core::cells::Cell;
use penstock_core::keys::hashes_of;
use penstock_core::plan::OperatorNode;
use penstock_core::recovery::{Node, PENDING, Shelf};
use penstock_operators::{Element, Operator, Produced};
use penstock_row::wire::NO_TIME;
use penstock_state::{Mark, Partitions, Progress, Tracker};

use crate::command::Turn;
use crate::committer::Part;
use crate::control::Digest;
use crate::links::Envelope;
use crate::notes::{WATERMARKS, Watermarks};
use crate::stage::{Seat, Start};
use crate::tick::{Cut, Move, Task, Tick};
use crate::topology::{Feed, Head};

pub struct Subtask {
    seat: Seat,
    stage: usize,
    index: usize,
    operator: Operator,
    tracker: Tracker,
    /// By feed.
    partitions: Vec<Partitions>,
}

impl Subtask {
    pub fn new(seat: &Seat, stage: usize, index: usize) -> Subtask {
        let tracker = Tracker::new(seat.stages[stage].lanes.iter().copied());
        let operator = Operator::new(&seat.job, index, seat.worker);
        let partitions = seat.stages[stage].feeds.iter().map(|_| Partitions::default()).collect();
        let mut subtask = Subtask { seat: seat.clone(), stage, index, operator, tracker, partitions };
        if let Some(Err(error)) = seat.start.as_ref().map(|start| subtask.restore(start)) {
            seat.control.fail_before(0, error.context(format!("cannot restore operator `{}`", subtask.node().name)));
        }
        subtask
    }

    fn node(&self) -> &OperatorNode {
        &self.seat.job.plan.operators[self.index]
    }

    fn feeds(&self) -> &[Feed] {
        &self.seat.stages[self.stage].feeds
    }

    fn restore(&mut self, Start { checkpoints, notes }: &Start) -> Result<()> {
        let (node, owners, worker) =
            (Node::Operator(self.index), self.seat.owners[self.index].clone(), self.seat.worker);
        let Some(watermarks) = notes.get(node, WATERMARKS) else { return Ok(()) };
        let Watermarks { input, own, feeds } = postcard::from_bytes(watermarks)?;
        let stored = |feed: &Feed| feeds.iter().find(|(name, _)| *name == feed.name).map_or(NO_TIME, |(_, time)| *time);
        let lanes: Vec<_> = self.feeds().iter().flat_map(|feed| vec![stored(feed); feed.lanes]).collect();
        self.tracker.resume(input, lanes);
        self.operator.resume(
            own,
            notes.get(node, PENDING).unwrap_or_default(),
            &owners,
            &self.seat.carried.charge(0),
        )?;
        checkpoints.scan(node, Shelf::Broadcast, 0..=u32::MAX, &mut |cell| {
            self.operator.load_broadcast(cell);
            Ok(())
        })?;
        let groups = owners.groups_of(worker).min().zip(owners.groups_of(worker).max());
        let Some((first, last)) = groups else { return Ok(()) };
        self.operator.load(|load| {
            let mut load_own = |cell: Cell<'_>| if owners.subtask(cell.hash) == worker { load(cell) } else { Ok(()) };
            checkpoints.scan(node, Shelf::Keyed, hashes_of(first..=last), &mut load_own)
        })
    }

    pub fn tick(&mut self, tick: &Tick, envelopes: Vec<Envelope>) -> Produced {
        match &tick.task {
            Task::Arrive(moves) => {
                let outcome = self.take_gifts(moves);
                self.report(tick, outcome);
            }
            Task::Turn(turn) => self.turn(turn),
            _ => {}
        }
        let has_changes = envelopes.iter().any(|it| self.feeds()[it.feed].is_broadcast && !it.parcels.is_empty());
        let mut produced = self.run(tick, envelopes);
        let control = self.seat.control.clone();
        if has_changes && produced.failure.is_none() {
            let digest = Digest { operator: self.index, tick: tick.number, digest: self.operator.broadcast_digest() };
            control.compare(&self.seat.job.plan, digest);
        }
        if let Some(cut) = tick.cut().filter(|_| produced.failure.is_none()) {
            let outcome = self.cut(cut);
            self.report(tick, outcome);
        }
        if self.tracker.broadcast_loaded() {
            control.raise(&control.loaded[self.index]);
        }
        if let Some(time) = self.operator.wake_at() {
            control.wake(time);
        }
        if produced.marks.iter().any(|mark| mark.progress == Progress::Ended) {
            control.subtasks_ended.fetch_add(1, SeqCst);
            control.ring();
        }
        // All subtasks come to the same marks, unless they wait for lookups, so one speaks for all.
        if self.seat.worker != 0 && self.node().lookup.is_none() {
            produced.marks.clear();
        }
        produced
    }

    fn turn(&mut self, turn: &Turn) {
        self.seat.turn(turn);
        match turn {
            Turn::Swap(swap) => self.operator.swap(&swap.job, || swap.instance(self.index, self.seat.worker)),
            Turn::Fork(fork) => self.operator.feed(fork, self.seat.job.plan.parallelism),
        }
    }

    fn report(&self, tick: &Tick, outcome: Result<()>) {
        if let Err(error) = outcome.with_context(|| format!("operator `{}` failed", self.node().name)) {
            self.seat.control.fail_before(tick.number, error);
        }
    }

    fn run(&mut self, tick: &Tick, mut envelopes: Vec<Envelope>) -> Produced {
        // Where one record reaches both sides, the broadcast side has it first.
        envelopes.sort_by_key(|envelope| (!self.feeds()[envelope.feed].is_broadcast, envelope.feed, envelope.from));
        let (mut parcels, mut runs, mut marks, mut unread) = (Vec::new(), 0, Vec::new(), Vec::new());
        let feeds = &self.seat.stages[self.stage].feeds;
        let is_read =
            |feed: &Feed| feed.makes_watermarks && tick.work().is_some_and(|it| feed.sender == Head::Source(it.source));
        if let Some(counts) = tick.work().and_then(|work| work.partitions.as_ref()) {
            for (feed, partitions) in feeds.iter().zip(&mut self.partitions).filter(|(feed, _)| is_read(feed)) {
                let progress = Progress::Watermark(partitions.count(counts.clone()));
                marks.push((feed.first_lane, Mark { seq: 0, progress }));
            }
        }
        for envelope in envelopes {
            let (feed, partitions) = (&feeds[envelope.feed], &mut self.partitions[envelope.feed]);
            let mut of_source = tick.origin.partition.filter(|_| is_read(feed)).map(|it| partitions.reading(it));
            runs += usize::from(!envelope.parcels.is_empty());
            parcels.extend(envelope.parcels);
            unread.extend(envelope.unread);
            for mut mark in envelope.marks {
                if let (Progress::Watermark(time), Some(of_source)) = (&mut mark.progress, &mut of_source) {
                    *time = of_source(*time);
                }
                if feed.makes_watermarks && matches!(mark.progress, Progress::Watermark(_)) {
                    marks.extend((0..feed.lanes).map(|lane| (feed.first_lane + lane, mark)));
                } else {
                    marks.push((feed.first_lane + envelope.from % feed.lanes, mark));
                }
            }
        }
        self.operator.tick(tick.moment(), &Element::of(&parcels, runs > 1), self.tracker.combine(marks), unread)
    }

    fn cut(&mut self, cut: &Cut) -> Result<()> {
        if let Some(parts) = cut.parts.as_ref().filter(|_| self.seat.job.is_checkpointed) {
            // A committer that has gone has reported why.
            self.save()?.into_iter().for_each(|part| _ = parts.send(part));
        }
        if let Some(moved) = cut.moves.iter().find(|moved| moved.operator == self.index) {
            self.operator
                .give_away(&moved.owners)
                .into_iter()
                .zip(&moved.gifts)
                .for_each(|(cells, to)| to.lock().push(cells));
        }
        self.operator.check_disk()
    }

    fn save(&mut self) -> Result<Vec<Part>> {
        let (node, saved) = (Node::Operator(self.index), self.operator.save()?);
        let mut parts = vec![
            Part::changes(node, Shelf::Keyed, saved.keyed),
            Part::changes(node, Shelf::Broadcast, saved.broadcast),
            Part::note(node, PENDING, saved.pending),
        ];
        if self.seat.worker == 0 {
            let (input, lanes) = self.tracker.watermarks();
            // Behind a lookup, the slowest lane counts for all, and the lookup sends again what came after.
            let slowest = |feed: &Feed| lanes[feed.first_lane..][..feed.lanes].iter().copied().min().unwrap_or(NO_TIME);
            let feeds = self.feeds().iter().map(|feed| (feed.name.clone(), slowest(feed))).collect();
            parts.push(Part::note(
                node,
                WATERMARKS,
                postcard::to_vec(&Watermarks { input, own: saved.watermark, feeds })?,
            ));
        }
        Ok(parts)
    }

    fn take_gifts(&mut self, moves: &[Move]) -> Result<()> {
        let own = moves.iter().filter(|moved| moved.operator == self.index);
        let gifts: Vec<_> = own.flat_map(|moved| std::mem::take(&mut *moved.gifts[self.seat.worker].lock())).collect();
        self.operator.load(|load| gifts.iter().flat_map(|cells| Cell::all(cells)).try_for_each(|cell| load(cell?)))
    }
}
