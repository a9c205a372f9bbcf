//! The thread that turns a cut into a checkpoint, and then publishes its output.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use itertools::Itertools;
use penstock_core::connector::{OnCommit, Staged};
use penstock_core::recovery::{Changes, Checkpoints, Node, Shelf};
use penstock_operators::JobContext;
use serde::{Deserialize, Serialize};

use crate::command::{Command, Turn};
use crate::control::Control;
use crate::notes::{Notes, STAGED};

const QUIET: Duration = Duration::from_secs(5);

pub enum Part {
    State(State),
    Staged(usize, Box<dyn Staged>),
    OnCommit(OnCommit),
}

#[derive(Serialize, Deserialize)]
pub enum State {
    Changes(Changes),
    /// The parts of a note are joined.
    Note(Node, String, #[serde(with = "serde_bytes")] Vec<u8>),
}

impl Part {
    pub fn changes(node: Node, shelf: Shelf, journal: Vec<u8>) -> Part {
        Part::State(State::Changes(Changes { node, shelf, journal }))
    }

    pub fn note(node: Node, name: &str, bytes: Vec<u8>) -> Part {
        Part::State(State::Note(node, name.to_owned(), bytes))
    }
}

pub struct Commit {
    pub tick: u64,
    pub parts: Receiver<Part>,
    pub is_finished: bool,
    pub command: Option<Command>,
    pub began: Instant,
}

pub struct Committer<'a> {
    pub job: &'a JobContext,
    pub control: &'a Control,
    pub checkpoints: Option<&'a dyn Checkpoints>,
    /// Those of the last checkpoint.
    pub notes: Notes,
    /// By sink: a note that can replace one which holds output that has since been published.
    pub lighter: Vec<(usize, Vec<u8>)>,
}

impl Committer<'_> {
    /// Returns once the clock has hung up, or the job has failed.
    pub fn run(&mut self, commits: Receiver<Commit>) -> Result<()> {
        let mut is_finished = false;
        loop {
            let commit = match commits.recv_timeout(QUIET) {
                Ok(commit) => commit,
                Err(RecvTimeoutError::Timeout) => {
                    self.lighten(is_finished)?;
                    continue;
                }
                Err(RecvTimeoutError::Disconnected) => return self.lighten(is_finished),
            };
            is_finished = commit.is_finished;
            let parts = commit.parts.iter().collect();
            // Whoever kept back a part has reported why before letting go.
            if self.control.failed_at().is_some_and(|(failed, _)| failed <= commit.tick) {
                return Ok(());
            }
            self.commit(parts, &commit)?;
            if let Some((command, checkpoints)) = commit.command.zip(self.checkpoints) {
                (command.then)(checkpoints, &self.notes);
            }
            self.control.lower(&self.control.is_committing);
        }
    }

    /// A job that rests must not depend on its sinks' markers, which may expire.
    fn lighten(&mut self, is_finished: bool) -> Result<()> {
        let Some(checkpoints) = self.checkpoints.filter(|_| !self.lighter.is_empty()) else { return Ok(()) };
        let changes = self.lighter.drain(..).map(|(sink, note)| self.notes.set(Node::Sink(sink), STAGED, note));
        checkpoints.commit(changes.collect(), is_finished, None).map(drop).context("cannot write a checkpoint")
    }

    fn commit(&mut self, parts: Vec<Part>, commit: &Commit) -> Result<()> {
        let (mut changes, mut notes, mut staged, mut calls) = (Vec::new(), Notes::default(), Vec::new(), Vec::new());
        for part in parts {
            match part {
                Part::State(State::Changes(part)) => changes.push(part),
                Part::State(State::Note(node, name, bytes)) => notes.append(node, &name, bytes),
                Part::Staged(sink, part) => staged.push((sink, part)),
                Part::OnCommit(call) => calls.push(call),
            }
        }
        let plan = &self.job.plan;
        let failed = |sink: usize| move || format!("sink `{}` failed", plan.sinks[sink].name);
        if let Some(checkpoints) = self.checkpoints {
            for (sink, part) in &mut staged {
                notes.append(Node::Sink(*sink), STAGED, part.secure().with_context(failed(*sink))?);
            }
            changes.extend(notes.changes_since(&self.notes, plan));
            changes.retain(|changes| !changes.journal.is_empty());
            let swap = match &commit.command {
                Some(Command { turn: Some(Turn::Swap(swap)), .. }) => Some((&*swap.job.plan, &swap.job.schemas[..])),
                _ => None,
            };
            if !changes.is_empty() || commit.is_finished || swap.is_some() {
                let committed = checkpoints.commit(changes, commit.is_finished, swap);
                self.job
                    .metrics
                    .add_checkpoint(committed.context("cannot write a checkpoint")?, commit.began.elapsed());
            }
            self.notes = notes;
        }
        self.lighter = staged.iter().filter_map(|(sink, part)| Some((*sink, part.note_after()?))).collect();
        // Side by side, since each mostly waits for its own system.
        std::thread::scope(|scope| {
            let groups = staged.into_iter().into_group_map_by(|(_, part)| part.destination()).into_values();
            let mut tasks = groups.map(|group| {
                move || group.into_iter().try_for_each(|(sink, part)| part.publish().with_context(failed(sink)))
            });
            let (own, others) = (tasks.next(), tasks.map(|task| scope.spawn(task)).collect::<Vec<_>>());
            own.map_or(Ok(()), |task| task())?;
            others.into_iter().try_for_each(|other| other.join().unwrap_or_else(|it| std::panic::resume_unwind(it)))
        })?;
        calls.into_iter().for_each(|call| call());
        Ok(())
    }
}
