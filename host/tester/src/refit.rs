//! Takes state through a real checkpoint, so that it is checked and converted as it would be in a job.

use std::path::Path;

use anyhow::Result;
use penstock_checkpoint::{Place, Resume, Store};
use penstock_core::cells::Cell;
use penstock_core::plan::Plan;
use penstock_core::recovery::{Changes, Checkpoints, Node, PENDING, Shelf, Stored as _};
use penstock_rig::Stored;

use crate::Tester;

fn read(store: &Store, operator: usize) -> Result<Stored> {
    let mut stored = Stored::new(store.schema(operator));
    for shelf in [Shelf::Keyed, Shelf::Broadcast, Shelf::Notes] {
        store.scan(Node::Operator(operator), shelf, 0..=u32::MAX, &mut |cell| {
            match shelf {
                Shelf::Keyed => stored.keyed.put(cell),
                Shelf::Broadcast => stored.broadcast.put(cell),
                Shelf::Notes if cell.key == PENDING.as_bytes() => {
                    stored.pending = cell.value.unwrap_or_default().into()
                }
                Shelf::Notes => {}
            }
            Ok(())
        })?;
    }
    Ok(stored)
}

fn changes((operator, stored): (usize, &Stored)) -> [Changes; 3] {
    let mut notes = Vec::new();
    Cell::named(PENDING.as_bytes(), Some(&stored.pending[..]).filter(|it| !it.is_empty())).write(&mut notes);
    let journals =
        [(Shelf::Keyed, stored.keyed.journal()), (Shelf::Broadcast, stored.broadcast.journal()), (Shelf::Notes, notes)];
    journals.map(|(shelf, journal)| Changes { node: Node::Operator(operator), shelf, journal })
}

impl Tester<'_> {
    fn resume(&self, folder: &Path, savepoint: Option<&str>) -> Result<Resume> {
        let place = |url: &str| Place::new(url, self.runtime);
        Ok(Resume {
            tenure: None,
            place: place(&folder.to_string_lossy())?,
            savepoint: savepoint.map(place).transpose()?,
            may_drop: Vec::new(),
        })
    }

    pub(crate) fn refit(&self, old: &Plan, stored: &[Stored], new: &Plan) -> Result<Vec<Stored>> {
        let (folder, schemas) = (tempfile::tempdir()?, Vec::from_iter(stored.iter().map(|it| it.schema.clone())));
        let resume = self.resume(folder.path(), None)?;
        let first = Store::open(&resume, old)?;
        first.commit(Vec::new(), false, Some((old, &schemas)))?;
        first.commit(stored.iter().enumerate().flat_map(changes).collect(), false, None)?;
        drop(first);
        let store = Store::open(&resume, new)?;
        let one = |(index, was): (usize, &Stored)| Ok(Stored { watermark: was.watermark, ..read(&store, index)? });
        stored.iter().enumerate().take(new.operators.len()).map(one).collect()
    }

    /// The state in a job's latest checkpoint, which is left as it is.
    pub(crate) fn copy_state(&self, from: &str, plan: &Plan) -> Result<Vec<Stored>> {
        let folder = tempfile::tempdir()?;
        let store = Store::open(&self.resume(folder.path(), Some(from))?, plan)?;
        (0..plan.operators.len()).map(|index| Ok(Stored { pending: Vec::new(), ..read(&store, index)? })).collect()
    }
}
