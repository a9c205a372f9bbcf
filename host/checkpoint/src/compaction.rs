//! Merges runs, so that the space they take and the time to restore from them stay bounded.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};

use crate::Place;
use crate::merge::merge_runs;
use crate::run::{Run, RunWriter};
use crate::snapshot::Snapshot;

const MANY_RUNS: usize = 12;
/// With this many, a checkpoint waits for the merge that is under way.
pub const MOST_RUNS: usize = 48;
/// Less than this is not worth a merge by itself.
const SMALL: u64 = 256 << 10;

/// The runs that should be merged now.
pub fn choose(snapshot: &Snapshot) -> Option<Range<usize>> {
    let (runs, spaces) = (&snapshot.runs, snapshot.manifest.spaces());
    let bytes = |from: usize| runs[from..].iter().map(|run| run.info.bytes).sum::<u64>();
    let (oldest, total) = (&runs.first()?.info, bytes(0));
    let has_grown = total >= 3 * oldest.bytes;
    let has_shrunk =
        3 * runs.iter().map(|run| run.info.deletes).sum::<u64>() >= runs.iter().map(|run| run.info.cells).sum();
    let is_orphaned = 2 * runs.iter().map(|run| run.bytes_outside(&spaces)).sum::<u64>() >= total;
    if total > SMALL && (has_grown || has_shrunk || is_orphaned) {
        return Some(0..runs.len());
    }
    // A run joins the merge of those after it once they are half its size.
    let is_too_large = |index: &usize| runs[*index].info.bytes > SMALL.max(2 * bytes(index + 1));
    (runs.len() >= MANY_RUNS).then(|| (0..runs.len() - 2).rfind(is_too_large).map_or(0, |index| index + 1)..runs.len())
}

/// Gives up once `is_unwanted` is set.
pub fn merge(snapshot: &Snapshot, chosen: Range<usize>, place: &Place, is_unwanted: &AtomicBool) -> Result<Run> {
    let (mut writer, keeps_deletes) = (RunWriter::new(place), chosen.start > 0);
    for space in snapshot.manifest.spaces() {
        merge_runs(&snapshot.runs[chosen.clone()], space, 0..=u32::MAX, |cell| {
            ensure!(!is_unwanted.load(Relaxed), "the job has ended");
            if keeps_deletes || cell.value.is_some() { writer.push(space, cell) } else { Ok(()) }
        })?;
    }
    writer.finish()
}
