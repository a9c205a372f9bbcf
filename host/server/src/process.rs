//! One process of the server's: a job's attempt, a check, or a compilation.

use std::collections::HashMap;
use std::env;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use penstock_protocol::line::{self, Ear, Mouth};
use penstock_protocol::messages::{COMMAND, Errand, FromProcess, Order, Planned, Request, ToProcess};
use penstock_protocol::{Kind, Outcome, resident_bytes};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::process::{Child, Command};
use tokio::sync::{Notify, oneshot, watch};

use crate::base::Base;
use crate::cluster::Seats;

const WEIGH_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub enum Phase {
    Starting,
    Running,
    Retrying(String),
    /// The process has gone, and its locks with it.
    Ended(Outcome<Value>),
}

pub struct Process {
    pub pid: u32,
    /// Their nodes.
    pub followers: Vec<String>,
    pub mouth: Mouth,
    pub started: Instant,
    pub planned: OnceLock<Planned>,
    pub is_sampled: AtomicBool,
    /// Whether it was ever `Running`.
    pub has_begun: OnceLock<()>,
    phase: watch::Sender<Phase>,
    next_id: AtomicU64,
    asked: Mutex<HashMap<u64, oneshot::Sender<Outcome<Value>>>>,
    kill: Notify,
}

/// Gets what a process says of its job. It must not block.
pub type Listener = Box<dyn Fn(&Arc<Process>, FromProcess) + Send + Sync>;

/// Tokens and secrets stay with the server.
fn is_passed_on(variable: &str) -> bool {
    ["AWS_", "SSL_CERT_", "MIMALLOC_"].iter().any(|prefix| variable.starts_with(prefix))
        || ["TZ", "TMPDIR", "RUST_BACKTRACE", "PENSTOCK_PERF_MAP"].contains(&variable)
}

impl Process {
    /// `label` is for lists of processes.
    pub fn spawn(
        base: &Arc<Base>,
        label: &str,
        errand: Errand,
        mut seats: Seats,
        listener: Listener,
    ) -> Result<Arc<Process>> {
        let (own, its) = UnixStream::pair().context("cannot start a process")?;
        // This path holds even if the binary has been replaced.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("penstock").args([COMMAND, "--", label]).stdin(OwnedFd::from(its)).process_group(0);
        command.env_clear().envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed_on)));
        // The PostgreSQL driver would look for passwords in the operator's home.
        command.env("HOME", "/nonexistent");
        let child = command.kill_on_drop(true).spawn().context("cannot start a process")?;
        line::give_sockets(&own, &std::mem::take(&mut seats.sockets))?;
        let ((mouth, ear), followers) = (line::open(own)?, seats.nodes());
        mouth.say(&Order { cache: base.settings.data_dir.join("cache"), errand });
        let (planned, has_begun, next_id, asked, kill) = Default::default();
        let (pid, started, phase) = (child.id().unwrap_or(0), Instant::now(), watch::Sender::new(Phase::Starting));
        let process = Arc::new(Process {
            is_sampled: false.into(),
            pid,
            followers,
            mouth,
            started,
            planned,
            has_begun,
            phase,
            next_id,
            asked,
            kill,
        });
        tokio::spawn(process.clone().attend(base.clone(), child, ear, seats, listener));
        Ok(process)
    }

    async fn attend(
        self: Arc<Process>,
        base: Arc<Base>,
        mut child: Child,
        mut ear: Ear,
        mut seats: Seats,
        listener: Listener,
    ) {
        let (mut scales, limit) = (tokio::time::interval(WEIGH_EVERY), base.settings.job_memory);
        let outcome = loop {
            tokio::select! {
                heard = ear.hear() => match heard {
                    Ok(Some((FromProcess::Ended(outcome), _))) => break Some(outcome),
                    Ok(Some((message, _))) => self.take(message, &listener),
                    Ok(None) => break None,
                    Err(error) => break Some(Err(Kind::Failed.because(error.context("its process cannot be understood")))),
                },
                _ = scales.tick() => if self.memory().is_some_and(|used| used > limit) {
                    let cause = format!("it went over the server's limit of {} MiB (`--job-memory`)", limit >> 20);
                    break Some(Err(Kind::Failed.because(cause)));
                },
                () = self.kill.notified() => break None,
            }
        };
        // Its own account would be only that it has lost that follower.
        let is_lost = matches!(&outcome, Some(Err(fault)) if fault.kind == Kind::Lost);
        let outcome = if is_lost { seats.verdict().await.map(Err).or(outcome) } else { outcome };
        _ = child.start_kill();
        let status = child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        let outcome = outcome.unwrap_or_else(|| Err(Kind::Passing.because(format!("its process ended ({status})"))));
        self.phase.send_replace(Phase::Ended(outcome.map_err(|fault| fault.kind.because(base.mask(&fault.message)))));
        self.asked.lock().clear();
    }

    fn take(self: &Arc<Process>, message: FromProcess, listener: &Listener) {
        match message {
            FromProcess::Planned(planned) => _ = self.planned.set(planned),
            FromProcess::Answer(id, answer) => _ = self.asked.lock().remove(&id).map(|asker| asker.send(answer)),
            FromProcess::Begun => {
                _ = self.has_begun.set(());
                self.phase.send_replace(Phase::Running);
                listener(self, message);
            }
            FromProcess::Retrying(ref error) => {
                self.phase.send_replace(Phase::Retrying(error.clone()));
                listener(self, message);
            }
            other => listener(self, other),
        }
    }

    pub fn memory(&self) -> Option<u64> {
        resident_bytes(self.pid)
    }

    pub fn phase(&self) -> Phase {
        self.phase.borrow().clone()
    }

    /// Waits until it is no longer starting.
    pub async fn started(&self) -> Phase {
        _ = self.phase.subscribe().wait_for(|phase| !matches!(phase, Phase::Starting)).await;
        self.phase()
    }

    pub async fn ended(&self) -> Outcome<Value> {
        let mut phases = self.phase.subscribe();
        loop {
            if let Phase::Ended(outcome) = &*phases.borrow_and_update() {
                return outcome.clone();
            }
            _ = phases.changed().await;
        }
    }

    /// Kills it if it has not ended by then, and returns None.
    pub async fn ended_within(&self, patience: Duration) -> Option<Outcome<Value>> {
        let outcome = tokio::time::timeout(patience, self.ended()).await.ok();
        self.kill().await;
        outcome
    }

    pub async fn kill(&self) {
        self.kill.notify_one();
        _ = self.ended().await;
    }

    /// None if it ends before it has answered.
    pub async fn ask<T: DeserializeOwned>(&self, request: Request) -> Option<Outcome<T>> {
        let (id, (asker, answer)) = (self.next_id.fetch_add(1, Relaxed), oneshot::channel());
        self.asked.lock().insert(id, asker);
        self.mouth.say(&ToProcess::Ask(id, request));
        let answer = tokio::select! { biased; answer = answer => answer.ok()?, _ = self.ended() => return None };
        Some(answer.and_then(|value| serde_json::from_value(value).map_err(|error| Kind::Failed.because(error))))
    }
}
