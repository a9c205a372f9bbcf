//! What the clock sends to every worker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use penstock_core::batch::Origin;
use penstock_core::connector::Chunk;
use penstock_core::credit::{Budget, Credit};
use penstock_core::keys::KeyGroupTable;
use penstock_core::memory::StateMemory;
use penstock_operators::Moment;
use penstock_state::Mark;

use crate::command::Turn;
use crate::committer::Part;

const SLOW: Duration = Duration::from_millis(250);

/// Every stage on every worker sees every tick, in order.
pub struct Tick {
    pub number: u64,
    pub now: i64,
    pub origin: Arc<Origin>,
    pub task: Task,
    /// Its place among the ticks that workers have yet to finish.
    pub _turn: Credit,
}

pub enum Task {
    /// Only time, or an answer to a lookup, has come.
    None,
    Work(Work),
    Cut(Cut),
    /// Follows a cut at which groups moved.
    Arrive(Arc<Vec<Move>>),
    /// Follows the cut of a command.
    Turn(Turn),
}

/// What one worker does for one source.
pub struct Work {
    pub source: usize,
    pub worker: usize,
    pub chunk: Mutex<Option<Box<Chunk>>>,
    pub marks: Vec<Mark>,
    /// Which of the source's partitions count from now on.
    pub partitions: Option<Arc<[bool]>>,
    /// Present in the leader.
    pub _pace: Option<Pace>,
}

pub struct Pace {
    pub budget: Arc<Budget>,
    pub memory: Arc<StateMemory>,
    pub sent: Instant,
}

/// A checkpoint waits for the ticks in flight and holds what they change, so slow or heavy ones are made smaller.
impl Drop for Pace {
    fn drop(&mut self) {
        self.budget.adjust_slice(self.sent.elapsed() > SLOW || self.memory.has_many_changes());
    }
}

/// The end of a tick is a consistent cut through the job: all that came of earlier input is in state or in a sink.
pub struct Cut {
    /// Where the parts of a commit go. The commit is whole once all have let go of this.
    pub parts: Option<Sender<Part>>,
    pub is_last: bool,
    pub moves: Arc<Vec<Move>>,
}

/// New owners for an operator's key groups.
pub struct Move {
    pub operator: usize,
    pub owners: Arc<KeyGroupTable>,
    /// By subtask: the cells on their way to it.
    pub gifts: Vec<Mutex<Vec<Vec<u8>>>>,
}

impl Move {
    pub fn new(operator: usize, owners: Arc<KeyGroupTable>, subtasks: usize) -> Move {
        Move { operator, owners, gifts: (0..subtasks).map(|_| Mutex::default()).collect() }
    }
}

impl Tick {
    pub fn moment(&self) -> Moment<'_> {
        Moment { tick: self.number, now: self.now, origin: &self.origin }
    }

    pub fn work(&self) -> Option<&Work> {
        if let Task::Work(work) = &self.task { Some(work) } else { None }
    }

    pub fn cut(&self) -> Option<&Cut> {
        if let Task::Cut(cut) = &self.task { Some(cut) } else { None }
    }
}
