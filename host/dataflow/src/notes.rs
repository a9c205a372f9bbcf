//! The small things that a checkpoint holds of each node. Their names and bytes are part of the checkpoint format.

use std::collections::HashMap;

use anyhow::Result;
use penstock_core::cells::Cell;
use penstock_core::connector::SourceInfo;
use penstock_core::keys::KeyGroupTable;
use penstock_core::plan::Plan;
use penstock_core::recovery::{Changes, Node, OWNERS, Shelf, Stored};
use serde::{Deserialize, Serialize};

/// Of a source that has ended: its `settings`.
pub const ENDED: &str = "ended";
pub const WATERMARKS: &str = "watermarks";
/// Of a sink: what it says of its staged output.
pub const STAGED: &str = "staged";
/// Of a sink that cannot stage: the lines that it has yet to write.
pub const BACKLOG: &str = "backlog";

/// A broadcast source that had ended is read again if these have changed.
pub fn settings(source: &SourceInfo) -> Vec<u8> {
    [&[source.follows.into()], source.query.as_deref().unwrap_or_default().as_bytes()].concat()
}

#[derive(Serialize, Deserialize)]
pub struct Watermarks {
    pub input: i64,
    pub own: i64,
    /// By the name of the way that they come.
    pub feeds: Vec<(String, i64)>,
}

/// An empty note is the same as none.
#[derive(Clone, Default)]
pub struct Notes(HashMap<Node, HashMap<Vec<u8>, Vec<u8>>>);

impl Notes {
    pub fn read(plan: &Plan, checkpoints: &dyn Stored) -> Result<Notes> {
        let mut notes = Notes::default();
        for node in plan.nodes() {
            checkpoints.scan(node, Shelf::Notes, 0..=u32::MAX, &mut |cell| {
                notes.0.entry(node).or_default().insert(cell.key.to_vec(), cell.value.unwrap_or_default().to_vec());
                Ok(())
            })?;
        }
        Ok(notes)
    }

    pub fn get(&self, node: Node, name: &str) -> Option<&[u8]> {
        self.0.get(&node)?.get(name.as_bytes()).map(Vec::as_slice)
    }

    pub fn append(&mut self, node: Node, name: &str, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            let note = self.0.entry(node).or_default().entry(name.into());
            note.and_modify(|note| note.extend_from_slice(&bytes)).or_insert(bytes);
        }
    }

    /// Returns what journals the change.
    pub fn set(&mut self, node: Node, name: &str, bytes: Vec<u8>) -> Changes {
        let mut journal = Vec::new();
        Cell::named(name.as_bytes(), Some(&bytes)).write(&mut journal);
        self.0.entry(node).or_default().insert(name.into(), bytes);
        Changes { node, shelf: Shelf::Notes, journal }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn forget(&mut self, node: Node) {
        self.0.remove(&node);
    }

    /// What turns `before` into these.
    pub fn changes_since(&self, before: &Notes, plan: &Plan) -> Vec<Changes> {
        let none = HashMap::new();
        let changes = plan.nodes().map(|node| {
            let ([old, new], mut journal) =
                ([before, self].map(|notes| notes.0.get(&node).unwrap_or(&none)), Vec::new());
            for name in new
                .keys()
                .filter(|name| old.get(*name) != new.get(*name))
                .chain(old.keys().filter(|it| !new.contains_key(*it)))
            {
                Cell::named(name, new.get(name).map(Vec::as_slice)).write(&mut journal);
            }
            Changes { node, shelf: Shelf::Notes, journal }
        });
        changes.collect()
    }

    /// The stored table, unless the parallelism has changed.
    pub fn owners(&self, operator: usize, parallelism: usize) -> KeyGroupTable {
        let stored = self.get(Node::Operator(operator), OWNERS).and_then(KeyGroupTable::of_note);
        stored.filter(|it| it.1 == parallelism).map_or_else(|| KeyGroupTable::even(parallelism), |it| it.0)
    }
}
