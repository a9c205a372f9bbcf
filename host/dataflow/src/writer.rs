//! The thread of one sink. It writes tick by tick, in the order that one worker would have.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use penstock_core::connector::Sink;
use penstock_core::metrics::Count;
use penstock_operators::Lines;
use penstock_row::Write;

use crate::control::Control;

const TEND_EVERY: Duration = Duration::from_secs(1);

pub struct Piece {
    pub tick: u64,
    /// The edge, stage and worker. The pieces of one run are in order already.
    pub run: (usize, usize, usize),
    pub lines: Lines,
}

pub struct Delivery {
    pub worker: usize,
    /// The worker has finished all ticks before this.
    pub next_tick: u64,
    pub pieces: Vec<Piece>,
}

pub struct Writer<'a> {
    pub sink: &'a mut dyn Sink,
    pub control: &'a Control,
    pub written: &'a Count,
}

impl Writer<'_> {
    /// Returns once all workers have hung up.
    pub fn run(&mut self, deliveries: &Receiver<Delivery>, workers: usize) -> Result<()> {
        let (mut next_ticks, mut waiting) = (vec![0; workers], BTreeMap::<u64, Vec<Piece>>::new());
        let (mut tend_at, mut merged) = (Instant::now() + TEND_EVERY, Vec::new());
        loop {
            match deliveries.recv_deadline(tend_at) {
                Ok(Delivery { worker, next_tick, pieces }) => {
                    next_ticks[worker] = next_tick;
                    pieces.into_iter().for_each(|piece| waiting.entry(piece.tick).or_default().push(piece));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            let unfinished = next_ticks.iter().copied().min().unwrap_or(0);
            while let Some(finished) = waiting.first_entry().filter(|entry| *entry.key() < unfinished) {
                let (tick, pieces) = finished.remove_entry();
                self.write(tick, pieces, &mut merged)?;
            }
            if Instant::now() >= tend_at {
                self.sink.tend()?;
                tend_at = Instant::now() + TEND_EVERY;
            }
        }
    }

    fn write(&mut self, tick: u64, mut pieces: Vec<Piece>, merged: &mut Vec<u8>) -> Result<()> {
        let failed_at = self.control.failed_at();
        if failed_at.is_none() && pieces.iter().all(|piece| piece.run == pieces[0].run) {
            for Piece { lines, .. } in &pieces {
                self.sink.write(lines.bytes())?;
                self.written.add(lines.count() as u64);
            }
            return Ok(());
        }
        pieces.sort_by_key(|piece| piece.run);
        let mut lines = Vec::with_capacity(pieces.iter().map(|piece| piece.lines.count()).sum());
        pieces.iter().for_each(|piece| lines.extend(piece.lines.iter()));
        lines.sort_by_key(|(order, _)| *order);
        if let Some(failed_at) = failed_at {
            lines.retain(|(order, _)| (tick, order.seq) < failed_at);
        }
        merged.clear();
        lines.iter().for_each(|(_, line)| merged.put_bytes(line));
        self.sink.write(merged)?;
        self.written.add(lines.len() as u64);
        Ok(())
    }
}
