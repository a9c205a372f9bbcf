//! A follower: workers, with the leader's orders in place of a clock.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use anyhow::{Context, Result};
use crossbeam_channel::{Sender, bounded, unbounded};
use parking_lot::Mutex;
use penstock_core::batch::Origin;
use penstock_core::keys::KeyGroupTable;
use penstock_core::memory::StateMemory;
use penstock_core::plan::Plan;
use penstock_core::recovery::Stored;
use penstock_operators::{Fork, JobContext, Surroundings};

use super::line::Line;
use super::messages::{Order, RemoteTask, Report};
use super::report::{Event, OpenCut, Reporter};
use crate::command::{Swap, Turn};
use crate::control::Control;
use crate::crew::{Crew, Seating};
use crate::network::{Listener, announce, hang_up, start_workers};
use crate::notes::Notes;
use crate::pool;
use crate::stage::{Seat, Start};
use crate::tick::{Cut, Move, Task, Tick, Work};

/// Logs and samples beyond this many at once are dropped. It is more than the leader would pass on.
const ASIDES: usize = 4096;

/// What a follower needs of its process.
pub trait Following: Send + Sync {
    /// From the `recipe` of the leader's.
    fn plan(&self, recipe: &[u8]) -> Result<Plan>;
    /// The checkpoint that the leader, as `writer`, starts from.
    fn restore(&self, plan: &Plan, writer: &str) -> Result<Arc<dyn Stored>>;
    fn memory(&self, plan: &Plan) -> StateMemory;
}

struct Follower {
    process: Arc<dyn Following>,
    seat: Seat,
    events: Sender<Event>,
    asides: Sender<Report>,
    prepared: Arc<Mutex<Option<Arc<Swap>>>>,
    /// Those of the last cut.
    moves: Arc<Vec<Move>>,
    fork: Option<Arc<Fork>>,
}

/// Returns once the attempt has ended, for whatever reason. The process must last until the leader has heard.
pub fn follow(crew: &Crew, process: Arc<dyn Following>) -> Result<()> {
    let line = Arc::new(Line::new(&crew.lines[0], &crew.names[0])?);
    let plan = Arc::new(process.plan(&line.hear::<Vec<u8>>()?)?);
    line.say(&());
    let checkpoints = process.restore(&plan, &line.hear::<String>()?)?;
    let ((bell, rung), (asides, said), (events, happened)) = (bounded(1), bounded(ASIDES), unbounded());
    let (control, logs) = (Arc::new(Control::new(bell, Arc::default(), &plan, true)), asides.clone());
    let log = Box::new(move |level, message: &str| _ = logs.try_send(Report::Log(level, message.to_owned())));
    let surroundings = Arc::new(Surroundings::new(&plan, process.memory(&plan), log, Arc::new(pool::open)));
    let schemas = (0..plan.operators.len()).map(|operator| checkpoints.schema(operator)).collect();
    let job = JobContext::new(surroundings, plan.clone(), Some(schemas), control.on_answer());
    let start = Start { notes: Notes::read(&plan, &*checkpoints)?, checkpoints };
    let seat = Seat::new(job.into(), control.clone(), Some(start), Seating::new(plan.parallelism, Some(crew)));

    let finished = events.clone();
    let (listeners, workers) =
        start_workers(seat.clone(), Some(crew), move |it| _ = finished.send(Event::Finished(it)))?;
    let (prepared, moves, fork) = Default::default();
    let mut follower = Follower { process, seat: seat.clone(), events: events.clone(), asides, prepared, moves, fork };
    let heard = line.clone();
    thread::Builder::new().name("obey".to_owned()).spawn(move || {
        follower.obey(&heard, &listeners).unwrap_or_else(|error| follower.seat.control.abort(error));
        hang_up(listeners);
    })?;
    thread::scope(|scope| {
        let reporter = Reporter::new(&line, seat);
        thread::Builder::new()
            .name("report".to_owned())
            .spawn_scoped(scope, || reporter.run(&happened, &said, &rung))?;
        workers.join();
        if control.aborted.load(SeqCst) {
            line.cut();
        }
        anyhow::Ok(_ = events.send(Event::Done))
    })?;
    control.take_failure().filter(|_| control.aborted.load(SeqCst)).map_or(Ok(()), Err)
}

