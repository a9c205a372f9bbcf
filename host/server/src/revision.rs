//! One version of a job, as the catalog keeps it.

use std::collections::BTreeMap;

use penstock_core::text::quoted_list;
use penstock_core::time::now;
use penstock_formats::format_time;
use penstock_job::Definition;
use penstock_protocol::messages::{Draft, Planned};
use penstock_protocol::views::{self, State};
use penstock_protocol::{Kind, Outcome};
use serde::{Deserialize, Serialize};

use crate::base::Base;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Created,
    Changed,
    Swap,
    Rescale,
    Rollback,
    AutomaticRollback,
}

/// What a catalog keeps of a job, apart from its revisions.
#[derive(Clone, Serialize, Deserialize)]
pub struct Standing {
    /// `Running` if it should be.
    pub state: State,
    pub error: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Revision {
    pub number: u64,
    pub time: i64,
    pub cause: Cause,
    pub detail: Option<String>,
    /// Its components have their versions.
    pub definition: Definition,
    /// By operator.
    pub components: BTreeMap<String, Pinned>,
    pub planned: Planned,
    /// Until when a failure brings the revision before it back.
    pub rollback_until: i64,
    /// In a cluster, which folder its paths lead into.
    #[serde(default)]
    pub files: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pinned {
    pub name: String,
    pub version: u32,
    pub digest: String,
}

impl Pinned {
    pub fn reference(&self) -> String {
        format!("{}@{}", self.name, self.version)
    }
}

/// How two definitions differ.
#[derive(PartialEq, Eq)]
pub enum Difference {
    None,
    Swappable,
    /// With why.
    Other(String),
}

impl Revision {
    /// Fixes the version of each component.
    pub async fn new(base: &Base, number: u64, mut definition: Definition, cause: Cause) -> Outcome<Revision> {
        let mut components = BTreeMap::new();
        for (operator, url) in penstock_job::components(&definition)? {
            let found = base.component(&url.text).await.map_err(|fault| match fault.kind {
                Kind::NotFound => Kind::Invalid.because(format!("operator `{operator}`: {fault}")),
                _ => fault,
            })?;
            let pinned = Pinned { name: found.name, version: found.version, digest: found.digest };
            if url.text != pinned.reference() {
                definition.set(&format!("{operator}.component"), &pinned.reference());
            }
            components.insert(operator, pinned);
        }
        let (planned, files) = (Planned::default(), base.cluster.as_ref().and_then(|cluster| cluster.offer().files));
        Ok(Revision {
            number,
            time: now(),
            cause,
            detail: None,
            definition,
            components,
            planned,
            rollback_until: 0,
            files,
        })
    }

    pub fn draft(&self, drop_state: &[String]) -> Draft {
        Draft {
            revision: self.number,
            definition: self.definition.clone(),
            components: self.components.values().map(|it| (it.reference(), it.digest.clone())).collect(),
            drop_state: drop_state.to_vec(),
        }
    }

    pub fn uses(&self) -> Vec<(&str, u32)> {
        self.components.values().map(|it| (it.name.as_str(), it.version)).collect()
    }

    pub fn references(&self) -> BTreeMap<String, String> {
        self.components.iter().map(|(operator, it)| (operator.clone(), it.reference())).collect()
    }

    pub fn difference(&self, other: &Revision) -> Outcome<Difference> {
        let folders = |it: &Definition| (it.folder.clone(), it.working_folder.clone());
        let keys = self.definition.differences_beyond_a_swap(&other.definition)?;
        Ok(match quoted_list(keys.iter().map(String::as_str)) {
            keys if !keys.is_empty() => Difference::Other(format!("a swap cannot change {keys}")),
            _ if folders(&self.definition) != folders(&other.definition) => {
                Difference::Other("its paths start from another folder".to_owned())
            }
            _ if self.definition.json()? == other.definition.json()? => Difference::None,
            _ => Difference::Swappable,
        })
    }

    pub fn cause_in_words(&self) -> &'static str {
        match self.cause {
            Cause::Created => "created",
            Cause::Changed => "changed",
            Cause::Swap => "swap",
            Cause::Rescale => "rescale",
            Cause::Rollback => "rollback",
            Cause::AutomaticRollback => "automatic rollback",
        }
    }

    pub fn view(&self) -> views::Revision {
        views::Revision {
            revision: self.number,
            time: format_time(self.time),
            cause: self.cause_in_words().to_owned(),
            detail: self.detail.clone(),
            components: self.references(),
            definition: self.definition.shown(),
        }
    }
}
