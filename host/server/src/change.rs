//! Takes a job to another revision: by a swap where that can be done, and else from a checkpoint.
//!
//! The revision is proposed in the catalog, taken by the checkpoint that first names it, and then confirmed. After a crash
//! in between, the checkpoint tells which it is.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::time::now;
use penstock_job::Definition;
use penstock_protocol::messages::{Planned, Purpose, Request};
use penstock_protocol::views::{Action, Changed, Level, State};
use penstock_protocol::{Fault, Kind, Outcome};

use crate::job::{Job, Turn};
use crate::lifecycle::{OPENING_PATIENCE, refusal};
use crate::process::Phase;
use crate::revision::{Cause, Difference, Revision};

const ROLLBACK_WITHIN: Duration = Duration::from_secs(300);
/// For a job that is starting, before a change gives up on swapping it.
const START_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Options {
    pub is_dry: bool,
    pub force: bool,
    pub drop_state: Vec<String>,
    pub rollback_within: Option<Duration>,
    /// The URL of the savepoint that a new job starts from.
    pub savepoint: Option<String>,
}

impl Job {
    /// `starts` says whether a job that has stopped or finished should run again. One that has failed always does.
    pub(crate) async fn change(
        self: &Arc<Job>,
        turn: &mut Turn,
        definition: Definition,
        (cause, detail): (Cause, Option<String>),
        starts: bool,
        options: &Options,
    ) -> Outcome<Changed> {
        let (current, state) = (self.revision().ok(), self.shown.lock().standing.state);
        let number = current.as_ref().map_or(1, |current| current.number + 1);
        let mut next = Revision { detail, ..Revision::new(&self.base, number, definition, cause).await? };
        if let Some(current) = current.as_ref().filter(|_| cause != Cause::Changed) {
            next.files.clone_from(&current.files);
        }
        let difference =
            current.as_ref().map_or(Ok(Difference::Other(String::new())), |current| next.difference(current))?;
        let runs = matches!(state, State::Running | State::Failed) || (starts && state != State::Paused);
        if difference == Difference::Swappable && state == State::Running && cause != Cause::AutomaticRollback {
            next.rollback_until =
                now().saturating_add(options.rollback_within.unwrap_or(ROLLBACK_WITHIN).as_millis() as i64);
        }
        if difference == Difference::Swappable && cause == Cause::Changed {
            next.cause = Cause::Swap;
        }
        let (action, reason) = match (&current, &difference) {
            (Some(current), Difference::None) => {
                next = Revision::clone(current);
                if runs && !options.is_dry {
                    self.resume_in_turn(options).await?;
                }
                (if runs && state != State::Running { Action::Restart } else { Action::None }, None)
            }
            _ => match self.apply(turn, &next, &difference, runs, options).await {
                Err(Fault { kind: Kind::Unsettled, message }) if options.is_dry => (Action::Restart, Some(message)),
                Err(Fault { kind: Kind::Unsettled, message }) => {
                    self.settle(&message).await?;
                    self.apply(turn, &next, &difference, runs, options).await?
                }
                outcome => outcome?,
            },
        };
        Ok(Changed {
            name: self.name.clone(),
            action: if current.is_none() { Action::Create } else { action },
            reason: reason.filter(|_| current.is_some()),
            dry_run: options.is_dry,
            revision: next.number,
            state: self.revision().ok().map(|_| self.state().0),
            components: next.references(),
        })
    }

    async fn apply(
        self: &Arc<Job>,
        turn: &mut Turn,
        next: &Revision,
        difference: &Difference,
        runs: bool,
        options: &Options,
    ) -> Outcome<(Action, Option<String>)> {
        let reason = match difference {
            Difference::Swappable => match self.swap_live(turn, next, options).await {
                Err(Fault { kind: Kind::NeedsRestart, message }) => message,
                outcome => return outcome.map(|()| (Action::Swap, None)),
            },
            _ if next.cause == Cause::Rescale => "its parallelism changes".to_owned(),
            Difference::Other(cause) => cause.clone(),
            Difference::None => "it is not running".to_owned(),
        };
        let next = Revision { planned: self.check(next, options).await?, ..next.clone() };
        if !options.is_dry {
            self.restart(turn, next, runs, options).await?;
        }
        Ok(if runs { (Action::Restart, Some(reason)) } else { (Action::Store, None) })
    }

