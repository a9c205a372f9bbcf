//! The line that a long run shows on a terminal.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use penstock_core::plan::Plan;
use penstock_dataflow::Job;

const REFRESH: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(plan: &Plan) -> Progress {
        let records_scroll_by = io::stdout().is_terminal() && plan.sinks.iter().any(|sink| sink.info.is_stream());
        let bar = if records_scroll_by { ProgressBar::hidden() } else { ProgressBar::no_length() };
        Progress(bar.with_style(ProgressStyle::with_template("{wide_msg}").expect("the template is valid")))
    }

    pub fn say(&self, message: &str) {
        self.0.suspend(|| crate::say(message));
    }

    pub fn show_during<T>(&self, job: &Job, work: impl FnOnce() -> T) -> T {
        let (done, waiting) = mpsc::channel::<()>();
        thread::scope(|scope| {
            if !self.0.is_hidden() {
                scope.spawn(move || {
                    let (metrics, mut last) = (job.metrics(), (0, Instant::now()));
                    while waiting.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                        let read: u64 = metrics.sources.iter().map(|source| source.read.get()).sum();
                        let written = HumanCount(metrics.sinks.iter().map(|sink| sink.written.get()).sum());
                        let rate = HumanCount(((read - last.0) as f64 / last.1.elapsed().as_secs_f64()) as u64);
                        let share =
                            job.progress().map(|share| format!("{:.0}%, ", share.min(1.0) * 100.0)).unwrap_or_default();
                        self.0.set_message(format!(
                            "{}: {share}{} read ({rate} a second), {written} written",
                            job.plan().name,
                            HumanCount(read)
                        ));
                        last = (read, Instant::now());
                    }
                    self.0.finish_and_clear();
                });
            }
            let _done = done;
            work()
        })
    }
}
