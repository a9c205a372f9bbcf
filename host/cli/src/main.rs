//! The `penstock` command. It only wires the host's crates together.

mod progress;
mod resources;
mod run;
mod savepoint;
mod summary;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser};
use penstock_core::limits::PARALLELISM;
use penstock_core::plan::Plan;
use penstock_core::recovery::Misfit;
use penstock_job::Invalid;

use crate::resources::Resources;
use crate::run::RunArgs;
use crate::savepoint::SavepointArgs;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A stream processor whose logic is sandboxed WebAssembly.
#[derive(Parser)]
#[command(name = "penstock", version)]
enum Command {
    /// Run a job until its input ends
    Run(RunArgs),
    /// Report all that is wrong with a job, without running it
    Check(JobArgs),
    /// Build a project's component, and print its path
    Build {
        /// A Rust project, a job file, or the folder of one
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Take, list, inspect and delete savepoints
    Savepoint(SavepointArgs),
}

#[derive(Args)]
struct JobArgs {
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

/// Writes to standard error. Unlike `eprintln!`, it does not panic if that is closed.
fn say(message: impl std::fmt::Display) {
    _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

fn wrong_call(error: impl std::fmt::Display) -> Invalid {
    Invalid(format!("error: {error:#}"))
}

fn job_file(path: &Path) -> PathBuf {
    let file = if path.is_dir() { path.join("job.toml") } else { path.to_owned() };
    file.strip_prefix(".").unwrap_or(&file).to_owned()
}

impl JobArgs {
    fn plan(&self, resources: &Resources) -> Result<Plan, Invalid> {
        penstock_job::plan(&job_file(&self.job), &self.overrides, self.parallelism.map(usize::from), resources)
    }
}

fn build(dir: &Path, resources: &Resources) -> Result<()> {
    let mut projects = vec![dir.to_owned()];
    if dir.is_file() || (dir.join("job.toml").is_file() && !dir.join("Cargo.toml").is_file()) {
        projects = penstock_job::components(&job_file(dir))?.iter().map(|url| url.path(&url.text)).collect();
        projects.sort();
        projects.dedup();
    }
    projects.iter().try_for_each(|project| Ok(writeln!(io::stdout(), "{}", resources.build(project)?.display())?))
}

fn execute(command: Command) -> Result<()> {
    let resources = Resources::new()?;
    let outcome = match command {
        Command::Run(args) => args.run(&resources),
        Command::Savepoint(args) => args.run(&resources),
        Command::Check(job) => {
            job.plan(&resources).map(|plan| say(format!("{} is ready to run", plan.name))).map_err(Into::into)
        }
        Command::Build { dir } if !dir.exists() => Err(wrong_call(format!("there is no {}", dir.display())).into()),
        Command::Build { dir } => build(&dir, &resources),
    };
    // Threads that wait on a source or a database must not delay the exit.
    std::mem::forget(resources);
    outcome
}

fn main() -> ExitCode {
    match execute(Command::parse()).map_err(anyhow::Error::downcast::<Invalid>) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Ok(invalid)) => {
            say(invalid);
            ExitCode::from(2)
        }
        Err(Err(error)) => {
            say(format!("error: {error:#}"));
            if error.is::<Misfit>() { ExitCode::from(2) } else { ExitCode::FAILURE }
        }
    }
}