impl Follower {
    fn obey(&mut self, line: &Line, workers: &[Listener]) -> Result<()> {
        loop {
            match line.hear()? {
                Order::Tick { number, now, origin, task } => {
                    let (place, credit) = (origin.place.clone(), self.seat.carried.charge(0));
                    let (origin, task) = (Arc::new(Origin { place, credit, ..*origin }), self.task(number, task)?);
                    announce(workers, &Arc::new(Tick { number, now, origin, task, _turn: Default::default() }));
                }
                Order::Prepare { recipe, schemas, is_forced } => {
                    let (process, events, prepared) =
                        (self.process.clone(), self.events.clone(), self.prepared.clone());
                    let Seat { job, seating, .. } = self.seat.clone();
                    // Ticks go on while it compiles.
                    thread::Builder::new().name("prepare".to_owned()).spawn(move || {
                        let next = process.plan(&recipe).map(|plan| job.swapped(plan.into(), schemas));
                        let swap = next.and_then(|next| Swap::prepare(&job.plan, next, seating.local(), is_forced));
                        let refusal = swap.map(|swap| *prepared.lock() = Some(swap)).err();
                        _ = events.send(Event::Prepared(refusal.map(|error| format!("{error:#}"))));
                    })?;
                }
                Order::Watch(streams) => {
                    let asides = self.asides.clone();
                    let hear = move |stream: &str, record: serde_json::Value| {
                        _ = asides.try_send(Report::Sample(stream.to_owned(), record.to_string()));
                    };
                    self.seat.job.taps.watch(streams.into_iter().collect(), Box::new(hear));
                }
                Order::Narrow(groups) => self.fork.iter().for_each(|fork| fork.narrow(groups)),
                Order::Close => return Ok(()),
            }
        }
    }

    fn task(&mut self, tick: u64, task: RemoteTask) -> Result<Task> {
        Ok(match task {
            RemoteTask::None => Task::None,
            RemoteTask::Work { source, worker, chunk, marks, partitions } => {
                Task::Work(Work { source, worker, chunk: Mutex::new(chunk), marks, partitions, _pace: None })
            }
            RemoteTask::Cut { commits, is_last, moves } => {
                let moves = moves.into_iter().map(|(operator, note)| {
                    KeyGroupTable::of_note(&note).map(|(owners, subtasks)| Move::new(operator, owners.into(), subtasks))
                });
                self.moves = Arc::new(moves.collect::<Option<_>>().context("a table of key groups is cut short")?);
                let (sender, parts) = unbounded();
                _ = self.events.send(Event::Cut(OpenCut { tick, parts, moves: self.moves.clone() }));
                Task::Cut(Cut { parts: commits.then_some(sender), is_last, moves: self.moves.clone() })
            }
            RemoteTask::Arrive(gifts) => {
                gifts.into_iter().for_each(|gift| gift.leave(&self.moves));
                Task::Arrive(self.moves.clone())
            }
            RemoteTask::Swap => {
                let turn = Turn::Swap(self.prepared.lock().take().context("a swap has come unprepared")?);
                self.seat.turn(&turn);
                Task::Turn(turn)
            }
            RemoteTask::Fork { operator, groups } => {
                let (fork, copies) = Fork::new(operator, self.seat.job.plan.operators[operator].key.is_some(), groups);
                _ = self.events.send(Event::Fork(fork.clone(), copies));
                self.fork.replace(fork.clone()).inspect(|last| last.narrow(0));
                Task::Turn(Turn::Fork(fork))
            }
        })
    }
}
