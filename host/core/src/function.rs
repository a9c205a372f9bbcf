//! Users' functions, as the host sees them. `wit/function.wit` documents the same things for guests.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_row::Type;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug)]
pub struct FunctionInfo {
    pub name: String,
    pub role: Role,
    pub input: Type,
    pub second_input: Option<Type>,
    pub broadcast_input: Option<Type>,
    pub key: Option<Type>,
    pub params: Type,
    /// The main output, then the side outputs.
    pub outputs: Vec<OutputInfo>,
    pub states: Vec<StateInfo>,
    pub counters: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Process,
    Aggregate,
    Lookup { query: Type, row: Type },
}

#[derive(Clone, Debug, Default)]
pub struct OutputInfo {
    pub name: String,
    /// None where records pass unchanged.
    pub value: Option<Type>,
    pub key: Option<Type>,
    pub timed: bool,
}

#[derive(Clone, Debug)]
pub struct StateInfo {
    pub name: String,
    pub holds: Holds,
    pub ttl_ms: Option<i64>,
    /// The earlier types of its values that the function can migrate.
    pub migrations: Vec<Type>,
}

/// It is part of the checkpoint format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Holds {
    Value(Type),
    List(Type),
    Map(Type, Type),
    Broadcast(Type, Type),
}

impl FunctionInfo {
    /// Whether, without a key, what it emits for an update or a delete is one too.
    pub fn passes_changes(&self) -> bool {
        self.role == Role::Process && self.broadcast_input.is_none()
    }
}

impl Holds {
    /// The type of a map's keys, and that of the values or items.
    pub fn types(&self) -> (Option<&Type>, &Type) {
        match self {
            Holds::Value(value) | Holds::List(value) => (None, value),
            Holds::Map(key, value) | Holds::Broadcast(key, value) => (Some(key), value),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Holds::Value(_) => "value",
            Holds::List(_) => "list",
            Holds::Map(..) => "map",
            Holds::Broadcast(..) => "broadcast",
        }
    }
}

impl StateInfo {
    pub fn is_keyed(&self) -> bool {
        !matches!(self.holds, Holds::Broadcast(..))
    }
}

/// What one instance of a function may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub memory_bytes: usize,
    pub time_per_call: Duration,
    /// Records, state writes and logs together, for one call.
    pub output_bytes: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { memory_bytes: 256 << 20, time_per_call: Duration::from_secs(5), output_bytes: 64 << 20 }
    }
}

pub struct Launch<'a> {
    pub function: &'a str,
    pub params: &'a [u8],
    pub limits: Limits,
    pub subtask: usize,
    pub subtasks: usize,
}

pub trait Component: Send + Sync {
    fn functions(&self) -> &[FunctionInfo];
    /// Of its bytes, as `sha256:HEX`.
    fn digest(&self) -> &str;
    /// Makes a fresh instance and opens one function in it. Logs from `open` come with its first call.
    fn launch(&self, launch: Launch<'_>) -> Result<Box<dyn Instance>, String>;
}

pub trait Instance: Send {
    /// Comes before `process`.
    fn attach(&mut self, state: Arc<Mutex<dyn StateAccess>>);
    fn process(&mut self, call: &mut Call) -> Result<Effects, Trap>;
    /// Applies one of a state's migrations to a stored value. What it returns is not trusted yet.
    fn migrate(&mut self, state: usize, migration: usize, value: &[u8]) -> Result<Vec<u8>, String>;
    /// The lines logged since this was last called.
    fn take_logs(&mut self) -> Vec<(Level, String)>;
}

#[derive(Default)]
pub struct Call {
    pub now: i64,
    pub input_ended: bool,
    pub slots: Vec<u8>,
    pub events: Vec<u8>,
}

/// What a guest returned. None of it is trusted yet.
pub struct Effects {
    pub handled: usize,
    pub outputs: Vec<Vec<u8>>,
    pub writes: Vec<u8>,
    pub timers: Vec<TimerChange>,
    pub counts: Vec<u64>,
    pub visit: bool,
    /// The events for which user code returned an error, each with its message. The guest has undone their effects.
    pub errors: Vec<(usize, String)>,
    /// The largest share of the time or output limit that the call used.
    pub strain: f32,
}

#[derive(Clone, Copy, Debug)]
pub struct TimerChange {
    pub event: usize,
    pub time: i64,
    pub processing_time: bool,
    pub delete: bool,
}

/// A panic, a limit or a breach of the contract, in any event of a call. The instance is spent.
pub struct Trap(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// A list, map or broadcast state, as a guest names it during a call.
#[derive(Clone, Copy)]
pub struct StateRef {
    pub state: u32,
    pub slot: u32,
}

/// The state that does not travel with a batch. An error is the guest's breach of the contract.
pub trait StateAccess: Send {
    fn list_append(&mut self, at: StateRef, item: &[u8]) -> Result<(), String>;
    fn list_length(&mut self, at: StateRef) -> Result<u32, String>;
    fn list_items(&mut self, at: StateRef) -> Result<Vec<u8>, String>;
    fn map_get(&mut self, at: StateRef, key: &[u8]) -> Result<Option<Vec<u8>>, String>;
    /// Removes the entry if there is no value.
    fn map_set(&mut self, at: StateRef, key: &[u8], value: Option<&[u8]>) -> Result<(), String>;
    fn map_length(&mut self, at: StateRef) -> Result<u32, String>;
    fn map_entries(&mut self, at: StateRef) -> Result<Vec<u8>, String>;
    fn clear(&mut self, at: StateRef) -> Result<(), String>;
    /// Takes back the call's last few writes.
    fn undo(&mut self, writes: usize) -> Result<(), String>;
}

pub fn is_json(text: &[u8]) -> bool {
    let mut parser = jiter::Jiter::new(text);
    str::from_utf8(text).is_ok() && parser.next_skip().is_ok() && parser.finish().is_ok()
}
