//! Buffered lines in, and JSON Lines out.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

const BUFFER: usize = 1 << 18;

pub struct Source {
    file: BufReader<File>,
    line: String,
    read: usize,
    size: u64,
}

impl Source {
    pub fn open(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(name);
        let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        let size = file.metadata()?.len();
        Ok(Self { file: BufReader::with_capacity(BUFFER, file), line: String::new(), read: 0, size })
    }

    pub fn line(&mut self) -> Result<Option<&str>> {
        self.line.clear();
        let length = self.file.read_line(&mut self.line)?;
        self.read += length;
        Ok((length > 0).then(|| self.line.strip_suffix('\n').unwrap_or(&self.line)))
    }

    pub fn record<'a, T: Deserialize<'a>>(&'a mut self) -> Result<Option<T>> {
        Ok(self.line()?.map(serde_json::from_str).transpose()?)
    }

    pub fn share_left(&self) -> f64 {
        1.0 - (self.read + 1) as f64 / (self.size + 1) as f64
    }
}

pub struct Sink(BufWriter<File>);

impl Sink {
    pub fn create(out: &Path, name: &str) -> Result<Self> {
        let folder = out.join(name);
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(Self(BufWriter::with_capacity(BUFFER, File::create(folder.join("part"))?)))
    }

    pub fn write(&mut self, record: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.0, record)?;
        Ok(self.0.write_all(b"\n")?)
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.0.flush()?)
    }
}
