//! A job's rates over the last quarter of an hour.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_core::time::now;
use penstock_protocol::messages::Request;
use penstock_protocol::rates::Sample;
use penstock_protocol::stats::Load;
use penstock_protocol::{Kind, Outcome};
use tokio::time::MissedTickBehavior;

use crate::job::Job;
use crate::process::{Phase, Process};

const EVERY: Duration = Duration::from_secs(1);
const KEPT: usize = 900;
/// Of all samples together, so that a large job has a shorter history.
const NODES_KEPT: usize = 20 * KEPT;
const STALE_MS: i64 = 5000;
/// Each rate is over this many intervals, since work comes in bursts.
const SMOOTHED_OVER: usize = 3;

impl Job {
    /// Returns when the process has ended.
    pub(crate) async fn sample(self: Arc<Job>, process: Arc<Process>) {
        let (mut earlier, mut ticks) = (VecDeque::new(), tokio::time::interval(EVERY));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.tick().await;
        while !matches!(process.phase(), Phase::Ended(_)) {
            if let Some(stats) = self.live_stats(&process).await {
                if let Some((since, old)) = earlier.front() {
                    self.keep(Sample::between(old, &stats, Instant::elapsed(since).as_secs_f64(), now()));
                }
                earlier.push_back((Instant::now(), stats));
                earlier.drain(..earlier.len().saturating_sub(SMOOTHED_OVER));
            }
            ticks.tick().await;
        }
    }

    fn keep(&self, mut sample: Sample) {
        let mut samples = self.samples.lock();
        // An idle job's share their memory.
        if let Some(last) = samples.back().filter(|last| last.nodes == sample.nodes) {
            sample.nodes = last.nodes.clone();
        }
        let surplus = (samples.len() + 1).saturating_sub(KEPT.min(NODES_KEPT / sample.nodes.len().max(1)));
        samples.drain(..surplus);
        samples.push_back(sample);
    }

    pub(crate) fn current_rates(&self) -> Option<Sample> {
        let age = self.running_process()?.started.elapsed().as_millis().min(STALE_MS as u128) as i64;
        self.samples.lock().back().filter(|sample| sample.time > now() - age).cloned()
    }

    /// Oldest first.
    pub fn samples_after(&self, time: i64) -> Vec<Sample> {
        self.samples.lock().iter().filter(|sample| sample.time > time).cloned().collect()
    }

    pub async fn load(&self, operator: String) -> Outcome<Load> {
        self.check_operator(&operator)?;
        let not_running = || Kind::Conflict.because(format!("`{}` is not running", self.name));
        let (process, request) =
            (self.running_process().ok_or_else(not_running)?, Request::Load { operator: operator.clone() });
        let load = process.ask::<Option<Load>>(request).await.ok_or_else(not_running)??;
        let mut load = load.ok_or_else(|| Kind::Invalid.because(format!("`{operator}` is not keyed")))?;
        load.keys.iter_mut().for_each(|hot| self.base.mask_json(&mut hot.key));
        Ok(load)
    }
}
