//! The thread of one sink. It writes tick by tick, in the order that one worker would have.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use parking_lot::Mutex;
use penstock_core::connector::Sink;
use penstock_core::recovery::Node;
use penstock_operators::{JobContext, Lines};
use serde::{Deserialize, Serialize};

use crate::committer::Part;
use crate::control::Control;
use crate::interleave::Interleaver;
use crate::notes::BACKLOG;

#[derive(Serialize, Deserialize)]
pub struct Piece<L = Lines> {
    pub tick: u64,
    /// The edge, stage and worker. The pieces of one run are in order already.
    pub run: (usize, usize, usize),
    pub lines: L,
}

/// A cut at which output is committed.
#[derive(Clone)]
pub struct Staging {
    pub parts: Sender<Part>,
    pub is_last: bool,
}

pub struct Delivery {
    pub worker: usize,
    /// The worker has finished all ticks before this.
    pub next_tick: u64,
    pub pieces: Vec<Piece>,
    /// Each with its tick.
    pub cuts: Vec<(u64, Staging)>,
}

/// Lines for a stream, with what holds their credit and with who waits for them to be written.
type Queued = (Arc<Vec<u8>>, Vec<Piece>, Option<Sender<()>>);

enum Way<'a> {
    Direct(&'a mut dyn Sink),
    /// A stream may stall, and checkpoints must go on. So another thread writes, and they hold what it has not.
    Queued(Sender<Queued>, &'a Mutex<VecDeque<Arc<Vec<u8>>>>),
}

pub struct Writer<'a> {
    pub job: &'a JobContext,
    pub control: &'a Control,
    pub index: usize,
}

impl Writer<'_> {
    /// Returns once all workers have hung up. `backlog` is that of the checkpoint.
    pub fn run(&self, sink: &mut dyn Sink, backlog: &[u8], deliveries: Receiver<Delivery>) {
        // Both outlive the report of a failure, since the committer takes letting go of a cut for having done it.
        let mut waiting = BTreeMap::new();
        if !self.job.is_checkpointed || !self.job.plan.sinks[self.index].info.is_stream() {
            return self.guard(|| {
                sink.write(backlog)?;
                self.merge(Way::Direct(sink), &deliveries, &mut waiting)
            });
        }
        let (unwritten, (queue, queued)) = (&Mutex::new(VecDeque::new()), unbounded::<Queued>());
        thread::scope(|scope| {
            scope.spawn(move || {
                self.guard(|| {
                    queued
                        .iter()
                        .try_for_each(|next| self.put(sink, &next.0).map(|()| _ = unwritten.lock().pop_front()))
                });
            });
            let way = Way::Queued(queue, unwritten);
            way.queue(backlog.to_vec(), Vec::new(), None);
            self.guard(|| self.merge(way, &deliveries, &mut waiting));
        });
    }

    fn put(&self, sink: &mut dyn Sink, lines: &[u8]) -> Result<()> {
        self.weighing(sink, |sink| sink.write(lines))
    }

    fn weighing<T>(&self, sink: &mut dyn Sink, act: impl FnOnce(&mut dyn Sink) -> Result<T>) -> Result<T> {
        let (before, outcome) = (sink.buffered(), self.job.metrics.sinks[self.index].busy.measure(|| act(sink)));
        self.control.buffered_bytes.fetch_add(sink.buffered().wrapping_sub(before), SeqCst);
        if sink.buffered() < before {
            self.control.ring();
        }
        outcome
    }

    fn guard(&self, work: impl FnOnce() -> Result<()>) {
        self.control.guard("a writer", || {
            work().with_context(|| format!("sink `{}` failed", self.job.plan.sinks[self.index].name))
        });
    }

    fn merge(
        &self,
        mut way: Way<'_>,
        deliveries: &Receiver<Delivery>,
        waiting: &mut BTreeMap<u64, (Vec<Piece>, Option<Staging>)>,
    ) -> Result<()> {
        let (mut next_ticks, mut merged) = (vec![0; self.job.plan.parallelism], Interleaver::default());
        for Delivery { worker, next_tick, pieces, cuts } in deliveries {
            next_ticks[worker] = next_tick;
            pieces.into_iter().for_each(|piece| waiting.entry(piece.tick).or_default().0.push(piece));
            cuts.into_iter().for_each(|(tick, staging)| waiting.entry(tick).or_default().1 = Some(staging));
            let unfinished = next_ticks.iter().copied().min().unwrap_or(0);
            while let Some(mut finished) = waiting.first_entry().filter(|entry| *entry.key() < unfinished) {
                let (tick, (pieces, staging)) = (*finished.key(), finished.get_mut());
                self.write(&mut way, tick, std::mem::take(pieces), &mut merged)?;
                staging.as_ref().map_or(Ok(()), |staging| self.stage(&mut way, staging))?;
                finished.remove();
            }
        }
        Ok(())
    }

    fn write(&self, way: &mut Way<'_>, tick: u64, mut pieces: Vec<Piece>, merged: &mut Interleaver) -> Result<()> {
        let (failed_at, written) = (self.control.failed_at(), &self.job.metrics.sinks[self.index].written);
        if let Way::Direct(sink) = way
            && failed_at.is_none()
            && pieces.iter().all(|piece| piece.run == pieces[0].run)
        {
            for Piece { lines, .. } in &pieces {
                self.put(*sink, lines.bytes())?;
                written.add(lines.count() as u64);
            }
            return Ok(());
        }
        let until =
            failed_at.filter(|(failed, _)| *failed <= tick).map(|(failed, seq)| if failed < tick { 0 } else { seq });
        let (lines, count) = merged.merge(&mut pieces, until);
        match way {
            Way::Direct(sink) => self.put(*sink, lines)?,
            Way::Queued(..) => way.queue(lines.to_vec(), pieces, None),
        }
        written.add(count as u64);
        Ok(())
    }

    fn stage(&self, way: &mut Way<'_>, staging: &Staging) -> Result<()> {
        if staging.is_last {
            let (waiter, written) = bounded(0);
            way.queue(Vec::new(), Vec::new(), Some(waiter));
            _ = written.recv();
        }
        let part = match way {
            Way::Direct(sink) => {
                self.weighing(*sink, |sink| sink.stage())?.map(|staged| Part::Staged(self.index, staged))
            }
            Way::Queued(_, unwritten) => {
                let backlog = unwritten.lock().iter().map(|lines| &lines[..]).collect::<Vec<_>>().concat();
                Some(Part::note(Node::Sink(self.index), BACKLOG, backlog))
            }
        };
        // A committer that has gone has reported why.
        _ = part.map(|part| staging.parts.send(part));
        Ok(())
    }
}

impl Way<'_> {
    /// `waiter` is dropped once all before it has been written, or cannot be.
    fn queue(&self, lines: Vec<u8>, pieces: Vec<Piece>, waiter: Option<Sender<()>>) {
        if let Way::Queued(queue, unwritten) = self {
            let lines = Arc::new(lines);
            unwritten.lock().push_back(lines.clone());
            _ = queue.send((lines, pieces, waiter));
        }
    }
}
