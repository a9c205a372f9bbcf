//! Joins a cluster, and stays in it.

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use penstock_checkpoint::Place;
use penstock_core::recovery::Unreachable;
use penstock_mesh::{Identity, Mesh};
use penstock_sql::catalog::{Catalog, Heartbeat};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::crew::Links;
use super::roster::{Offer, Roster};
use crate::base::Settings;
use crate::names::random;
use crate::tasks::blocking;

/// Nodes of one protocol pass calls to each other. Only those of one version share a job.
const PROTOCOL: &str = "penstock-mesh/1";
/// For a node to renew its lease, and to look at the catalog.
pub const BEAT: Duration = Duration::from_millis(200);
const STATE_MARK: &str = "cluster";
const FILES_MARK: &str = ".penstock-files";

pub struct ClusterSettings {
    pub catalog: String,
    pub mesh: TcpListener,
    /// Where other nodes reach the mesh.
    pub address: String,
    pub lease: Duration,
}

/// A catalog stores it.
#[derive(Serialize, Deserialize)]
struct Charter {
    identity: Identity,
    /// Also kept in `--state-dir`.
    state_mark: String,
}

pub struct Cluster {
    pub address: String,
    pub lease: Duration,
    pub mesh: Arc<Mesh>,
    pub catalog: Catalog,
    pub offer: Mutex<Offer>,
    pub(super) links: Links,
    /// The followers that run here.
    pub(super) seated: watch::Sender<usize>,
    roster: Mutex<Arc<Roster>>,
    /// None once the node has left.
    heartbeat: tokio::sync::Mutex<Option<Heartbeat>>,
    /// Since when no renewal has failed or come late, and when the last was made.
    renewals: Mutex<(Instant, Instant)>,
}

/// A mark that one node leaves and another finds shows that they have the same folder.
fn name_folder(root: &Path, address: &str) -> String {
    let mark = root.join(FILES_MARK);
    let leave_mark = || {
        let mut file = NamedTempFile::new_in(root)?;
        file.write_all(random(16)?.as_bytes())?;
        anyhow::Ok(file.persist_noclobber(&mark)?)
    };
    _ = (!mark.exists()).then(leave_mark);
    format!("{} {}", fs::read_to_string(&mark).unwrap_or_else(|_| address.to_owned()), root.display())
}

async fn mark_state(settings: &Settings) -> Result<String> {
    let url = settings.state_dir.as_ref().context("a node of a cluster needs `--state-dir`")?;
    let place = Place::new(url, &Handle::current())?;
    let mark = blocking(move || {
        place.create(STATE_MARK, random(16)?.into_bytes())?;
        Ok(String::from_utf8(place.read(STATE_MARK)?.unwrap_or_default().into())?)
    });
    mark.await.context("cannot use `--state-dir`")
}

impl Cluster {
    /// `files` is the root of those that jobs may reach.
    pub async fn join(given: ClusterSettings, settings: &Settings, files: Option<&Path>) -> Result<Cluster> {
        let ClusterSettings { catalog, mesh, address, lease } = given;
        let catalog = Catalog::connect(&catalog, lease).await.context("cannot use `--catalog`")?;
        let own = Charter { identity: Identity::generate()?, state_mark: mark_state(settings).await? };
        let charter = catalog.found_cluster(&own).await?;
        ensure!(
            charter.state_mark == own.state_mark,
            "`--state-dir` is not the one that this catalog's cluster has; all its nodes need the same folder or S3 prefix"
        );
        mesh.set_nonblocking(true)?;
        let offer = Offer {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            cores: thread::available_parallelism().map_or(1, usize::from),
            files: files.map(|root| name_folder(root, &address)),
            secrets: settings.secrets.0.keys().cloned().collect(),
            is_leaving: false,
        };
        // Whoever had this address has gone, so its jobs need not wait for its lease.
        catalog.remove_node(&address).await?;
        let mut heartbeat = catalog.heartbeat(address.clone(), random(12)?, lease);
        heartbeat.beat(&offer).await?;
        Ok(Cluster {
            mesh: Arc::new(Mesh::new(mesh.try_into()?, &charter.identity, PROTOCOL, lease)?),
            offer: Mutex::new(offer),
            links: Links::default(),
            seated: watch::Sender::new(0),
            roster: Mutex::new(Arc::new(Roster::read(&catalog).await?)),
            heartbeat: Some(heartbeat).into(),
            renewals: Mutex::new((Instant::now(), Instant::now())),
            address,
            lease,
            catalog,
        })
    }

    pub fn offer(&self) -> Offer {
        self.offer.lock().clone()
    }

    pub async fn renew(&self) -> Result<()> {
        let Some(heartbeat) = &mut *self.heartbeat.lock().await else { return Ok(()) };
        let is_own =
            timeout(self.lease, heartbeat.beat(&self.offer())).await.context("the catalog does not answer")??;
        ensure!(is_own, "another node goes by the address {}; give each its own `--advertise`", self.address);
        let (since, last) = &mut *self.renewals.lock();
        if std::mem::replace(last, Instant::now()).elapsed() > self.lease / 2 {
            *since = *last;
        }
        Ok(())
    }

    /// Never returns.
    pub async fn keep_renewing(&self, tell: impl Fn(&str)) {
        let mut is_out = false;
        loop {
            sleep(BEAT).await;
            let renewed = self.renew().await;
            match (&renewed, std::mem::replace(&mut is_out, renewed.is_err())) {
                (Err(error), false) => tell(&format!("warn: this node cannot renew its lease: {error:#}")),
                (Ok(()), true) => tell("info: this node has renewed its lease"),
                _ => {}
            }
        }
    }

    /// After the catalog has been away, every lease looks to have run out. So a node judges others only once it has
    /// itself been in touch for as long as they had.
    pub fn may_expel(&self) -> bool {
        let (since, last) = *self.renewals.lock();
        last.elapsed() < self.lease / 2 && since.elapsed() > self.lease
    }

    pub async fn leave(&self) -> Result<()> {
        *self.heartbeat.lock().await = None;
        timeout(self.lease, self.catalog.remove_node(&self.address)).await?
    }

    /// As it was a beat ago, or when the catalog was last reached.
    pub fn roster(&self) -> Arc<Roster> {
        self.roster.lock().clone()
    }

    pub async fn fresh_roster(&self) -> Result<Arc<Roster>> {
        let away = |_| Unreachable("the catalog does not answer".to_owned());
        let read = Arc::new(timeout(self.lease, Roster::read(&self.catalog)).await.map_err(away)??);
        let mut known = self.roster.lock();
        if read.asked > known.asked {
            *known = read.clone();
        }
        Ok(read)
    }
}
