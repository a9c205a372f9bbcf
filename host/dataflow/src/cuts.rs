//! Decides when the job is cut: to commit, or to move key groups.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, unbounded};
use penstock_core::keys::{KEY_GROUPS, KeyGroupTable};
use penstock_core::recovery::{Node, OWNERS, Shelf};
use penstock_operators::JobContext;

use crate::Ending;
use crate::balance::rebalance;
use crate::command::Command;
use crate::committer::{Commit, Part};
use crate::control::Control;
use crate::notes::{ENDED, settings};
use crate::reader::Reader;
use crate::tick::{Cut, Move};

/// For each subtask: the records to count before judging the balance.
const SAMPLE: u64 = 4096;
const LARGEST_SAMPLE: u64 = 16 << 20;
/// Groups travel through memory, so few move at a time once state has outgrown it.
const GROUPS_AT_ONCE_FROM_DISK: usize = 64;

/// With more output than this in memory, a checkpoint comes early.
const MOST_BUFFERED: usize = 16 << 20;

const FIRST_AFTER_RESTART: Duration = Duration::from_millis(250);

pub struct Cuts<'a> {
    job: &'a JobContext,
    control: &'a Control,
    commits: Sender<Commit>,
    /// None if the job commits only at its end.
    every: Option<Duration>,
    last: Instant,
    /// The first tick that no cut has covered.
    uncut: u64,
    /// By operator: the table, and how many records to count before judging it.
    owners: Vec<(Arc<KeyGroupTable>, u64)>,
}

impl<'a> Cuts<'a> {
    pub fn new(
        job: &'a JobContext,
        control: &'a Control,
        commits: Sender<Commit>,
        every: Option<Duration>,
        is_resumed: bool,
        owners: &[Arc<KeyGroupTable>],
    ) -> Cuts<'a> {
        let owners = owners.iter().map(|owners| (owners.clone(), SAMPLE * job.plan.parallelism as u64)).collect();
        // Output waits for a checkpoint, and after a restart has waited long enough.
        let head_start =
            every.filter(|_| is_resumed).map_or(Duration::ZERO, |every| every.saturating_sub(FIRST_AFTER_RESTART));
        Cuts {
            job,
            control,
            commits,
            every,
            last: Instant::now().checked_sub(head_start).unwrap_or_else(Instant::now),
            uncut: 0,
            owners,
        }
    }

    /// When the next commit is due, if anything has happened since the last.
    pub fn deadline(&self, next_tick: u64) -> Option<Instant> {
        self.last.checked_add(self.every.filter(|_| next_tick > self.uncut)?)
    }

    fn has_much_to_save(&self) -> bool {
        self.job.memory.has_many_changes()
            || (self.job.is_checkpointed && self.control.buffered_bytes.load(SeqCst) > MOST_BUFFERED)
    }

    /// Whether reading must wait for a checkpoint to be written.
    pub fn is_behind(&self) -> bool {
        self.control.is_committing.load(SeqCst) && self.has_much_to_save()
    }

    /// Commits at once. Unlike the last cut, this one does not wait for a stream that has stalled.
    pub fn now(&mut self, tick: u64, readers: &mut [Reader], command: Option<Command>) -> Cut {
        Cut { parts: Some(self.begin_commit(tick, readers, false, command)), is_last: false, moves: Arc::default() }
    }

    /// The cut to make at `tick`, if one is due. With an `ending`, it is the last.
    pub fn next(&mut self, tick: u64, readers: &mut [Reader], ending: Option<Ending>) -> Option<Cut> {
        let moves: Vec<_> =
            (0..self.owners.len()).filter(|_| ending.is_none()).filter_map(|it| self.move_of(it)).collect();
        let is_due = !self.control.is_committing.load(SeqCst)
            && self.deadline(tick).is_some_and(|at| at <= Instant::now() || self.has_much_to_save());
        // The journals of a group's old owner and its new one must not meet in one checkpoint.
        let commits = is_due || ending.is_some() || (!moves.is_empty() && self.job.is_checkpointed);
        let parts = commits.then(|| self.begin_commit(tick, readers, ending == Some(Ending::Finished), None));
        (commits || !moves.is_empty()).then(|| Cut { parts, is_last: ending.is_some(), moves: Arc::new(moves) })
    }

    fn move_of(&mut self, operator: usize) -> Option<Move> {
        let (job, (owners, sample)) = (self.job, &mut self.owners[operator]);
        let (metrics, subtasks) = (&job.metrics.operators[operator], job.plan.parallelism);
        // A lookup waits on another system, whichever subtask asks.
        let by_group = job.loads[operator].take(*sample).filter(|_| job.plan.operators[operator].lookup.is_none())?;
        let most = if metrics.keys_spilled.get() > 0 { GROUPS_AT_ONCE_FROM_DISK } else { KEY_GROUPS };
        // Only the first look need come so soon.
        *sample = (*sample).max(8 * SAMPLE * subtasks as u64);
        let better = rebalance(owners, &by_group, subtasks, most)?;
        metrics.groups_moved.add(owners.0.iter().zip(&*better.0).filter(|(old, new)| old != new).count() as u64);
        // A load that keeps shifting is chased less and less.
        (*owners, *sample) = (Arc::new(better), (*sample * 2).min(LARGEST_SAMPLE));
        Some(Move::new(operator, owners.clone(), subtasks))
    }

    fn begin_commit(
        &mut self,
        tick: u64,
        readers: &mut [Reader],
        is_finished: bool,
        command: Option<Command>,
    ) -> Sender<Part> {
        let (sender, parts) = unbounded();
        for (source, reader) in readers.iter_mut().enumerate() {
            let (node, journal) = (Node::Source(source), std::mem::take(&mut reader.journal));
            _ = sender.send(Part::changes(node, Shelf::Keyed, journal));
            _ = reader.on_commit.take().map(|call| sender.send(Part::OnCommit(call)));
            if reader.has_ended || reader.had_ended {
                _ = sender.send(Part::note(node, ENDED, settings(&self.job.plan.sources[source].info)));
            }
        }
        for (operator, (owners, _)) in self.owners.iter().enumerate() {
            if self.job.plan.operators[operator].key.is_some() {
                _ = sender.send(Part::note(Node::Operator(operator), OWNERS, owners.note(self.job.plan.parallelism)));
            }
        }
        (self.last, self.uncut) = (Instant::now(), tick + 1);
        self.control.is_committing.store(true, SeqCst);
        // A committer that has gone has reported why.
        _ = self.commits.send(Commit { tick, parts, is_finished, command, began: self.last });
        sender
    }
}
