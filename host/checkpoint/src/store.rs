//! A running job's hold on its checkpoints.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow, ensure};
use parking_lot::{Mutex, RecursiveRwLock};
use penstock_core::plan::Plan;
use penstock_core::recovery::{
    Changes, Checkpoints, Committed, EachCell, Misfit, Node, Obstacle, Passing, Shelf, Stored,
};
use penstock_core::schema::Schema;
use penstock_core::tenure::Tenure;
use penstock_core::time::now;

use crate::compaction::{self, MOST_RUNS};
use crate::fit::Fit;
use crate::hold::Hold;
use crate::lock::Lock;
use crate::manifest::{MANIFEST, Manifest, Space, damaged, is_manifest};
use crate::merge::sort_journals;
use crate::restore::Names;
use crate::run::{RUNS, Run, RunWriter, list_runs};
use crate::snapshot::Snapshot;
use crate::{Place, fit};

/// How a job takes up its state.
#[derive(Clone)]
pub struct Resume {
    pub place: Place,
    /// It replaces what `place` holds, unless that already comes from it.
    pub savepoint: Option<Place>,
    /// The nodes, and the states as `NODE.STATE`, that may be dropped if they no longer fit.
    pub may_drop: Vec<String>,
    pub tenure: Option<Tenure>,
}

pub struct Store {
    shared: Arc<Shared>,
    names: Names,
    writer: String,
    tenure: Option<Tenure>,
    may_drop: Vec<String>,
    compaction: Mutex<Option<JoinHandle<Result<()>>>>,
    /// The runs whose values the next swap has been checked against.
    verified: Mutex<Vec<String>>,
    /// In words, what the job starts from. None if it starts afresh.
    pub start: Option<String>,
    lock: Lock,
}

/// With the thread that compacts.
struct Shared {
    place: Place,
    latest: Mutex<(Snapshot, Hold)>,
    /// Held to read a snapshot whose runs must stay.
    readers: RecursiveRwLock<()>,
    is_closing: AtomicBool,
}

impl Shared {
    /// Makes a change to the checkpoint durable.
    fn update(&self, change: impl FnOnce(&mut Snapshot)) -> Result<()> {
        let (latest, hold) = &mut *self.latest.lock();
        let mut next = latest.clone();
        change(&mut next);
        hold.put(next.list_runs())?;
        *latest = next;
        Ok(())
    }

    fn compact(&self) -> Result<()> {
        loop {
            let snapshot = self.latest.lock().0.clone();
            let Some(chosen) = compaction::choose(&snapshot) else { return Ok(()) };
            let merged = Arc::new(compaction::merge(&snapshot, chosen.clone(), &self.place, &self.is_closing)?);
            self.update(|latest| _ = latest.runs.splice(chosen.clone(), [merged]))?;
            drop(self.readers.write());
            snapshot.runs[chosen].iter().try_for_each(|run| run.delete())?;
        }
    }
}

impl Resume {
    /// Says whether a plan could start from the state, and changes nothing. Fails with a `Misfit` or an `Obstacle`.
    pub fn check(&self, plan: &Plan) -> Result<()> {
        if self.savepoint.is_none() && self.place.get(MANIFEST)?.is_none() {
            return Ok(());
        }
        let place = self.savepoint.as_ref().unwrap_or(&self.place);
        Snapshot::read(place, |stored| fit::to_plan(&stored, plan, &self.may_drop)?.verify(&stored, plan))
    }
}

