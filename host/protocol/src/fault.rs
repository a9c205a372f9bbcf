//! An error that can cross from one process to another, and that says whose it is.

use std::fmt::{self, Display};

use penstock_core::recovery::{Lost, Misfit, Obstacle, is_passing};
use penstock_job::Invalid;
use serde::{Deserialize, Serialize};

pub type Outcome<T> = Result<T, Fault>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The request cannot be read.
    Malformed,
    /// It can be read, and is wrong in itself.
    Invalid,
    NotFound,
    /// It does not fit how things stand.
    Conflict,
    TooLarge,
    Busy,
    /// These two are `Obstacle`s.
    NeedsRestart,
    Unsettled,
    /// It may be gone at the next attempt.
    Passing,
    /// Another process of the job has gone, perhaps with a fault of its own.
    Lost,
    Failed,
}

impl Kind {
    pub fn because(self, message: impl Display) -> Fault {
        Fault { kind: self, message: format!("{message:#}") }
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<Invalid> for Fault {
    fn from(invalid: Invalid) -> Fault {
        Kind::Invalid.because(invalid)
    }
}

impl std::error::Error for Fault {}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Fault {
        if let Some(Fault { kind, .. }) = error.downcast_ref() {
            return kind.because(&error);
        }
        let kind = match error.downcast_ref() {
            Some(Obstacle::NeedsRestart(_)) => Kind::NeedsRestart,
            Some(Obstacle::Unsettled) => Kind::Unsettled,
            None if error.is::<Misfit>() => Kind::Conflict,
            None if error.is::<Invalid>() => Kind::Invalid,
            None if error.is::<Lost>() => Kind::Lost,
            None if is_passing(&error) => Kind::Passing,
            None => Kind::Failed,
        };
        kind.because(error)
    }
}
