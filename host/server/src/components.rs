//! Components, stored by digest and versioned by name.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use penstock_checkpoint::ComponentFiles;
use penstock_core::text::{excerpt, quoted_list, suggestion};
use penstock_core::time::now;
use penstock_formats::format_time;
use penstock_protocol::messages::Errand;
use penstock_protocol::views::{Component, Function};
use penstock_protocol::{Fault, Kind, Outcome};
use penstock_sql::catalog::Deleted;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Semaphore};

use crate::base::Base;
use crate::cluster::Seats;
use crate::names::check_name;
use crate::process::Process;
use crate::tasks::{blocking, detached};

const COMPILERS: usize = 2;

pub struct Components {
    base: Arc<Base>,
    compilers: Semaphore,
    /// Held while the catalog and the folder may disagree.
    turn: Mutex<()>,
}

/// A component on its way in.
pub struct Upload {
    file: NamedTempFile,
    digest: Sha256,
    bytes: u64,
}

impl Upload {
    pub fn write(&mut self, bytes: &[u8]) -> Outcome<()> {
        self.bytes += bytes.len() as u64;
        self.digest.update(bytes);
        self.file.write_all(bytes).map_err(|error| Kind::Failed.because(format!("cannot store the component: {error}")))
    }
}

/// `NAME` or `NAME@VERSION`.
fn parse(reference: &str) -> Outcome<(&str, Option<u32>)> {
    let (name, version) = reference.split_once('@').map_or((reference, None), |(name, version)| (name, Some(version)));
    match (check_name("component", name), version.map(str::parse).transpose()) {
        (Ok(()), Ok(version)) => Ok((name, version)),
        _ => Err(Kind::NotFound.because(format!(
            "`{}` is not `NAME` or `NAME@VERSION`; a server runs only what has been uploaded, as `penstock deploy` does",
            excerpt(reference.as_bytes())
        ))),
    }
}

impl Base {
    pub async fn component(&self, reference: &str) -> Outcome<Component> {
        let (name, version) = parse(reference)?;
        match self.catalog.component(name, version).await? {
            Some(component) => Ok(component),
            None => Err(self.no_component(reference, name).await?),
        }
    }

    async fn no_component(&self, reference: &str, name: &str) -> Result<Fault> {
        let all: Vec<Component> = self.catalog.components(None).await?;
        let hint = match all.iter().rfind(|known| known.name == name) {
            Some(latest) => format!("the latest version is {}", latest.version),
            None => suggestion(name, all.chunk_by(|a, b| a.name == b.name).map(|versions| versions[0].name.as_str())),
        };
        Ok(Kind::NotFound.because(format!("there is no component `{reference}`; {hint}")))
    }
}

impl Components {
    pub(crate) async fn open(base: Arc<Base>) -> Result<Components> {
        let components = Components { base, compilers: Semaphore::new(COMPILERS), turn: Mutex::default() };
        components.remove_unlisted().await.map(|()| components)
    }

    /// What a crash has left, and a node's copies of what has been deleted.
    async fn remove_unlisted(&self) -> Result<()> {
        let (listed, files) = (self.base.catalog.components::<Component>(None).await?, &self.base.components);
        let listed: Vec<_> = listed.iter().map(|component| files.path(&component.digest)).collect();
        let own = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.len() == 69 || name.as_encoded_bytes().starts_with(b".upload"))
        };
        let files = fs::read_dir(&files.folder)?.flatten().map(|entry| entry.path());
        Ok(files.filter(|path| own(path) && !listed.contains(path)).try_for_each(fs::remove_file)?)
    }

    async fn with_files<T: Send + 'static>(
        &self,
        act: impl FnOnce(&ComponentFiles, &Handle) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let base = self.base.clone();
        blocking(move || act(&base.components, &Handle::current())).await
    }

    pub async fn list(&self) -> Outcome<Vec<Component>> {
        Ok(self.base.catalog.components(None).await?)
    }

    pub async fn find(&self, reference: &str) -> Outcome<Component> {
        self.base.component(reference).await
    }

    pub async fn file(&self, reference: &str) -> Outcome<PathBuf> {
        let digest = self.find(reference).await?.digest;
        Ok(self.with_files(move |files, runtime| files.fetch(&digest, runtime)).await?)
    }

    pub fn begin_upload(&self) -> Outcome<Upload> {
        Ok(Upload { file: self.base.components.new_file()?, digest: Sha256::new(), bytes: 0 })
    }

    /// Also returns whether the version is new.
    pub async fn add(self: &Arc<Self>, name: String, upload: Upload) -> Outcome<(Component, bool)> {
        check_name("component", &name)?;
        let this = self.clone();
        detached(async move {
            let (Upload { file, digest, bytes }, catalog) = (upload, &this.base.catalog);
            let digest = format!("sha256:{}", hex::encode(digest.finalize()));
            let functions = match catalog.components_with::<Component>(&digest).await?.pop() {
                Some(known) => known.functions,
                None => this.compile(&name, file.path().to_owned()).await?,
            };
            let _turn = this.turn.lock().await;
            let stored = digest.clone();
            this.with_files(move |files, runtime| files.store(&stored, file, runtime)).await?;
            let known: Vec<Component> = catalog.components_with(&digest).await?;
            if let Some(same) = known.into_iter().find(|known| known.name == name) {
                return Ok((same, false));
            }
            let uploaded = format_time(now());
            let about =
                |version| Component { name: name.clone(), version, digest: digest.clone(), bytes, uploaded, functions };
            Ok((catalog.add_component(&name, &digest, about).await?, true))
        })
        .await
    }

    /// Leaves the compiled code in the cache, where a job finds it.
    async fn compile(&self, name: &str, path: PathBuf) -> Outcome<Vec<Function>> {
        let (_permit, limit) = (self.compilers.acquire().await, self.base.settings.compile_time);
        let process = Process::spawn(&self.base, name, Errand::Compile(path), Seats::default(), Box::new(|_, _| {}))?;
        let too_slow = || Kind::Invalid.because(format!("it took more than {limit:?} to compile (`--compile-time`)"));
        let functions = process.ended_within(limit).await.unwrap_or_else(|| Err(too_slow()));
        let functions =
            functions.map_err(|fault| Kind::Invalid.because(format!("the component is refused: {fault}")))?;
        Ok(serde_json::from_value(functions).map_err(anyhow::Error::from)?)
    }

    /// A bare name stands for all its versions.
    pub async fn delete(&self, reference: &str) -> Outcome<()> {
        let ((name, version), _turn) = (parse(reference)?, self.turn.lock().await);
        let before: Vec<Component> = self.base.catalog.components(Some(name)).await?;
        match self.base.catalog.delete_component(name, version).await? {
            Deleted::Done => {
                for Component { digest, .. } in before {
                    if self.base.catalog.components_with::<Component>(&digest).await?.is_empty() {
                        self.with_files(move |files, runtime| files.delete(&digest, runtime)).await?;
                    }
                }
                Ok(())
            }
            Deleted::NotFound => Err(self.base.no_component(reference, name).await?),
            Deleted::InUse(jobs) => Err(Kind::Conflict.because(format!(
                "`{reference}` is in use by {}: live, in a shadow run, or as what a recent swap would roll back to",
                quoted_list(jobs.iter().map(String::as_str))
            ))),
        }
    }
}
