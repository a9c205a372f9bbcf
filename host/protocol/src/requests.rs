//! The bodies that the API takes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::views::Scope;

/// A job file with overrides, as `penstock deploy` sends it.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct JobFile {
    pub toml: String,
    /// Each is `NAME.KEY=VALUE`.
    #[serde(default)]
    pub set: Vec<String>,
    pub parallelism: Option<u16>,
    /// Where the file's relative paths start, if that is under the server's `--files`.
    pub folder: Option<String>,
    /// The same, for those in `set`.
    pub working_folder: Option<String>,
}

/// What is left out stays as it is.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Swap {
    /// `NAME@VERSION`, or `NAME` for its latest.
    pub component: Option<String>,
    pub function: Option<String>,
    /// Those to change. `null` removes one.
    #[serde(default)]
    pub params: BTreeMap<String, Value>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    /// By default, the revision before the last change that was not a rescale.
    pub to: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rescale {
    #[schema(minimum = 1, maximum = 256)]
    pub parallelism: u16,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSavepoint {
    pub name: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    pub scope: Scope,
    pub job: Option<String>,
}
