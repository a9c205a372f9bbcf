//! The server's jobs: how they come, go, and come back when it starts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::join_all;
use parking_lot::Mutex;
use penstock_core::limits::JOB_FILE_BYTES;
use penstock_core::text::{excerpt, quoted_list, size, suggestion};
use penstock_job::Definition;
use penstock_protocol::requests::JobFile;
use penstock_protocol::views::{self, Changed, Level, State};
use penstock_protocol::{Kind, Outcome};
use penstock_sql::catalog::StoredJob;

use crate::base::{Base, Settings, blocking, check_name, detached, random};
use crate::change::Options;
use crate::edits::check_parallelism;
use crate::job::{Job, Turn};
use crate::revision::{Cause, Revision, Standing};
use crate::{Components, Tokens};

pub struct Server {
    pub components: Arc<Components>,
    pub tokens: Arc<Tokens>,
    base: Arc<Base>,
    /// With those that are being created.
    jobs: Mutex<BTreeMap<String, Arc<Job>>>,
}

impl Server {
    /// Starts the jobs that were running.
    pub async fn open(settings: Settings) -> Result<Arc<Server>> {
        let base = Arc::new(Base::open(settings).await?);
        let (components, tokens) =
            (Components::open(base.clone()).await?.into(), Tokens::open(base.clone()).await?.into());
        let server = Server { components, tokens, base, jobs: Mutex::default() };
        for stored in server.base.catalog.jobs().await? {
            server.recover(stored).await?;
        }
        Ok(Arc::new(server))
    }

    async fn recover(&self, StoredJob { id, name, revision, about }: StoredJob<Standing>) -> Result<()> {
        let (job, catalog) = (Arc::new(Job::new(self.base.clone(), name.clone(), id, about)?), &self.base.catalog);
        catalog.set_shadow(&job.id, &[]).await?;
        let turn = &mut *job.turn.lock().await;
        for found in catalog.revisions::<Revision>(&job.id, revision, revision + 1).await? {
            if found.number == revision {
                job.shown.lock().revision = Some(Arc::new(found))
            } else {
                turn.proposed = Some(found)
            }
        }
        match job.resolve(turn).await {
            Ok(()) if job.revision().is_err() => {
                return self.remove(&job, turn).await.map_err(|fault| anyhow!(fault.message));
            }
            Ok(()) => {}
            Err(fault) => job.tell(Level::Warn, &fault.message),
        }
        self.jobs.lock().insert(name, job.clone());
        job.revive(Duration::ZERO);
        Ok(())
    }

    pub fn note_port(&self, port: u16) -> Result<()> {
        self.base.note_port(port)
    }

    /// Has each job take a last checkpoint. They run again when the server does.
    pub async fn shut_down(&self) {
        let jobs: Vec<_> = self.jobs.lock().values().cloned().collect();
        join_all(jobs.iter().map(async |job| {
            let mut turn = job.turn.lock().await;
            turn.is_over = true;
            job.halt().await;
        }))
        .await;
    }

    pub fn job(&self, name: &str) -> Outcome<Arc<Job>> {
        let jobs = self.jobs.lock();
        jobs.get(name).filter(|job| job.revision().is_ok()).cloned().ok_or_else(|| {
            let hint = suggestion(name, jobs.keys().map(String::as_str).filter(|known| *known != name));
            Kind::NotFound.because(format!("there is no job `{}`; {hint}", excerpt(name.as_bytes())))
        })
    }

    pub async fn views(&self) -> Vec<views::Job> {
        let jobs: Vec<_> = self.jobs.lock().values().cloned().collect();
        join_all(jobs.iter().map(|job| job.view())).await.into_iter().flatten().collect()
    }

    fn definition(&self, name: &str, file: JobFile) -> Outcome<Definition> {
        let JobFile { toml: text, set: overrides, parallelism, folder, working_folder } = file;
        if text.len() + overrides.iter().map(String::len).sum::<usize>() > JOB_FILE_BYTES as usize {
            return Err(Kind::TooLarge.because(format!("a job may have {}", size(JOB_FILE_BYTES as usize))));
        }
        let fence = &self.base.fence;
        let within = |folder: Option<String>| {
            let folder = folder.map(PathBuf::from).filter(|folder| folder.is_absolute() && fence.admit(folder).is_ok());
            folder.or(fence.root.clone()).unwrap_or_default()
        };
        let parallelism = parallelism.map(|subtasks| check_parallelism(subtasks.into())).transpose()?;
        let (folder, working_folder) = (within(folder), within(working_folder.filter(|_| !overrides.is_empty())));
        Ok(Definition { label: name.to_owned(), text, overrides, parallelism, folder, working_folder })
    }

