//! What can be known of a source of files before it is read.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use penstock_core::batch::Format;
use penstock_core::connector::{BadSetting, FileFormat, Source, SourceInfo, SourceSpec};

use crate::input::Input;
use crate::location::{Location, file_format};
use crate::sequence::Sequence;

pub fn source(spec: SourceSpec) -> Result<SourceInfo, BadSetting> {
    let bad_url = |error| BadSetting::new("url", error);
    let (location, follows) = (Location::of_source(&spec.url), spec.follow.unwrap_or(false));
    if matches!(location, Location::Standard) && spec.url.fence.is_some() {
        return Err(BadSetting::new("url", "a job on a server has no standard input; use `http:`"));
    }
    let files = location.files(&spec.url).map_err(bad_url)?;
    if let (Location::Glob(pattern), true) = (&location, files.is_empty() && !follows) {
        return Err(BadSetting::new("url", format!("no file matches {pattern}")));
    }
    let pattern = if let Location::Glob(pattern) = &location { Some(Path::new(pattern)) } else { None };
    let file_format = file_format(&spec, files.first().map(PathBuf::as_path).or(pattern)).map_err(bad_url)?;
    let format = match (file_format, files.first().filter(|path| path.is_file())) {
        (_, Some(path)) => peek(path, file_format, &spec).map_err(bad_url)?,
        (FileFormat::Json, None) => Some(Format::Json),
        (FileFormat::Text, None) => Some(Format::Text),
        (FileFormat::Csv | FileFormat::Tsv, None) => None,
    };
    let columns = match (&format, file_format) {
        (Some(Format::Csv { columns, .. }), _) => Some(columns.clone()),
        (_, FileFormat::Csv | FileFormat::Tsv) => spec.columns.clone(),
        _ => None,
    };
    let is_stream = matches!(location, Location::Standard) || files.iter().any(|path| !path.is_file());
    let paths = match &location {
        Location::Standard => vec![PathBuf::from("/dev/stdin")],
        Location::Folder(folder) => vec![folder.clone()],
        _ => files,
    };
    let open =
        Arc::new(move |start| Ok(Box::new(Sequence::open(spec.clone(), location.clone(), start)?) as Box<dyn Source>));
    Ok(SourceInfo {
        format,
        file_format,
        columns,
        is_endless: follows || is_stream,
        follows,
        query: None,
        can_replay: !is_stream,
        has_changes: false,
        paths,
        open,
    })
}

fn peek(path: &Path, format: FileFormat, spec: &SourceSpec) -> Result<Option<Format>> {
    let mut input = Input::open(Some(path), format, &spec.url)?;
    let outcome = input.read(1, spec.follow != Some(true), spec);
    // What is wrong with a record is for the run to report.
    input.encoding.map_or_else(|| outcome.map(|_| None), |encoding| Ok(Some(encoding.format.clone())))
}
