//! Makes the ticks: decides which source is read next, and when time alone must move the job on.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use penstock_core::batch::Origin;
use penstock_core::connector::{Chunk, SourceEvent};
use penstock_core::credit::{Budget, Credit};
use penstock_core::order::Order;
use penstock_core::time::now;
use penstock_operators::JobContext;
use penstock_state::{Mark, Progress};

use crate::Ending;
use crate::command::Command;
use crate::control::Control;
use crate::cuts::Cuts;
use crate::gates::Gates;
use crate::network::{Listener, announce, hang_up};
use crate::reader::Reader;
use crate::stage::Seat;
use crate::tick::{Pace, Task, Tick, Work};

/// What a tick costs beside its records, so that a budget also bounds the number of small ones.
const TICK_BYTES: usize = 16 << 10;

/// For each worker: the ticks that may be unfinished. More would only delay checkpoints, and take memory before anyone
/// knows how much their records grow.
const TURNS: usize = 8;

/// For how long a command lets records go first that have been read already.
const YIELD: Duration = Duration::from_millis(20);

/// A tick costs more than most answers do, so those that come this soon after one share the next.
const ANSWER_GAP: Duration = Duration::from_millis(2);

pub struct Clock<'a> {
    job: &'a JobContext,
    control: &'a Control,
    readers: Vec<Reader>,
    listeners: Vec<Listener>,
    gates: Gates<'a>,
    cuts: Cuts<'a>,
    turns: Arc<Budget>,
    carried: Arc<Budget>,
    /// For what timers emit in ticks of their own.
    timer_budget: Arc<Budget>,
    /// The next to be carried out.
    command: Option<Command>,
    next_tick: u64,
    /// The earliest time for the next tick of answers.
    answers_due: Instant,
    now: i64,
}

fn no_place(credit: Credit) -> Origin {
    Origin { credit, ..Origin::default() }
}

