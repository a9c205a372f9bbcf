//! Makes the plans of a server's job, in its leader and in its followers.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use penstock_checkpoint::Place;
use penstock_core::connector::{LookupInfo, SinkInfo, SourceInfo};
use penstock_core::memory::StateMemory;
use penstock_core::plan::Plan;
use penstock_protocol::messages::{Draft, Setting};
use penstock_protocol::{Kind, Outcome};
use serde::{Deserialize, Serialize};

use crate::inbox::Inbox;
use crate::{Host, Resources};

/// By name.
pub type Known<T> = Mutex<HashMap<String, T>>;

/// What all plans of a process share. A swap finds its connectors here, so it does not touch their systems.
pub struct Planner {
    pub host: Host,
    pub setting: Setting,
    /// None in a follower.
    pub inbox: Option<Arc<Inbox>>,
    pub sources: Known<SourceInfo>,
    pub lookups: Known<LookupInfo>,
    pub sinks: Known<SinkInfo>,
}

/// A follower takes the leader's word for sources and sinks, which could have changed by the time that it looked.
#[derive(Serialize, Deserialize)]
struct Recipe {
    draft: Draft,
    sources: HashMap<String, SourceInfo>,
    sinks: HashMap<String, SinkInfo>,
}

impl Planner {
    pub fn new(host: Host, setting: Setting, inbox: Option<Arc<Inbox>>) -> Planner {
        Planner { host, setting, inbox, sources: Mutex::default(), lookups: Mutex::default(), sinks: Mutex::default() }
    }

    /// Also names a connector that is a file.
    pub fn plan(&self, draft: &Draft) -> Outcome<(Plan, Option<String>)> {
        let resources = Resources::local(&self.host, self.setting.secrets.clone()).on(self, &draft.components);
        match penstock_job::plan(&draft.definition, &resources) {
            Err(invalid) if !resources.unreached.borrow().is_empty() => Err(Kind::Passing.because(invalid)),
            plan => Ok((Plan { revision: draft.revision, ..plan? }, resources.file_user.take())),
        }
    }

    pub fn recipe(&self, mut draft: Draft, plan: &Plan) -> Result<Vec<u8>> {
        draft.definition.parallelism = Some(plan.parallelism);
        let (sources, sinks) = (self.sources.lock().clone(), self.sinks.lock().clone());
        Ok(serde_json::to_vec(&Recipe { draft, sources, sinks })?)
    }

    pub fn follow(&self, recipe: &[u8]) -> Result<Plan> {
        let Recipe { draft, sources, sinks } = serde_json::from_slice(recipe)?;
        (*self.sources.lock(), *self.sinks.lock()) = (sources, sinks);
        Ok(self.plan(&draft)?.0)
    }

    pub fn place(&self) -> Result<Place> {
        Place::new(&self.setting.state_dir, self.host.runtime())
    }

    /// State spills beside the checkpoints only where those are on this machine alone.
    pub fn memory(&self, plan: &Plan) -> StateMemory {
        let own = self.place().ok().filter(|_| self.setting.components.shared.is_none());
        self.host.state_memory(plan.state_memory.unwrap_or(usize::MAX).min(self.setting.state_memory), own.as_ref())
    }
}
