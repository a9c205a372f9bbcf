//! One attempt at a job: opens its sources and sinks where the checkpoint left them, starts its threads, and waits.

use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use crossbeam_channel::{Receiver, Sender, unbounded};
use penstock_core::connector::{Sink, SinkStart, SourceStart};
use penstock_core::function::Level;
use penstock_core::plan::Producer;
use penstock_core::recovery::{Checkpoints, Misfit, Node, Shelf};
use penstock_formats::header_line;
use penstock_operators::JobContext;

use crate::Ending;
use crate::clock::Clock;
use crate::command::Command;
use crate::committer::{Commit, Committer};
use crate::control::Control;
use crate::crew::Seating;
use crate::cuts::Cuts;
use crate::network::start_workers;
use crate::notes::{BACKLOG, ENDED, Notes, STAGED, settings};
use crate::reader::Reader;
use crate::remote::Followers;
use crate::stage::{Seat, Start};
use crate::writer::{Delivery, Writer};

pub struct Attempt {
    job: Arc<JobContext>,
    control: Arc<Control>,
    checkpoints: Option<Arc<dyn Checkpoints>>,
    commit_every: Option<Duration>,
    followers: Arc<Followers>,
    seating: Seating,
    notes: Notes,
}

impl Attempt {
    pub fn new(
        job: Arc<JobContext>,
        control: Arc<Control>,
        checkpoints: Option<Arc<dyn Checkpoints>>,
        commit_every: Option<Duration>,
        followers: Arc<Followers>,
    ) -> Attempt {
        let seating = followers.seating;
        Attempt { job, control, checkpoints, commit_every, followers, seating, notes: Notes::default() }
    }

    /// `begun` is called once nothing is left that could refuse the start.
    pub fn run(mut self, bell: &Receiver<()>, commands: Receiver<Command>, begun: impl FnOnce()) -> Result<Ending> {
        let job = self.job.clone();
        if let Some(checkpoints) = &self.checkpoints {
            self.notes = Notes::read(&job.plan, checkpoints.as_ref())?;
        }
        let readers = (0..job.plan.sources.len()).map(|it| self.open(Node::Source(it), |this| this.open_source(it)));
        let readers = readers.collect::<Result<_>>()?;
        let sinks = (0..job.plan.sinks.len()).map(|it| self.open(Node::Sink(it), |this| this.open_sink(it)));
        let mut sinks = sinks.collect::<Result<Vec<_>>>()?;
        let (control, checkpoints) = (&*self.control, self.checkpoints.as_deref());
        self.followers.await_plans()?;
        checkpoints.map_or(Ok(()), Checkpoints::begin)?;
        checkpoints.inspect(|checkpoints| self.followers.start(checkpoints.writer()));
        begun();
        let ending = thread::scope(|scope| {
            let mut writers = Vec::new();
            for (index, sink) in sinks.iter_mut().enumerate() {
                let ((sender, deliveries), writer) = (unbounded(), Writer { job: &job, control, index });
                let backlog = self.notes.get(Node::Sink(index), BACKLOG).unwrap_or_default();
                let thread = thread::Builder::new().name(format!("write {}", job.plan.sinks[index].name));
                thread.spawn_scoped(scope, move || writer.run(sink.as_mut(), backlog, deliveries))?;
                writers.push(sender);
            }
            let mut committer =
                Committer { job: &job, control, checkpoints, notes: self.notes.clone(), lighter: Vec::new() };
            let (sender, commits) = unbounded();
            let thread = thread::Builder::new().name("commit".to_owned());
            thread.spawn_scoped(scope, move || control.guard("the committer", || committer.run(commits)))?;
            self.work(scope, readers, writers, sender, (bell, commands))
        })?;
        control.take_failure().map_or(Ok(ending), Err)
    }

