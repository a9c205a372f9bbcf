//! What all parts of a server share: its settings, its folder and its catalog.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use penstock_checkpoint::ComponentFiles;
use penstock_core::connector::resolved;
use penstock_core::fence::Fence;
use penstock_core::secrets::Secrets;
use penstock_protocol::messages::Setting;
use penstock_sql::catalog::Catalog;
use rustix::io::{FdFlags, fcntl_setfd};
use serde_json::Value;

use crate::cluster::{Cluster, ClusterSettings};

pub struct Settings {
    pub data_dir: PathBuf,
    /// Where jobs' checkpoints go, if not into `data_dir`.
    pub state_dir: Option<String>,
    pub files: Option<PathBuf>,
    /// Files outside `data_dir` that no job may reach, such as keys.
    pub private: Vec<PathBuf>,
    pub secrets: Secrets,
    pub admin_token: Option<String>,
    pub max_jobs: usize,
    /// For each process.
    pub job_memory: u64,
    pub compile_time: Duration,
    /// Gets the lines for whoever runs the server.
    pub tell: Box<dyn Fn(&str) + Send + Sync>,
}

pub(crate) struct Base {
    pub settings: Settings,
    pub catalog: Catalog,
    pub fence: Fence,
    pub components: ComponentFiles,
    pub cluster: Option<Arc<Cluster>>,
    lock: File,
    _processes_lock: File,
}

async fn lock(path: &Path, patience: Duration) -> Result<Option<File>> {
    const PAUSE: Duration = Duration::from_millis(10);
    let file = File::options().append(true).create(true).open(path)?;
    for _ in 0..patience.div_duration_f64(PAUSE) as u32 {
        if file.try_lock().is_ok() {
            return Ok(Some(file));
        }
        tokio::time::sleep(PAUSE).await;
    }
    Ok(None)
}

impl Base {
    pub async fn open(mut settings: Settings, cluster: Option<ClusterSettings>) -> Result<Base> {
        settings.data_dir = resolved(&settings.data_dir);
        let folder = &settings.data_dir;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.with_context(|| format!("cannot keep data in {} (`--data-dir`)", folder.display()))?;
        let Some(own) = lock(&folder.join("lock"), Duration::from_secs(1)).await? else {
            bail!("another server is using {}", folder.display());
        };
        // It may hold the port of the last server, to which commands would send the token.
        own.set_len(0)?;
        // Every process inherits this one, so it is free only once those of the last server have all gone.
        let Some(inherited) = lock(&folder.join("processes.lock"), Duration::from_secs(30)).await? else {
            bail!("processes of an earlier server are still using {}", folder.display());
        };
        fcntl_setfd(&inherited, FdFlags::empty())?;
        let root = settings.files.as_ref().map(|files| {
            files.canonicalize().with_context(|| format!("cannot give jobs {} (`--files`)", files.display()))
        });
        let state = settings.state_dir.as_ref().map(|url| PathBuf::from(url.trim_start_matches("file://")));
        let private = settings.private.iter().chain([folder]).chain(&state).map(|path| resolved(path)).collect();
        let fence = Fence { root: root.transpose()?, private };
        let (cluster, catalog) = match cluster {
            Some(cluster) => {
                let cluster = Cluster::join(cluster, &settings, fence.root.as_deref()).await?;
                let catalog = cluster.catalog.clone();
                (Some(Arc::new(cluster)), catalog)
            }
            None => {
                let catalog = Catalog::open(&folder.join("catalog.db")).await?;
                fs::set_permissions(folder.join("catalog.db"), std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
                (None, catalog)
            }
        };
        // A lone server's are its only copies, which a node must not take for its own and clear away.
        let shared = settings.state_dir.clone().filter(|_| cluster.is_some());
        let components =
            ComponentFiles { folder: folder.join(if shared.is_some() { "copies" } else { "components" }), shared };
        fs::create_dir_all(&components.folder)?;
        Ok(Base { settings, catalog, fence, components, cluster, lock: own, _processes_lock: inherited })
    }

    /// A local client looks for its port here before it sends the token.
    pub fn note_port(&self, port: u16) -> Result<()> {
        self.lock.set_len(0)?;
        Ok(write!(&self.lock, "{port}")?)
    }

    pub fn setting(&self, job: &str, id: &str) -> Setting {
        Setting {
            state_dir: self.state_dir(job, id),
            components: self.components.clone(),
            fence: self.fence.clone(),
            secrets: self.settings.secrets.clone(),
            state_memory: (self.settings.job_memory / 2) as usize,
        }
    }

    pub fn state_dir(&self, job: &str, id: &str) -> String {
        let own = || self.settings.data_dir.join("jobs").display().to_string();
        format!("{}/{job}-{id}", self.settings.state_dir.clone().unwrap_or_else(own).trim_end_matches('/'))
    }

    pub fn mask(&self, text: &str) -> String {
        self.settings.secrets.mask(text)
    }

    /// A function that is given a secret may emit or store it.
    pub fn mask_json(&self, value: &mut Value) {
        match value {
            _ if self.settings.secrets.0.is_empty() => {}
            Value::String(text) => *text = self.mask(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(item)),
            Value::Object(entries) => {
                entries.values_mut().for_each(|entry| self.mask_json(entry));
                *entries = std::mem::take(entries).into_iter().map(|(key, entry)| (self.mask(&key), entry)).collect();
            }
            _ => {}
        }
    }
}
