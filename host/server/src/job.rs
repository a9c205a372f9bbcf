//! A job as the server holds it, and what it hears from its process.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use penstock_core::keys::share_of;
use penstock_core::tenure::Tenure;
use penstock_sql::catalog::Catalog;

use anyhow::Result;
use futures_util::Stream;
use parking_lot::Mutex;
use penstock_checkpoint::Place;
use penstock_core::time::now;
use penstock_formats::format_time;
use penstock_protocol::messages::{FromProcess, Request, ToProcess};
use penstock_protocol::rates::Sample;
use penstock_protocol::stats::Stats;
use penstock_protocol::views::{self, Level, LogLine, RecentError, State};
use penstock_protocol::{Kind, Outcome};
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::broadcast;

use crate::base::Base;
use crate::cluster::Bars;
use crate::inlet::Inlet;
use crate::journal::{Journal, follow};
use crate::names::not_found;
use crate::process::{Phase, Process};
use crate::revision::{Cause, Revision, Standing};
use crate::shadow::Candidate;

const LOG_LINES: usize = 1000;
const ERRORS: usize = 100;

pub struct Job {
    pub name: String,
    pub(crate) id: String,
    pub(crate) base: Arc<Base>,
    pub(crate) place: Place,
    /// In a cluster, it can be written only during `tenure`, which began before `since`.
    pub(crate) catalog: Catalog,
    pub(crate) tenure: Option<Tenure>,
    pub(crate) since: Instant,
    /// It has been deleted or has gone to another node, or the server is stopping.
    pub(crate) is_over: AtomicBool,
    /// Whether a look at its place in the cluster is under way.
    pub(crate) is_tended: AtomicBool,
    pub(crate) bars: Bars,
    pub(crate) shown: Mutex<Shown>,
    /// Whatever changes the job holds this. It is fair, which puts changes that race in order.
    pub(crate) turn: tokio::sync::Mutex<Turn>,
    pub(crate) inlets: tokio::sync::Mutex<HashMap<String, Arc<Inlet>>>,
    pub(crate) samples: Mutex<VecDeque<Sample>>,
    logs: Journal<LogLine>,
    errors: Journal<RecentError>,
    taps: Mutex<HashMap<String, broadcast::Sender<Value>>>,
}

/// What can be read without waiting for a change to end.
#[derive(Clone)]
pub(crate) struct Shown {
    pub standing: Standing,
    /// None until the job has been created, and once it is deleted.
    pub revision: Option<Arc<Revision>>,
    /// It may have ended.
    pub process: Option<Arc<Process>>,
    pub last_stats: Option<Arc<Stats>>,
    pub shadow: Option<Arc<Candidate>>,
}

#[derive(Default)]
pub(crate) struct Turn {
    /// A revision that the job may or may not have taken. Its checkpoint tells.
    pub proposed: Option<Revision>,
    pub quick_restarts: u32,
    /// Whether its earlier holders can commit no more.
    pub has_shut_out: bool,
}

/// Tells the process when a tap has been let go.
struct Tapped(Arc<Job>);

impl Drop for Tapped {
    fn drop(&mut self) {
        self.0.update_taps();
    }
}

impl Job {
    pub(crate) fn new(
        base: Arc<Base>,
        name: String,
        id: String,
        standing: Standing,
        epoch: Option<u64>,
    ) -> Result<Job> {
        Ok(Job {
            catalog: epoch.map_or_else(|| base.catalog.clone(), |epoch| base.catalog.under(&name, epoch)),
            tenure: epoch.map(|epoch| Tenure { job: id.clone(), epoch, has_state: false }),
            since: Instant::now(),
            is_over: false.into(),
            is_tended: false.into(),
            bars: Bars::default(),
            place: Place::new(&base.state_dir(&name, &id), &Handle::current())?,
            shown: Mutex::new(Shown { standing, revision: None, process: None, last_stats: None, shadow: None }),
            turn: Default::default(),
            inlets: Default::default(),
            samples: Mutex::default(),
            logs: Journal::new(LOG_LINES),
            errors: Journal::new(ERRORS),
            taps: Mutex::default(),
            name,
            id,
            base,
        })
    }

