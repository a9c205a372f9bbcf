//! A subtask's state on its way to and from a checkpoint or another subtask.

use anyhow::{Context, Result, anyhow};
use penstock_core::cells::{Cell, EVENT_TIMER, PROCESSING_TIMER, WINDOW};
use penstock_core::credit::Credit;
use penstock_core::keys::KeyGroupTable;
use penstock_core::plan::Route;
use penstock_core::recovery::EachCell;

use crate::operator::Kind;
use crate::{Operator, pending};

/// What a subtask gives to a checkpoint.
pub struct Saved {
    pub keyed: Vec<u8>,
    pub broadcast: Vec<u8>,
    pub pending: Vec<u8>,
    /// The same on all subtasks. For windows of processing time, it is that time.
    pub watermark: i64,
}

impl Operator {
    pub fn save(&mut self) -> Result<Saved> {
        if let Kind::Aggregate(aggregate) = &mut self.kind {
            aggregate.windows.journal(&mut self.runner.state.lock().keys);
        }
        let (keyed, broadcast) = self.runner.state.lock().take_journals();
        let pending = match &self.kind {
            Kind::Lookup(lookup) => pending::store(lookup.pending_elements())?,
            _ => Vec::new(),
        };
        Ok(Saved { keyed, broadcast, pending, watermark: self.watermark() })
    }

    /// Comes before any cell. `pending` is that of all subtasks, and this one's share is charged to `credit`.
    pub fn resume(&mut self, watermark: i64, pending: &[u8], owners: &KeyGroupTable, credit: &Credit) -> Result<()> {
        let (node, plan) = (self.runner.node(), &self.runner.job.plan);
        match &mut self.kind {
            Kind::Process(process) => process.watermark = watermark,
            Kind::Aggregate(aggregate) => aggregate.windows.advance(watermark),
            Kind::Lookup(lookup) => {
                let mut inlets = plan.edges.iter().enumerate().filter_map(|(index, it)| Some((index, it.inlet()?)));
                let (edge, inlet) =
                    inlets.find(|(_, it)| it.operator == self.runner.operator).context("it has no input")?;
                let owner = |index: usize, hash: u32| match inlet.route {
                    Route::ByKey => owners.subtask(hash),
                    Route::Single => 0,
                    _ => index % plan.parallelism,
                };
                let is_own = |index, hash| owner(index, hash) == self.subtask;
                lookup.restored =
                    Some(pending::restore(pending, (edge, &node.function.input), watermark, credit, is_own)?);
            }
        }
        Ok(())
    }

    /// Takes cells of keyed state, from `cells`.
    pub fn load(&mut self, cells: impl FnOnce(EachCell<'_>) -> Result<()>) -> Result<()> {
        let mut state = self.runner.state.lock();
        cells(&mut |cell| {
            match (cell.state, &mut self.kind) {
                (EVENT_TIMER, Kind::Process(process)) => process.event_timers.load(cell, &mut state.keys),
                (PROCESSING_TIMER, Kind::Process(process)) => process.processing_timers.load(cell, &mut state.keys),
                (WINDOW, Kind::Aggregate(aggregate)) => aggregate.windows.load(cell, &mut state.keys)?,
                _ => state.load(cell),
            }
            Ok(())
        })?;
        drop(state);
        self.check_disk()
    }

    pub fn check_disk(&self) -> Result<()> {
        self.runner.check_disk().map_err(|failure| anyhow!(failure.message))
    }

    pub fn load_broadcast(&mut self, cell: Cell<'_>) {
        self.runner.state.lock().load_broadcast(cell);
    }

    /// Hands over the groups that are no longer this subtask's. Returns the cells for each subtask.
    pub fn give_away(&mut self, owners: &KeyGroupTable) -> Vec<Vec<u8>> {
        let (state, mut gifts) = (&mut *self.runner.state.lock(), vec![Vec::new(); self.runner.job.plan.parallelism]);
        let is_leaving = |hash| owners.subtask(hash) != self.subtask;
        let mut give = |cell: Cell<'_>| cell.write(&mut gifts[owners.subtask(cell.hash)]);
        match &mut self.kind {
            Kind::Process(process) => {
                process.event_timers.give_away(&state.keys, is_leaving, &mut give);
                process.processing_timers.give_away(&state.keys, is_leaving, &mut give);
            }
            Kind::Aggregate(aggregate) => aggregate.windows.give_away(&mut state.keys, is_leaving, &mut give),
            Kind::Lookup(_) => unreachable!("the groups of a lookup do not move"),
        }
        state.give_away(is_leaving, give);
        gifts
    }
}