    /// Opens a source or sink. One that does not fit the checkpoint starts afresh, if the user has allowed that.
    fn open<T>(&mut self, node: Node, open: impl Fn(&Attempt) -> Result<T>) -> Result<T> {
        let mut outcome = open(self);
        let misfit = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Misfit>());
        if let Some((misfit, checkpoints)) = misfit.zip(self.checkpoints.as_ref()) {
            checkpoints.discard(node, misfit)?;
            self.notes.forget(node);
            outcome = open(self);
        }
        let kind = if matches!(node, Node::Source(_)) { "source" } else { "sink" };
        outcome.with_context(|| format!("{kind} `{}` failed", self.job.plan.name_of(node)))
    }

    fn open_source(&self, source: usize) -> Result<Reader> {
        let (plan, mut remembered) = (&self.job.plan, Vec::new());
        let (node, ended_with) = (&plan.sources[source], self.notes.get(Node::Source(source), ENDED));
        let now = settings(&node.info);
        if !node.broadcast_only && ended_with.is_some_and(|then| then[1..] != now[1..]) {
            bail!(Misfit("it had been read to its end, and its table or query has changed".to_owned()));
        }
        let goes_on = node.broadcast_only || (node.info.follows && node.info.query.is_none());
        let has_ended = ended_with.is_some_and(|then| then == now || !goes_on);
        // A file that has been read to its end is opened all the same, to notice if it has been replaced.
        let is_opened = !has_ended || node.info.query.is_none();
        if let Some(checkpoints) = self.checkpoints.as_ref().filter(|_| is_opened) {
            checkpoints.scan(Node::Source(source), Shelf::Keyed, 0..=u32::MAX, &mut |cell| {
                remembered.push((cell.key.to_vec(), cell.value.unwrap_or_default().to_vec()));
                Ok(())
            })?;
        }
        let may_correct = node.info.has_changes || plan.takes_changes(Producer::Source { source, output: 0 });
        let (job, name) = (self.job.surroundings.clone(), node.name.clone());
        let warn = Arc::new(move |message: &str| (job.log)(Level::Warn, &format!("source `{name}`: {message}")));
        let start = SourceStart { is_checkpointed: self.job.is_checkpointed, remembered, may_correct, warn };
        let opened = is_opened.then(|| (node.info.open)(start)).transpose()?.filter(|_| !has_ended);
        Reader::start(&node.name, opened, self.seating.appetite(), self.control.bell.clone())
    }

    fn open_sink(&self, sink: usize) -> Result<Box<dyn Sink>> {
        let node = &self.job.plan.sinks[sink];
        (node.info.open)(SinkStart {
            is_trial: self.job.plan.is_trial,
            header: header_line(&node.format),
            is_checkpointed: self.job.is_checkpointed,
            note: self.notes.get(Node::Sink(sink), STAGED).map(<[u8]>::to_vec),
            may_move: self.checkpoints.as_ref().is_some_and(|checkpoints| checkpoints.is_from_savepoint()),
            tenure: self.checkpoints.as_ref().and_then(|checkpoints| checkpoints.tenure().cloned()),
        })
    }

    /// Runs the workers, with the clock on this thread.
    fn work<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        readers: Vec<Reader>,
        writers: Vec<Sender<Delivery>>,
        commits: Sender<Commit>,
        (bell, commands): (&Receiver<()>, Receiver<Command>),
    ) -> Result<Ending> {
        let Attempt { job, control, notes, followers, .. } = self;
        let start = self.checkpoints.clone().map(|checkpoints| Start { checkpoints, notes: notes.clone() });
        let seat = Seat::new(job.clone(), control.clone(), start, self.seating);
        let subtasks = (seat.stages.len() - job.plan.sources.len()) * job.plan.parallelism;
        let cuts = Cuts::new(job, control, commits, self.commit_every, !notes.is_empty(), &seat.owners);
        let own_writers = writers.clone();
        let (mut listeners, workers) =
            start_workers(seat.clone(), followers.crew.as_ref(), move |finished| finished.hand_to(&own_writers))?;
        control.guard("the leader", || followers.attend(scope, &seat, writers).map(|more| listeners.extend(more)));
        let ending = Clock::new(&seat, readers, listeners, cuts).run(bell, &commands, subtasks);
        drop(commands);
        workers.join();
        followers.abandon_if_aborted(control);
        Ok(ending)
    }
}
