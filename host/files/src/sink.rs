//! Chooses a sink by its URL.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use penstock_core::connector::{BadSetting, Sink, SinkInfo, SinkSpec, SinkStart, Staged, Url};

use crate::file_sink::{self, check_file};
use crate::folder_sink::{FolderSink, check_folder};
use crate::lineage::cannot_write;
use crate::location::{Location, format_of};

/// A sink keeps hidden files with its output, and one of those may be a link too.
fn admit(location: &Location, url: &Url) -> Result<()> {
    location.admit(url)?;
    let (folder, prefix) = match location {
        _ if url.fence.is_none() => return Ok(()),
        Location::Folder(folder) => (folder.clone(), ".p".to_owned()),
        Location::File(path) => {
            (path.with_file_name(""), format!(".{}.penstock", path.file_name().unwrap_or_default().to_string_lossy()))
        }
        Location::Standard | Location::Glob(_) => return Ok(()),
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut hidden = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
    hidden.try_for_each(|entry| if entry.path().is_symlink() { url.admit(&entry.path()) } else { Ok(()) })
}

pub fn sink(spec: SinkSpec) -> Result<SinkInfo, BadSetting> {
    let bad_url = |error| BadSetting::new("url", error);
    let location = Location::of_sink(&spec.url);
    admit(&location, &spec.url).map_err(bad_url)?;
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
    let (format, is_stream) = (spec.format.or(named).unwrap_or(spec.input_format), path.is_none());
    let open = move |start: SinkStart| -> Result<Box<dyn Sink>> {
        admit(&location, &spec.url)?;
        let (file, name) = match &location {
            Location::Folder(folder) => return Ok(Box::new(FolderSink::open(folder, format, start, spec.overwrite)?)),
            Location::File(path) if !is_stream => return file_sink::open(path, start, spec.overwrite),
            Location::File(path) => {
                (File::options().append(true).open(path).with_context(cannot_write(path))?, path.display().to_string())
            }
            Location::Standard | Location::Glob(_) => {
                (io::stdout().as_fd().try_clone_to_owned()?.into(), "standard output".to_owned())
            }
        };
        let mut stream = Stream { file, name, header: start.header };
        // A job that resumes may have nothing left to write, and then must add no header either.
        if !start.is_checkpointed {
            stream.put(&[])?;
        }
        Ok(Box::new(stream))
    };
    Ok(SinkInfo { format, path, framing: None, open: Arc::new(open) })
}

/// Standard output, a pipe or a device.
struct Stream {
    file: File,
    name: String,
    /// Until it has been written.
    header: Vec<u8>,
}

impl Stream {
    fn put(&mut self, records: &[u8]) -> Result<()> {
        // Several sinks may share a stream, and their lines must not mix.
        let _turn = io::stdout().lock();
        let written =
            self.file.write_all(&std::mem::take(&mut self.header)).and_then(|()| self.file.write_all(records));
        written.with_context(|| format!("cannot write {}", self.name))
    }
}

impl Sink for Stream {
    fn write(&mut self, records: &[u8]) -> Result<()> {
        if records.is_empty() { Ok(()) } else { self.put(records) }
    }

    fn stage(&mut self) -> Result<Option<Box<dyn Staged>>> {
        Ok(None)
    }
}
