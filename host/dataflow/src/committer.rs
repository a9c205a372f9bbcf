//! The thread that turns a cut into a checkpoint, and then publishes its output.

use std::time::Instant;

use anyhow::{Context, Result};
use crossbeam_channel::Receiver;
use penstock_core::connector::{OnCommit, Staged};
use penstock_core::recovery::{Changes, Checkpoints, Node};
use penstock_operators::JobContext;

use crate::command::{Command, Turn};
use crate::control::Control;
use crate::notes::{Notes, STAGED};

pub enum Part {
    Changes(Changes),
    /// The parts of a note are joined.
    Note(Node, &'static str, Vec<u8>),
    Staged(usize, Box<dyn Staged>),
    OnCommit(OnCommit),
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
}

impl Committer<'_> {
    /// Returns once the clock has hung up, or the job has failed.
    pub fn run(&mut self, commits: Receiver<Commit>) -> Result<()> {
        for commit in commits {
            let parts = commit.parts.iter().collect();
            // Whoever kept back a part has reported why before letting go.
            if self.control.failed_at().is_some_and(|(failed, _)| failed <= commit.tick) {
                break;
            }
            self.commit(parts, &commit)?;
            if let Some((command, checkpoints)) = commit.command.zip(self.checkpoints) {
                (command.then)(checkpoints, &self.notes);
            }
            self.control.lower(&self.control.is_committing);
        }
        Ok(())
    }

    fn commit(&mut self, parts: Vec<Part>, commit: &Commit) -> Result<()> {
        let (mut changes, mut notes, mut staged, mut calls) = (Vec::new(), Notes::default(), Vec::new(), Vec::new());
        for part in parts {
            match part {
                Part::Changes(part) => changes.push(part),
                Part::Note(node, name, bytes) => notes.append(node, name, &bytes),
                Part::Staged(sink, part) => staged.push((sink, part)),
                Part::OnCommit(call) => calls.push(call),
            }
        }
        let plan = &self.job.plan;
        let failed = |sink: usize| move || format!("sink `{}` failed", plan.sinks[sink].name);
        if let Some(checkpoints) = self.checkpoints {
            for (sink, part) in &mut staged {
                notes.append(Node::Sink(*sink), STAGED, &part.secure().with_context(failed(*sink))?);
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
        staged.into_iter().try_for_each(|(sink, part)| part.publish().with_context(failed(sink)))?;
        calls.into_iter().for_each(|call| call());
        Ok(())
    }
}
