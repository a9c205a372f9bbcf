//! Functions that ask an outside system about each element.

use std::fmt;

use penstock_row::wire::{Event, EventKind, answer};

use super::kind::{Ports, kind, open};
use crate::bindings::penstock::function::types::Role;
use crate::call::Call;
use crate::declare::schema;
use crate::record::decode;
use crate::{Context, Emit, Function, Record, Result};

/// Why a lookup has no rows to give.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LookupError {
    /// There was no answer within the time-out.
    TimedOut,
    /// The last attempt failed, with this message.
    Failed(String),
}

impl fmt::Display for LookupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            LookupError::TimedOut => f.write_str("the lookup timed out"),
            LookupError::Failed(message) => write!(f, "the lookup failed: {message}"),
        }
    }
}

impl std::error::Error for LookupError {}

/// Enriches each element from a lookup. The job file holds the SQL; the host owns the connections, the order, the
/// time-out and the retries.
pub trait AsyncFunction: Function {
    /// The fields to read from each element.
    type Input: Record;
    /// The value to bind to the query, or a tuple or struct of several, in order.
    type Query: Record;
    /// The columns to read from each row of the answer.
    type Row: Record;
    /// What the function emits.
    type Output: Emit;
    open!();
    /// Returns what to ask. With `None`, nothing is asked and the answer has no rows.
    fn request(&self, input: Self::Input) -> Result<Option<Self::Query>>;
    /// Handles the element's one final outcome.
    fn complete(
        &self,
        input: Self::Input,
        rows: Result<Vec<Self::Row>, LookupError>,
        cx: &mut Context<Self::Output>,
    ) -> Result<()>;
}

fn handle<F: AsyncFunction>(function: &F, event: &Event<'_>, call: &mut Call) -> Result<()> {
    if event.kind == EventKind::First {
        if let Some(query) = function.request(decode(event.row))? {
            call.emit(call.last_output(), &query);
        }
        return Ok(());
    }
    let rows = match event.extra {
        [answer::ROWS, rows @ ..] => Ok(decode(rows)),
        [answer::FAILED, message @ ..] => Err(LookupError::Failed(decode(message))),
        _ => Err(LookupError::TimedOut),
    };
    function.complete(decode(event.row), rows, &mut Context::new(call))
}

kind!(
    AsyncFunction as Lookup,
    Ports {
        role: Role::Lookup(schema::<F::Row>()),
        queries: Some(F::Query::describe()),
        ..Ports::new::<F::Input, F::Output>()
    },
    |function, event, call| handle(function, event, call)
);
