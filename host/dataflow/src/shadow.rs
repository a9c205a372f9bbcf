//! A shadow run: forks an operator's state at a cut, and compares two versions on a thread that the job never waits for.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use parking_lot::Mutex;
use penstock_core::keys::{KEY_GROUPS, hashes_of, key_group};
use penstock_core::plan::Plan;
use penstock_core::recovery::{Checkpoints, Node, Shelf};
use penstock_operators::{Comparison, Copied, Fork, Forked, Twins};
use penstock_row::wire::NO_TIME;

use crate::command::Turn;
use crate::live::Live;
use crate::notes::{Notes, WATERMARKS, Watermarks};

/// The keyed state to fork where no share is asked for.
const USUAL_BYTES: usize = 16 << 20;

#[derive(Clone, Default)]
pub struct ShadowReport {
    pub comparison: Comparison,
    /// Of the key groups.
    pub share: f64,
    /// Why it has ended.
    pub ended: Option<String>,
}

/// The run ends when this is dropped.
pub struct Shadow {
    fork: Arc<Fork>,
    report: Arc<Mutex<ShadowReport>>,
}

/// Takes the sampled groups, or as many as fit in `most` bytes.
fn read_state(checkpoints: &dyn Checkpoints, notes: &Notes, fork: &Fork, most: usize) -> Result<Forked> {
    let node = Node::Operator(fork.operator);
    let watermarks = notes.get(node, WATERMARKS).map(postcard::from_bytes::<Watermarks>).transpose()?;
    let mut state = Forked { watermark: watermarks.map_or(NO_TIME, |it| it.own), ..Forked::default() };
    checkpoints.scan(node, Shelf::Broadcast, 0..=u32::MAX, &mut |cell| {
        cell.write(&mut state.broadcast);
        Ok(())
    })?;
    let (mut group, mut is_full) = (0, false);
    let scanned = checkpoints.scan(node, Shelf::Keyed, hashes_of(0..=fork.groups().max(1) - 1), &mut |cell| {
        if std::mem::replace(&mut group, key_group(cell.hash)) != group && state.keyed.len() > most {
            fork.narrow(group);
            is_full = true;
            bail!("the fork is large enough");
        }
        cell.write(&mut state.keyed);
        Ok(())
    });
    if is_full { Ok(state) } else { scanned.map(|()| state) }
}

fn compare(mut twins: Twins, fork: &Fork, copies: &Receiver<Copied>, report: &Mutex<ShadowReport>) -> Result<()> {
    while fork.groups() > 0 {
        match copies.recv_timeout(Duration::from_millis(200)) {
            Ok(copy) => twins.take(copy)?,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => break,
        }
        let (mut report, Comparison { equal, different, failed, examples }) = (report.lock(), &twins.comparison);
        let shown = &mut report.comparison;
        (shown.equal, shown.different, shown.failed) = (*equal, *different, *failed);
        shown.examples.extend_from_slice(&examples[shown.examples.len()..]);
    }
    bail!("it could not keep up with the job, even on one key group")
}

impl Shadow {
    pub(crate) fn start(live: &Live, plan: Plan, operator: usize, share: Option<f64>) -> Result<Shadow> {
        let (job, candidate) = (live.job(), live.successor(plan, &[])?);
        let groups = share.map_or(KEY_GROUPS, |share| (share * KEY_GROUPS as f64).ceil() as usize);
        let (fork, copies) = Fork::new(operator, job.plan.operators[operator].key.is_some(), groups.max(1));
        let shadow = Shadow { fork: fork.clone(), report: Arc::default() };
        let (forked, most) = (fork.clone(), share.map_or(USUAL_BYTES, |_| usize::MAX).min(job.memory.limit / 16));
        let read = move |checkpoints: &dyn Checkpoints, notes: &Notes| read_state(checkpoints, notes, &forked, most);
        let (state, report) = (live.command(Some(Turn::Fork(fork.clone())), read)??, shadow.report.clone());
        thread::Builder::new().name("shadow".to_owned()).spawn(move || {
            // On Linux this is the thread's own priority.
            _ = rustix::process::nice(10);
            let twins = Twins::new(&job, &candidate, fork.clone(), &{ state });
            let ended = twins.and_then(|twins| compare(twins, &fork, &copies, &report)).err();
            let mut report = report.lock();
            (report.share, report.ended) =
                (fork.groups() as f64 / KEY_GROUPS as f64, ended.map(|it| format!("{it:#}")));
            fork.narrow(0);
        })?;
        Ok(shadow)
    }

    pub fn report(&self) -> ShadowReport {
        let report = self.report.lock().clone();
        let share = if report.ended.is_some() { report.share } else { self.fork.groups() as f64 / KEY_GROUPS as f64 };
        ShadowReport { share, ..report }
    }
}

impl Drop for Shadow {
    fn drop(&mut self) {
        self.fork.narrow(0);
    }
}
