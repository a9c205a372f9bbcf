//! Builds a Rust project into a component, and skips the build when nothing has changed.

mod cargo;
mod stamp;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use wit_component::ComponentEncoder;

use crate::stamp::Stamp;

/// Returns the component's path, which is `components/PACKAGE.wasm` in cargo's target folder.
///
/// With `trust_stamp`, cargo is not even asked if none of the last build's files has changed.
pub fn build(project: &Path, cache: Option<&Path>, trust_stamp: bool) -> Result<PathBuf> {
    let manifest = project.join("Cargo.toml");
    ensure!(manifest.is_file(), "{} is neither a `.wasm` file nor a folder with a Cargo.toml", project.display());
    let project = project.canonicalize()?;
    let stamp_path = cache.map(|cache| Stamp::path(cache, &project));
    if let Some(component) = stamp_path.as_deref().filter(|_| trust_stamp).and_then(Stamp::fresh_component) {
        return Ok(component);
    }
    let started = SystemTime::now();
    let built = cargo::build(&project, cache)?;
    let wrapped = ComponentEncoder::default().validate(true).module(&fs::read(&built.module)?)?.encode()?;
    let component = built.target_folder.join("components").join(format!("{}.wasm", built.package));
    if fs::read(&component).ok().as_ref() != Some(&wrapped) {
        replace(&component, &wrapped).with_context(|| format!("cannot write {}", component.display()))?;
    }
    // Without its stamp, the next run only takes a little longer.
    if let Some((path, stamp)) = stamp_path.zip(Stamp::new(&component, &project, built.sources, started)) {
        _ = replace(&path, &serde_json::to_vec(&stamp)?);
    }
    Ok(component)
}

/// Another process may be reading the file.
fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let folder = path.parent().context("it has no folder")?;
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
    file.write_all(contents)?;
    NamedTempFile::persist(file, path)?;
    Ok(())
}
