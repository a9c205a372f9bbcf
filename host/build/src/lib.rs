//! Makes projects, and builds them into components. A build is skipped when nothing has changed.

mod cargo;
mod doctor;
mod language;
mod scripts;
mod sdk;
mod stamp;
mod template;
mod tools;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
pub use doctor::examine;
pub use language::Language;
pub use stamp::version_of;
use tempfile::NamedTempFile;
pub use template::{TEMPLATES, create};

use crate::stamp::Stamp;

/// Which should be quick. It matters only in Rust.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fast {
    Code,
    Build,
}

impl Fast {
    fn within(self, project: &Path) -> Fast {
        if Language::of(project) == Some(Language::Rust) { self } else { Fast::Code }
    }
}

struct Built {
    bytes: Vec<u8>,
    path: PathBuf,
    sources: Vec<PathBuf>,
}

/// Returns the component's path, which is `components/NAME.wasm` in the project's target folder.
///
/// With `trust_stamp`, no compiler is even asked if none of the last build's files has changed.
pub fn build(project: &Path, cache: Option<&Path>, fast: Fast, trust_stamp: bool) -> Result<PathBuf> {
    let language = Language::of(project).with_context(|| {
        format!(
            "{} is neither a `.wasm` file nor a folder with a Cargo.toml, pyproject.toml or package.json",
            project.display()
        )
    })?;
    let (project, fast) = (project.canonicalize()?, fast.within(project));
    // A Rust project may take its SDK from elsewhere.
    let has_copy = language != Language::Rust
        || fs::read_to_string(project.join("Cargo.toml"))?.contains(&format!("\"{}/", sdk::FOLDER));
    if has_copy {
        sdk::refresh(&project, language)?;
    }
    let stamp_path = cache.map(|cache| Stamp::path(cache, &project, fast));
    if let Some(component) = stamp_path.as_deref().filter(|_| trust_stamp).and_then(Stamp::fresh_component) {
        return Ok(component);
    }
    let started = SystemTime::now();
    let Built { bytes, path: component, mut sources } = match language {
        Language::Rust => cargo::build(&project, cache, fast),
        Language::Python => scripts::python(&project, cache),
        Language::JavaScript => scripts::javascript(&project, cache),
    }?;
    sources.extend(has_copy.then(|| sdk::version_file(&project)));
    if fs::read(&component).ok().as_ref() != Some(&bytes) {
        replace(&component, &bytes).with_context(|| format!("cannot write {}", component.display()))?;
    }
    // Without its stamp, the next run only takes a little longer.
    if let Some((path, stamp)) = stamp_path.zip(Stamp::new(&component, &project, sources, started)) {
        _ = replace(&path, &serde_json::to_vec(&stamp)?);
    }
    Ok(component)
}

/// What a project's component is made from, as far as that is known.
pub fn sources(project: &Path, cache: Option<&Path>, fast: Fast) -> Vec<PathBuf> {
    let own = Language::of(project).map_or_else(|| vec![project.to_owned()], |language| language.files(project));
    let stamp = cache
        .zip(project.canonicalize().ok())
        .map(|(cache, project)| Stamp::path(cache, &project, fast.within(&project)));
    [own, stamp.as_deref().and_then(Stamp::sources).unwrap_or_default()].concat()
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
