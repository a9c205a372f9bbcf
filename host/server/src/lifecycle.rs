//! Starts and stops a job's process, and deals with its end. All of it happens within the job's turn.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use penstock_core::tenure::Tenure;
use penstock_core::time::now;
use penstock_protocol::messages::{Errand, JobOrder, Purpose, ToProcess};
use penstock_protocol::views::{Level, State};
use penstock_protocol::{Fault, Kind, Outcome};
use serde_json::Value;

use crate::change::Options;
use crate::cluster::Recruits;
use crate::job::{Job, Shown, Turn};
use crate::process::{Listener, Phase, Process};
use crate::revision::{Cause, Revision, Standing};
use crate::tasks::{blocking, detached};

/// For a last checkpoint. After that the process is killed, and the one before stands.
pub(crate) const STOP_PATIENCE: Duration = Duration::from_secs(30);
/// For a process to plan its job, and to check or convert its state.
pub(crate) const OPENING_PATIENCE: Duration = Duration::from_secs(600);
const CREWS: usize = 3;
const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// After a process that lasted this long, the wait is short again.
const STEADY: Duration = Duration::from_secs(2);

impl Job {
    /// Waits for the job's turn, and then runs to its end even if whoever asked goes away.
    pub(crate) async fn in_turn<T: Send + 'static>(
        self: &Arc<Job>,
        work: impl for<'a> FnOnce(&'a Arc<Job>, &'a mut Turn) -> futures_util::future::BoxFuture<'a, Outcome<T>>
        + Send
        + 'static,
    ) -> Outcome<T> {
        let job = self.clone();
        detached(async move {
            let mut turn = job.turn.lock().await;
            if job.is_over() {
                return Err(job.gone());
            }
            job.resolve(&mut turn).await?;
            // What fails halfway may have stopped the job.
            work(&job, &mut turn).await.inspect_err(|_| job.revive(Duration::ZERO))
        })
        .await
    }

    pub(crate) fn gone(&self) -> Fault {
        match self.revision() {
            Ok(_) => Kind::Passing.because(format!("`{}` is moving, or the server is stopping", self.name)),
            Err(_) => Kind::Conflict.because(format!("`{}` has been deleted", self.name)),
        }
    }

    async fn recruit(&self, revision: &Revision, purpose: Purpose) -> Outcome<Option<Recruits>> {
        let Some(cluster) = self.base.cluster.as_ref().filter(|_| purpose == Purpose::Run) else { return Ok(None) };
        match cluster.offer().lacks(revision) {
            Some(lack) => Err(Kind::Passing.because(format!("it is waiting for a node that has {lack}"))),
            None => cluster.recruit(self, revision).await.map(Some),
        }
    }

    pub(crate) async fn launch(
        self: &Arc<Job>,
        revision: &Revision,
        purpose: Purpose,
        options: &Options,
    ) -> Outcome<Arc<Process>> {
        // Two processes of one holder would not keep each other out.
        let earlier = self.shown.lock().process.take_if(|_| purpose != Purpose::Check);
        OptionFuture::from(earlier.as_deref().map(Process::kill)).await;
        let (base, job, recruits) = (&self.base, self.clone(), self.recruit(revision, purpose).await?);
        let order = JobOrder {
            name: self.name.clone(),
            id: self.id.clone(),
            draft: revision.draft(&options.drop_state),
            purpose,
            savepoint: options.savepoint.clone(),
            setting: base.setting(&self.name, &self.id),
            tenure: self.tenure.clone().map(|tenure| Tenure { has_state: self.revision().is_ok(), ..tenure }),
            crew: recruits.as_ref().and_then(|it| it.order.clone()),
            cores: recruits.as_ref().map(|it| it.cores),
        };
        let listener: Listener = Box::new(move |process, message| job.hear(process, message));
        // Held until it is the job's, since the process may speak at once.
        let mut shown = self.shown.lock();
        if self.is_over() {
            return Err(Kind::Passing.because("another node has taken it over"));
        }
        let seats = recruits.map(|it| it.seats).unwrap_or_default();
        let process = Process::spawn(base, &self.name, Errand::Job(Box::new(order)), seats, listener)?;
        if purpose == Purpose::Run {
            (shown.process, shown.last_stats) = (Some(process.clone()), None);
            self.watch(process.clone());
        }
        Ok(process)
    }

    /// Returns once the job has opened its state, sources and sinks.
    pub(crate) async fn start(self: &Arc<Job>, revision: &Revision, options: &Options) -> Outcome<()> {
        // The next crew goes without the node that was lost.
        for _ in 1..CREWS {
            match self.start_once(revision, options).await {
                Err(fault) if fault.kind == Kind::Lost => self.tell(Level::Warn, &fault.message),
                started => return started,
            }
        }
        self.start_once(revision, options).await
    }

    async fn start_once(self: &Arc<Job>, revision: &Revision, options: &Options) -> Outcome<()> {
        let process = self.launch(revision, Purpose::Run, options).await?;
        if tokio::time::timeout(OPENING_PATIENCE, process.started()).await.is_err() {
            process.kill().await;
        }
        match process.phase() {
            Phase::Ended(Err(fault)) if process.has_begun.get().is_none() => {
                self.shown.lock().process = None;
                Err(refusal(fault))
            }
            _ => Ok(()),
        }
    }

    /// Takes a last checkpoint. Returns whether the input had ended.
    pub(crate) async fn halt(&self) -> bool {
        if self.revision().is_ok_and(|revision| !revision.planned.ingest.is_empty()) {
            self.commit().await;
        }
        let Some(process) = self.shown.lock().process.clone() else { return false };
        process.mouth.say(&ToProcess::Stop);
        let outcome = process.ended_within(STOP_PATIENCE).await;
        if outcome.is_none() {
            self.tell(Level::Warn, &format!("it took more than {STOP_PATIENCE:?} to stop; its last checkpoint stands"));
        }
        self.shown.lock().process = None;
        self.end_shadow().await;
        matches!(outcome, Some(Ok(Value::Bool(true))))
    }

    pub(crate) async fn set_standing(&self, state: State, error: Option<String>) -> Outcome<()> {
        let standing = Standing { state, error };
        self.catalog.put_job(&self.id, &self.name, &standing).await?;
        self.shown.lock().standing = standing;
        Ok(())
    }

    /// After a wait, settles any revision that is in doubt, and starts the job if it should run and does not.
    pub(crate) fn revive(self: &Arc<Job>, wait: Duration) {
        let job = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(wait).await;
            let turn = &mut *job.turn.lock().await;
            let revived = async {
                job.resolve(turn).await?;
                let shown = job.shown.lock().clone();
                match shown {
                    Shown {
                        standing: Standing { state: State::Running, .. },
                        revision: Some(revision),
                        process: None,
                        ..
                    } => job.launch(&revision, Purpose::Run, &Options::default()).await.map(drop),
                    _ => Ok(()),
                }
            };
            if !job.is_over()
                && let Err(fault) = revived.await
            {
                job.retry(turn, fault);
            }
        });
    }

    fn retry(self: &Arc<Job>, turn: &mut Turn, fault: Fault) {
        let wait = (FIRST_WAIT * (1 << turn.quick_restarts.min(10))).min(LONGEST_WAIT);
        turn.quick_restarts += 1;
        self.tell_of_failure(&format!("{fault}; restarting from the last checkpoint in {wait:?}"));
        self.shown.lock().standing.error = Some(fault.message);
        self.revive(wait);
    }

    fn watch(self: &Arc<Job>, process: Arc<Process>) {
        let job = self.clone();
        tokio::spawn(async move {
            let outcome = process.ended().await;
            let turn = &mut *job.turn.lock().await;
            // Whoever has stopped it has also dealt with its end.
            if job.shown.lock().process.take_if(|own| Arc::ptr_eq(own, &process)).is_none() || job.is_over() {
                return;
            }
            if process.has_begun.get().is_some() && process.started.elapsed() > STEADY {
                turn.quick_restarts = 0;
            }
            job.end_shadow().await;
            if let Err(fault) = job.conclude(turn, outcome).await {
                job.retry(turn, fault);
            }
        });
    }

    /// Fails if the job should start again.
    async fn conclude(self: &Arc<Job>, turn: &mut Turn, outcome: Outcome<Value>) -> Outcome<()> {
        self.resolve(turn).await?;
        match outcome {
            Ok(Value::Bool(true)) => {
                self.tell(Level::Info, "finished");
                self.set_standing(State::Finished, None).await
            }
            Ok(_) => Err(Kind::Passing.because("its process was stopped from outside")),
            Err(fault) if matches!(fault.kind, Kind::Passing | Kind::Lost) => Err(fault),
            Err(Fault { mut message, .. }) => {
                self.tell_of_failure(&message);
                let revision = self.revision()?;
                if now() < revision.rollback_until {
                    let detail = format!("revision {} failed soon after its swap: {message}", revision.number);
                    match self
                        .return_to(turn, revision.number - 1, Cause::AutomaticRollback, detail, &Options::default())
                        .await
                    {
                        Ok(_) => return Ok(()),
                        Err(fault) => message += &format!("\nit was not rolled back: {fault}"),
                    }
                }
                self.set_standing(State::Failed, Some(message)).await
            }
        }
    }

    /// Finds out whether the job has taken a revision that was proposed. No process may be about to take it.
    pub(crate) async fn resolve(self: &Arc<Job>, turn: &mut Turn) -> Outcome<()> {
        if let Some((tenure, place)) = self.tenure.clone().filter(|_| !turn.has_shut_out).zip(Some(self.place.clone()))
        {
            blocking(move || penstock_checkpoint::shut_out(&place, &tenure)).await?;
            turn.has_shut_out = true;
        }
        let (Some(mut proposed), place) = (turn.proposed.clone(), self.place.clone()) else { return Ok(()) };
        let latest = blocking(move || penstock_checkpoint::latest(&place)).await?;
        if latest.is_none_or(|(_, revision)| revision != proposed.number) {
            self.catalog.withdraw(&self.id, proposed.number).await?;
            turn.proposed = None;
            return Ok(());
        }
        if let Ok(planned) = self.check(&proposed, &Options::default()).await {
            proposed.planned = planned;
        }
        self.confirm(turn, proposed).await
    }

    /// `state` is `Paused` or `Stopped`.
    pub async fn rest(self: &Arc<Job>, state: State) -> Outcome<()> {
        self.in_turn(move |job, _| {
            Box::pin(async move {
                let before = job.shown.lock().standing.state;
                match before {
                    State::Finished | State::Failed if state == State::Paused => {
                        Err(Kind::Conflict.because(format!("`{}` has {before}", job.name)))
                    }
                    State::Finished => Ok(()),
                    _ => {
                        let state = if job.halt().await { State::Finished } else { state };
                        job.tell(Level::Info, &state.to_string());
                        job.set_standing(state, None).await
                    }
                }
            })
        })
        .await
    }

    pub async fn resume(self: &Arc<Job>, options: Options) -> Outcome<()> {
        self.in_turn(move |job, _| Box::pin(async move { job.resume_in_turn(&options).await })).await
    }

    pub(crate) async fn resume_in_turn(self: &Arc<Job>, options: &Options) -> Outcome<()> {
        if self.shown.lock().standing.state == State::Running {
            return Ok(());
        }
        self.start(&*self.revision()?, options).await?;
        self.record_start().await?;
        self.tell(Level::Info, "resumed");
        Ok(())
    }

    /// A job that the catalog has as resting must not run.
    pub(crate) async fn record_start(&self) -> Outcome<()> {
        let recorded = self.set_standing(State::Running, None).await;
        if recorded.is_err() {
            self.halt().await;
        }
        recorded
    }
}

/// A start that somebody asked for has failed. That is the job's fault or its systems', and not the server's.
pub(crate) fn refusal(fault: Fault) -> Fault {
    if matches!(fault.kind, Kind::Failed | Kind::Passing) { Kind::Invalid.because(fault) } else { fault }
}
