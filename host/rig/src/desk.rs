//! Where lookups wait until a test answers them.

use std::sync::Arc;

use anyhow::{Error, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use penstock_core::function::Role;
use penstock_operators::{Answer, Requests, RowReader};
use penstock_row::Type;

#[derive(Clone)]
pub enum Outcome {
    /// As JSON Lines.
    Rows(Vec<u8>),
    TimedOut,
    Failed(String),
}

#[derive(Default)]
struct Trays {
    queries: Vec<(u64, Bytes)>,
    answers: Vec<(u64, Answer)>,
}

/// One operator's.
#[derive(Clone, Default)]
pub struct Desk(Arc<Mutex<Trays>>);

impl Requests for Desk {
    fn ask(&self, id: u64, query: Bytes) {
        self.0.lock().queries.push((id, query));
    }

    fn take_answers(&self) -> Vec<(u64, Answer)> {
        std::mem::take(&mut self.0.lock().answers)
    }
}

impl Desk {
    /// Offers each query that waits, oldest first, with its type. Returns whether any was answered.
    pub fn serve(&self, role: &Role, mut answer: impl FnMut(&Type, &[u8]) -> Result<Option<Outcome>>) -> Result<bool> {
        let (Role::Lookup { query: ty, row }, mut trays) = (role, self.0.lock()) else { return Ok(false) };
        for (id, query) in std::mem::take(&mut trays.queries) {
            match answer(ty, &query)? {
                None => trays.queries.push((id, query)),
                Some(Outcome::Rows(lines)) => {
                    trays.answers.push((id, RowReader::new(row).answer(&lines).map_err(Error::msg)?))
                }
                Some(Outcome::TimedOut) => trays.answers.push((id, Answer::TIMED_OUT)),
                Some(Outcome::Failed(message)) => trays.answers.push((id, Answer::failed(&message))),
            }
        }
        Ok(!trays.answers.is_empty())
    }
}
