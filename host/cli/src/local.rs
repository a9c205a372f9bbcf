//! A job file and its projects on this machine: `penstock check` and `penstock build`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use penstock_build::Language;
use penstock_core::function::Level;
use penstock_core::limits::PARALLELISM;
use penstock_core::plan::Plan;
use penstock_job::{Definition, Invalid};
use penstock_process::{Aim, Host, Resources};
use tokio::runtime::Runtime;

use crate::{say, wrong_call};

#[derive(Args)]
pub struct JobArgs {
    /// A job file, or a folder that holds job.toml
    #[arg(default_value = ".")]
    job: PathBuf,
    /// Override a key of the job file
    #[arg(long = "set", value_name = "NAME.KEY=VALUE")]
    overrides: Vec<String>,
    /// Subtasks of each operator [default: the job file's, or else the cores]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=PARALLELISM as i64))]
    parallelism: Option<u16>,
}

#[derive(Args)]
pub struct CheckArgs {
    #[command(flatten)]
    job: JobArgs,
    /// Try every connector, and fail if one cannot be reached
    #[arg(long)]
    connect: bool,
}

#[derive(Args)]
pub struct BuildArgs {
    /// A project, a job file, or the folder of one
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub fn cache() -> Option<PathBuf> {
    dirs::cache_dir().map(|folder| folder.join("penstock"))
}

pub fn log_line(level: Level, message: &str) -> String {
    format!("{}: {message}", format!("{level:?}").to_lowercase())
}

pub fn host(runtime: &Runtime) -> Result<Host> {
    Host::new(cache(), runtime.handle().clone())
}

fn job_file(path: &Path) -> PathBuf {
    let file = if path.is_dir() { path.join("job.toml") } else { path.to_owned() };
    file.strip_prefix(".").unwrap_or(&file).to_owned()
}

impl JobArgs {
    pub fn file(&self) -> PathBuf {
        job_file(&self.job)
    }

    pub fn definition(&self) -> Result<Definition, Invalid> {
        Definition::read(&self.file(), &self.overrides, self.parallelism.map(usize::from))
    }
}

pub fn plan(definition: &Definition, host: &Host, aim: Aim) -> Result<Plan, Invalid> {
    let secrets = definition.secrets_from_environment();
    let mut resources = Resources::local(host, secrets.clone());
    resources.aim = aim;
    let plan = penstock_job::plan(definition, &resources).map_err(|invalid| Invalid(secrets.mask(&invalid.0)))?;
    for cause in resources.unreached.take() {
        say(format!("warn: {}; what depends on its tables is not checked", secrets.mask(&cause)));
    }
    Ok(plan)
}

impl CheckArgs {
    pub fn run(&self, host: &Host) -> Result<()> {
        let plan = plan(&self.job.definition()?, host, if self.connect { Aim::CheckConnections } else { Aim::Check })?;
        say(format!("{} is ready to run", plan.name));
        Ok(())
    }
}

impl BuildArgs {
    pub fn run(&self, host: &Host) -> Result<()> {
        let (dir, mut projects) = (&self.dir, vec![self.dir.clone()]);
        if !dir.exists() {
            return Err(wrong_call(format!("there is no {}", dir.display())).into());
        }
        if dir.is_file() || (dir.join("job.toml").is_file() && Language::of(dir).is_none()) {
            let components = penstock_job::components(&Definition::read(&job_file(dir), &[], None)?)?;
            projects = components.iter().map(|(_, url)| url.path(&url.text)).collect();
            projects.sort();
            projects.dedup();
        }
        for project in projects {
            // Loading the result checks it, and spares its first run the compiling.
            let component = host.locate(&project, false)?;
            host.load(&component)?;
            writeln!(io::stdout(), "{}", component.display())?;
        }
        Ok(())
    }
}
