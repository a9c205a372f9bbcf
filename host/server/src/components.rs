//! Components, stored by digest and versioned by name.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use penstock_core::text::{excerpt, quoted_list, suggestion};
use penstock_core::time::now;
use penstock_formats::format_time;
use penstock_protocol::messages::Errand;
use penstock_protocol::views::{Component, Function};
use penstock_protocol::{Fault, Kind, Outcome};
use penstock_sql::catalog::Deleted;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::sync::{Mutex, Semaphore};

use crate::base::{Base, blocking, check_name, detached};
use crate::process::Process;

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
        components.remove_unlisted(|_| true).await.map(|()| components)
    }

    fn folder(&self) -> PathBuf {
        self.base.settings.data_dir.join("components")
    }

    async fn remove_unlisted(&self, may_go: impl Fn(&PathBuf) -> bool) -> Result<()> {
        let listed: Vec<Component> = self.base.catalog.components(None).await?;
        let listed: Vec<_> = listed.iter().map(|component| self.base.component_path(&component.digest)).collect();
        let own = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.len() == 69 || name.as_encoded_bytes().starts_with(b".upload"))
        };
        let files = fs::read_dir(self.folder())?.flatten().map(|entry| entry.path());
        Ok(files.filter(|path| own(path) && may_go(path) && !listed.contains(path)).try_for_each(fs::remove_file)?)
    }

    pub async fn list(&self) -> Outcome<Vec<Component>> {
        Ok(self.base.catalog.components(None).await?)
    }

    pub async fn find(&self, reference: &str) -> Outcome<(Component, PathBuf)> {
        let component = self.base.component(reference).await?;
        let path = self.base.component_path(&component.digest);
        Ok((component, path))
    }

    pub fn begin_upload(&self) -> Outcome<Upload> {
        let file = NamedTempFile::with_prefix_in(".upload", self.folder()).map_err(anyhow::Error::from)?;
        Ok(Upload { file, digest: Sha256::new(), bytes: 0 })
    }

    /// Also returns whether the version is new.
    pub async fn add(self: &Arc<Self>, name: String, upload: Upload) -> Outcome<(Component, bool)> {
        check_name("component", &name)?;
        let this = self.clone();
        detached(async move {
            let (Upload { file, digest, bytes }, catalog) = (upload, &this.base.catalog);
            let digest = format!("sha256:{:x}", digest.finalize());
            let functions = match catalog.components_with::<Component>(&digest).await?.pop() {
                Some(known) => known.functions,
                None => this.compile(&name, file.path().to_owned()).await?,
            };
            let _turn = this.turn.lock().await;
            let known: Vec<Component> = catalog.components_with(&digest).await?;
            if let Some(same) = known.into_iter().find(|known| known.name == name) {
                return Ok((same, false));
            }
            let (path, folder) = (this.base.component_path(&digest), this.folder());
            blocking(move || {
                file.as_file().sync_all()?;
                file.persist(path)?;
                Ok(File::open(folder)?.sync_all()?)
            })
            .await?;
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
        let process = Process::spawn(&self.base, name, Errand::Compile(path), Box::new(|_, _| {}))?;
        let too_slow = || Kind::Invalid.because(format!("it took more than {limit:?} to compile (`--compile-time`)"));
        let functions = process.ended_within(limit).await.unwrap_or_else(|| Err(too_slow()));
        let functions =
            functions.map_err(|fault| Kind::Invalid.because(format!("the component is refused: {fault}")))?;
        Ok(serde_json::from_value(functions).map_err(anyhow::Error::from)?)
    }

    /// A bare name stands for all its versions.
    pub async fn delete(&self, reference: &str) -> Outcome<()> {
        let ((name, version), _turn) = (parse(reference)?, self.turn.lock().await);
        match self.base.catalog.delete_component(name, version).await? {
            Deleted::Done => Ok(self.remove_unlisted(|path| path.extension().is_some()).await?),
            Deleted::NotFound => Err(self.base.no_component(reference, name).await?),
            Deleted::InUse(jobs) => Err(Kind::Conflict.because(format!(
                "`{reference}` is in use by {}: live, in a shadow run, or as what a recent swap would roll back to",
                quoted_list(jobs.iter().map(String::as_str))
            ))),
        }
    }
}
