//! A process that runs some workers of a job which another node leads.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::Result;
use penstock_checkpoint::Restore;
use penstock_core::memory::StateMemory;
use penstock_core::plan::Plan;
use penstock_core::recovery::Stored;
use penstock_dataflow::{Crew, Following};
use penstock_protocol::messages::CrewOrder;

use crate::planning::Planner;

pub fn crew(CrewOrder { names, own, patience }: CrewOrder, mut peers: Vec<UnixStream>) -> Crew {
    Crew { lines: peers.split_off(names.len() - 1), peers, own, names, patience }
}

impl Following for Planner {
    fn plan(&self, recipe: &[u8]) -> Result<Plan> {
        self.follow(recipe)
    }

    fn restore(&self, plan: &Plan, writer: &str) -> Result<Arc<dyn Stored>> {
        Ok(Arc::new(Restore::open(&self.place()?, plan, writer)?))
    }

    fn memory(&self, plan: &Plan) -> StateMemory {
        self.memory(plan)
    }
}
