//! One checkpoint, open for reading.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Context, Result};
use penstock_core::cells::Cell;

use crate::Place;
use crate::manifest::{MANIFEST, Manifest, Space};
use crate::merge::merge_runs;
use crate::run::{Run, RunWriter};

#[derive(Clone)]
pub struct Snapshot {
    /// Its own list of runs is made from `runs` when it is written.
    pub manifest: Manifest,
    pub runs: Vec<Arc<Run>>,
}

impl Snapshot {
    pub fn of(place: &Place, manifest: Manifest) -> Result<Snapshot> {
        let runs =
            manifest.runs.iter().map(|info| Run::open(place, info.clone()).map(Arc::new)).collect::<Result<_>>()?;
        Ok(Snapshot { manifest, runs })
    }

    /// Reads without a lock. A job that is running may replace the runs at any time, and then `read` is called again.
    pub fn read<T>(place: &Place, mut read: impl FnMut(Snapshot) -> Result<T>) -> Result<T> {
        const TRIES: usize = 10;
        let latest =
            || Ok::<_, anyhow::Error>(place.get(MANIFEST)?.with_context(|| format!("{place} holds no checkpoint"))?.0);
        let (mut bytes, mut tries) = (latest()?, 1..TRIES);
        loop {
            let outcome = Snapshot::of(place, Manifest::decode(&bytes, place)?).and_then(&mut read);
            if outcome.is_ok() || tries.next().is_none() || std::mem::replace(&mut bytes, latest()?) == bytes {
                return outcome;
            }
        }
    }

    /// Gives the cells that exist.
    pub fn scan(
        &self,
        space: Space,
        hashes: RangeInclusive<u32>,
        mut each: impl FnMut(Cell<'_>) -> Result<()>,
    ) -> Result<()> {
        merge_runs(&self.runs, space, hashes, |cell| if cell.value.is_some() { each(cell) } else { Ok(()) })
    }

    pub fn any(&self, space: Space, is_wanted: impl Fn(Cell<'_>) -> bool) -> Result<bool> {
        let mut is_found = false;
        let scanned = self.scan(space, 0..=u32::MAX, |cell| {
            is_found = is_wanted(cell);
            if is_found { Err(anyhow::anyhow!("there is no need to go on")) } else { Ok(()) }
        });
        if is_found { Ok(true) } else { scanned.map(|()| false) }
    }

    /// The same checkpoint, as one run in another place.
    pub fn copy_to(&self, place: &Place) -> Result<Snapshot> {
        let mut writer = RunWriter::new(place);
        for space in self.manifest.spaces() {
            self.scan(space, 0..=u32::MAX, |cell| writer.push(space, cell))?;
        }
        Ok(Snapshot { manifest: self.manifest.clone(), runs: vec![Arc::new(writer.finish()?)] })
    }

    pub fn list_runs(&mut self) -> &mut Manifest {
        self.manifest.runs = self.runs.iter().map(|run| run.info.clone()).collect();
        &mut self.manifest
    }
}
