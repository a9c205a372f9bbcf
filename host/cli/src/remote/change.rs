//! `deploy`, `swap`, `rollback`, `rescale` and `shadow`.

use std::collections::HashMap;
use std::fs;
use std::path::{self, Path};

use anyhow::{Context, Result};
use clap::Args;
use penstock_build::Language;
use penstock_client::{Call, Method};
use penstock_core::connector::Url;
use penstock_protocol::requests::{JobFile, Rescale, Rollback, Swap};
use penstock_protocol::views::{Changed, Component, ShadowReport};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{Remote, joined, print};
use crate::local::{JobArgs, host};
use crate::{say, wrong_call};

#[derive(Args)]
struct How {
    /// Check everything, say what would happen, and leave the job as it is
    #[arg(long)]
    dry_run: bool,
    /// Drop the stored state of a node, or of NODE.STATE, if it no longer fits the job
    #[arg(long, value_name = "NAME")]
    drop_state: Vec<String>,
    /// Swap even if the new version could not read a recent record
    #[arg(long)]
    force: bool,
    /// For how long after a swap a failure rolls it back; 0s turns that off [default: 5m]
    #[arg(long, value_name = "TIME")]
    rollback_within: Option<String>,
}

#[derive(Args)]
pub struct Deploy {
    #[command(flatten)]
    job: JobArgs,
    /// The job's name on the server [default: the job file's `name`, or else that of the file or its folder]
    #[arg(long)]
    name: Option<String>,
    /// Start a new job from JOB/SAVEPOINT, or from a savepoint's folder under the server's --files
    #[arg(long, value_name = "SAVEPOINT")]
    from_savepoint: Option<String>,
    #[command(flatten)]
    how: How,
}

#[derive(Args)]
struct Candidate {
    /// The job's name
    job: String,
    operator: String,
    /// A project to build, a .wasm file, or NAME[@VERSION] on the server
    component: Option<String>,
    /// The function within the component
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Change a parameter. The value is JSON, or else text; null removes it
    #[arg(long = "param", value_name = "NAME=VALUE")]
    params: Vec<String>,
}

#[derive(Args)]
pub struct SwapArgs {
    #[command(flatten)]
    candidate: Candidate,
    #[command(flatten)]
    how: How,
}

#[derive(Args)]
pub struct RollbackArgs {
    /// The job's name
    job: String,
    /// The revision to return to [default: the one before the last change]
    #[arg(long, value_name = "REVISION")]
    to: Option<u64>,
    #[command(flatten)]
    how: How,
}

#[derive(Args)]
pub struct RescaleArgs {
    /// The job's name
    job: String,
    parallelism: u16,
}

#[derive(Args)]
#[command(
    after_help = "With a component, a function or a parameter, it starts a run. With none, it prints the report."
)]
pub struct Shadow {
    #[command(flatten)]
    candidate: Candidate,
    /// The share of the key groups, up to 1 [default: as many as hold 16 MiB of state]
    #[arg(long, value_name = "SHARE")]
    sample: Option<f64>,
    /// Swap to the candidate
    #[arg(long, conflicts_with_all = ["component", "function", "params", "sample", "discard"])]
    promote: bool,
    /// End the run
    #[arg(long, conflicts_with_all = ["component", "function", "params", "sample"])]
    discard: bool,
}

/// What a server accepts as a name.
fn plain(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}

fn absolute(folder: &Path) -> Option<String> {
    Some(path::absolute(folder.join(".")).ok()?.canonicalize().ok()?.display().to_string())
}

impl Remote {
    fn change(&self, call: Call<'_>, how: &How) -> Result<()> {
        let call = call.query("dry_run", how.dry_run.then_some(true)).query("force", how.force.then_some(true));
        let call =
            call.query("drop_state", joined(&how.drop_state)).query("rollback_within", how.rollback_within.as_ref());
        self.print(&call.answer::<Changed>()?, print::changed)
    }

    /// Builds and uploads what is on this machine. Anything else is taken for a name on the server.
    fn reference(&self, url: &Url, runtime: &Runtime) -> Result<String> {
        let path = url.path(&url.text);
        if !url.text.contains(['/', '.']) && Language::of(&path).is_none() {
            return Ok(url.text.clone());
        }
        let file = host(runtime)?.locate(&path, true).map_err(wrong_call)?;
        let bytes = fs::read(&file).with_context(|| format!("cannot read {}", file.display())).map_err(wrong_call)?;
        let name = plain(&file.file_stem().unwrap_or_default().to_string_lossy());
        let Component { name, version, .. } =
            self.client.call(Method::PUT, &["components", &name]).bytes(bytes).answer()?;
        say(format!("{} is on the server as {name}@{version}", url.text));
        Ok(format!("{name}@{version}"))
    }

