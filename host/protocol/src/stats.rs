//! What a job's process has counted since it started.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::views::Checkpoint;

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Stats {
    pub sources: Vec<SourceStats>,
    pub operators: Vec<OperatorStats>,
    pub sinks: Vec<SinkStats>,
    pub checkpoints: u64,
    /// The latest first.
    pub recent_checkpoints: Vec<Checkpoint>,
    /// The share of bounded input that has been read.
    pub progress: Option<f64>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SourceStats {
    pub name: String,
    pub records: u64,
    pub dead_letters: u64,
    /// What is known to be unread: messages for Kafka, and otherwise bytes.
    pub lag: Option<i64>,
    /// The time for which it had records to give, and the job had no room for them.
    pub back_pressure_seconds: f64,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct OperatorStats {
    pub name: String,
    pub subtasks: Vec<SubtaskStats>,
    /// By output. The main one is `main`.
    pub emitted: BTreeMap<String, u64>,
    /// The function's own.
    pub counters: BTreeMap<String, u64>,
    /// In milliseconds since the epoch.
    pub watermark: Option<i64>,
    /// Whether data waits for its broadcast input to load.
    pub is_gated: bool,
    pub late: u64,
    pub dead_letters: u64,
    pub key_groups_moved: u64,
    pub keys_spilled: u64,
    pub lookups: Option<LookupStats>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SubtaskStats {
    pub records: u64,
    pub busy_seconds: f64,
    pub wasm_seconds: f64,
    /// Those in memory.
    pub keys: i64,
    pub state_bytes: i64,
    pub hot_key: Option<HotKey>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct HotKey {
    /// As JSON.
    pub key: String,
    /// Of all the operator's records.
    pub share: f64,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct LookupStats {
    pub pending: i64,
    /// The requests that may be in flight, for all subtasks together.
    pub capacity: usize,
    pub timed_out: u64,
    pub failed: u64,
    pub cached: u64,
    pub requests: u64,
    pub seconds: f64,
    pub latency: Vec<Bucket>,
}

/// How many requests took no longer than some time.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Bucket {
    pub seconds: f64,
    pub requests: u64,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SinkStats {
    pub name: String,
    pub records: u64,
    pub busy_seconds: f64,
}

/// Where a keyed operator's recent records have gone. It is estimated from a sample, in which a record counts half as
/// much after ten seconds.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Load {
    /// How many key groups there are.
    pub key_groups: usize,
    /// Those that have had records. One that has just moved is listed for both subtasks.
    pub groups: Vec<GroupLoad>,
    /// The busiest, in order.
    pub keys: Vec<KeyLoad>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct GroupLoad {
    pub group: usize,
    pub subtask: usize,
    pub share: f32,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct KeyLoad {
    pub key: serde_json::Value,
    pub subtask: usize,
    pub share: f32,
}
