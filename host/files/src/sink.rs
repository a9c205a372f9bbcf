//! Chooses a sink by its URL.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use penstock_core::connector::{BadSetting, Sink, SinkInfo, SinkSpec, SinkStart, Staged};

use crate::file_sink::{self, check_file};
use crate::folder_sink::{FolderSink, check_folder};
use crate::lineage::cannot_write;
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
    let (format, is_stream) = (spec.format.or(named).unwrap_or(spec.input_format), path.is_none());
    let open = move |start: SinkStart| -> Result<Box<dyn Sink>> {
        let mut stream = match &location {
            Location::Folder(folder) => return Ok(Box::new(FolderSink::open(folder, format, start, spec.overwrite)?)),
            Location::File(path) if !is_stream => return file_sink::open(path, start, spec.overwrite),
            Location::File(path) => Stream(
                File::options().append(true).open(path).with_context(cannot_write(path))?,
                path.display().to_string(),
            ),
            Location::Standard | Location::Glob(_) => {
                Stream(io::stdout().as_fd().try_clone_to_owned()?.into(), "standard output".to_owned())
            }
        };
        stream.write(&start.header)?;
        Ok(Box::new(stream))
    };
    Ok(SinkInfo { format, path, open: Box::new(open) })
}

/// Standard output, a pipe or a device, with its name.
struct Stream(File, String);

impl Sink for Stream {
    fn write(&mut self, records: &[u8]) -> Result<()> {
        // Several sinks may share a stream, and their lines must not mix.
        let _turn = io::stdout().lock();
        self.0.write_all(records).with_context(|| format!("cannot write {}", self.1))
    }

    fn stage(&mut self) -> Result<Option<Box<dyn Staged>>> {
        Ok(None)
    }
}
