//! The `penstock` command. It only wires the host's crates together.

mod dev;
mod local;
mod progress;
mod remote;
mod run;
mod savepoint;
mod serve;
mod setup;
mod summary;
mod test;
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use penstock_build::Fast;
use penstock_client::Refused;
use penstock_core::recovery::Misfit;
use penstock_job::Invalid;
use tokio::runtime::{Builder, Runtime};

use crate::dev::DevArgs;
use crate::local::{BuildArgs, CheckArgs, host};
use crate::run::RunArgs;
use crate::savepoint::SavepointArgs;
use crate::serve::ServeArgs;
use crate::setup::{DoctorArgs, NewArgs};
use crate::test::{ReplayArgs, TestArgs};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A stream processor whose logic is sandboxed WebAssembly.
#[derive(Parser)]
#[command(name = "penstock", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a project, with a function, a job, sample data and a test
    New(NewArgs),
    /// Run a job, and take up each change that is saved
    Dev(DevArgs),
    /// Run a project's tests against its real components
    Test(TestArgs),
    /// Run a job until its input ends
    Run(RunArgs),
    /// Report all that is wrong with a job, without running it
    Check(CheckArgs),
    /// Build a project's component, and print its path
    Build(BuildArgs),
    /// Give dead letters to this machine's build of a job, and show what comes of them
    Replay(ReplayArgs),
    /// Take, list, inspect and delete the savepoints of a job that `run` runs
    Savepoint(SavepointArgs),
    /// Start a server, which runs jobs and swaps their logic
    Serve(ServeArgs),
    #[command(flatten)]
    Remote(remote::Command),
    /// Say which languages this machine can build, and how to get what is missing
    Doctor(DoctorArgs),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = penstock_protocol::messages::COMMAND, hide = true)]
    ServerProcess { _label: String },
}

/// Writes to standard error. Unlike `eprintln!`, it does not panic if that is closed.
fn say(message: impl std::fmt::Display) {
    _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

fn error_line(error: &impl std::fmt::Display) -> String {
    let message = format!("{error:#}");
    if message.starts_with("error: ") { message } else { format!("error: {message}") }
}

fn wrong_call(error: impl std::fmt::Display) -> Invalid {
    Invalid(error_line(&error))
}

fn given_token() -> Option<String> {
    std::env::var("PENSTOCK_TOKEN").ok().filter(|token| !token.is_empty())
}

fn execute(command: Command, runtime: &Runtime) -> Result<()> {
    match command {
        Command::New(args) => args.run(),
        Command::Dev(args) => args.run(&host(runtime)?.with_fast(Fast::Build)),
        Command::Test(args) => args.run(&host(runtime)?),
        Command::Replay(args) => args.run(&host(runtime)?),
        Command::Doctor(args) => args.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "penstock", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Run(args) => args.run(&host(runtime)?),
        Command::Check(args) => args.run(&host(runtime)?),
        Command::Build(args) => args.run(&host(runtime)?),
        Command::Savepoint(args) => args.run(runtime.handle()),
        Command::Serve(args) => runtime.block_on(args.run()),
        Command::Remote(command) => command.run(runtime),
        Command::ServerProcess { .. } => penstock_process::serve_order(runtime),
    }
}

fn main() -> ExitCode {
    let Arguments { command } = Arguments::parse();
    // A job's few blocking calls are for files, and each thread that makes one keeps some memory.
    let blocking_threads = if matches!(command, Command::Serve(_)) { 64 } else { 4 };
    // Threads that wait on a source or a database must not delay the exit, so the runtime is never dropped.
    let runtime = Builder::new_multi_thread()
        .max_blocking_threads(blocking_threads)
        .enable_all()
        .build()
        .map(std::mem::ManuallyDrop::new);
    let Err(error) = runtime.map_err(Into::into).and_then(|runtime| execute(command, &runtime)) else {
        return ExitCode::SUCCESS;
    };
    say(error_line(&error));
    if error.is::<Invalid>() || error.is::<Misfit>() || error.is::<Refused>() {
        ExitCode::from(2)
    } else {
        ExitCode::FAILURE
    }
}