    pub(crate) fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }

    pub(crate) fn revision(&self) -> Outcome<Arc<Revision>> {
        self.shown
            .lock()
            .revision
            .clone()
            .ok_or_else(|| Kind::NotFound.because(format!("there is no job `{}`", self.name)))
    }

    pub(crate) fn running_process(&self) -> Option<Arc<Process>> {
        self.shown.lock().process.clone().filter(|process| matches!(process.phase(), Phase::Running))
    }

    pub(crate) fn check_operator(&self, name: &str) -> Outcome<Arc<Revision>> {
        let revision = self.revision()?;
        let missing = || not_found("operator", name, revision.components.keys().map(String::as_str));
        revision.components.get(name).ok_or_else(missing).map(|_| revision.clone())
    }

    /// With the error behind it.
    pub(crate) fn state(&self) -> (State, Option<String>) {
        let Shown { standing: Standing { state, error }, process, .. } = self.shown.lock().clone();
        match (state, process.map(|process| process.phase())) {
            (State::Running, Some(Phase::Running)) => (State::Running, None),
            (State::Running, Some(Phase::Retrying(error))) => (State::Restarting, Some(self.base.mask(&error))),
            (State::Running, _) if error.is_some() => (State::Restarting, error),
            (State::Running, _) => (State::Starting, None),
            _ => (state, error),
        }
    }

    pub(crate) async fn live_stats(&self, process: &Process) -> Option<Stats> {
        let asked = tokio::time::timeout(Duration::from_secs(2), process.ask::<Stats>(Request::Stats));
        Some(self.completed(asked.await.ok()??.ok()?).await)
    }

    pub(crate) async fn stats(&self) -> Option<Stats> {
        let Shown { process, last_stats, .. } = self.shown.lock().clone();
        match async { self.live_stats(&*process?).await }.await {
            None => Some(self.completed(last_stats.as_deref()?.clone()).await),
            live => live,
        }
    }

    async fn completed(&self, mut stats: Stats) -> Stats {
        for source in &mut stats.sources {
            source.lag = self.inlets.lock().await.get(&source.name).map(|it| it.unread() as i64).or(source.lag);
        }
        let subtasks = stats.operators.iter_mut().flat_map(|it| &mut it.subtasks);
        subtasks.flat_map(|it| &mut it.hot_key).for_each(|hot| hot.key = self.base.mask(&hot.key));
        stats
    }

    pub async fn view(&self) -> Outcome<views::Job> {
        let (stats, revision, (state, error)) = (self.stats().await, self.revision()?, self.state());
        let process = self.shown.lock().process.clone().filter(|it| !matches!(it.phase(), Phase::Ended(_)));
        // In a cluster, the parallelism may follow the nodes that there are.
        let running = process.as_ref().and_then(|process| process.planned.get());
        let parallelism = running.unwrap_or(&revision.planned).outline.parallelism;
        let crew = self
            .base
            .cluster
            .iter()
            .flat_map(|it| [&it.address].into_iter().chain(process.iter().flat_map(|it| &it.followers)));
        let crew: Vec<_> = crew.cloned().collect();
        let share = |(index, node): (_, &String)| views::Share {
            node: node.clone(),
            subtasks: share_of(if process.is_some() { parallelism } else { 0 }, crew.len(), index).collect(),
        };
        let file_user = revision.planned.file_user.as_ref().filter(|_| self.base.cluster.is_some());
        Ok(views::Job {
            nodes: crew.iter().enumerate().filter(|_| self.tenure.is_some()).map(share).collect(),
            kept: file_user.map(|user| format!("{user} uses files, so it runs only on nodes that share its `--files`")),
            name: self.name.clone(),
            state,
            revision: revision.number,
            error,
            rolled_back: revision.detail.clone().filter(|_| revision.cause == Cause::AutomaticRollback),
            components: revision.references(),
            definition: revision.definition.shown(),
            outline: views::Outline { parallelism, ..revision.planned.outline.clone() },
            pid: process.as_ref().map(|process| process.pid),
            memory_bytes: process.as_ref().and_then(|process| process.memory()),
            stats,
            rates: self.current_rates(),
        })
    }

    /// For what the server itself has to say of the job.
    pub(crate) fn tell(&self, level: Level, message: &str) {
        (self.base.settings.tell)(&format!("{}: {}: {message}", format!("{level:?}").to_lowercase(), self.name));
        self.log(level, message);
    }

    pub(crate) fn tell_of_failure(&self, reason: &str) {
        self.tell(Level::Error, reason);
        let (time, reason) = (format_time(now()), reason.to_owned());
        self.errors.add(RecentError { time, reason, node: None, position: None, record: None });
    }

    fn log(&self, level: Level, message: &str) {
        self.logs.add(LogLine { time: format_time(now()), level, message: self.base.mask(message) });
    }

    pub fn logs(&self) -> Vec<LogLine> {
        self.logs.all()
    }

    pub fn follow_logs(&self) -> impl Stream<Item = LogLine> + use<> {
        self.logs.follow()
    }

    pub fn errors(&self) -> Vec<RecentError> {
        self.errors.all()
    }

    pub(crate) fn hear(self: &Arc<Job>, process: &Arc<Process>, message: FromProcess) {
        match message {
            FromProcess::Begun => {
                self.shown.lock().standing.error = None;
                self.update_taps();
                if !process.is_sampled.swap(true, Relaxed) {
                    tokio::spawn(self.clone().sample(process.clone()));
                }
            }
            FromProcess::Retrying(error) => {
                self.tell_of_failure(&self.base.mask(&error));
                let job = self.clone();
                tokio::spawn(async move { job.end_shadow().await });
            }
            FromProcess::Log(level, message) => self.log(level, &message),
            FromProcess::Sample { stream, record } => self.take_sample(&stream, record),
            FromProcess::Fetch { source, line, waits } => {
                _ = tokio::spawn(self.clone().feed(process.clone(), source, line, waits))
            }
            FromProcess::Committed { source, line } => _ = tokio::spawn(self.clone().trim(source, line)),
            FromProcess::LastStats(stats) => self.shown.lock().last_stats = Some(Arc::new(stats)),
            FromProcess::Planned(_) | FromProcess::Answer(..) | FromProcess::Ended(_) => {}
        }
    }

    fn take_sample(&self, stream: &str, mut record: Value) {
        self.base.mask_json(&mut record);
        let text = |field: &str| record.get(field).and_then(Value::as_str).map(str::to_owned);
        if let Some(reason) = text("reason").filter(|_| stream.ends_with(".errors")) {
            let (node, position) = (text("node"), text("position"));
            self.errors.add(RecentError { time: format_time(now()), reason, node, position, record: text("record") });
        }
        self.taps.lock().get(stream).inspect(|tap| _ = tap.send(record));
    }

    /// Dead letters are always watched, for the recent errors.
    fn update_taps(&self) {
        let (mut taps, process) = (self.taps.lock(), self.shown.lock().process.clone());
        taps.retain(|_, tap| tap.receiver_count() > 0);
        let Some((process, planned)) = process.as_ref().and_then(|it| Some((it, it.planned.get()?))) else { return };
        let letters = planned.outline.streams.iter().filter(|stream| stream.ends_with(".errors"));
        process.mouth.say(&ToProcess::Watch(taps.keys().chain(letters).cloned().collect()));
    }

    /// It goes on across swaps and restarts.
    pub fn tap(self: &Arc<Job>, stream: &str) -> Outcome<impl Stream<Item = Value> + use<>> {
        let streams = &self.revision()?.planned.outline.streams;
        if !streams.iter().any(|known| known == stream) {
            return Err(not_found("output", stream, streams.iter().map(String::as_str)));
        }
        let receiver =
            self.taps.lock().entry(stream.to_owned()).or_insert_with(|| broadcast::Sender::new(256)).subscribe();
        self.update_taps();
        let tapped = Tapped(self.clone());
        Ok(futures_util::StreamExt::inspect(follow(receiver), move |_| {
            let _held = &tapped;
        }))
    }

    /// Ends the taps of a job that is no longer here.
    pub(crate) fn close_taps(&self) {
        self.taps.lock().clear();
    }
}
