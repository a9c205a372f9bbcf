//! The checkpoint that an attempt starts from, as its other processes read it.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use penstock_core::plan::Plan;
use penstock_core::recovery::{EachCell, Node, Passing, Shelf, Stored};
use penstock_core::schema::Schema;

use crate::Place;
use crate::manifest::{Manifest, Space, space};
use crate::snapshot::Snapshot;

/// Finds a plan's nodes in a manifest that fits it.
pub struct Names(HashMap<Node, String>);

impl Names {
    pub fn of(plan: &Plan) -> Names {
        Names(plan.nodes().map(|node| (node, plan.name_of(node).to_owned())).collect())
    }

    pub fn get(&self, node: Node) -> &String {
        &self.0[&node]
    }

    pub fn space(&self, manifest: &Manifest, node: Node, shelf: Shelf) -> Space {
        space(manifest.nodes[self.get(node)].id, shelf)
    }

    pub fn schema(&self, manifest: &Manifest, operator: usize) -> Schema {
        manifest.nodes[self.get(Node::Operator(operator))].operator().map(|it| it.schema.clone()).unwrap_or_default()
    }
}

/// Its runs stay until the attempt first commits, which waits for every process to have read them.
pub struct Restore(Snapshot, Names);

impl Restore {
    pub fn open(place: &Place, plan: &Plan, writer: &str) -> Result<Restore> {
        let snapshot = Snapshot::read(place, Ok)?;
        let cause = || Passing(format!("{place} does not show the checkpoint that the job's leader has written"));
        ensure!(snapshot.manifest.writer == writer, cause());
        Ok(Restore(snapshot, Names::of(plan)))
    }
}

impl Stored for Restore {
    fn schema(&self, operator: usize) -> Schema {
        self.1.schema(&self.0.manifest, operator)
    }

    fn scan(&self, node: Node, shelf: Shelf, hashes: RangeInclusive<u32>, each: EachCell<'_>) -> Result<()> {
        self.0.scan(self.1.space(&self.0.manifest, node, shelf), hashes, each)
    }
}
