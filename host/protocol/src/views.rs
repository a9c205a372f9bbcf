//! What the API answers. Times are RFC 3339.

use std::collections::BTreeMap;
use std::time::Duration;

use penstock_core::recovery::Committed;
use penstock_formats::format_time;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::rates::Sample;
use crate::stats::Stats;

/// An error, as RFC 9457 has it.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    pub detail: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Component {
    pub name: String,
    pub version: u32,
    /// As `sha256:HEX`.
    pub digest: String,
    pub bytes: u64,
    pub uploaded: String,
    pub functions: Vec<Function>,
}

/// Types are in words. A catalog stores it.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Function {
    pub name: String,
    /// `process`, `aggregate` or `lookup`.
    pub kind: String,
    pub key: Option<String>,
    pub inputs: BTreeMap<String, String>,
    pub outputs: BTreeMap<String, String>,
    pub params: BTreeMap<String, String>,
    pub states: BTreeMap<String, String>,
    pub counters: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Starting,
    Running,
    /// It waits to start again after a fault.
    Restarting,
    Paused,
    Stopped,
    Finished,
    Failed,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub name: String,
    pub state: State,
    pub revision: u64,
    /// Why it has failed or is restarting.
    pub error: Option<String>,
    /// Present while the revision is one that the server made, because a swap had failed. It says why.
    pub rolled_back: Option<String>,
    /// By operator, as `NAME@VERSION`.
    pub components: BTreeMap<String, String>,
    /// The job file as JSON, with swaps and overrides applied.
    pub definition: Value,
    #[serde(flatten)]
    pub outline: Outline,
    /// In a cluster, where it runs. The first node holds it, and reads and writes for it.
    #[serde(default)]
    pub nodes: Vec<Share>,
    /// Why it is kept to some of a cluster's nodes.
    pub kept: Option<String>,
    /// The id and resident memory of its process, or of the one on its first node.
    pub pid: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub stats: Option<Stats>,
    /// The latest, while it runs.
    pub rates: Option<Sample>,
}

/// One node's part in a job.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Share {
    pub node: String,
    pub subtasks: Vec<usize>,
}

/// A member of a cluster.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Node {
    /// On the mesh.
    pub address: String,
    /// `up`, `late` with its heartbeat, or `leaving`.
    pub state: String,
    pub version: String,
    pub cores: usize,
    /// Those that it holds.
    pub jobs: Vec<String>,
}

/// A catalog stores it.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Outline {
    pub parallelism: usize,
    /// What can be tapped.
    pub streams: Vec<String>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Edge {
    /// A stream.
    pub from: String,
    /// An operator or sink.
    pub to: String,
    /// `input`, `second_input` or `broadcast`.
    pub port: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Revision {
    pub revision: u64,
    pub time: String,
    /// `created`, `changed`, `swap`, `rescale`, `rollback` or `automatic rollback`.
    pub cause: String,
    pub detail: Option<String>,
    pub components: BTreeMap<String, String>,
    pub definition: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    /// While the job runs.
    Swap,
    /// From a checkpoint.
    Restart,
    /// The job does not run, and will take the change up when it does.
    Store,
    None,
}

/// What a change did or, in a dry run, would do.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Changed {
    pub name: String,
    pub action: Action,
    /// Why it is a restart and not a swap.
    pub reason: Option<String>,
    pub dry_run: bool,
    pub revision: u64,
    pub state: Option<State>,
    pub components: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    pub records: u64,
    /// Lines are counted through all requests to the source. Errors and dead letters name them so.
    pub first_line: u64,
    /// Whether an earlier request with this `Idempotency-Key` had brought them.
    pub duplicate: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Checkpoint {
    pub number: u64,
    pub time: String,
    pub bytes: u64,
    pub new_bytes: u64,
    /// From its cut until it was durable.
    pub seconds: Option<f64>,
}

impl Checkpoint {
    pub fn new(Committed { number, time, bytes, new_bytes }: Committed, took: Option<Duration>) -> Checkpoint {
        Checkpoint { number, time: format_time(time), bytes, new_bytes, seconds: took.map(|took| took.as_secs_f64()) }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Savepoint {
    pub name: String,
    pub checkpoint: u64,
    pub time: String,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct KeyState {
    pub key: Value,
    pub key_group: u32,
    pub subtask: Option<u32>,
    pub checkpoint: u64,
    /// By name. A map is a list of `key` and `value`.
    pub state: BTreeMap<String, Value>,
    /// Each has a `clock` and a `time`.
    pub timers: Vec<Value>,
    /// Each has a `start`, an `end` and the accumulator's `value`.
    pub windows: Vec<Value>,
    /// Whether a list, a map or the timers have more than is shown.
    pub cut_short: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct BroadcastPage {
    pub checkpoint: u64,
    /// Each has a `state`, a `key` and a `value`.
    pub entries: Vec<Value>,
    /// The `from` of the next page.
    pub next: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    pub time: String,
    pub level: Level,
    pub message: String,
}

/// A failure of the job, or a dead letter.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct RecentError {
    pub time: String,
    pub reason: String,
    /// These are a dead letter's.
    pub node: Option<String>,
    pub position: Option<String>,
    pub record: Option<String>,
}

/// It counts records, timers and windows.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct ShadowReport {
    pub component: String,
    /// The share of the key groups. It shrinks if the shadow cannot keep up.
    pub sample: f64,
    /// Why it no longer runs.
    pub ended: Option<String>,
    pub equal: u64,
    pub different: u64,
    /// Those on which only the candidate failed.
    pub failed: u64,
    pub examples: Vec<Example>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Example {
    pub input: Value,
    pub key: Option<Value>,
    pub live: Effect,
    pub candidate: Effect,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Effect {
    /// Each has an `output` and a `record`.
    pub emitted: Vec<Value>,
    pub error: Option<String>,
}

/// A catalog stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Admin,
    Read,
    Ingest,
}

/// A catalog stores it, without the token itself.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    pub scope: Scope,
    /// The one job that an ingest token may feed.
    pub job: Option<String>,
    /// Given once, when it is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}
