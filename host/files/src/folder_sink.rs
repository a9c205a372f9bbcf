//! Writes a folder of parts. A part is hidden until it is committed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use penstock_core::connector::{FileFormat, Sink, SinkSpec};

/// Says that the folder's parts are Penstock's, and is locked while a job writes them.
const MARKER: &str = ".penstock";
const UNFINISHED: &str = ".part.unfinished";

fn parts(folder: &Path) -> Vec<PathBuf> {
    let is_part = |path: &PathBuf| {
        let number = path.file_stem().and_then(|stem| stem.to_str()?.strip_prefix("part-"));
        number.is_some_and(|number| number.len() == 9 && number.bytes().all(|byte| byte.is_ascii_digit()))
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_part).collect()
}

pub fn check_folder(folder: &Path, overwrite: bool) -> Result<()> {
    ensure!(!folder.components().as_path().is_file(), "{} is a file, not a folder", folder.display());
    let is_free = overwrite || folder.join(MARKER).exists() || parts(folder).is_empty();
    ensure!(
        is_free,
        "{} holds parts that Penstock did not write; move them, or set `overwrite = true`",
        folder.display()
    );
    Ok(())
}

pub struct FolderSink {
    folder: PathBuf,
    extension: &'static str,
    header: Vec<u8>,
    commits_as_it_goes: bool,
    unfinished: Option<File>,
    /// An earlier run's parts, which stand until this run has output to put in their place.
    replaced: Vec<PathBuf>,
    committed: u64,
    _lock: File,
}

impl FolderSink {
    pub fn open(folder: &Path, format: FileFormat, header: Vec<u8>, spec: &SinkSpec) -> Result<FolderSink> {
        check_folder(folder, spec.overwrite)?;
        let lock = fs::create_dir_all(folder).and_then(|()| File::create(folder.join(MARKER))).and_then(|marker| {
            marker.try_lock().map_err(|_| io::Error::other("another job is writing it")).map(|()| marker)
        });
        let _lock = lock.with_context(|| format!("cannot write {}", folder.display()))?;
        let extension = match format {
            FileFormat::Json => "jsonl",
            FileFormat::Csv => "csv",
            FileFormat::Tsv => "tsv",
            FileFormat::Text => "txt",
        };
        let (folder, replaced, commits_as_it_goes) = (folder.to_owned(), parts(folder), spec.endless);
        Ok(FolderSink {
            folder,
            extension,
            header,
            commits_as_it_goes,
            unfinished: None,
            replaced,
            committed: 0,
            _lock,
        })
    }

    fn append(&mut self, records: &[u8]) -> io::Result<()> {
        let file = match &mut self.unfinished {
            Some(file) => file,
            empty => {
                let file = empty.insert(File::create(self.folder.join(UNFINISHED))?);
                file.write_all(&self.header)?;
                file
            }
        };
        file.write_all(records)
    }

    fn commit(&mut self) -> io::Result<()> {
        self.replaced.drain(..).try_for_each(fs::remove_file)?;
        if self.unfinished.take().is_some() {
            self.committed += 1;
            let part = self.folder.join(format!("part-{:09}.{}", self.committed, self.extension));
            fs::rename(self.folder.join(UNFINISHED), part)?;
        }
        Ok(())
    }

    fn explained(&self, outcome: io::Result<()>) -> Result<()> {
        outcome.with_context(|| format!("cannot write {}", self.folder.display()))
    }
}

impl Sink for FolderSink {
    fn write(&mut self, records: &[u8]) -> Result<()> {
        let outcome = if records.is_empty() { Ok(()) } else { self.append(records) };
        self.explained(outcome)
    }

    fn tend(&mut self) -> Result<()> {
        let outcome = if self.commits_as_it_goes && self.unfinished.is_some() { self.commit() } else { Ok(()) };
        self.explained(outcome)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        let outcome = self.commit();
        self.explained(outcome)
    }
}

impl Drop for FolderSink {
    fn drop(&mut self) {
        _ = fs::remove_file(self.folder.join(UNFINISHED));
    }
}
