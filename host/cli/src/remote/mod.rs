//! The commands that talk to a server.

mod change;
mod look;
mod print;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use penstock_client::{Client, Method};
use penstock_protocol::requests::NewToken;
use penstock_protocol::views::{Job, Scope, Token};
use serde::Serialize;
use tokio::runtime::Runtime;

use crate::{given_token, wrong_call};

#[derive(Subcommand)]
pub enum Command {
    /// Build and upload a job's components, then create the job or swap it
    Deploy(With<change::Deploy>),
    /// Swap an operator's component or parameters while its job runs
    Swap(With<change::SwapArgs>),
    /// Swap a job forward to an earlier revision
    Rollback(With<change::RollbackArgs>),
    /// Try a component beside the live one, see how they differ, and promote or discard it
    Shadow(With<change::Shadow>),
    /// Restart a job at another parallelism
    Rescale(With<change::RescaleArgs>),
    /// Show all jobs, or one in full
    Status(With<look::Status>),
    /// Show a job's revisions
    History(With<Named>),
    /// Show what a job and its functions have logged
    Logs(With<look::Logs>),
    /// Print a live sample of an output
    Tap(With<look::Tap>),
    /// Show a key's state and timers, or broadcast state
    State(With<look::State>),
    /// Stop a job at a checkpoint, while its `http:` sources go on taking lines
    Pause(With<Named>),
    /// Stop a job at a checkpoint
    Stop(With<Named>),
    /// Start a job again from its checkpoint
    Resume(With<Resume>),
    /// Delete a job with its state
    Delete(With<Delete>),
    /// List the nodes of a cluster
    Nodes(With<Nothing>),
    /// Make a token, list tokens, or revoke one
    Token(With<TokenArgs>),
}

#[derive(Args)]
pub struct With<T: Args> {
    #[command(flatten)]
    own: T,
    /// Print the server's answer as JSON
    #[arg(long)]
    json: bool,
    /// The server. Its token comes from PENSTOCK_TOKEN, unless it is yours and on this machine
    #[arg(long, env = "PENSTOCK_URL", default_value = "http://127.0.0.1:7070", hide_env_values = true)]
    url: String,
    /// The certificates to trust for HTTPS, in PEM [default: the system's]
    #[arg(long, env = "PENSTOCK_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct Nothing;

#[derive(Args)]
pub struct Named {
    /// The job's name
    job: String,
}

#[derive(Args)]
pub struct Resume {
    /// The job's name
    job: String,
    /// Let a source or sink start afresh, if it no longer fits the checkpoint
    #[arg(long, value_name = "NAME")]
    drop_state: Vec<String>,
}

#[derive(Args)]
pub struct Delete {
    /// The job's name
    job: String,
    /// Delete its savepoints too, and any lines that it has yet to read
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum TokenAction {
    Admin,
    Read,
    Ingest,
    Revoke,
}

#[derive(Args)]
pub struct TokenArgs {
    /// The scope of a new token, or `revoke` [default: list them]
    #[arg(requires = "name")]
    action: Option<TokenAction>,
    /// The token's name
    name: Option<String>,
    /// The one job that an ingest token may feed
    #[arg(long)]
    job: Option<String>,
}

struct Remote {
    client: Client,
    is_json: bool,
}

impl Remote {
    fn print<T: Serialize>(&self, answer: &T, in_words: impl FnOnce(&T) -> String) -> Result<()> {
        let text = if self.is_json { serde_json::to_string(answer)? } else { in_words(answer) };
        Ok(text.lines().try_for_each(|line| writeln!(io::stdout(), "{}", print::safe(line)))?)
    }

    fn act(&self, job: &str, action: &str, drop_state: &[String]) -> Result<()> {
        let call = self.client.call(Method::POST, &["jobs", job, action]).query("drop_state", joined(drop_state));
        self.print(&call.answer::<Job>()?, |job| format!("{} is {}", job.name, job.state))
    }

    fn delete(&self, path: &[&str], force: bool) -> Result<()> {
        self.client.call(Method::DELETE, path).query("force", force.then_some(true)).send()?;
        self.print(&serde_json::json!({ "deleted": path[1] }), |_| format!("{} is deleted", path[1]))
    }

    fn token(&self, TokenArgs { action, name, job }: TokenArgs) -> Result<()> {
        let Some((action, name)) = action.zip(name) else {
            return self.print(&self.client.get(&["tokens"]).answer::<Vec<Token>>()?, |tokens| print::tokens(tokens));
        };
        let scope = match action {
            TokenAction::Admin => Scope::Admin,
            TokenAction::Read => Scope::Read,
            TokenAction::Ingest => Scope::Ingest,
            TokenAction::Revoke => return self.delete(&["tokens", &name], false),
        };
        let made: Token = self.client.call(Method::POST, &["tokens"]).json(&NewToken { name, scope, job }).answer()?;
        self.print(&made, |made| made.token.clone().unwrap_or_default())
    }
}

fn joined(names: &[String]) -> Option<String> {
    (!names.is_empty()).then(|| names.join(","))
}

impl<T: Args> With<T> {
    fn run(self, act: impl FnOnce(&Remote, T) -> Result<()>) -> Result<()> {
        let client = Client::new(&self.url, given_token(), self.ca.as_deref()).map_err(wrong_call)?;
        match act(&Remote { client, is_json: self.json }, self.own) {
            // Whoever reads has had enough.
            Err(error) if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) => {
                Ok(())
            }
            outcome => outcome,
        }
    }
}

impl Command {
    pub fn run(self, runtime: &Runtime) -> Result<()> {
        match self {
            Command::Deploy(with) => with.run(|remote, args| remote.deploy(args, runtime)),
            Command::Swap(with) => with.run(|remote, args| remote.swap(args, runtime)),
            Command::Rollback(with) => with.run(Remote::rollback),
            Command::Shadow(with) => with.run(|remote, args| remote.shadow(args, runtime)),
            Command::Rescale(with) => with.run(Remote::rescale),
            Command::Status(with) => with.run(Remote::status),
            Command::History(with) => with.run(|remote, Named { job }| remote.history(&job)),
            Command::Logs(with) => with.run(Remote::logs),
            Command::Tap(with) => with.run(Remote::tap),
            Command::State(with) => with.run(Remote::state),
            Command::Pause(with) => with.run(|remote, Named { job }| remote.act(&job, "pause", &[])),
            Command::Stop(with) => with.run(|remote, Named { job }| remote.act(&job, "stop", &[])),
            Command::Resume(with) => {
                with.run(|remote, Resume { job, drop_state }| remote.act(&job, "resume", &drop_state))
            }
            Command::Delete(with) => with.run(|remote, Delete { job, force }| remote.delete(&["jobs", &job], force)),
            Command::Nodes(with) => with.run(|remote, _| remote.nodes()),
            Command::Token(with) => with.run(Remote::token),
        }
    }
}
