//! `penstock dev`: runs a job, and takes up each change that is saved.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::Args;
use parking_lot::Mutex;
use penstock_checkpoint::{Place, Resume};
use penstock_core::function::Level;
use penstock_core::plan::Plan;
use penstock_core::recovery::{Misfit, Obstacle};
use penstock_core::secrets::Secrets;
use penstock_dataflow::{Ending, Job, Leave};
use penstock_job::Definition;
use penstock_process::{Aim, Host, machine_memory};
use tempfile::TempDir;

use crate::local::{JobArgs, log_line, plan};
use crate::run::checkpointed;
use crate::watch::Watch;
use crate::{error_line, say, summary};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// Output that waits for a checkpoint should show soon.
const CHECKPOINT_EVERY: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct DevArgs {
    #[command(flatten)]
    job: JobArgs,
    /// Keep reading the job's files as they grow, so that it runs on and a save is a swap
    #[arg(long)]
    follow: bool,
}

struct Running {
    job: Arc<Job>,
    definition: Definition,
    thread: JoinHandle<Result<Ending>>,
    has_begun: Arc<AtomicBool>,
    started: Instant,
}

struct Dev<'a> {
    args: &'a DevArgs,
    host: &'a Host,
    state: TempDir,
    running: Option<Running>,
    /// All that any version has had.
    secrets: Arc<Mutex<Secrets>>,
    /// These two are as they last could be read.
    projects: Vec<PathBuf>,
    inputs: Vec<PathBuf>,
}

impl DevArgs {
    pub fn run(&self, host: &Host) -> Result<()> {
        // A wrong job file may yet be mended, but a missing one is refused now.
        if !self.job.file().exists() {
            self.job.definition()?;
        }
        let is_stopping = Arc::new(AtomicBool::new(false));
        let asked = is_stopping.clone();
        ctrlc::set_handler(move || {
            if asked.swap(true, SeqCst) {
                std::process::exit(1)
            }
        })?;
        let (secrets, projects, inputs) = Default::default();
        let mut dev = Dev { args: self, host, state: TempDir::new()?, running: None, secrets, projects, inputs };
        let (mut code, mut data, mut has_changed) = (Watch::default(), Watch::default(), true);
        while !is_stopping.load(SeqCst) {
            if has_changed {
                dev.take_up(&mut code, &mut data).unwrap_or_else(|error| dev.complain(&error));
                code.add(dev.code());
            }
            thread::sleep(LOOK_EVERY);
            if dev.running.as_ref().is_some_and(|running| running.thread.is_finished()) {
                dev.wind_up().unwrap_or_else(|error| dev.complain(&error));
            }
            has_changed = code.look(dev.code()) | (dev.running.is_none() && data.look(dev.inputs.clone()));
        }
        dev.stop().map_err(|error| anyhow!(dev.secrets.lock().mask(&format!("{error:#}"))))
    }

    fn definition(&self) -> Result<Definition> {
        let mut definition = self.job.definition()?;
        for (name, source) in definition.json()?["source"].as_object().into_iter().flatten() {
            if self.follow && source["follow"].is_null() && source["url"] != "-" {
                definition.set(&format!("{name}.follow"), "true");
            }
        }
        Ok(definition)
    }
}

