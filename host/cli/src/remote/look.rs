//! `status`, `nodes`, `history`, `logs`, `tap` and `state`.

use anyhow::Result;
use clap::Args;
use penstock_protocol::views::{self, Job, LogLine, RecentError, Revision};
use serde_json::Value;

use super::{Remote, print};

#[derive(Args)]
pub struct Status {
    /// The job's name [default: all]
    job: Option<String>,
}

#[derive(Args)]
pub struct Logs {
    /// The job's name
    job: String,
    /// Go on printing lines as they come
    #[arg(long, short)]
    follow: bool,
    /// Show failures and dead letters instead
    #[arg(long, conflicts_with = "follow")]
    errors: bool,
}

#[derive(Args)]
pub struct Tap {
    /// The job's name
    job: String,
    /// A source, an operator, or NAME.SIDE
    output: String,
    /// End after this many records
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<u32>,
}

#[derive(Args)]
pub struct State {
    /// The job's name
    job: String,
    operator: String,
    /// Text as it is, and any other key as JSON [default: show broadcast state]
    #[arg(allow_negative_numbers = true)]
    key: Option<String>,
    /// Look the key up in broadcast state
    #[arg(long)]
    broadcast: bool,
    /// Go on from the `next` of an earlier page of broadcast state
    #[arg(long, value_name = "NEXT", conflicts_with = "key")]
    from: Option<u32>,
}

impl Remote {
    pub(super) fn nodes(&self) -> Result<()> {
        self.print(&self.client.get(&["nodes"]).answer::<Vec<views::Node>>()?, |nodes| print::members(nodes))
    }

    pub(super) fn status(&self, Status { job }: Status) -> Result<()> {
        match job {
            Some(job) => self.print(&self.client.get(&["jobs", &job]).answer::<Job>()?, print::job),
            None => self.print(&self.client.get(&["jobs"]).answer::<Vec<Job>>()?, |jobs| print::jobs(jobs)),
        }
    }

    pub(super) fn history(&self, job: &str) -> Result<()> {
        self.print(&self.client.get(&["jobs", job, "history"]).answer::<Vec<Revision>>()?, |all| print::history(all))
    }

    pub(super) fn logs(&self, Logs { job, follow, errors }: Logs) -> Result<()> {
        let print_line = |line: LogLine| self.print(&line, print::log_line);
        if errors {
            let errors: Vec<RecentError> = self.client.get(&["jobs", &job, "errors"]).answer()?;
            errors.iter().try_for_each(|error| self.print(error, print::error))
        } else if follow {
            self.client.get(&["jobs", &job, "logs", "follow"]).each_event(print_line)
        } else {
            self.client.get(&["jobs", &job, "logs"]).answer::<Vec<_>>()?.into_iter().try_for_each(print_line)
        }
    }

    pub(super) fn tap(&self, Tap { job, output, limit }: Tap) -> Result<()> {
        let state = self.client.get(&["jobs", &job]).answer::<Job>()?.state;
        if state != views::State::Running {
            crate::say(format!("{job} is {state}; records will show while it runs"));
        }
        let call = self.client.get(&["jobs", &job, "tap", &output]).query("limit", limit);
        call.each_event(|record: Value| self.print(&record, Value::to_string))
    }

    pub(super) fn state(&self, State { job, operator, key, broadcast, from }: State) -> Result<()> {
        let call = match key {
            Some(key) if !broadcast => {
                self.client.get(&["jobs", &job, "operators", &operator, "state"]).query("key", Some(key))
            }
            key => self
                .client
                .get(&["jobs", &job, "operators", &operator, "broadcast"])
                .query("key", key)
                .query("from", from),
        };
        self.print(&call.answer::<Value>()?, |state| format!("{state:#}"))
    }
}