    /// From `JOB/SAVEPOINT`, or else from a folder under `--files`.
    async fn savepoint_url(&self, reference: &str) -> Outcome<String> {
        if let Some((Ok(job), name)) = reference.split_once('/').map(|(job, name)| (self.job(job), name)) {
            job.savepoint(name).await?;
            return Ok(job.place.savepoint(name)?.to_string());
        }
        let folder = self.base.fence.root.as_deref().unwrap_or(Path::new("")).join(reference);
        let runs = std::fs::read_dir(folder.join("runs")).into_iter().flatten().flatten().map(|entry| entry.path());
        let admitted =
            [folder.join("checkpoint")].into_iter().chain(runs).try_for_each(|it| self.base.fence.admit(&it));
        admitted.map_err(|error| Kind::Invalid.because(error.context("`from_savepoint` is not `JOB/SAVEPOINT`")))?;
        Ok(folder.display().to_string())
    }

    /// Creates a job, or changes it.
    pub async fn put(self: &Arc<Server>, name: String, file: JobFile, mut options: Options) -> Outcome<Changed> {
        check_name("job", &name)?;
        let (server, definition) = (self.clone(), self.definition(&name, file)?);
        if let Some(reference) = &options.savepoint {
            options.savepoint = Some(self.savepoint_url(reference).await?);
        }
        detached(async move {
            loop {
                let job = server.entry(&name)?;
                let turn = &mut *job.turn.lock().await;
                match turn.is_over {
                    // It was deleted while this waited.
                    true if server.jobs.lock().get(&name).is_none_or(|now| !Arc::ptr_eq(now, &job)) => continue,
                    true => return Err(Kind::Passing.because("the server is stopping")),
                    false => job.resolve(turn).await?,
                }
                let cause = if job.revision().is_ok() { Cause::Changed } else { Cause::Created };
                if cause == Cause::Changed && options.savepoint.is_some() {
                    return Err(Kind::Conflict
                        .because(format!("`{name}` exists, and only a new job can start from a savepoint")));
                }
                let changed = job.change(turn, definition, (cause, None), true, &options).await;
                if job.revision().is_err() && turn.proposed.is_none() {
                    server.remove(&job, turn).await?;
                }
                return changed.inspect_err(|_| job.revive(Duration::ZERO));
            }
        })
        .await
    }

    fn entry(&self, name: &str) -> Outcome<Arc<Job>> {
        let (mut jobs, most) = (self.jobs.lock(), self.base.settings.max_jobs);
        if !jobs.contains_key(name) {
            if jobs.len() >= most {
                return Err(Kind::Conflict.because(format!("the server has its limit of {most} jobs (`--max-jobs`)")));
            }
            let standing = Standing { state: State::Running, error: None };
            jobs.insert(
                name.to_owned(),
                Arc::new(Job::new(self.base.clone(), name.to_owned(), random(12)?, standing)?),
            );
        }
        Ok(jobs[name].clone())
    }

    /// Its output stays.
    pub async fn delete(self: &Arc<Server>, name: &str, force: bool) -> Outcome<()> {
        let server = self.clone();
        let job = self.job(name)?;
        job.in_turn(move |job, turn| {
            Box::pin(async move {
                let savepoints = if force { Vec::new() } else { job.savepoints().await? };
                if !savepoints.is_empty() {
                    let names = quoted_list(savepoints.iter().map(|it| it.name.as_str()));
                    return Err(Kind::Conflict
                        .because(format!("its savepoints would go too: {names}; delete them, or pass `--force`")));
                }
                job.catch_up().await;
                if !force && job.has_unread_lines().await? {
                    let cause = "it has accepted lines that it has not read; let it run, or pass `--force`";
                    return Err(Kind::Conflict.because(cause));
                }
                job.halt().await;
                job.tell(Level::Info, "deleted");
                server.remove(job, turn).await
            })
        })
        .await
    }

    async fn remove(&self, job: &Job, turn: &mut Turn) -> Outcome<()> {
        self.base.catalog.delete_job(&job.id).await?;
        (turn.is_over, job.shown.lock().revision) = (true, None);
        self.jobs.lock().remove(&job.name);
        job.close_taps();
        let place = job.place.clone();
        if let Err(error) = blocking(move || penstock_checkpoint::delete_state(&place)).await {
            job.tell(Level::Warn, &format!("its state is left in {}: {error:#}", job.place));
        }
        Ok(())
    }
}