    pub(super) fn deploy(&self, Deploy { job, name, from_savepoint, how }: Deploy, runtime: &Runtime) -> Result<()> {
        let (mut definition, mut uploaded) = (job.definition()?, HashMap::new());
        let components = penstock_job::components(&definition)?;
        // An operator's only path is that of its component, which is uploaded.
        let is_for_operator = |it: &String| components.iter().any(|(name, _)| it.starts_with(&format!("{name}.")));
        let may_set_paths = !definition.overrides.iter().all(is_for_operator);
        for (operator, url) in components {
            let known = uploaded.get(&url.path(&url.text)).cloned();
            let reference = known.map_or_else(|| self.reference(&url, runtime), Ok)?;
            definition.set(&format!("{operator}.component"), &json!(reference).to_string());
            uploaded.insert(url.path(&url.text), reference);
        }
        let (file, folder) = (job.file(), absolute(&definition.folder));
        let stem =
            file.file_stem().filter(|stem| *stem != "job").or(folder.as_ref().and_then(|it| Path::new(it).file_name()));
        let own = definition.json()?["name"].as_str().map(plain).or(stem.map(|stem| plain(&stem.to_string_lossy())));
        let name = name.or(own).ok_or_else(|| wrong_call("the job has no name; pass `--name`"))?;
        let file = JobFile {
            parallelism: definition.parallelism.map(|subtasks| subtasks as u16),
            toml: definition.text,
            set: definition.overrides,
            folder,
            working_folder: absolute(Path::new("")).filter(|_| may_set_paths),
        };
        self.change(
            self.client.call(Method::PUT, &["jobs", &name]).query("from_savepoint", from_savepoint).json(&file),
            &how,
        )
    }

    fn swap_to(&self, Candidate { component, function, params, .. }: &Candidate, runtime: &Runtime) -> Result<Swap> {
        let param = |param: &String| {
            let (name, value) = param.split_once('=').ok_or_else(|| wrong_call("expected `--param NAME=VALUE`"))?;
            Ok((name.to_owned(), value.parse::<Value>().unwrap_or_else(|_| value.into())))
        };
        let params = params.iter().map(param).collect::<Result<_>>()?;
        let component = component.clone().map(|text| self.reference(&Url { text, ..Url::default() }, runtime));
        Ok(Swap { component: component.transpose()?, function: function.clone(), params })
    }

    pub(super) fn swap(&self, SwapArgs { candidate, how }: SwapArgs, runtime: &Runtime) -> Result<()> {
        let path = ["jobs", &candidate.job, "operators", &candidate.operator, "component"];
        self.change(self.client.call(Method::PUT, &path).json(&self.swap_to(&candidate, runtime)?), &how)
    }

    pub(super) fn rollback(&self, RollbackArgs { job, to, how }: RollbackArgs) -> Result<()> {
        self.change(self.client.call(Method::POST, &["jobs", &job, "rollback"]).json(&Rollback { to }), &how)
    }

    pub(super) fn rescale(&self, RescaleArgs { job, parallelism }: RescaleArgs) -> Result<()> {
        let call = self.client.call(Method::POST, &["jobs", &job, "rescale"]).json(&Rescale { parallelism });
        self.print(&call.answer::<Changed>()?, print::changed)
    }

    pub(super) fn shadow(
        &self,
        Shadow { candidate, sample, promote, discard }: Shadow,
        runtime: &Runtime,
    ) -> Result<()> {
        let (path, swap) =
            (["jobs", &candidate.job, "operators", &candidate.operator, "shadow"], self.swap_to(&candidate, runtime)?);
        if promote {
            let promoted = self.client.call(Method::POST, &[&path[..], &["promote"]].concat()).answer::<Changed>()?;
            return self.print(&promoted, print::changed);
        }
        let call = match swap.component.is_some() || swap.function.is_some() || !swap.params.is_empty() {
            true => self.client.call(Method::PUT, &path).query("sample", sample).json(&swap),
            false => self.client.get(&path),
        };
        let mut report: ShadowReport = call.answer()?;
        if discard {
            self.client.call(Method::DELETE, &path).send()?;
            report.ended = Some("it was discarded".to_owned());
        }
        self.print(&report, print::shadow)
    }
}
