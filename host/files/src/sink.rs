//! Writes to standard output or to one file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use penstock_core::connector::{BadSetting, Sink, SinkInfo, SinkSpec};

use crate::folder_sink::{FolderSink, check_folder};
use crate::location::{Location, format_of};

pub fn sink(spec: SinkSpec) -> Result<SinkInfo, BadSetting> {
    let bad_url = |error| BadSetting::new("url", error);
    let location = Location::of_sink(&spec.url);
    let (named, path) = match &location {
        Location::File(path) => {
            check_file(path, spec.overwrite).map_err(bad_url)?;
            let named = if spec.format.is_none() { format_of(path).map_err(bad_url)? } else { None };
            (named, Some(path.clone()).filter(|path| path.is_file() || !path.exists()))
        }
        Location::Folder(folder) => {
            check_folder(folder, spec.overwrite).map_err(bad_url)?;
            (None, Some(folder.clone()))
        }
        Location::Standard | Location::Glob(_) => (None, None),
    };
    let format = spec.format.or(named).unwrap_or(spec.input_format);
    let open = move |header: Vec<u8>| -> Result<Box<dyn Sink>> {
        Ok(match &location {
            Location::Folder(folder) => Box::new(FolderSink::open(folder, format, header, &spec)?),
            Location::File(path) => Box::new(FileSink::create(path, &header, spec.overwrite)?),
            Location::Standard | Location::Glob(_) => {
                let file = io::stdout().as_fd().try_clone_to_owned()?.into();
                Box::new(FileSink { file, name: "standard output".to_owned(), path: None }.begin(&header)?)
            }
        })
    };
    Ok(SinkInfo { format, path, open: Box::new(open) })
}

/// A hidden file that says which file Penstock wrote, so that a later run can tell it from a person's.
fn receipt_of(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.penstock", path.file_name().unwrap_or_default().to_string_lossy()))
}

/// What a receipt holds while its file is being written, and once it is closed.
fn receipts(file: &fs::Metadata) -> [String; 2] {
    let name = format!("1 inode {}", file.ino());
    [format!("{name} open\n"), format!("{name} bytes {} changed {}.{}\n", file.len(), file.mtime(), file.mtime_nsec())]
}

fn check_file(path: &Path, overwrite: bool) -> Result<()> {
    let Some(file) = path.metadata().ok().filter(|file| file.is_file() && file.len() > 0) else { return Ok(()) };
    let is_ours = fs::read_to_string(receipt_of(path)).is_ok_and(|receipt| receipts(&file).contains(&receipt));
    let advice = "move it, or set `overwrite = true`";
    ensure!(overwrite || is_ours, "{} holds something that Penstock did not write; {advice}", path.display());
    Ok(())
}

struct FileSink {
    file: File,
    name: String,
    /// None for a stream.
    path: Option<PathBuf>,
}

impl FileSink {
    fn create(path: &Path, header: &[u8], overwrite: bool) -> Result<FileSink> {
        check_file(path, overwrite)?;
        let name = path.display().to_string();
        let open = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let file = File::options().write(true).create(true).truncate(false).open(path)?;
            if !file.metadata()?.is_file() {
                return Ok((file, None));
            }
            file.try_lock().map_err(|_| io::Error::other("another job is writing it"))?;
            file.set_len(0)?;
            fs::write(receipt_of(path), &receipts(&file.metadata()?)[0])?;
            io::Result::Ok((file, Some(path.to_owned())))
        };
        let (file, path) = open().with_context(|| format!("cannot write {name}"))?;
        FileSink { file, name, path }.begin(header)
    }

    fn begin(mut self, header: &[u8]) -> Result<FileSink> {
        self.write(header).map(|()| self)
    }
}

impl Sink for FileSink {
    fn write(&mut self, records: &[u8]) -> Result<()> {
        // Several sinks may share a stream, and their lines must not mix.
        let _turn = self.path.is_none().then(|| io::stdout().lock());
        self.file.write_all(records).with_context(|| format!("cannot write {}", self.name))
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

impl Drop for FileSink {
    fn drop(&mut self) {
        if let (Some(path), Ok(file)) = (&self.path, self.file.metadata()) {
            _ = fs::write(receipt_of(path), &receipts(&file)[1]);
        }
    }
}