impl Dev<'_> {
    fn code(&self) -> impl Iterator<Item = PathBuf> {
        let sources = |project: &PathBuf| penstock_build::sources(project, self.host.cache.as_deref(), self.host.fast);
        self.projects.iter().flat_map(sources).chain([self.args.job.file()])
    }

    fn complain(&self, error: &anyhow::Error) {
        let message = self.secrets.lock().mask(&error_line(error));
        say(message
            .lines()
            .map(|line| line.split("; to drop its state").next().unwrap_or(line))
            .collect::<Vec<_>>()
            .join("\n"));
        if error.is::<Misfit>() {
            say("dev: to begin with no state, start `penstock dev` again");
        }
        say(if self.running.is_some() { "dev: the last version runs on" } else { "dev: waiting for a change" });
    }

    fn take_up(&mut self, code: &mut Watch, data: &mut Watch) -> Result<()> {
        code.look(self.code());
        let (started, definition) = (Instant::now(), self.args.definition()?);
        self.secrets.lock().0.extend(definition.secrets_from_environment().0);
        self.projects = penstock_job::components(&definition)?.iter().map(|(_, url)| url.path(&url.text)).collect();
        // What is saved during the build must count as a change.
        code.look(self.code());
        let planned = plan(&definition, self.host, Aim::Run)?;
        self.inputs =
            planned.sources.iter().filter(|it| it.info.can_replay).flat_map(|it| &it.info.paths).cloned().collect();
        data.look(self.inputs.clone());
        while self.running.as_ref().is_some_and(|it| !it.has_begun.load(SeqCst) && !it.thread.is_finished()) {
            thread::sleep(LOOK_EVERY);
        }
        if self.running.as_ref().is_some_and(|running| running.thread.is_finished()) {
            self.wind_up().unwrap_or_else(|error| self.complain(&error));
        }
        let Some(running) = &self.running else { return self.start(planned, definition) };
        if !running.definition.differences_beyond_a_swap(&definition)?.is_empty() {
            running.job.commit()?;
            self.resume()?.check(&planned)?;
        } else if planned.operators.iter().zip(&running.job.plan().operators).all(|(new, old)| new.runs_as(old)) {
            say("dev: nothing has changed");
            return Ok(());
        } else {
            match running.job.swap(planned, &Leave::default()) {
                Err(error) if error.is::<Obstacle>() => {}
                outcome => {
                    return outcome
                        .map(|()| say(format!("dev: swapped after {:.1?}, with state kept", started.elapsed())));
                }
            }
        }
        self.stop()?;
        say("dev: restarting, with state kept");
        self.start(plan(&definition, self.host, Aim::Run)?, definition)
    }

    fn resume(&self) -> Result<Resume> {
        let place = Place::new(&self.state.path().to_string_lossy(), self.host.runtime())?;
        Ok(Resume { place, savepoint: None, may_drop: Vec::new(), tenure: None })
    }

    fn start(&mut self, plan: Plan, definition: Definition) -> Result<()> {
        let (resume, secrets, has_begun) = (self.resume()?, self.secrets.clone(), Arc::new(AtomicBool::new(false)));
        let log = move |level: Level, message: &str| say(log_line(level, &secrets.lock().mask(message)));
        let memory =
            self.host.state_memory(plan.state_memory.unwrap_or_else(|| machine_memory() / 2), Some(&resume.place));
        let job = Arc::new(Job::new(Plan { is_trial: true, ..plan }, memory, Box::new(log.clone())));
        let (own, begun) = (job.clone(), has_begun.clone());
        let thread =
            thread::spawn(move || checkpointed(&own, &resume, CHECKPOINT_EVERY, &log, &|| begun.store(true, SeqCst)));
        self.running = Some(Running { job, definition, thread, has_begun, started: Instant::now() });
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        self.running.iter().for_each(|running| running.job.stop());
        self.wind_up()
    }

    /// A job that has an end starts afresh the next time. Any other goes on from its checkpoint.
    fn wind_up(&mut self) -> Result<()> {
        let Some(Running { job, thread, started, .. }) = self.running.take() else { return Ok(()) };
        let outcome = thread.join().unwrap_or_else(|_| Err(anyhow!("the job panicked, which is a fault in Penstock")));
        let is_endless = job.plan().sources.iter().any(|source| source.info.is_endless && !source.broadcast_only);
        if outcome.as_ref().map_or(!is_endless, |ending| *ending == Ending::Finished) {
            self.state = TempDir::new()?;
        }
        if outcome? == Ending::Finished {
            say(summary::of(&job, Ending::Finished, started.elapsed()));
            say("dev: the input has ended, so a save runs the job again from the start");
        }
        Ok(())
    }
}
