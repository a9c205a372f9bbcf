//! Between a server and the processes that it starts. Both sides are the same binary.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use penstock_checkpoint::ComponentFiles;
use penstock_core::fence::Fence;
use penstock_core::secrets::Secrets;
use penstock_core::tenure::Tenure;
use penstock_job::Definition;
use penstock_row::Type;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Outcome;
use crate::stats::Stats;
use crate::views::{Level, Outline};

/// The command of the binary that is such a process.
pub const COMMAND: &str = "server-process";

/// A version of a job, with all that is needed to plan it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Draft {
    pub revision: u64,
    pub definition: Definition,
    /// The digest of each `NAME@VERSION`.
    pub components: BTreeMap<String, String>,
    pub drop_state: Vec<String>,
}

/// The first message.
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// For compiled code.
    pub cache: PathBuf,
    pub errand: Errand,
}

#[derive(Serialize, Deserialize)]
pub enum Errand {
    /// Ends with the component's functions.
    Compile(PathBuf),
    Job(Box<JobOrder>),
    /// Runs some workers of a job that another node leads. It ends only with a fault.
    Follow(Box<Setting>, CrewOrder),
}

/// What a node gives each process of a job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setting {
    pub state_dir: String,
    pub components: ComponentFiles,
    pub fence: Fence,
    pub secrets: Secrets,
    pub state_memory: usize,
}

/// The sockets come before the order: one to each other process, and then the lines between leader and followers.
#[derive(Clone, Serialize, Deserialize)]
pub struct CrewOrder {
    /// The nodes' addresses, with the leader's first.
    pub names: Vec<String>,
    pub own: usize,
    pub patience: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct JobOrder {
    pub name: String,
    /// Tells this job from any other of the same name.
    pub id: String,
    pub draft: Draft,
    pub purpose: Purpose,
    pub savepoint: Option<String>,
    pub setting: Setting,
    /// The rest is a cluster's.
    pub tenure: Option<Tenure>,
    pub crew: Option<CrewOrder>,
    /// The parallelism of a job that names none.
    pub cores: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// Changes nothing.
    Check,
    /// Converts the stored state, and runs nothing.
    Settle,
    /// Ends with whether the input has.
    Run,
}

#[derive(Serialize, Deserialize)]
pub enum ToProcess {
    Ask(u64, Request),
    /// The streams to sample from now on.
    Watch(Vec<String>),
    /// Answers a `Fetch`. The lines follow.
    Lines {
        source: String,
        asked_for: u64,
        first_line: u64,
    },
    Stop,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Stats,
    Load { operator: String },
    Commit,
    Swap { draft: Draft, force: bool, is_dry: bool },
    Shadow { draft: Draft, operator: String, sample: Option<f64> },
    ShadowReport,
    EndShadow,
}

#[derive(Serialize, Deserialize)]
pub enum FromProcess {
    Planned(Planned),
    /// An attempt has opened its state, sources and sinks.
    Begun,
    /// One has failed, and another will follow.
    Retrying(String),
    Answer(u64, Outcome<Value>),
    Log(Level, String),
    Sample {
        stream: String,
        record: Value,
    },
    /// Asks for an `http:` source's lines from this one on. Unless it `waits`, none will do.
    Fetch {
        source: String,
        line: u64,
        waits: bool,
    },
    /// A checkpoint holds the lines before this one.
    Committed {
        source: String,
        line: u64,
    },
    LastStats(Stats),
    Ended(Outcome<Value>),
}

/// What a server needs to know of a plan. Its catalog stores it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Planned {
    pub outline: Outline,
    /// By `http:` source.
    pub ingest: BTreeMap<String, Expected>,
    /// A source, sink or lookup that is a file.
    #[serde(default)]
    pub file_user: Option<String>,
}

/// What a line must be, so that it cannot stop the job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Expected {
    /// Whether bad lines have dead letters to go to.
    pub takes_anything: bool,
    pub types: Vec<Type>,
    pub time_format: penstock_core::batch::TimeFormat,
}
