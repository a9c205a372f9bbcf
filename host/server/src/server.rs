//! The server's jobs: how they come, go, and come back when it starts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use parking_lot::Mutex;
use penstock_core::limits::JOB_FILE_BYTES;
use penstock_core::text::{quoted_list, size};
use penstock_job::Definition;
use penstock_protocol::requests::JobFile;
use penstock_protocol::views::{self, Changed, Level, State};
use penstock_protocol::{Kind, Outcome};
use penstock_sql::catalog::StoredJob;

use crate::base::{Base, Settings};
use crate::change::Options;
use crate::cluster::ClusterSettings;
use crate::edits::check_parallelism;
use crate::job::Job;
use crate::names::{check_name, not_found, random};
use crate::revision::{Cause, Revision, Standing};
use crate::tasks::{blocking, detached};
use crate::{Components, Tokens};

pub struct Server {
    pub components: Arc<Components>,
    pub tokens: Arc<Tokens>,
    pub(crate) base: Arc<Base>,
    /// Those that it holds, with those that are being created.
    pub(crate) jobs: Mutex<BTreeMap<String, Arc<Job>>>,
    /// Held from when a job's lease is taken until it is in `jobs`.
    pub(crate) arrivals: tokio::sync::Mutex<()>,
    /// Held while a job changes its nodes.
    pub(crate) moving: tokio::sync::Mutex<()>,
}

impl Server {
    /// Starts the jobs that were running.
    pub async fn open(settings: Settings, cluster: Option<ClusterSettings>) -> Result<Arc<Server>> {
        let base = Arc::new(Base::open(settings, cluster).await?);
        let (components, tokens) =
            (Components::open(base.clone()).await?.into(), Tokens::open(base.clone()).await?.into());
        let (jobs, arrivals, moving) = Default::default();
        let server = Arc::new(Server { components, tokens, base: base.clone(), jobs, arrivals, moving });
        if let Some(cluster) = base.cluster.clone() {
            tokio::spawn(server.clone().keep_custody(cluster.clone()));
            tokio::spawn(async move { cluster.keep_renewing(&base.settings.tell).await });
            return Ok(server);
        }
        for stored in base.catalog.jobs(None).await? {
            server.recover(&server.load(stored, None).await?).await?;
        }
        Ok(server)
    }

    /// As the catalog has it.
    pub(crate) async fn assemble(&self, stored: StoredJob<Standing>, epoch: Option<u64>) -> Result<Job> {
        let StoredJob { id, name, revision, about } = stored;
        let mut job = Job::new(self.base.clone(), name, id, about, epoch)?;
        for found in job.catalog.revisions::<Revision>(&job.id, revision, revision + 1).await? {
            if found.number == revision {
                job.shown.get_mut().revision = Some(Arc::new(found))
            } else {
                job.turn.get_mut().proposed = Some(found)
            }
        }
        Ok(job)
    }

    pub(crate) async fn load(&self, stored: StoredJob<Standing>, epoch: Option<u64>) -> Result<Arc<Job>> {
        let job = Arc::new(self.assemble(stored, epoch).await?);
        job.catalog.set_shadow(&job.id, &[]).await?;
        self.jobs.lock().insert(job.name.clone(), job.clone());
        Ok(job)
    }

    pub(crate) async fn recover(&self, job: &Arc<Job>) -> Result<()> {
        let turn = &mut *job.turn.lock().await;
        match job.resolve(turn).await {
            Ok(()) if job.revision().is_err() => return Ok(self.remove(job).await?),
            Ok(()) => {}
            Err(fault) => job.tell(Level::Warn, &fault.message),
        }
        job.revive(Duration::ZERO);
        Ok(())
    }

    pub(crate) fn held(&self) -> Vec<Arc<Job>> {
        self.jobs.lock().values().cloned().collect()
    }

    pub(crate) fn forget(&self, job: &Arc<Job>) {
        job.is_over.store(true, SeqCst);
        self.jobs.lock().retain(|_, held| !Arc::ptr_eq(held, job));
        job.close_taps();
    }

    pub fn note_port(&self, port: u16) -> Result<()> {
        self.base.note_port(port)
    }

