//! Named copies of a checkpoint, which stay until they are deleted. Each is laid out like a job's own state.

use anyhow::{Result, ensure};
use object_store::PutMode;
use penstock_core::text::suggestion;
use penstock_formats::format_time;
use serde_json::{Value, json};

use crate::Place;
use crate::manifest::{MANIFEST, Manifest, unique_name};
use crate::run::{RUNS, list_runs};
use crate::snapshot::Snapshot;

/// Copies the latest checkpoint, whether or not the job is running. Returns the checkpoint's number.
pub fn take_savepoint(state: &Place, name: &str) -> Result<u64> {
    let place = state.savepoint(name)?;
    let taken = || format!("the savepoint `{name}` exists already");
    ensure!(place.get(MANIFEST)?.is_none(), taken());
    let mut copy = Snapshot::read(state, |latest| {
        ensure!(latest.manifest.number > 0, "{state} holds no checkpoint yet");
        latest.copy_to(&place)
    })?;
    copy.manifest.writer = unique_name();
    ensure!(place.put(MANIFEST, copy.list_runs().encode()?, PutMode::Create)?.is_some(), taken());
    Ok(copy.manifest.number)
}

/// Oldest first.
pub fn savepoints(state: &Place) -> Result<Vec<Value>> {
    ensure!(!state.list()?.is_empty(), "{state} holds no state");
    let mut found = Vec::new();
    for (place, name) in
        state.savepoints().list()?.into_iter().filter_map(|name| Some((state.savepoint(&name).ok()?, name)))
    {
        found.extend(Manifest::read(&place)?.map(|it| (it, name)));
    }
    found.sort_by_key(|(manifest, name)| (manifest.time, name.clone()));
    let line = |(Manifest { number, time, runs, .. }, name)| json!({ "name": name, "checkpoint": number, "time": format_time(time), "bytes": runs.iter().map(|it| it.bytes).sum::<u64>() });
    Ok(found.into_iter().map(line).collect())
}

pub fn delete_savepoint(state: &Place, name: &str) -> Result<()> {
    let (place, names) = (state.savepoint(name)?, state.savepoints().list()?);
    let hint = || suggestion(name, names.iter().map(String::as_str));
    ensure!(names.iter().any(|known| known == name), "there is no savepoint `{name}`; {}", hint());
    delete_checkpoint(&place)
}

/// Deletes a job's checkpoint and savepoints. No process may be using them.
pub fn delete_state(state: &Place) -> Result<()> {
    state.savepoints().list()?.iter().try_for_each(|name| delete_checkpoint(&state.savepoints().child(name)))?;
    delete_checkpoint(state)?;
    state.folder().inspect(|folder| _ = std::fs::remove_dir_all(folder));
    Ok(())
}

fn delete_checkpoint(place: &Place) -> Result<()> {
    if place.get(MANIFEST)?.is_some() {
        place.delete(MANIFEST)?;
    }
    let runs = place.child(RUNS);
    list_runs(place)?.iter().try_for_each(|run| runs.delete(run))?;
    [&runs, place].into_iter().filter_map(Place::folder).for_each(|folder| _ = std::fs::remove_dir(folder));
    Ok(())
}
