//! Brings cells into order, and keeps the last of each name.

use std::hint::black_box;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use penstock_core::cells::Cell;
use penstock_row::Reader;

use crate::manifest::Space;
use crate::run::{Block, Run};

const AHEAD: usize = 64;

/// Gives what some journals add up to.
pub fn sort_journals(journals: &[&[u8]], mut each: impl FnMut(Cell<'_>) -> Result<()>) -> Result<()> {
    let mut starts = Vec::new();
    for (index, journal) in (0u32..).zip(journals) {
        let mut rest = Reader(journal);
        while !rest.is_empty() {
            let offset = journal.len() - rest.0.len();
            starts.push((Cell::read(&mut rest)?.hash, index, offset));
        }
    }
    starts.sort_unstable_by_key(|(hash, index, offset)| {
        u128::from(*hash) << 96 | u128::from(*index) << 64 | *offset as u128
    });
    let (mut cells, mut done) = (Vec::new(), 0);
    let at = |(_, index, offset): &(u32, u32, usize)| &journals[*index as usize][*offset..];
    for same_hash in starts.chunk_by(|a, b| a.0 == b.0) {
        // Cache misses overlap only in a tight loop.
        done += same_hash.len();
        if done % AHEAD < same_hash.len() {
            black_box(starts[done..].iter().take(AHEAD).fold(0, |sum, start| sum ^ at(start)[0]));
        }
        cells.clear();
        for start in same_hash {
            cells.push(Cell::read(&mut Reader(at(start)))?);
        }
        cells.sort_by_key(Cell::name);
        for history in cells.chunk_by(|a, b| a.name() == b.name()) {
            let last = history[history.len() - 1];
            if last.value.is_some() || !history[0].is_new {
                each(last)?;
            }
        }
    }
    Ok(())
}

struct Cursor<'a> {
    run: &'a Run,
    blocks: &'a [Block],
    block: Bytes,
    offset: usize,
    /// That of the cell at `offset`.
    hash: u32,
}

impl Cursor<'_> {
    /// The cell that it is at, and the offset of the next.
    #[inline]
    fn cell(&self) -> Result<(Cell<'_>, usize)> {
        let mut rest = Reader(&self.block[self.offset..]);
        Ok((Cell::read(&mut rest)?, self.block.len() - rest.0.len()))
    }

    /// Returns false at the end.
    #[inline]
    fn move_to(&mut self, offset: usize) -> Result<bool> {
        self.offset = offset;
        if offset == self.block.len() {
            let Some(block) = self.blocks.split_off_first() else { return Ok(false) };
            (self.block, self.offset) = (self.run.read(block)?, 0);
        }
        self.hash = Reader(&self.block[self.offset..]).u32()?;
        Ok(true)
    }
}

/// Gives the newest cell of each name, deletes too. `runs` are oldest first.
pub fn merge_runs(
    runs: &[Arc<Run>],
    space: Space,
    hashes: RangeInclusive<u32>,
    mut each: impl FnMut(Cell<'_>) -> Result<()>,
) -> Result<()> {
    let (mut cursors, mut passed) = (Vec::new(), Vec::new());
    for run in runs.iter().rev() {
        let mut cursor = Cursor { run, blocks: run.blocks(space, &hashes), block: Bytes::new(), offset: 0, hash: 0 };
        if cursor.move_to(0)? {
            cursors.push(cursor);
        }
    }
    while let Some(hash) = cursors.iter().map(|cursor| cursor.hash).min().filter(|hash| hash <= hashes.end()) {
        let mut least: Option<Cell<'_>> = None;
        for (index, cursor) in cursors.iter().enumerate().filter(|(_, cursor)| cursor.hash == hash) {
            let (cell, next) = cursor.cell()?;
            let order = least.map(|least| cell.name().cmp(&least.name()));
            if order.is_none_or(|order| order.is_lt()) {
                least = Some(cell);
                passed.clear();
            }
            passed.extend(order.is_none_or(|order| order.is_le()).then_some((index, next)));
        }
        least.filter(|_| hashes.contains(&hash)).map_or(Ok(()), &mut each)?;
        while let Some((index, next)) = passed.pop() {
            if !cursors[index].move_to(next)? {
                cursors.remove(index);
            }
        }
    }
    Ok(())
}
