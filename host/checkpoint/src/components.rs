//! Components' files, by digest. A cluster keeps them beside its checkpoints, and each node has copies of those it has used.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::runtime::Handle;

use crate::Place;

/// Its calls block.
#[derive(Clone, Serialize, Deserialize)]
pub struct ComponentFiles {
    pub folder: PathBuf,
    /// A cluster's `--state-dir`.
    pub shared: Option<String>,
}

fn file_name(digest: &str) -> String {
    format!("{}.wasm", digest.trim_start_matches("sha256:"))
}

impl ComponentFiles {
    pub fn path(&self, digest: &str) -> PathBuf {
        self.folder.join(file_name(digest))
    }

    fn place(&self, runtime: &Handle) -> Result<Option<Place>> {
        self.shared.as_ref().map(|url| Ok(Place::new(url, runtime)?.child("components"))).transpose()
    }

    pub fn new_file(&self) -> Result<NamedTempFile> {
        Ok(NamedTempFile::with_prefix_in(".upload", &self.folder)?)
    }

    fn keep(&self, file: NamedTempFile, path: &Path) -> Result<()> {
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(fs::File::open(&self.folder)?.sync_all()?)
    }

    pub fn store(&self, digest: &str, file: NamedTempFile, runtime: &Handle) -> Result<()> {
        if let Some(place) = self.place(runtime)? {
            place.create(&file_name(digest), fs::read(file.path())?)?;
        }
        self.keep(file, &self.path(digest))
    }

    /// Where it is on this machine.
    pub fn fetch(&self, digest: &str, runtime: &Handle) -> Result<PathBuf> {
        let (path, name) = (self.path(digest), file_name(digest));
        if let Some(place) = (!path.exists()).then(|| self.place(runtime)).transpose()?.flatten() {
            let bytes = place.read(&name)?.with_context(|| format!("{place}/{name} is missing; upload it again"))?;
            ensure!(format!("{}.wasm", hex::encode(Sha256::digest(&bytes))) == name, "{place}/{name} is damaged");
            let mut file = self.new_file()?;
            file.write_all(&bytes)?;
            self.keep(file, &path)?;
        }
        Ok(path)
    }

    /// Other nodes drop their copies when they next start.
    pub fn delete(&self, digest: &str, runtime: &Handle) -> Result<()> {
        _ = fs::remove_file(self.path(digest));
        self.place(runtime)?.map_or(Ok(()), |place| place.delete(&file_name(digest)))
    }
}
