//! The fixed limits that `docs/limits.md` states.

pub const RECORD_BYTES: usize = 16 << 20;
pub const KEY_BYTES: usize = 64 << 10;
pub const NESTING: usize = 32;
pub const SCHEMA_NODES: usize = 10_000;
pub const STATES: usize = 1000;
pub const COMPONENT_BYTES: u64 = 256 << 20;
/// One request to an `http:` source.
pub const INGEST_BYTES: usize = RECORD_BYTES;
pub const JOB_FILE_BYTES: u64 = 1 << 20;
pub const JOB_NODES: usize = 500;
pub const PARALLELISM: u64 = 256;
pub const WINDOWS_PER_RECORD: i64 = 10_000;
pub const LOOKUP_CAPACITY: u64 = 10_000;
pub const LOOKUP_ANSWER_BYTES: usize = 16 << 20;
/// The most that a job file can grant.
pub const GUEST_MEMORY_BYTES: usize = 4 << 30;
pub const GUEST_OUTPUT_BYTES: usize = 512 << 20;
