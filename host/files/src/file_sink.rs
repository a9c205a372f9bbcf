//! Writes one file. With checkpoints, records wait in a hidden file, and are appended once they are committed.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use penstock_core::connector::{Sink, SinkStart, Staged};

use crate::claim::claim;
use crate::lineage::{Note, cannot_write, is_checkpointed, is_claimed, misfit, refuse_fresh_start, sync_folder};
use crate::staging::StagingFile;

fn hidden(path: &Path, ending: &str) -> PathBuf {
    path.with_file_name(format!(".{}.{ending}", path.file_name().unwrap_or_default().to_string_lossy()))
}

/// It says which file Penstock wrote, so that a later run can tell it from a person's.
fn receipt_of(path: &Path) -> PathBuf {
    hidden(path, "penstock")
}

/// What a receipt holds without checkpoints: while its file is being written, and once it is closed.
fn receipts(file: &fs::Metadata) -> [String; 2] {
    let name = format!("1 inode {}", file.ino());
    [format!("{name} open\n"), format!("{name} bytes {} changed {}.{}\n", file.len(), file.mtime(), file.mtime_nsec())]
}

pub fn check_file(path: &Path, overwrite: bool) -> Result<()> {
    let Some(file) = path.metadata().ok().filter(|file| file.is_file() && file.len() > 0) else { return Ok(()) };
    let receipt = fs::read_to_string(receipt_of(path)).unwrap_or_default();
    let is_ours = receipts(&file).contains(&receipt) || is_checkpointed(&receipt);
    let advice = "move it, or set `overwrite = true`";
    ensure!(overwrite || is_ours, "{} holds something that Penstock did not write; {advice}", path.display());
    Ok(())
}

pub fn open(path: &Path, start: SinkStart, overwrite: bool) -> Result<Box<dyn Sink>> {
    check_file(path, overwrite)?;
    let take = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let desk = claim(&file, &hidden(path, "penstock-holders"), start.tenure.as_ref())?;
        anyhow::Ok((file.metadata()?.len(), Target { file, path: path.to_owned(), desk }))
    };
    let (length, target) = take().with_context(cannot_write(path))?;
    let receipt = fs::read_to_string(receipt_of(path)).unwrap_or_default();
    let resumed = Note::resumed(&start, &receipt, path)?;
    if let Some(note) = resumed {
        let is_unpublished = note.from < note.to && target.staging(note.from).exists();
        if !(if is_unpublished { note.from } else { note.to }..=note.to).contains(&length) {
            return Err(misfit(path, &format!("has {length} bytes, where the job had committed {}", note.to)));
        }
        if is_unpublished {
            target.append_staged(note.from).with_context(cannot_write(path))?;
        }
    } else if is_claimed(&receipt) && length > 0 && !overwrite {
        return Err(refuse_fresh_start(path));
    }
    let note = resumed.unwrap_or_else(|| Note::first(&start));
    if resumed.is_none() {
        // An earlier holder that wakes here must not cut what its successor has written since.
        if length > 0 || start.tenure.is_none() {
            target.file.set_len(0).with_context(cannot_write(path))?;
        }
        target.start_afresh(start.is_checkpointed.then_some(note)).with_context(cannot_write(path))?;
    }
    let mut sink: Box<dyn Sink> = match start.is_checkpointed {
        true => {
            let stale = target.stale().with_context(cannot_write(path))?;
            Box::new(StagingSink { target: Arc::new(target), note: note.published(), staging: None, stale })
        }
        false => Box::new(DirectSink(target)),
    };
    if note.to == 0 {
        sink.write(&start.header)?;
    }
    Ok(sink)
}

struct Target {
    file: File,
    path: PathBuf,
    /// Where records wait.
    desk: PathBuf,
}

impl Target {
    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Where the records that belong at `offset` wait.
    fn staging(&self, offset: u64) -> PathBuf {
        hidden(&self.desk.join(self.path.file_name().unwrap_or_default()), &format!("penstock-{offset}"))
    }

