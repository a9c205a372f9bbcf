//! `penstock run`.

use std::path::Path;
use std::process;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail};
use clap::Args;
use penstock_checkpoint::{Place, Resume, Store};
use penstock_core::connector::resolved;
use penstock_core::function::Level;
use penstock_core::plan::{Plan, SourceNode};
use penstock_core::recovery::Checkpoints;
use penstock_core::secrets::Secrets;
use penstock_dataflow::{CHECKPOINT_EVERY, Checkpointing, Ending, Job};
use penstock_job::Invalid;
use penstock_process::{Aim, Host, machine_memory};

use crate::local::{JobArgs, log_line, plan};
use crate::progress::Progress;
use crate::{say, summary, wrong_call};

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    job: JobArgs,
    /// Keep checkpoints in this folder or under this s3:// URL, and resume from them [default: .penstock/JOB beside
    /// the job file, if the job follows a source, or writes to Kafka or a database]
    #[arg(long, value_name = "DIR|URL")]
    state_dir: Option<String>,
    /// Keep no checkpoints, even if the job follows a source
    #[arg(long, conflicts_with_all = ["state_dir", "from_savepoint"])]
    no_checkpoints: bool,
    /// How often to take a checkpoint [default: the job file's, or else 1s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    checkpoint_every: Option<Duration>,
    /// Start from a savepoint: its name within the state folder, or its path or URL
    #[arg(long, value_name = "NAME|DIR|URL")]
    from_savepoint: Option<String>,
    /// Drop the stored state of a node, or of NODE.STATE, if it no longer fits the job
    #[arg(long, value_name = "NAME")]
    drop_state: Vec<String>,
    /// The memory for keyed state, past which it spills to disk [default: the job file's, or else half of all]
    #[arg(long, value_name = "SIZE")]
    state_memory: Option<bytesize::ByteSize>,
    /// Show functions' debug logs too
    #[arg(long, short)]
    verbose: bool,
}

impl RunArgs {
    fn default_state_dir(&self, plan: &Plan) -> Option<String> {
        let file = self.job.file();
        // A job without a name goes by its file's, however the path to that is spelled.
        let name =
            if Path::new(&plan.name) == file { file.file_stem()?.to_string_lossy() } else { plan.name.as_str().into() };
        let name: String = name.chars().map(|c| if c.is_alphanumeric() || c == '-' { c } else { '_' }).collect();
        let follows = plan.sources.iter().any(|source| source.info.follows);
        let writes_elsewhere = plan.sinks.iter().any(|sink| sink.info.framing.is_some());
        ((follows || writes_elsewhere) && !self.no_checkpoints)
            .then(|| file.with_file_name(".penstock").join(name).display().to_string())
    }

    fn resume(&self, plan: &Plan, host: &Host) -> Result<Option<Resume>> {
        let Some(url) = self.state_dir.clone().or_else(|| self.default_state_dir(plan)) else {
            if self.from_savepoint.is_some() {
                bail!("`--from-savepoint` needs a `--state-dir`");
            }
            return Ok(None);
        };
        let place = Place::new(&url, host.runtime())?;
        for source in &plan.sources {
            let mut within =
                source.info.paths.iter().filter_map(|path| place.folder()?.strip_prefix(resolved(path)).ok());
            if within.any(|rest| rest.iter().all(|part| !part.as_encoded_bytes().starts_with(b"."))) {
                bail!("the source `{}` would read the state in {place}; keep it elsewhere", source.name);
            }
        }
        let savepoint = self.from_savepoint.as_deref().map(|savepoint| match savepoint.contains('/') {
            true => Place::new(savepoint, host.runtime()),
            false => place.savepoint(savepoint),
        });
        Ok(Some(Resume { savepoint: savepoint.transpose()?, place, may_drop: self.drop_state.clone(), tenure: None }))
    }

    pub fn run(&self, host: &Host) -> Result<()> {
        let definition = self.job.definition()?;
        let (plan, secrets) = (plan(&definition, host, Aim::Run)?, definition.secrets_from_environment());
        self.run_plan(plan, host, secrets.clone()).map_err(|error| match secrets.mask(&format!("{error:#}")) {
            masked if masked == format!("{error:#}") => error,
            masked => anyhow!(masked),
        })
    }

    fn run_plan(&self, plan: Plan, host: &Host, secrets: Secrets) -> Result<()> {
        let resume = self.resume(&plan, host).map_err::<Invalid, _>(wrong_call)?;
        let (progress, started, verbose) = (Progress::new(&plan), Instant::now(), self.verbose);
        let shown = progress.clone();
        let log = move |level: Level, message: &str| {
            if verbose || level > Level::Debug {
                shown.say(&log_line(level, &secrets.mask(message)));
            }
        };
        let limit = self.state_memory.map(|size| size.as_u64() as usize).or(plan.state_memory);
        let memory =
            host.state_memory(limit.unwrap_or_else(|| machine_memory() / 2), resume.as_ref().map(|it| &it.place));
        let every = self.checkpoint_every.or(plan.checkpoint_every).unwrap_or(CHECKPOINT_EVERY);
        let job = Arc::new(Job::new(plan, memory, Box::new(log.clone())));
        let (stopped, is_stopping) = (job.clone(), AtomicBool::new(false));
        ctrlc::set_handler(move || if is_stopping.swap(true, Relaxed) { process::exit(1) } else { stopped.stop() })?;
        let run = || resume.as_ref().map_or_else(|| job.run(None), |it| checkpointed(&job, it, every, &log, &|| {}));
        let ending = progress.show_during(&job, run)?;
        say(summary::of(&job, ending, started.elapsed()));
        Ok(())
    }
}

pub fn checkpointed(
    job: &Job,
    resume: &Resume,
    every: Duration,
    log: &impl Fn(Level, &str),
    begun: &dyn Fn(),
) -> Result<Ending> {
    let retry = |error: &Error, wait| {
        log(Level::Warn, &format!("{error:#}; restarting from the last checkpoint in {wait:?}"));
        true
    };
    job.run(Some(Checkpointing { every, open: &|plan| open(resume, plan, log), begun, retry: &retry }))
}

fn open(resume: &Resume, plan: &Plan, log: &impl Fn(Level, &str)) -> Result<Arc<dyn Checkpoints>> {
    let store = Store::open(resume, plan)?;
    if let Some(start) = &store.start {
        log(Level::Info, start);
        for SourceNode { name, .. } in plan.sources.iter().filter(|source| !source.info.can_replay) {
            log(Level::Warn, &format!("`{name}` is a stream, so what came after the checkpoint is not read again"));
        }
    }
    Ok(Arc::new(store))
}