impl<'a> Clock<'a> {
    pub fn new(seat: &'a Seat, readers: Vec<Reader>, listeners: Vec<Listener>, cuts: Cuts<'a>) -> Clock<'a> {
        let (job, control) = (&*seat.job, &*seat.control);
        let [timer_budget, turns] =
            [8 * TICK_BYTES, TURNS * seat.seating.appetite()].map(|limit| Budget::new(limit, control.bell.clone()));
        let gates = Gates::new(job, control);
        Clock {
            job,
            control,
            readers,
            listeners,
            gates,
            cuts,
            timer_budget,
            turns,
            carried: seat.carried.clone(),
            command: None,
            next_tick: 0,
            answers_due: Instant::now(),
            now: 0,
        }
    }

    /// Runs until `subtasks` have seen the end of their input, or until the job is stopped or fails.
    pub fn run(&mut self, bell: &Receiver<()>, commands: &Receiver<Command>, subtasks: usize) -> Ending {
        let control = self.control;
        // State may have come from a checkpoint, with timers that are due and lookups to ask again.
        self.read_time();
        self.send(no_place(Credit::default()), Task::None);
        self.drain(bell);
        self.gates = Gates::new(self.job, control);
        loop {
            if let Err(message) = self.gates.watch(&self.readers) {
                control.fail_before(self.next_tick, anyhow!(message));
            }
            let is_stopping = control.stop_asked.load(SeqCst);
            let ending = self.ending(subtasks, is_stopping);
            if control.failed_at().is_some() {
                return Ending::Stopped;
            }
            let before = self.next_tick;
            self.read_time();
            self.cut(ending, bell);
            if let Some(ending) = ending {
                return ending;
            }
            self.obey(commands);
            let may_go_on = !is_stopping && !self.cuts.is_behind() && self.turns.has_room();
            let may_read = may_go_on && self.carried.has_room();
            let heard = may_read && (0..self.readers.len()).filter(|source| self.poll(*source)).count() > 0;
            let timers_may_fire = may_go_on && self.timer_budget.has_room();
            if timers_may_fire && control.wake_at.load(SeqCst) <= self.now {
                // Each subtask asks again after the tick.
                control.wake_at.store(i64::MAX, SeqCst);
                self.send(no_place(self.timer_budget.charge(TICK_BYTES)), Task::None);
            }
            if self.answers_at().is_some_and(|at| at <= Instant::now()) {
                control.has_answers.store(false, SeqCst);
                self.answers_due = Instant::now() + ANSWER_GAP;
                self.send(no_place(Credit::default()), Task::None);
            }
            if !heard && self.next_tick == before {
                self.sleep(bell, self.time_to_sleep(timers_may_fire));
            }
        }
    }

    fn read_time(&mut self) {
        self.now = self.now.max(now());
    }

    fn obey(&mut self, commands: &Receiver<Command>) {
        self.command = self.command.take().or_else(|| commands.try_recv().ok());
        let is_ready =
            |it: &mut Command| it.asked.elapsed() >= YIELD || !self.readers.iter_mut().any(Reader::has_event);
        let Some(command) = self.command.take_if(is_ready) else { return };
        let turn = command.turn.clone();
        let cut = self.cuts.now(self.next_tick, &mut self.readers, Some(command));
        self.send(no_place(Credit::default()), Task::Cut(cut));
        turn.into_iter().for_each(|turn| self.send(no_place(Credit::default()), Task::Turn(turn)));
    }

    fn sleep(&mut self, bell: &Receiver<()>, longest: Duration) {
        let is_held_back = |source: &usize| self.readers[*source].has_event() && self.gates.are_open_for(*source);
        let (held_back, since): (Vec<_>, _) =
            ((0..self.job.plan.sources.len()).filter(is_held_back).collect(), Instant::now());
        _ = bell.recv_timeout(longest);
        held_back.into_iter().for_each(|source| self.job.metrics.sources[source].held_back.add(since.elapsed()));
    }

    fn ending(&self, subtasks: usize, is_stopping: bool) -> Option<Ending> {
        if self.readers.iter().all(|reader| reader.has_ended) && self.control.subtasks_ended.load(SeqCst) == subtasks {
            return Some(Ending::Finished);
        }
        // With no checkpoint to hold them, pending lookups are seen through.
        let may_stop = self.job.is_checkpointed || self.readers.iter().all(|reader| reader.budget.is_unused());
        (is_stopping && may_stop).then_some(Ending::Stopped)
    }

    fn cut(&mut self, ending: Option<Ending>, bell: &Receiver<()>) {
        if ending == Some(Ending::Stopped) && self.job.is_checkpointed {
            let cut = self.cuts.now(self.next_tick, &mut self.readers, None);
            self.send(no_place(Credit::default()), Task::Cut(cut));
        }
        let Some(cut) = self.cuts.next(self.next_tick, &mut self.readers, ending) else { return };
        let moves = cut.moves.clone();
        self.send(no_place(Credit::default()), Task::Cut(cut));
        if !moves.is_empty() {
            self.drain(bell);
            self.send(no_place(Credit::default()), Task::Arrive(moves));
        }
    }

    /// Waits until all workers have finished all ticks.
    fn drain(&self, bell: &Receiver<()>) {
        while !self.turns.is_unused() && !self.control.aborted.load(SeqCst) {
            _ = bell.recv_timeout(Duration::from_secs(1));
        }
    }

    fn time_to_sleep(&self, timers_may_fire: bool) -> Duration {
        let until_timer = self.control.wake_at.load(SeqCst).saturating_sub(self.now).max(0);
        let until_timer = timers_may_fire.then(|| Duration::from_millis(until_timer as u64));
        let deadlines = (0..self.readers.len()).filter_map(|source| self.idle_at(source)).chain(self.gates.deadline());
        let deadlines = deadlines.chain(self.cuts.deadline(self.next_tick));
        let deadlines = deadlines.chain(self.command.as_ref().map(|_| Instant::now() + YIELD / 4));
        let waits = deadlines.filter_map(|deadline| deadline.checked_duration_since(Instant::now()));
        let until_answers = self.answers_at().map(|at| at.saturating_duration_since(Instant::now()));
        waits.chain(until_timer).chain(until_answers).fold(Duration::from_secs(1), Duration::min)
    }

    fn answers_at(&self) -> Option<Instant> {
        self.control.has_answers.load(SeqCst).then_some(self.answers_due)
    }

    fn idle_at(&self, source: usize) -> Option<Instant> {
        let reader = &self.readers[source];
        reader.caught_up_at.filter(|_| !reader.is_idle)?.checked_add(self.job.plan.sources[source].idle_after?)
    }

    /// The least share read of the bounded data sources that can be read now.
    fn least_progress(&self) -> Option<f64> {
        let is_data = |source: usize| !self.job.plan.sources[source].broadcast_only && self.gates.are_open_for(source);
        let bounded = self.readers.iter().enumerate().filter(|(source, reader)| !reader.has_ended && is_data(*source));
        bounded.filter_map(|(_, reader)| reader.progress).min_by(f64::total_cmp)
    }

    /// Returns whether the source had anything to say.
    fn poll(&mut self, source: usize) -> bool {
        let sources = &self.job.plan.sources;
        let (node, reader) = (&sources[source], &self.readers[source]);
        if reader.has_ended || !self.gates.are_open_for(source) {
            return false;
        }
        let data_has_ended =
            self.readers.iter().zip(sources).all(|(reader, node)| reader.has_ended || node.broadcast_only);
        if node.broadcast_only && reader.is_loaded && data_has_ended {
            self.handle(source, SourceEvent::Ended);
            return true;
        }
        // Files are read at the same pace, so that state which joins them stays small.
        let least = self.least_progress();
        self.control.progress.store(least.unwrap_or(f64::NAN).to_bits(), SeqCst);
        if !node.broadcast_only && reader.progress.zip(least).is_some_and(|(own, least)| own > least) {
            return false;
        }
        match self.readers[source].take_event() {
            Some(Ok(event)) => self.handle(source, event),
            Some(Err(error)) => {
                self.control.fail_before(self.next_tick, error.context(format!("source `{}` failed", node.name)))
            }
            None if !self.readers[source].has_event()
                && self.idle_at(source).is_some_and(|at| at <= Instant::now()) =>
            {
                self.readers[source].is_idle = true;
                self.send_mark(source, Progress::Idle);
            }
            None => return false,
        }
        true
    }

    fn handle(&mut self, source: usize, event: SourceEvent) {
        let reader = &mut self.readers[source];
        match event {
            SourceEvent::CaughtUp => {
                reader.caught_up_at.get_or_insert_with(Instant::now);
                self.job.metrics.sources[source].behind.set(0);
            }
            SourceEvent::Waiting => reader.caught_up_at = None,
            SourceEvent::Partitions(counts) => {
                let origin = no_place(reader.budget.charge(TICK_BYTES));
                self.send_work(origin, source, None, None, Some(counts));
            }
            SourceEvent::Loaded => {
                reader.is_loaded = true;
                self.send_mark(source, Progress::Loaded);
            }
            SourceEvent::Ended => {
                (reader.is_loaded, reader.has_ended, reader.caught_up_at) = (true, true, None);
                self.send_mark(source, Progress::Ended);
            }
            SourceEvent::Chunk(mut chunk) => {
                reader.journal.append(&mut chunk.remember);
                reader.on_commit = chunk.on_commit.take().or(reader.on_commit.take());
                chunk.behind.inspect(|behind| self.job.metrics.sources[source].behind.set(*behind as i64));
                (reader.progress, reader.caught_up_at) = (chunk.progress, None);
                let wakes = std::mem::take(&mut reader.is_idle).then_some(Mark { seq: 0, progress: Progress::Active });
                let credit = reader.budget.charge(chunk.bytes.len() + TICK_BYTES);
                let Chunk { first_line, holds_watermark, partition, .. } = *chunk;
                let origin = Origin { place: chunk.place.clone(), first_line, holds_watermark, partition, credit };
                self.send_work(origin, source, Some(chunk), wakes, None);
            }
        }
    }

    fn send_mark(&mut self, source: usize, progress: Progress) {
        let origin = no_place(self.readers[source].budget.charge(TICK_BYTES));
        self.send_work(origin, source, None, Some(Mark { seq: Order::LAST_SEQ, progress }), None);
    }

    fn send_work(
        &mut self,
        origin: Origin,
        source: usize,
        chunk: Option<Box<Chunk>>,
        mark: Option<Mark>,
        partitions: Option<Arc<[bool]>>,
    ) {
        let (backlog, count) = (&self.control.backlog, self.job.plan.parallelism);
        let in_turn = (0..count).map(|offset| (self.next_tick as usize + offset) % count);
        let worker = in_turn.min_by_key(|worker| backlog[*worker].load(SeqCst)).unwrap_or(0);
        backlog[worker].fetch_add(1, SeqCst);
        let (budget, memory, sent) = (self.readers[source].budget.clone(), self.job.memory.clone(), Instant::now());
        let work = Work {
            source,
            worker,
            chunk: Mutex::new(chunk),
            marks: Vec::from_iter(mark),
            partitions,
            _pace: Some(Pace { budget, memory, sent }),
        };
        self.send(origin, Task::Work(work));
    }

    fn send(&mut self, origin: Origin, task: Task) {
        let (number, _turn) = (self.next_tick, self.turns.charge(1));
        let tick = Arc::new(Tick { number, now: self.now, origin: Arc::new(origin), task, _turn });
        self.next_tick += 1;
        announce(&self.listeners, &tick);
    }
}

impl Drop for Clock<'_> {
    fn drop(&mut self) {
        hang_up(std::mem::take(&mut self.listeners));
    }
}
