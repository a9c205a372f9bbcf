//! `penstock savepoint`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use clap::{Args, Subcommand};
use penstock_checkpoint::{Place, delete_savepoint, describe, each_entry, savepoints, take_savepoint};
use tokio::runtime::Handle;

use crate::{say, wrong_call};

#[derive(Args)]
pub struct SavepointArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(Args)]
struct State {
    /// The job's state folder, or its s3:// URL
    #[arg(long, value_name = "DIR|URL")]
    state_dir: String,
}

#[derive(Subcommand)]
enum Action {
    /// Keep the latest checkpoint under a name, whether or not the job is running
    Take {
        name: String,
        #[command(flatten)]
        state: State,
    },
    /// Print a line of JSON for each savepoint
    List(State),
    /// Describe a savepoint or, with no name, the latest checkpoint
    Inspect {
        name: Option<String>,
        #[command(flatten)]
        state: State,
        /// Print this operator's entries, as JSON Lines
        #[arg(long, value_name = "NAME")]
        operator: Option<String>,
    },
    /// Delete a savepoint
    Delete {
        name: String,
        #[command(flatten)]
        state: State,
    },
}

impl SavepointArgs {
    pub fn run(&self, runtime: &Handle) -> Result<()> {
        let place = |state: &State| Place::new(&state.state_dir, runtime).map_err(wrong_call);
        let mut out = BufWriter::new(io::stdout());
        match &self.action {
            Action::Take { name, state } => {
                say(format!("saved checkpoint {} as `{name}`", take_savepoint(&place(state)?, name)?))
            }
            Action::List(state) => savepoints(&place(state)?)?.iter().try_for_each(|line| writeln!(out, "{line}"))?,
            Action::Inspect { name, state, operator } => {
                let state = place(state)?;
                let place = name.as_ref().map_or(Ok(state.clone()), |name| state.savepoint(name))?;
                match operator {
                    Some(operator) => each_entry(&place, operator, |entry| Ok(writeln!(out, "{entry}")?))?,
                    None => writeln!(out, "{:#}", describe(&place)?)?,
                }
            }
            Action::Delete { name, state } => delete_savepoint(&place(state)?, name)?,
        }
        Ok(out.flush()?)
    }
}
