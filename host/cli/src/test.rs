//! `penstock test` and `penstock replay`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use parking_lot::Mutex;
use penstock_core::secrets::Secrets;
use penstock_job::Invalid;
use penstock_process::{Host, Resources};
use penstock_tester::{Replayed, Script, Tester};
use serde_json::json;

use crate::local::{JobArgs, log_line};
use crate::{error_line, say, wrong_call};

const LOG_LINES: usize = 30;

#[derive(Args)]
pub struct TestArgs {
    /// Test files, or a project's folder for all of its tests/*.toml
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct ReplayArgs {
    /// Dead letters as JSON Lines: a file, a folder, or - for standard input
    letters: String,
    #[command(flatten)]
    job: JobArgs,
    /// Start from a copy of the checkpoint or savepoint here [default: load the job's tables, with no keyed state]
    #[arg(long, value_name = "DIR|URL")]
    state_dir: Option<String>,
}

fn test_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() && path.file_name().is_none_or(|name| name != "job.toml") {
        return Ok(vec![path.to_owned()]);
    }
    let project = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
    let folder = if project.ends_with("tests") { project.to_owned() } else { project.join("tests") };
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let files = files.filter(|file| file.extension().is_some_and(|extension| extension == "toml"));
    let mut files: Vec<_> = files.map(|file| file.strip_prefix(".").unwrap_or(&file).to_owned()).collect();
    files.sort();
    ensure!(!files.is_empty(), "there is no test: expected `.toml` files in {}", folder.display());
    Ok(files)
}

impl TestArgs {
    pub fn run(&self, host: &Host) -> Result<()> {
        let files =
            self.paths.iter().map(|path| test_files(path)).collect::<Result<Vec<_>>>().map_err(wrong_call)?.concat();
        let mut unread = Vec::new();
        let (resources, mut failed) = (Resources::local(host, Secrets::default()), 0);
        let tester = Tester { resources: &resources, runtime: host.runtime() };
        for file in &files {
            let Ok(script) = &Script::read(file).map_err(|error| unread.push(error_line(&error))) else { continue };
            let logs = Arc::new(Mutex::new(Vec::new()));
            let kept = logs.clone();
            match tester.test(script, Arc::new(move |level, message| kept.lock().push(log_line(level, message)))) {
                Ok(()) => writeln!(io::stdout(), "ok    {}", file.display())?,
                Err(error) if error.chain().count() == 1 && error.is::<Invalid>() => return Err(error),
                Err(error) => {
                    let logs = logs.lock();
                    let report =
                        [&logs[logs.len().saturating_sub(LOG_LINES)..], &[format!("{error:#}")]].concat().join("\n");
                    writeln!(io::stdout(), "FAIL  {}\n  {}", file.display(), report.replace('\n', "\n  "))?;
                    failed += 1;
                }
            }
        }
        ensure!(unread.is_empty(), Invalid(unread.join("\n")));
        ensure!(failed == 0, "{failed} of {} failed", files.len());
        Ok(writeln!(io::stdout(), "{} passed", files.len())?)
    }
}

impl ReplayArgs {
    pub fn run(&self, host: &Host) -> Result<()> {
        let definition = self.job.definition()?;
        let secrets = definition.secrets_from_environment();
        let (resources, hidden) = (Resources::local(host, secrets.clone()), secrets.clone());
        let log = Arc::new(move |level, message: &str| say(hidden.mask(&log_line(level, message))));
        let tester = Tester { resources: &resources, runtime: host.runtime() };
        let replayed = tester.replay(&definition, &self.letters, self.state_dir.as_deref(), log);
        let replayed = replayed.map_err(|error| wrong_call(secrets.mask(&format!("{error:#}"))))?;
        for Replayed { position, outcome } in &replayed {
            match outcome {
                Err(error) => say(secrets.mask(&format!("FAIL  {position}: {error:#}"))),
                Ok(records) => {
                    say(format!("ok    {position}"));
                    records.iter().try_for_each(|(sink, record)| {
                        writeln!(io::stdout(), "{}", json!({ "sink": sink, "record": record }))
                    })?;
                }
            }
        }
        let failed = replayed.iter().filter(|it| it.outcome.is_err()).count();
        ensure!(failed == 0, "{failed} of {} failed again", replayed.len());
        Ok(())
    }
}
