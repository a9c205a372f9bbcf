//! A note of the files that a component was built from. Asking cargo would take longer than a short job runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use serde::{Deserialize, Serialize};

use crate::Fast;

const SETTINGS: [&str; 4] = ["Cargo.toml", "Cargo.lock", ".cargo/config.toml", "rust-toolchain.toml"];

#[derive(Serialize, Deserialize)]
pub struct Stamp {
    component: PathBuf,
    /// None for a file that does not exist, but would matter if it did.
    files: Vec<(PathBuf, Option<(SystemTime, u64)>)>,
}

pub fn version_of(path: &Path) -> Option<(SystemTime, u64)> {
    let file = path.metadata().ok()?;
    Some((file.modified().ok()?, file.len()))
}

impl Stamp {
    pub fn path(cache: &Path, project: &Path, fast: Fast) -> PathBuf {
        let surroundings = (env!("CARGO_PKG_VERSION"), ["RUSTFLAGS", "CARGO_TARGET_DIR"].map(env::var_os));
        let digest = xxhash_rust::xxh3::xxh3_128(format!("{project:?} {fast:?} {surroundings:?}").as_bytes());
        cache.join("builds").join(format!("{digest:032x}.json"))
    }

    /// None if a source has changed since the build `started`, which cargo may have missed.
    pub fn new(component: &Path, project: &Path, sources: Vec<PathBuf>, started: SystemTime) -> Option<Stamp> {
        if sources.iter().any(|source| version_of(source).is_none_or(|(changed, _)| changed >= started)) {
            return None;
        }
        let folders = sources.iter().flat_map(|source| source.ancestors().skip(1)).chain(project.ancestors());
        let settings: BTreeSet<_> = folders.flat_map(|folder| SETTINGS.map(|name| folder.join(name))).collect();
        let files = sources.into_iter().chain(settings).chain([component.to_owned()]);
        Some(Stamp {
            component: component.to_owned(),
            files: files.map(|path| (path.clone(), version_of(&path))).collect(),
        })
    }

    fn read(path: &Path) -> Option<Stamp> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    pub fn fresh_component(path: &Path) -> Option<PathBuf> {
        let stamp = Stamp::read(path)?;
        stamp.files.iter().all(|(path, version)| version_of(path) == *version).then_some(stamp.component)
    }

    pub fn sources(path: &Path) -> Option<Vec<PathBuf>> {
        let Stamp { component, files } = Stamp::read(path)?;
        Some(files.into_iter().map(|(path, _)| path).filter(|path| *path != component).collect())
    }
}
