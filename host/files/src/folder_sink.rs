//! Writes a folder of parts. A part is hidden until it is committed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::mem;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use penstock_core::connector::{FileFormat, Sink, SinkStart, Staged};

use crate::claim::claim;
use crate::lineage::{Note, cannot_write, is_claimed, misfit, refuse_fresh_start, sync_folder};
use crate::staging::StagingFile;

/// Says that the folder's parts are Penstock's, and is locked while a job writes them.
const MARKER: &str = ".penstock";
const DESKS: &str = ".penstock-holders";
const COMMITTED: &str = "part-";
const HIDDEN: &str = ".part-";

/// Each with its number.
fn parts(folder: &Path, prefix: &str) -> Vec<(u64, PathBuf)> {
    let numbered = |path: PathBuf| {
        let digits = path.file_stem()?.to_str()?.strip_prefix(prefix)?;
        Some((digits.parse().ok().filter(|number| format!("{number:09}") == digits)?, path))
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| numbered(entry.path())).collect()
}

fn remove(parts: Vec<(u64, PathBuf)>) -> io::Result<()> {
    parts.into_iter().try_for_each(|(_, path)| fs::remove_file(path))
}

fn reveal(hidden: &Path, folder: &Path) -> io::Result<()> {
    let name = hidden.file_name().unwrap_or_default().to_string_lossy();
    fs::rename(hidden, folder.join(name.trim_start_matches('.')))
}

pub fn check_folder(folder: &Path, overwrite: bool) -> Result<()> {
    ensure!(!folder.components().as_path().is_file(), "{} is a file, not a folder", folder.display());
    let is_free = overwrite || folder.join(MARKER).exists() || parts(folder, COMMITTED).is_empty();
    ensure!(
        is_free,
        "{} holds parts that Penstock did not write; move them, or set `overwrite = true`",
        folder.display()
    );
    Ok(())
}

pub struct FolderSink {
    folder: PathBuf,
    /// Where hidden parts are.
    desk: PathBuf,
    extension: &'static str,
    header: Vec<u8>,
    note: Note,
    unfinished: Option<(StagingFile, PathBuf)>,
    /// An earlier run's parts, which stand until this run has output to put in their place.
    replaced: Vec<(u64, PathBuf)>,
    /// Uncommitted parts of the last run. They stay until this one has begun, since it may yet be refused.
    stale: Vec<(u64, PathBuf)>,
    is_durable: bool,
    marker: File,
}

impl FolderSink {
    pub fn open(folder: &Path, format: FileFormat, start: SinkStart, overwrite: bool) -> Result<FolderSink> {
        check_folder(folder, overwrite)?;
        let take = || {
            fs::create_dir_all(folder)?;
            let marker = File::options().read(true).append(true).create(true).open(folder.join(MARKER))?;
            let desk = claim(&marker, &folder.join(DESKS), start.tenure.as_ref())?;
            anyhow::Ok((io::read_to_string(&marker)?, marker, desk))
        };
        let (receipt, marker, desk) = take().with_context(cannot_write(folder))?;
        let (resumed, committed) = (Note::resumed(&start, &receipt, folder)?, parts(folder, COMMITTED));
        match resumed {
            Some(note) if committed.iter().any(|(number, _)| *number > note.to) => {
                return Err(misfit(folder, "holds output from after the point that the job starts from"));
            }
            None if is_claimed(&receipt) && !committed.is_empty() && !overwrite => {
                return Err(refuse_fresh_start(folder));
            }
            _ => {}
        }
        let extension = match format {
            FileFormat::Json => "jsonl",
            FileFormat::Csv => "csv",
            FileFormat::Tsv => "tsv",
            FileFormat::Text => "txt",
        };
        let mut sink = FolderSink {
            folder: folder.to_owned(),
            desk,
            extension,
            note: resumed.unwrap_or_else(|| Note::first(&start)),
            header: start.header,
            unfinished: None,
            replaced: if resumed.is_some() { Vec::new() } else { committed },
            stale: Vec::new(),
            is_durable: start.is_checkpointed,
            marker,
        };
        sink.settle(resumed.is_none()).with_context(cannot_write(folder))?;
        Ok(sink)
    }

    /// Deals with what the last run left.
    fn settle(&mut self, is_fresh: bool) -> io::Result<()> {
        // A job may have moved into a cluster.
        let places = BTreeSet::from([&self.folder, &self.desk]);
        for (number, path) in places.into_iter().flat_map(|place| parts(place, HIDDEN)) {
            if (1..=self.note.to).contains(&number) {
                reveal(&path, &self.folder)?;
            } else {
                self.stale.push((number, path));
            }
        }
        if is_fresh && self.is_durable {
            remove(mem::take(&mut self.replaced))?;
            self.marker.set_len(0)?;
            self.marker.write_all(self.note.receipt().as_bytes())?;
            self.marker.sync_all()?;
            sync_folder(&self.folder.join(".."))?;
        } else if is_fresh {
            self.marker.set_len(0)?;
        }
        if self.is_durable { sync_folder(&self.folder) } else { Ok(()) }
    }

    fn append(&mut self, records: &[u8]) -> io::Result<()> {
        remove(mem::take(&mut self.stale))?;
        let (file, _) = match &mut self.unfinished {
            _ if records.is_empty() => return Ok(()),
            Some(part) => part,
            empty => {
                let path = self.desk.join(format!("{HIDDEN}{:09}.{}", self.note.to + 1, self.extension));
                let part = empty.insert((StagingFile::create(&path, self.is_durable)?, path));
                part.0.write(&self.header)?;
                part
            }
        };
        file.write(records)
    }
}

impl Sink for FolderSink {
    fn write(&mut self, records: &[u8]) -> Result<()> {
        self.append(records).with_context(cannot_write(&self.folder))
    }

    fn stage(&mut self) -> Result<Option<Box<dyn Staged>>> {
        // An earlier holder may have had the lock until now.
        _ = self.marker.try_lock();
        let (part, replaced) = (self.unfinished.take(), mem::take(&mut self.replaced));
        self.note.to += u64::from(part.is_some());
        Ok(Some(Box::new(Part {
            folder: self.folder.clone(),
            part,
            replaced,
            note: self.note,
            is_durable: self.is_durable,
        })))
    }
}

impl Drop for FolderSink {
    fn drop(&mut self) {
        self.unfinished.as_ref().inspect(|(_, path)| _ = fs::remove_file(path));
    }
}

struct Part {
    folder: PathBuf,
    part: Option<(StagingFile, PathBuf)>,
    replaced: Vec<(u64, PathBuf)>,
    note: Note,
    is_durable: bool,
}

impl Staged for Part {
    fn secure(&mut self) -> Result<Vec<u8>> {
        if let Some((file, hidden)) = &self.part {
            file.sync()
                .and_then(|()| sync_folder(&hidden.with_file_name("")))
                .with_context(cannot_write(&self.folder))?;
        }
        self.note.bytes()
    }

    fn publish(self: Box<Self>) -> Result<()> {
        let Part { folder, part, replaced, is_durable, .. } = *self;
        let publish = || {
            remove(replaced)?;
            let Some((_, hidden)) = part else { return Ok(()) };
            reveal(&hidden, &folder)?;
            if is_durable { sync_folder(&folder) } else { Ok(()) }
        };
        publish().with_context(cannot_write(&folder))
    }
}
