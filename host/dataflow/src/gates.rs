//! Keeps data at its source until the broadcast inputs that it will meet have loaded.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use penstock_core::function::Level;
use penstock_core::plan::Gate;
use penstock_operators::JobContext;

use crate::control::Control;
use crate::reader::Reader;

const TELL_AFTER: Duration = Duration::from_secs(1);

pub struct Gates<'a> {
    job: &'a JobContext,
    control: &'a Control,
    /// Each with its operator, and whether the user has been told of the wait.
    closed: Vec<(usize, &'a Gate, bool)>,
    started: Instant,
}

impl<'a> Gates<'a> {
    pub fn new(job: &'a JobContext, control: &'a Control) -> Gates<'a> {
        let gated = job.plan.operators.iter().enumerate();
        let closed = gated.filter_map(|(operator, node)| Some((operator, node.gate.as_ref()?, false))).collect();
        Gates { job, control, closed, started: Instant::now() }
    }

    pub fn are_open_for(&self, source: usize) -> bool {
        self.closed.iter().all(|(operator, ..)| !self.job.plan.sources[source].waits_for.contains(operator))
    }

    /// When `watch` next has something to say.
    pub fn deadline(&self) -> Option<Instant> {
        let waits =
            self.closed.iter().map(|(_, gate, told)| if *told { gate.timeout } else { gate.timeout.min(TELL_AFTER) });
        self.started.checked_add(waits.min()?)
    }

    /// Opens the gates whose inputs have loaded. Fails if one has been closed for too long.
    pub fn watch(&mut self, readers: &[Reader]) -> Result<(), String> {
        let (job, waited) = (self.job, self.started.elapsed());
        let name = |operator: usize| &job.plan.operators[operator].name;
        for (operator, _, told) in
            self.closed.extract_if(.., |(operator, ..)| self.control.loaded[*operator].load(SeqCst))
        {
            job.metrics.operators[operator].is_gated.set(0);
            if told {
                (job.log)(Level::Info, &format!("`{}` has its broadcast input, after {waited:.1?}", name(operator)));
            }
        }
        for (operator, gate, told) in &mut self.closed {
            job.metrics.operators[*operator].is_gated.set(1);
            if waited >= gate.timeout {
                let advice = "raise its `gate_timeout`, or set `gate = false` to start without it";
                let (timeout, reason) = (humantime::format_duration(gate.timeout), reason(job, gate, readers));
                return Err(format!(
                    "operator `{}` waited {timeout} for its broadcast input: {reason}; {advice}",
                    name(*operator)
                ));
            }
            if waited >= TELL_AFTER && !std::mem::replace(told, true) {
                let reason = reason(job, gate, readers);
                (job.log)(Level::Info, &format!("`{}` is waiting for its broadcast input: {reason}", name(*operator)));
            }
        }
        Ok(())
    }
}

fn reason(job: &JobContext, gate: &Gate, readers: &[Reader]) -> String {
    let loading = gate.sources.iter().filter(|source| !readers[**source].is_loaded).map(|source| {
        let (name, records) = (&job.plan.sources[*source].name, job.metrics.sources[*source].read.get());
        format!("source `{name}` has not finished loading ({records} records so far)")
    });
    let loading: Vec<_> = loading.collect();
    if loading.is_empty() { "its records are still on their way".to_owned() } else { loading.join(", and ") }
}