    async fn swap_live(self: &Arc<Job>, turn: &mut Turn, next: &Revision, options: &Options) -> Outcome<()> {
        let process = self.shown.lock().process.clone();
        let starting = async { process.as_ref()?.started().await.into() };
        let (Ok(Some(Phase::Running)), Some(process)) =
            (tokio::time::timeout(START_PATIENCE, starting).await, &process)
        else {
            return Err(Kind::NeedsRestart.because("the job is not running"));
        };
        if !options.is_dry {
            self.propose(turn, &Revision { planned: self.revision()?.planned.clone(), ..next.clone() }).await?;
            self.catch_up().await;
        }
        let draft = next.draft(&options.drop_state);
        let fault = match process.ask(Request::Swap { draft, force: options.force, is_dry: options.is_dry }).await {
            Some(Ok(_)) if options.is_dry => return Ok(()),
            Some(Ok(planned)) => return self.confirm(turn, Revision { planned, ..next.clone() }).await,
            Some(Err(fault)) if !matches!(fault.kind, Kind::Failed | Kind::Passing | Kind::Lost) || options.is_dry => {
                self.resolve(turn).await?;
                return Err(fault.kind.because(self.base.mask(&fault.message)));
            }
            Some(Err(fault)) => self.base.mask(&fault.message),
            None => "its process ended".to_owned(),
        };
        // The cut may have been made, so the process must not write another checkpoint before that is known.
        process.ended_within(Duration::from_secs(1)).await;
        self.resolve(turn).await?;
        match self.revision()?.number == next.number {
            true => Ok(()),
            false => Err(Kind::NeedsRestart.because(format!("the job ended during the swap: {fault}"))),
        }
    }

    /// Plans a revision and tries it against the stored state, in a process of its own.
    pub(crate) async fn check(self: &Arc<Job>, revision: &Revision, options: &Options) -> Outcome<Planned> {
        let process = self.launch(revision, Purpose::Check, options).await?;
        let too_slow = || Kind::Invalid.because(format!("checking the job took more than {OPENING_PATIENCE:?}"));
        process.ended_within(OPENING_PATIENCE).await.ok_or_else(too_slow)?.map_err(refusal)?;
        Ok(process.planned.get().cloned().unwrap_or_default())
    }

    async fn restart(self: &Arc<Job>, turn: &mut Turn, next: Revision, runs: bool, options: &Options) -> Outcome<()> {
        let was_running = self.shown.lock().standing.state == State::Running && self.revision().is_ok();
        self.propose(turn, &next).await?;
        self.halt().await;
        let started = match runs {
            true => self.start(&next, options).await,
            false => self.launch(&next, Purpose::Settle, options).await?.ended().await.map(drop).map_err(refusal),
        };
        if let Err(fault) = started {
            if was_running && next.cause != Cause::AutomaticRollback {
                self.tell(Level::Warn, &format!("a change could not start, so the job goes on as it was: {fault}"));
            }
            return self.resolve(turn).await.and(Err(fault));
        }
        if runs {
            self.record_start().await?;
        }
        self.confirm(turn, next).await
    }

    /// Has the current revision convert all stored values.
    async fn settle(self: &Arc<Job>, reason: &str) -> Outcome<()> {
        self.tell(Level::Info, &format!("restarting before the change: {reason}"));
        let (current, state) = (self.revision()?, self.shown.lock().standing.state);
        self.halt().await;
        let settled = self.launch(&current, Purpose::Settle, &Options::default()).await?.ended().await;
        if state == State::Running {
            self.launch(&current, Purpose::Run, &Options::default()).await?;
        }
        settled.map(drop).map_err(refusal)
    }

    async fn propose(&self, turn: &mut Turn, next: &Revision) -> Outcome<()> {
        if next.number == 1 {
            self.set_standing(State::Running, None).await?;
        }
        self.catalog.propose(&self.id, next.number, next, &next.uses()).await?;
        turn.proposed = Some(next.clone());
        Ok(())
    }

    pub(crate) async fn confirm(&self, turn: &mut Turn, revision: Revision) -> Outcome<()> {
        self.catalog.confirm(&self.id, revision.number, &revision, revision.rollback_until).await?;
        (turn.proposed, turn.quick_restarts) = (None, 0);
        let components: Vec<_> =
            revision.references().iter().map(|(operator, it)| format!(", {operator} = {it}")).collect();
        self.tell(
            Level::Info,
            &format!("revision {} ({}){}", revision.number, revision.cause_in_words(), components.concat()),
        );
        self.shown.lock().revision = Some(Arc::new(revision));
        self.end_shadow().await;
        Ok(())
    }
}