    /// Has each job take a last checkpoint. They run again when the server does, or at once on other nodes.
    pub async fn shut_down(&self) {
        if let Some(cluster) = &self.base.cluster {
            return self.leave(cluster).await;
        }
        join_all(self.held().iter().map(async |job| {
            let _turn = job.turn.lock().await;
            job.is_over.store(true, SeqCst);
            job.halt().await;
        }))
        .await;
    }

    pub fn job(&self, name: &str) -> Outcome<Arc<Job>> {
        let (jobs, roster) = (self.jobs.lock(), self.base.cluster.as_ref().map(|cluster| cluster.roster()));
        jobs.get(name).filter(|job| job.revision().is_ok()).cloned().ok_or_else(|| {
            let others = roster.iter().flat_map(|roster| &roster.leases).map(|lease| &lease.job);
            let known: BTreeSet<_> =
                jobs.keys().chain(others).map(String::as_str).filter(|known| *known != name).collect();
            not_found("job", name, known.into_iter())
        })
    }

    pub(crate) async fn own_views(&self) -> Vec<views::Job> {
        join_all(self.held().iter().map(|job| job.view())).await.into_iter().flatten().collect()
    }

    pub async fn views(&self) -> Vec<views::Job> {
        let mut views = self.own_views().await;
        if let Some(cluster) = &self.base.cluster {
            // Without the catalog, those of the nodes that answer will do.
            _ = self.add_other_views(cluster, &mut views).await;
        }
        views.sort_by(|a, b| a.name.cmp(&b.name));
        views.dedup_by(|a, b| a.name == b.name);
        views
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
        if let Some((job, name)) = reference.split_once('/')
            && let Some(stored) = self.base.catalog.jobs(Some(job)).await?.pop()
        {
            let job = self.assemble(stored, None).await?;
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
                let job = server.entry(&name).await?;
                let turn = &mut *job.turn.lock().await;
                match job.is_over() {
                    // It was deleted while this waited.
                    true if job.revision().is_err() && !server.held().iter().any(|now| Arc::ptr_eq(now, &job)) => {
                        continue;
                    }
                    true => return Err(job.gone()),
                    false => job.resolve(turn).await?,
                }
                let cause = if job.revision().is_ok() { Cause::Changed } else { Cause::Created };
                if cause == Cause::Changed && options.savepoint.is_some() {
                    return Err(Kind::Conflict
                        .because(format!("`{name}` exists, and only a new job can start from a savepoint")));
                }
                let changed = job.change(turn, definition, (cause, None), true, &options).await;
                if job.revision().is_err() && turn.proposed.is_none() {
                    server.remove(&job).await?;
                }
                return changed.inspect_err(|_| job.revive(Duration::ZERO));
            }
        })
        .await
    }

    async fn entry(&self, name: &str) -> Outcome<Arc<Job>> {
        let (_arrivals, most) = (self.arrivals.lock().await, self.base.settings.max_jobs);
        if let Some(job) = self.jobs.lock().get(name) {
            return Ok(job.clone());
        }
        if self.jobs.lock().len() >= most {
            return Err(Kind::Conflict.because(format!("the server has its limit of {most} jobs (`--max-jobs`)")));
        }
        let mut epoch = None;
        if let Some(cluster) = &self.base.cluster {
            let elsewhere = || Kind::Passing.because(format!("`{name}` has just gone to another node"));
            epoch = Some(cluster.catalog.new_lease(name, &cluster.address).await?.ok_or_else(elsewhere)?);
        }
        let standing = Standing { state: State::Running, error: None };
        let job = Arc::new(Job::new(self.base.clone(), name.to_owned(), random(12)?, standing, epoch)?);
        self.jobs.lock().insert(name.to_owned(), job.clone());
        Ok(job)
    }

    /// Its output stays.
    pub async fn delete(self: &Arc<Server>, name: &str, force: bool) -> Outcome<()> {
        let server = self.clone();
        let job = self.job(name)?;
        job.in_turn(move |job, _| {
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
                server.remove(job).await
            })
        })
        .await
    }

    /// Within the job's turn.
    pub(crate) async fn remove(&self, job: &Arc<Job>) -> Outcome<()> {
        job.catalog.delete_job(&job.id).await?;
        job.shown.lock().revision = None;
        self.forget(job);
        let place = job.place.clone();
        if let Err(error) = blocking(move || penstock_checkpoint::delete_state(&place)).await {
            job.tell(Level::Warn, &format!("its state is left in {}: {error:#}", job.place));
        }
        Ok(())
    }
}