impl Store {
    /// Fails with a `Misfit` if the plan would orphan or misread stored state.
    pub fn open(Resume { place, savepoint, may_drop, tenure }: &Resume, plan: &Plan) -> Result<Store> {
        let lock = if tenure.is_some() { Lock::default() } else { Lock::take(place)? };
        let (mut hold, found) = Hold::open(place, tenure.as_ref())?;
        let is_foreign = found.as_ref().is_some_and(|bytes| !is_manifest(bytes));
        ensure!(!is_foreign, "{place}/{MANIFEST} is not a checkpoint; move it, or choose another `--state-dir`");
        let stored = match found.map(|bytes| Manifest::decode(&bytes, place)) {
            None if !list_runs(place)?.is_empty() => Err(damaged(place, MANIFEST, "is missing")),
            stored => stored.unwrap_or_else(|| Ok(Manifest::empty())),
        };
        // A savepoint is how one gets past a damaged checkpoint.
        let stored = if savepoint.is_some() { stored.ok() } else { Some(stored?) };
        stored.clone().map_or(Ok(()), |stored| hold.take_over(stored))?;

        let is_begun =
            |saved: &Snapshot| stored.as_ref().is_some_and(|it| it.origin.as_ref() == Some(&saved.manifest.writer));
        let saved = savepoint.as_ref().map(|it| Snapshot::read(it, Ok)).transpose()?.filter(|saved| !is_begun(saved));
        let (snapshot, start) = match saved.zip(savepoint.as_ref()) {
            Some((saved, savepoint)) => {
                let mut copy = saved.copy_to(place)?;
                (copy.manifest.origin, copy.manifest.is_origin) = (Some(saved.manifest.writer), true);
                (copy, Some(format!("starting from the savepoint {savepoint}")))
            }
            None => {
                let snapshot = Snapshot::of(place, stored.unwrap_or_else(Manifest::empty))?;
                let start = match &snapshot.manifest {
                    Manifest { number: 0, .. } => None,
                    Manifest { is_finished: true, .. }
                        if plan.sources.iter().all(|it| it.broadcast_only || !it.info.follows) =>
                    {
                        Some(format!(
                            "the job had already finished, so its input is not read again; to start afresh, remove {place} and the output"
                        ))
                    }
                    Manifest { number, .. } => Some(format!("resuming from checkpoint {number} in {place}")),
                };
                (snapshot, start)
            }
        };
        let (fitted, writer) =
            (fit::to_plan(&snapshot, plan, may_drop)?.settle(&snapshot, plan, place)?, hold.writer().to_owned());
        let latest = Mutex::new((fitted, hold));
        Ok(Store {
            shared: Arc::new(Shared {
                place: place.clone(),
                latest,
                readers: RecursiveRwLock::new(()),
                is_closing: false.into(),
            }),
            names: Names::of(plan),
            writer,
            tenure: tenure.clone(),
            may_drop: may_drop.clone(),
            compaction: Mutex::new(None),
            verified: Mutex::default(),
            start,
            lock,
        })
    }

    fn snapshot(&self) -> Snapshot {
        self.shared.latest.lock().0.clone()
    }

    /// Tries what has been written since a swap was checked. Neither version could start from a checkpoint that had the
    /// new types and a value which does not convert.
    fn verify_rest(&self, last: &Arc<Run>, plan: &Plan, schemas: &[Schema]) -> Result<()> {
        let (_reading, mut rest) = (self.shared.readers.read(), self.snapshot());
        rest.runs.retain(|run| !self.verified.lock().contains(&run.info.name));
        rest.runs.push(last.clone());
        let kept = rest.manifest.nodes.iter().map(|(name, node)| (name.as_str(), node)).collect();
        let verified = Fit { kept, schemas: schemas.to_vec() }.verify(&rest, plan);
        verified.map_err(|error| Passing(format!("a swap was given up at its cut: {error:#}")).into())
    }

    /// Reports how the last compaction went, and starts another if one is needed.
    fn tend(&self) -> Result<()> {
        let (mut compaction, snapshot) = (self.compaction.lock(), self.snapshot());
        if let Some(last) = compaction.take_if(|last| last.is_finished() || snapshot.runs.len() >= MOST_RUNS) {
            last.join().map_err(|_| anyhow!("compaction panicked, which is a fault in Penstock"))??;
        }
        if compaction.is_none() && compaction::choose(&snapshot).is_some() {
            let shared = self.shared.clone();
            *compaction = Some(thread::Builder::new().name("compact".to_owned()).spawn(move || shared.compact())?);
        }
        Ok(())
    }
}

impl Stored for Store {
    fn schema(&self, operator: usize) -> Schema {
        self.names.schema(&self.shared.latest.lock().0.manifest, operator)
    }

