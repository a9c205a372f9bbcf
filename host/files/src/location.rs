//! What a URL without a scheme stands for.

use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use penstock_core::connector::{FileFormat, SourceSpec, Url};

#[derive(Clone)]
pub enum Location {
    Standard,
    File(PathBuf),
    Folder(PathBuf),
    Glob(String),
}

fn without_scheme(url: &Url) -> &str {
    url.text.strip_prefix("file://").unwrap_or(&url.text)
}

impl Location {
    pub fn of_sink(url: &Url) -> Location {
        let path = url.path(without_scheme(url));
        match url.text.as_str() {
            "-" => Location::Standard,
            text if text.ends_with('/') || path.is_dir() => Location::Folder(path),
            _ => Location::File(path),
        }
    }

    pub fn of_source(url: &Url) -> Location {
        match Location::of_sink(url) {
            Location::File(path) if url.text.contains(['*', '?', '[']) && !path.exists() => {
                let base = PathBuf::from(glob::Pattern::escape(&url.base.to_string_lossy()));
                Location::Glob(Url { base, ..url.clone() }.path(without_scheme(url)).to_string_lossy().into_owned())
            }
            other => other,
        }
    }

    /// Fails if the job may not reach it. The files within a folder or glob are for `files` to check.
    pub fn admit(&self, url: &Url) -> Result<()> {
        match self {
            _ if url.fence.is_none() => Ok(()),
            Location::Standard => Ok(()),
            Location::File(path) | Location::Folder(path) => url.admit(path),
            Location::Glob(_) => {
                let pattern = url.path(without_scheme(url));
                let is_fixed = |part: &Component<'_>| !part.as_os_str().to_string_lossy().contains(['*', '?', '[']);
                let mut rest = pattern.components().skip_while(is_fixed);
                ensure!(!rest.any(leads_up), "on a server, `..` cannot be a wildcard or follow one");
                url.admit(&pattern.components().take_while(is_fixed).collect::<PathBuf>())
            }
        }
    }

    /// What a checkpoint calls one of its files, so that they can be moved together.
    pub fn name_of<'a>(&self, file: &'a Path) -> &'a [u8] {
        let plain = |path: &Path| {
            path.components()
                .filter(|part| *part != Component::CurDir)
                .map(|part| part.as_os_str().to_owned())
                .collect::<Vec<_>>()
        };
        let skipped = match self {
            Location::Standard | Location::File(_) => return &[],
            Location::Folder(folder) => plain(folder).len(),
            Location::Glob(pattern) => {
                let is_fixed = |part: &&OsString| !part.to_string_lossy().contains(['*', '?', '[']);
                plain(Path::new(pattern)).iter().take_while(is_fixed).count()
            }
        };
        let mut rest = file.strip_prefix(".").unwrap_or(file).components();
        rest.by_ref().take(skipped).for_each(drop);
        rest.as_path().as_os_str().as_encoded_bytes()
    }

    /// The files that are there now, in the order of their names. Hidden ones are unfinished, and left out.
    pub fn files(&self, url: &Url) -> Result<Vec<PathBuf>> {
        self.admit(url)?;
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let mut files: Vec<PathBuf> = match self {
            Location::Standard => Vec::new(),
            Location::File(path) => {
                fs::metadata(path).with_context(cannot_read(path))?;
                return Ok(vec![path.clone()]);
            }
            Location::Glob(pattern) => glob::glob_with(pattern, options)?.collect::<Result<_, _>>()?,
            Location::Folder(folder) => {
                fs::read_dir(folder).with_context(cannot_read(folder))?;
                let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join("**/[!_]*");
                glob::glob_with(&pattern.to_string_lossy(), options)?.collect::<Result<_, _>>()?
            }
        };
        files.retain(|path| path.is_file());
        for file in &files {
            // The names behind a link that leads out are not the job's to see.
            url.admit(file).map_err(|error| {
                file.ancestors()
                    .filter_map(|it| url.admit(it).err().filter(|_| it.is_symlink()))
                    .last()
                    .unwrap_or(error)
            })?;
        }
        files.sort_by(|a, b| alphanumeric_sort::compare_path(a, b).then_with(|| a.cmp(b)));
        Ok(files)
    }
}

/// To a glob, a pattern that begins with a dot matches `..` too.
fn leads_up(part: Component<'_>) -> bool {
    let part = part.as_os_str().to_string_lossy();
    part.starts_with('.') && glob::Pattern::new(&part).is_ok_and(|pattern| pattern.matches(".."))
}

pub fn cannot_read(path: &Path) -> impl FnOnce() -> String {
    move || format!("cannot read {}", path.display())
}

/// The format that a file's name stands for.
pub fn format_of(path: &Path) -> Result<Option<FileFormat>> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    Ok(match extension.as_str() {
        "jsonl" | "ndjson" | "json" => Some(FileFormat::Json),
        "csv" => Some(FileFormat::Csv),
        "tsv" | "tab" => Some(FileFormat::Tsv),
        "txt" | "log" => Some(FileFormat::Text),
        "gz" | "zst" | "bz2" | "xz" | "zip" | "xlsx" | "xls" | "parquet" | "avro" => {
            bail!("a `.{extension}` file is not supported; the formats are JSON Lines, CSV, TSV and text, uncompressed")
        }
        _ => None,
    })
}

pub fn file_format(spec: &SourceSpec, path: Option<&Path>) -> Result<FileFormat> {
    let usual = if spec.columns.is_some() || spec.delimiter.is_some() { FileFormat::Csv } else { FileFormat::Json };
    match (spec.format, path) {
        (Some(format), _) => Ok(format),
        (None, Some(path)) => Ok(format_of(path)?.unwrap_or(usual)),
        (None, None) => Ok(usual),
    }
}
