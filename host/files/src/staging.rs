//! A hidden file of records that wait for their commit.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::Path;

use rustix::fs::{Advice, fadvise};

const STRIDE: u64 = 4 << 20;
/// By then, what was started this far back has reached the disk.
const LAG: u64 = 8 * STRIDE;

pub struct StagingFile {
    file: File,
    length: u64,
    is_durable: bool,
}

impl StagingFile {
    pub fn create(path: &Path, is_durable: bool) -> io::Result<StagingFile> {
        Ok(StagingFile { file: File::create(path)?, length: 0, is_durable })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        let before = self.length;
        self.length += bytes.len() as u64;
        // The advice starts the writing of dirty pages, which leaves `sync` little to wait for, and frees clean ones.
        if self.is_durable && self.length / STRIDE > before / STRIDE {
            let (start, end) = ((before / STRIDE * STRIDE).saturating_sub(LAG), self.length / STRIDE * STRIDE);
            _ = fadvise(&self.file, start, NonZeroU64::new(end - start), Advice::DontNeed);
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
