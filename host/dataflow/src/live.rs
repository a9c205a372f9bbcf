//! A running attempt as those outside it see it, and all that comes before the cut of a swap.

use std::mem::discriminant;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Error, Result, bail};
use crossbeam_channel::{Sender, bounded};
use parking_lot::Mutex;
use penstock_core::plan::{Consumer, Edge, Plan};
use penstock_core::recovery::{Checkpoints, Misfit, Obstacle};
use penstock_operators::JobContext;

use crate::command::{Command, Swap, Turn};
use crate::control::Control;
use crate::notes::Notes;
use crate::remote::Followers;

/// What the user allows a swap to do.
#[derive(Default)]
pub struct Leave {
    pub drop_state: Vec<String>,
    /// To go ahead although the new version could not read a recent record.
    pub force: bool,
}

pub struct Live {
    pub job: Mutex<Arc<JobContext>>,
    pub control: Arc<Control>,
    pub checkpoints: Option<Arc<dyn Checkpoints>>,
    pub commands: Sender<Command>,
    pub followers: Arc<Followers>,
}

pub fn not_running() -> Error {
    Obstacle::NeedsRestart("the job is not running".to_owned()).into()
}

/// What the dataflow was built from, and so cannot change while it runs.
fn frame(plan: &Plan) -> impl PartialEq {
    let edge = |Edge { from, to }: &Edge| match to {
        Consumer::Sink(sink) => (plan.stream_name(*from), *sink, None),
        Consumer::Operator(it) => {
            let time = (it.in_watermark, it.view.time.is_some());
            (plan.stream_name(*from), it.operator, Some((it.port, it.route, time)))
        }
    };
    let operators = plan.operators.iter().map(|it| (discriminant(&it.function.role), it.window, it.diverts_late));
    let names: Vec<_> = plan.nodes().map(|node| plan.name_of(node).to_owned()).collect();
    (plan.parallelism, names, operators.collect::<Vec<_>>(), plan.edges.iter().map(edge).collect::<Vec<_>>())
}

impl Live {
    pub fn job(&self) -> Arc<JobContext> {
        self.job.lock().clone()
    }

    /// Has the job cut and commit. Returns what `then` does.
    pub fn command<T: Send + 'static>(
        &self,
        turn: Option<Turn>,
        then: impl FnOnce(&dyn Checkpoints, &Notes) -> T + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = bounded(1);
        let then =
            Box::new(move |checkpoints: &dyn Checkpoints, notes: &Notes| _ = answer.send(then(checkpoints, notes)));
        _ = self.commands.send(Command { turn, then, asked: Instant::now() });
        self.control.ring();
        answered.recv().context("the job ended before its checkpoint was complete")
    }

    /// The job under `plan`, if it can take over from the one that runs.
    pub fn successor(&self, plan: Plan, may_drop: &[String]) -> Result<JobContext> {
        let (job, checkpoints) = (self.job(), self.checkpoints.as_ref().context("it has no checkpoints")?);
        let schemas = checkpoints.check_swap(&plan, may_drop)?;
        if frame(&plan) != frame(&job.plan) {
            bail!(Obstacle::NeedsRestart("records would take another way through the job".to_owned()));
        }
        if let Some((sink, _)) =
            plan.sinks.iter().zip(&job.plan.sinks).find(|(new, old)| new.info.framing != old.info.framing)
        {
            bail!(Obstacle::NeedsRestart(format!("the sink `{}` would write other columns", sink.name)));
        }
        if let Some((sink, _)) = plan.sinks.iter().zip(&job.plan.sinks).find(|(new, old)| new.format != old.format) {
            let cause = format!("the sink `{}` would have other columns", sink.name);
            if may_drop.contains(&sink.name) {
                bail!(Obstacle::NeedsRestart(cause));
            }
            bail!(Misfit(format!("{cause}; give it `columns`, or pass `--drop-state {}`", sink.name)));
        }
        Ok(job.swapped(Arc::new(plan), schemas))
    }

    pub fn prepare(&self, plan: Plan, leave: &Leave) -> Result<Arc<Swap>> {
        // Stored state is checked in the latest checkpoint.
        self.command(None, |_, _| ())?;
        let (running, job) = (self.job(), self.successor(plan, &leave.drop_state)?);
        let (recipe, schemas) = (job.plan.recipe.clone(), job.schemas.clone());
        let own = || Swap::prepare(&running.plan, job, self.followers.seating.local(), leave.force);
        self.followers.prepare(recipe, schemas, leave.force, own)
    }
}