    fn scan(&self, node: Node, shelf: Shelf, hashes: RangeInclusive<u32>, each: EachCell<'_>) -> Result<()> {
        let (_reading, snapshot) = (self.shared.readers.read(), self.snapshot());
        snapshot.scan(self.names.space(&snapshot.manifest, node, shelf), hashes, each)
    }
}

impl Checkpoints for Store {
    fn writer(&self) -> &str {
        &self.writer
    }

    fn tenure(&self) -> Option<&Tenure> {
        self.tenure.as_ref()
    }

    fn discard(&self, node: Node, misfit: &Misfit) -> Result<()> {
        let (name, manifest) = (self.names.get(node), &mut self.shared.latest.lock().0.manifest);
        let advice = if matches!(node, Node::Source(_)) {
            "read all of its input again, into the state that there is"
        } else {
            "start its output afresh, in an empty place or with `overwrite = true`"
        };
        ensure!(
            self.may_drop.contains(name),
            "cannot resume `{name}`: {misfit}; to {advice}, pass `--drop-state {name}`"
        );
        let id = manifest.new_id();
        manifest.nodes.entry(name.clone()).and_modify(|node| node.id = id);
        Ok(())
    }

    fn is_from_savepoint(&self) -> bool {
        self.shared.latest.lock().0.manifest.is_origin
    }

    fn begin(&self) -> Result<()> {
        // Listed before the write, which shows that none of it is a later process's.
        let (place, snapshot) = (&self.shared.place, self.snapshot());
        let (runs, others) = (list_runs(place)?, place.list()?);
        self.shared.update(|_| {})?;
        for name in runs.iter().filter(|name| snapshot.runs.iter().all(|run| run.info.name != **name)) {
            place.child(RUNS).delete(name)?;
        }
        let is_torn = |name: &&String| name.strip_prefix(MANIFEST).is_some_and(|rest| rest.starts_with('#'));
        others.iter().filter(is_torn).try_for_each(|name| place.delete(name))
    }

    fn check_swap(&self, plan: &Plan, may_drop: &[String]) -> Result<Vec<Schema>> {
        let (_reading, stored) = (self.shared.readers.read(), self.snapshot());
        let fit = fit::to_plan(&stored, plan, may_drop)?;
        fit.verify(&stored, plan)?;
        *self.verified.lock() = stored.runs.iter().map(|run| run.info.name.clone()).collect();
        fit.cause_of_restart(plan).map_or(Ok(fit.schemas), |cause| Err(Obstacle::NeedsRestart(cause).into()))
    }

    fn commit(&self, changes: Vec<Changes>, is_finished: bool, swap: Option<(&Plan, &[Schema])>) -> Result<Committed> {
        self.lock.check(&self.shared.place)?;
        let (snapshot, mut by_space) = (self.snapshot(), BTreeMap::<Space, Vec<&[u8]>>::new());
        for Changes { node, shelf, journal } in &changes {
            by_space.entry(self.names.space(&snapshot.manifest, *node, *shelf)).or_default().push(journal);
        }
        let mut writer = RunWriter::new(&self.shared.place);
        for (space, journals) in by_space {
            sort_journals(&journals, |cell| writer.push(space, cell))?;
        }
        drop(changes);
        let run = Arc::new(writer.finish()?);
        swap.map_or(Ok(()), |(plan, schemas)| self.verify_rest(&run, plan, schemas))?;
        let mut committed = Committed { number: 0, time: now(), new_bytes: run.info.bytes, bytes: 0 };
        self.shared.update(|Snapshot { manifest, runs }| {
            runs.push(run);
            (manifest.number, manifest.time) = (manifest.number + 1, committed.time);
            (manifest.is_finished, manifest.is_origin) = (is_finished, false);
            (committed.number, committed.bytes) = (manifest.number, runs.iter().map(|run| run.info.bytes).sum());
            let Some((plan, schemas)) = swap else { return };
            manifest.revision = plan.revision;
            for node in plan.nodes() {
                let stored = manifest.nodes.entry(plan.name_of(node).to_owned());
                stored.and_modify(|stored| stored.kind = fit::kind_of(plan, node, schemas));
            }
        })?;
        self.tend().map(|()| committed)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Relaxed);
        self.compaction.lock().take().map(JoinHandle::join);
    }
}
