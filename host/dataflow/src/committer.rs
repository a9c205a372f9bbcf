//! The thread that turns a cut into a checkpoint, and then publishes its output.

use anyhow::{Context, Result};
use crossbeam_channel::Receiver;
use penstock_core::connector::Staged;
use penstock_core::recovery::{Changes, Checkpoints, Node};
use penstock_operators::JobContext;

use crate::control::Control;
use crate::notes::{Notes, STAGED};

pub enum Part {
    Changes(Changes),
    /// The parts of a note are joined.
    Note(Node, &'static str, Vec<u8>),
    Staged(usize, Box<dyn Staged>),
}

pub struct Commit {
    pub tick: u64,
    pub parts: Receiver<Part>,
    pub is_finished: bool,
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
        for Commit { tick, parts, is_finished } in commits {
            let parts = parts.iter().collect();
            // Whoever kept back a part has reported why before letting go.
            if self.control.failed_at().is_some_and(|(failed, _)| failed <= tick) {
                break;
            }
            self.commit(parts, is_finished)?;
            self.control.lower(&self.control.is_committing);
        }
        Ok(())
    }

    fn commit(&mut self, parts: Vec<Part>, is_finished: bool) -> Result<()> {
        let (mut changes, mut notes, mut staged) = (Vec::new(), Notes::default(), Vec::new());
        for part in parts {
            match part {
                Part::Changes(part) => changes.push(part),
                Part::Note(node, name, bytes) => notes.append(node, name, &bytes),
                Part::Staged(sink, part) => staged.push((sink, part)),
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
            if !changes.is_empty() || is_finished {
                checkpoints.commit(changes, is_finished).context("cannot write a checkpoint")?;
                self.job.metrics.checkpoints.add(1);
            }
            self.notes = notes;
        }
        staged.into_iter().try_for_each(|(sink, part)| part.publish().with_context(failed(sink)))
    }
}
