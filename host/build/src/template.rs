//! `penstock new`. A template has one job, sample and test for all languages, and a source file for each.

use std::fs;
use std::path::{self, Path};

use anyhow::{Context, Result, ensure};

use crate::sdk::{self, FILES};
use crate::{Language, replace};

pub const TEMPLATES: [&str; 6] = ["transform", "keyed", "broadcast-enrich", "connect", "window", "lookup"];

/// One that cargo, pip and npm all accept.
fn package_name(folder: &Path) -> Result<String> {
    let folder = folder.canonicalize().or_else(|_| path::absolute(folder))?;
    let own = folder.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words: Vec<_> = own.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = words.join("-");
    let is_taken = name.starts_with("penstock") || ["test", "std", "core", "alloc"].contains(&name.as_str());
    Ok(match name.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_taken {
        true => name,
        false => [&["job"], &words[..]].concat().join("-"),
    })
}

/// Where a file of Penstock's source goes in the project, if it does.
fn place<'a>(path: &'a str, template: &str, language: Language) -> Option<&'a str> {
    let Some(within) = path.strip_prefix("guest-sdk/templates/") else {
        return (path == "Cargo.lock" && language == Language::Rust).then_some(path);
    };
    match within.split_once('/')? {
        ("project", "gitignore.in") => Some(".gitignore"),
        ("project", "README.md.in") => Some("README.md"),
        ("project", rest) => rest.strip_prefix(language.name())?.strip_prefix('/')?.strip_suffix(".in"),
        (name, _) if name != template => None,
        (_, source) if Language::ALL.iter().any(|it| it.source() == source) => {
            (source == language.source()).then_some(source)
        }
        (_, shared) => Some(shared),
    }
}

pub fn create(folder: &Path, template: &str, language: Language) -> Result<()> {
    let is_visible = |entry: fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let is_free = fs::read_dir(folder).map_or(!folder.exists(), |entries| !entries.flatten().any(is_visible));
    ensure!(is_free, "{} exists, and is not an empty folder", folder.display());
    let name = package_name(folder)?;
    let fill = |text: &str| text.replace("{{name}}", &name).replace("{{source}}", language.source());
    for (path, bytes) in
        FILES.iter().filter_map(|(path, bytes)| Some((folder.join(place(path, template, language)?), bytes)))
    {
        let filled = str::from_utf8(bytes).map(fill);
        // Only a hidden file can be there, and it is the user's.
        if !path.exists() {
            let written = replace(&path, filled.as_ref().map_or(bytes, String::as_bytes));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    sdk::refresh(folder, language)
}