    /// What the last run had staged and not committed.
    fn stale(&self) -> io::Result<Vec<PathBuf>> {
        let staged = |name: OsString| {
            let path = self.staging(name.to_str()?.rsplit_once('-')?.1.parse().ok()?);
            (path.file_name()? == name).then_some(path)
        };
        Ok(fs::read_dir(self.desk.join("."))?.filter_map(|entry| staged(entry.ok()?.file_name())).collect())
    }

    fn start_afresh(&self, note: Option<Note>) -> io::Result<()> {
        let Some(note) = note else { return fs::write(receipt_of(&self.path), &receipts(&self.file.metadata()?)[0]) };
        self.file.sync_all()?;
        fs::write(receipt_of(&self.path), note.receipt())?;
        File::open(receipt_of(&self.path))?.sync_all()?;
        sync_folder(self.folder())
    }

    /// It can be done again after a crash, since it writes the same bytes in the same place.
    fn append_staged(&self, offset: u64) -> io::Result<()> {
        (&self.file).seek(SeekFrom::Start(offset))?;
        io::copy(&mut File::open(self.staging(offset))?, &mut &self.file)?;
        self.file.sync_data()?;
        fs::remove_file(self.staging(offset))
    }
}

struct DirectSink(Target);

impl Sink for DirectSink {
    fn write(&mut self, records: &[u8]) -> Result<()> {
        self.0.file.write_all(records).with_context(cannot_write(&self.0.path))
    }

    fn stage(&mut self) -> Result<Option<Box<dyn Staged>>> {
        Ok(None)
    }
}

impl Drop for DirectSink {
    fn drop(&mut self) {
        _ = self.0.file.metadata().and_then(|file| fs::write(receipt_of(&self.0.path), &receipts(&file)[1]));
    }
}

/// It serves as what it has staged, too.
struct StagingSink {
    target: Arc<Target>,
    note: Note,
    staging: Option<StagingFile>,
    /// It stays until this run has begun, since it may yet be refused.
    stale: Vec<PathBuf>,
}

impl StagingSink {
    fn append(&mut self, records: &[u8]) -> io::Result<()> {
        self.stale.drain(..).try_for_each(fs::remove_file)?;
        let file = match &mut self.staging {
            _ if records.is_empty() => return Ok(()),
            Some(file) => file,
            empty => empty.insert(StagingFile::create(&self.target.staging(self.note.from), true)?),
        };
        self.note.to += records.len() as u64;
        file.write(records)
    }
}

impl Sink for StagingSink {
    fn write(&mut self, records: &[u8]) -> Result<()> {
        self.append(records).with_context(cannot_write(&self.target.path))
    }

    fn stage(&mut self) -> Result<Option<Box<dyn Staged>>> {
        // An earlier holder may have had the lock until now.
        _ = self.target.file.try_lock();
        let staged = StagingSink {
            target: self.target.clone(),
            note: self.note,
            staging: self.staging.take(),
            stale: Vec::new(),
        };
        self.note = self.note.published();
        Ok(Some(Box::new(staged)))
    }
}

impl Staged for StagingSink {
    fn secure(&mut self) -> Result<Vec<u8>> {
        if let Some(file) = &self.staging {
            let (Target { file: own, path, desk }, from) = (&*self.target, self.note.from);
            let is_untouched = path
                .metadata()
                .is_ok_and(|it| it.len() == from && own.metadata().is_ok_and(|own| own.ino() == it.ino()));
            ensure!(is_untouched, "{} has been moved or changed while the job was writing it", path.display());
            file.sync().and_then(|()| sync_folder(desk)).with_context(cannot_write(&self.target.path))?;
        }
        self.note.bytes()
    }

    fn publish(self: Box<Self>) -> Result<()> {
        let appended = self.staging.as_ref().map_or(Ok(()), |_| self.target.append_staged(self.note.from));
        appended.with_context(cannot_write(&self.target.path))
    }
}
