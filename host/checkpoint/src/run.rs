//! A run: one object of cells, sorted by space and then by name, in checksummed blocks with an index at the end.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use bytes::Bytes;
use penstock_core::cells::Cell;
use penstock_core::recovery::is_passing;
use serde::{Deserialize, Serialize};

use crate::Place;
use crate::manifest::{RunInfo, Space, damaged, is_unique_name, unique_name};
use crate::place::Upload;

pub const RUNS: &str = "runs";
const BLOCK_BYTES: usize = 256 << 10;
/// This much of a run's end is read with its index, which for most runs is all.
const TAIL_BYTES: u64 = 64 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Block {
    space: Space,
    hashes: RangeInclusive<u32>,
    offset: u64,
    bytes: u64,
    crc: u32,
}

/// The names of the runs that are there. The folder may hold other things, which are left alone.
pub fn list_runs(state: &Place) -> Result<Vec<String>> {
    Ok(state.child(RUNS).list()?.into_iter().filter(|name| is_unique_name(name)).collect())
}

pub struct Run {
    pub info: RunInfo,
    /// That of all runs.
    place: Place,
    index: Vec<Block>,
    tail: Bytes,
}

impl Run {
    pub fn open(state: &Place, info: RunInfo) -> Result<Run> {
        let mut run = Run { info, place: state.child(RUNS), index: Vec::new(), tail: Bytes::new() };
        let RunInfo { index_bytes, index_crc, .. } = run.info;
        let tail = TAIL_BYTES.max(index_bytes).min(run.info.bytes);
        run.tail = run.fetch(run.info.bytes - tail, tail)?;
        let index = run.checked(run.info.bytes.saturating_sub(index_bytes), index_bytes, index_crc)?;
        run.index = postcard::from_bytes(&index)?;
        let bounds = run.index.iter().flat_map(|it| [(it.space, it.hashes.start()), (it.space, it.hashes.end())]);
        ensure!(bounds.is_sorted(), damaged(&run.place, &run.info.name, "has an index that is out of order"));
        Ok(run)
    }

    fn fetch(&self, offset: u64, bytes: u64) -> Result<Bytes> {
        let (place, name) = (&self.place, &self.info.name);
        match place.get_range(name, offset..offset + bytes) {
            Ok(read) if read.len() as u64 == bytes => Ok(read),
            Ok(_) => Err(damaged(place, name, "is cut short")),
            Err(error) if is_passing(&error) => Err(error),
            Err(error) => Err(damaged(place, name, &format!("cannot be read ({})", error.root_cause()))),
        }
    }

    fn checked(&self, offset: u64, bytes: u64, crc: u32) -> Result<Bytes> {
        let is_within = offset.checked_add(bytes).is_some_and(|end| end <= self.info.bytes);
        ensure!(is_within, damaged(&self.place, &self.info.name, "is shorter than its index says"));
        let read = match offset.checked_sub(self.info.bytes - self.tail.len() as u64) {
            Some(start) => self.tail.slice(start as usize..(start + bytes) as usize),
            None => self.fetch(offset, bytes)?,
        };
        ensure!(crc32fast::hash(&read) == crc, damaged(&self.place, &self.info.name, "fails its checksum"));
        Ok(read)
    }

    pub fn read(&self, block: &Block) -> Result<Bytes> {
        self.checked(block.offset, block.bytes, block.crc)
    }

    /// Those that may have cells within some hashes.
    pub fn blocks(&self, space: Space, hashes: &RangeInclusive<u32>) -> &[Block] {
        let start = self.index.partition_point(|it| (it.space, it.hashes.end()) < (space, hashes.start()));
        let end = self.index.partition_point(|it| (it.space, it.hashes.start()) <= (space, hashes.end()));
        &self.index[start..end]
    }

    /// `spaces` must be in order.
    pub fn bytes_outside(&self, spaces: &[Space]) -> u64 {
        self.index.iter().filter(|block| spaces.binary_search(&block.space).is_err()).map(|block| block.bytes).sum()
    }

    pub fn delete(&self) -> Result<()> {
        self.place.delete(&self.info.name)
    }
}

pub struct RunWriter {
    run: Run,
    upload: Upload,
    block: Vec<u8>,
    space: Space,
    hashes: (u32, u32),
}

impl RunWriter {
    pub fn new(state: &Place) -> RunWriter {
        let (place, name) = (state.child(RUNS), unique_name());
        let (upload, info) =
            (place.upload(&name), RunInfo { name, bytes: 0, index_bytes: 0, index_crc: 0, cells: 0, deletes: 0 });
        RunWriter {
            run: Run { info, place, index: Vec::new(), tail: Bytes::new() },
            upload,
            block: Vec::new(),
            space: 0,
            hashes: (0, 0),
        }
    }

    /// Cells must come in order.
    #[inline]
    pub fn push(&mut self, space: Space, cell: Cell<'_>) -> Result<()> {
        if space != self.space || self.block.len() >= BLOCK_BYTES {
            self.end_block()?;
        }
        (self.space, self.hashes) = (space, (if self.block.is_empty() { cell.hash } else { self.hashes.0 }, cell.hash));
        Cell { is_new: false, ..cell }.write(&mut self.block);
        self.run.info.cells += 1;
        self.run.info.deletes += u64::from(cell.value.is_none());
        Ok(())
    }

    /// Returns the length and checksum.
    fn append(&mut self, bytes: Vec<u8>) -> Result<(u64, u32)> {
        let written = (bytes.len() as u64, crc32fast::hash(&bytes));
        self.run.info.bytes += written.0;
        self.upload.write(bytes.into()).map(|()| written)
    }

    fn end_block(&mut self) -> Result<()> {
        if !self.block.is_empty() {
            let (offset, block) =
                (self.run.info.bytes, std::mem::replace(&mut self.block, Vec::with_capacity(2 * BLOCK_BYTES)));
            let (bytes, crc) = self.append(block)?;
            self.run.index.push(Block { space: self.space, hashes: self.hashes.0..=self.hashes.1, offset, bytes, crc });
        }
        Ok(())
    }

    /// Returns once the run is durable.
    pub fn finish(mut self) -> Result<Run> {
        self.end_block()?;
        (self.run.info.index_bytes, self.run.info.index_crc) = self.append(postcard::to_vec(&self.run.index)?)?;
        self.upload.finish().map(|()| self.run)
    }
}
