//! Both sides are the same version, so none of this is a stored format.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Error, anyhow};
use bytes::Bytes;
use penstock_core::batch::Origin;
use penstock_core::connector::Chunk;
use penstock_core::function::Level;
use penstock_core::news::News;
use penstock_core::recovery::{Lost, Passing, is_passing};
use penstock_core::schema::Schema;
use penstock_operators::{Copied, PackedLines, PackedParcel};
use penstock_state::Mark;
use serde::{Deserialize, Serialize};

use crate::committer::State;
use crate::control::Digest;
use crate::tick::Move;
use crate::writer::Piece;

/// What a leader says, after the recipe of its plan and the writer of its checkpoint.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Tick {
        number: u64,
        now: i64,
        origin: Arc<Origin>,
        task: RemoteTask,
    },
    /// For a swap.
    Prepare {
        recipe: Vec<u8>,
        schemas: Vec<Schema>,
        is_forced: bool,
    },
    /// The streams to sample from now on.
    Watch(BTreeSet<String>),
    /// The groups that are still in the shadow run.
    Narrow(usize),
    /// No tick will follow.
    Close,
}

#[derive(Serialize, Deserialize)]
pub enum RemoteTask {
    None,
    /// Only the process of its worker gets the chunk.
    Work {
        source: usize,
        worker: usize,
        chunk: Option<Box<Chunk>>,
        marks: Vec<Mark>,
        partitions: Option<Arc<[bool]>>,
    },
    /// Each move is an operator and its `KeyGroupTable::note`.
    Cut {
        commits: bool,
        is_last: bool,
        moves: Vec<(usize, Vec<u8>)>,
    },
    Arrive(Vec<Gift>),
    /// To what was last prepared.
    Swap,
    Fork {
        operator: usize,
        groups: usize,
    },
}

/// Cells on their way to a subtask.
#[derive(Serialize, Deserialize)]
pub struct Gift {
    /// An index into the cut's moves.
    pub of: usize,
    pub to: usize,
    pub cells: Bytes,
}

/// They come several at a time. What a tick has caused comes before the `Finished` that covers it.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Answers a `Prepare`, with why not.
    Prepared(Option<String>),
    Failed((u64, u32), Trouble),
    Digest(Digest),
    /// These two have the tick of their cut.
    Saved(u64, State),
    Gift(u64, Gift),
    Pulse(Pulse),
    Finished {
        worker: usize,
        next_tick: u64,
        pieces: Vec<(usize, Piece<PackedLines>)>,
    },
    /// With counts by key group, for some operators.
    News(News, Vec<(usize, Vec<u64>)>),
    Log(Level, String),
    /// A stream, and a record as JSON.
    Sample(String, String),
    /// With the groups that the follower still copies.
    Copied(Copied<PackedParcel>, usize),
    Done,
}

/// What a follower's workers have told their `Control` since the last.
#[derive(Serialize, Deserialize)]
pub struct Pulse {
    pub wake_at: i64,
    pub has_answers: bool,
    pub subtasks_ended: usize,
    /// By worker. Each is a difference that wraps.
    pub backlog: Vec<usize>,
    /// These two are the bytes that it holds now.
    pub carried: usize,
    pub unsaved: usize,
}

#[derive(Serialize, Deserialize)]
pub enum Trouble {
    Lost(Lost),
    Passing(String),
    Lasting(String),
}

impl Trouble {
    pub fn of(error: &Error) -> Trouble {
        match error.downcast_ref::<Lost>() {
            Some(lost) => Trouble::Lost(lost.clone()),
            None if is_passing(error) => Trouble::Passing(format!("{error:#}")),
            None => Trouble::Lasting(format!("{error:#}")),
        }
    }

    pub fn into_error(self) -> Error {
        match self {
            Trouble::Lost(lost) => lost.into(),
            Trouble::Passing(message) => Passing(message).into(),
            Trouble::Lasting(message) => anyhow!(message),
        }
    }
}

impl Gift {
    /// Takes those that wait for some subtasks.
    pub fn take(moves: &[Move], is_for: impl Fn(usize) -> bool) -> Vec<Gift> {
        let waiting = moves.iter().enumerate().flat_map(|(of, it)| it.gifts.iter().enumerate().map(move |it| (of, it)));
        let taken = waiting.filter(|(_, (to, _))| is_for(*to)).flat_map(|(of, (to, gifts))| {
            std::mem::take(&mut *gifts.lock()).into_iter().map(move |cells| Gift { of, to, cells: cells.into() })
        });
        taken.collect()
    }

    pub fn leave(self, moves: &[Move]) {
        moves[self.of].gifts[self.to].lock().push(self.cells.into());
    }
}
