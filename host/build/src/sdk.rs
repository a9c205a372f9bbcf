//! The SDK that matches this binary. A project has a copy, since no registry does.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{Language, replace};

pub const FOLDER: &str = ".penstock-sdk";
/// Each with its path in Penstock's source.
pub const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

fn is_for(language: Language, path: &str) -> bool {
    match path.split('/').take(2).collect::<Vec<_>>()[..] {
        ["wit" | "docs", _] => true,
        ["guest-sdk", "python"] => language == Language::Python,
        ["guest-sdk", "js"] => language == Language::JavaScript,
        ["guest-sdk", "templates"] | ["Cargo.lock"] => false,
        _ => language == Language::Rust,
    }
}

/// It changes whenever the copy does.
pub fn version_file(project: &Path) -> PathBuf {
    project.join(FOLDER).join("version")
}

/// Makes the project's copy, unless it is this binary's already.
pub fn refresh(project: &Path, language: Language) -> Result<()> {
    let version = format!("{} {language:?} {}\n", env!("CARGO_PKG_VERSION"), env!("SDK_DIGEST"));
    if fs::read_to_string(version_file(project)).is_ok_and(|found| found == version) {
        return Ok(());
    }
    let (folder, own) = (project.join(FOLDER), [(".gitignore", &b"*\n"[..]), ("version", version.as_bytes())]);
    _ = fs::remove_dir_all(&folder);
    let mut files = FILES.iter().filter(|(path, _)| is_for(language, path)).chain(&own);
    files
        .try_for_each(|(path, bytes)| replace(&folder.join(path), bytes))
        .with_context(|| format!("cannot write {}", folder.display()))
}
