//! Reads inputs through their real connectors.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use penstock_core::connector::{Chunk, FileFormat, SourceEvent, SourceSpec, SourceStart, Url};
use penstock_formats::split_records;
use serde_json::Value;

use crate::Tester;

const CHUNK_BYTES: usize = 1 << 20;

/// A source's settings, for another input.
pub fn redirected(spec: &SourceSpec, folder: &Path, url: &str) -> SourceSpec {
    let format = spec.format.filter(|_| !url.ends_with(".jsonl"));
    let columns = spec.columns.clone().filter(|_| !url.ends_with(".jsonl"));
    SourceSpec {
        url: Url { text: url.to_owned(), base: folder.to_owned(), fence: None },
        format,
        columns,
        ..spec.clone()
    }
}

impl Tester<'_> {
    /// It stops at what exists now.
    pub(crate) fn read(
        &self,
        spec: SourceSpec,
        may_correct: bool,
        mut each: impl FnMut(Chunk) -> Result<()>,
    ) -> Result<()> {
        let info =
            self.resources.source(SourceSpec { follow: Some(false), ..spec }).map_err(|bad| anyhow!(bad.message))?;
        let start = SourceStart { is_checkpointed: false, remembered: vec![], may_correct, warn: Arc::new(|_| {}) };
        let mut source = (info.open)(start)?;
        loop {
            match source.next(CHUNK_BYTES)? {
                SourceEvent::Chunk(chunk) => each(*chunk)?,
                SourceEvent::Ended => return Ok(()),
                _ => {}
            }
        }
    }

    pub(crate) fn json_lines(&self, folder: &Path, url: &str) -> Result<Vec<Value>> {
        let (spec, mut records) = (redirected(&SourceSpec::default(), folder, url), Vec::new());
        self.read(SourceSpec { format: Some(FileFormat::Json), ..spec }, false, |chunk| {
            for meta in split_records(&chunk.bytes, &chunk.encoding.format) {
                let place = || format!("{} {} is not JSON", chunk.place, chunk.first_line + u64::from(meta.line));
                records.push(serde_json::from_slice(meta.span.of(&chunk.bytes)).with_context(place)?);
            }
            Ok(())
        })?;
        Ok(records)
    }
}
