//! Exactly-once output to a system that has transactions, but cannot hold one open across a crash.
//!
//! Records wait in the checkpoint. Once that is durable they are sent in transactions, each of which also moves a marker:
//! the bytes of all frames delivered. After a crash, the marker says what is left. Frames and the note are part of the
//! checkpoint format.

use std::sync::Arc;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use penstock_row::{Malformed, Reader, Write};

use super::{Sink, SinkStart, Staged};
use crate::recovery::Misfit;

/// For one transaction.
const PIECE_BYTES: usize = 16 << 20;

/// As a blob: a row of an optional JSON text for each field of the `Framing`, and then the record's own text.
#[derive(Clone, Copy)]
pub struct Frame<'a>(pub &'a [u8]);

pub fn frames(bytes: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    let mut rest = Reader(bytes);
    std::iter::from_fn(move || rest.blob().ok().map(Frame))
}

impl<'a> Frame<'a> {
    /// Takes the next field off the front. None if it is null or missing.
    #[inline]
    pub fn field(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        let mut rest = Reader(self.0);
        let field = if rest.flag()? { Some(rest.blob()?) } else { None };
        self.0 = rest.0;
        Ok(field.filter(|json| *json != b"null"))
    }
}

pub trait Destination: Send {
    /// Tells it from any other, as in "the topic `x`".
    fn name(&self) -> String;
    /// Says what the fields of a frame mean.
    fn layout(&self) -> String;
    /// Waits out or shuts out any earlier writer of this lineage, and then reads its marker.
    fn claim(&mut self, lineage: u64) -> Result<Option<u64>>;
    /// In one transaction, sends frames and moves the marker to their end. `marker` is None if there is none yet.
    fn deliver(&mut self, frames: &[u8], marker: Option<u64>, end: u64) -> Result<()>;
}

/// Refuses frames that could never be delivered, before a checkpoint holds them.
pub type Check = Box<dyn Fn(&[u8]) -> Result<()> + Send>;

pub struct Outbox {
    parcel: Parcel,
    check: Check,
    is_checkpointed: bool,
}

struct Parcel {
    destination: Arc<Mutex<dyn Destination>>,
    /// The lineage, and the destination's name and layout.
    head: Arc<[u8]>,
    start: u64,
    frames: Vec<u8>,
}

fn send(destination: &mut dyn Destination, mut rest: &[u8], mut marker: u64) -> Result<()> {
    while !rest.is_empty() {
        let mut ends = frames(rest).scan(0, |end, frame| {
            *end += 4 + frame.0.len();
            Some(*end)
        });
        let (piece, after) = rest.split_at(ends.find(|end| *end >= PIECE_BYTES).unwrap_or(rest.len()));
        destination.deliver(piece, Some(marker), marker + piece.len() as u64)?;
        (rest, marker) = (after, marker + piece.len() as u64);
    }
    Ok(())
}

/// Sends what a crash has left. Returns the lineage and marker to go on with, unless the job has moved.
fn finish(destination: &mut dyn Destination, note: &[u8], may_move: bool) -> Result<Option<(u64, u64)>> {
    let (mut note, name) = (Reader(note), destination.name());
    let (Ok(lineage), Ok(old_name), Ok(layout), Ok(start)) = (note.i64(), note.blob(), note.blob(), note.i64()) else {
        return if may_move { Ok(None) } else { Err(Misfit("it was another kind of sink".to_owned()).into()) };
    };
    let (lineage, start, frames) = (lineage.cast_unsigned(), start.cast_unsigned(), note.0);
    if old_name != name.as_bytes() {
        let cause = format!("it wrote to {}, and now writes to {name}", String::from_utf8_lossy(old_name));
        return if may_move { Ok(None) } else { Err(Misfit(cause).into()) };
    }
    let end = start + frames.len() as u64;
    let cause = match destination.claim(lineage)? {
        None if frames.is_empty() => return destination.deliver(&[], None, end).map(|()| Some((lineage, end))),
        None => "has lost the marker that says how much of the last output it has".to_owned(),
        Some(marker) if marker > end => "holds output from after the point that the job starts from".to_owned(),
        Some(marker) if marker < start => "has lost output that the job had committed".to_owned(),
        Some(marker) if marker < end && layout != destination.layout().as_bytes() => {
            "is still owed output with the sink's earlier fields, which one run with those would deliver".to_owned()
        }
        Some(marker) => match send(destination, &frames[(marker - start) as usize..], marker) {
            Err(error) if !crate::recovery::is_passing(&error) => format!("refuses output that it is owed: {error:#}"),
            sent => return sent.map(|()| Some((lineage, end))),
        },
    };
    bail!(Misfit(format!("{name} {cause}")))
}

impl Outbox {
    /// Fails with a `Misfit` if the destination is not as the checkpoint left it.
    pub fn open(mut destination: impl Destination + 'static, start: &SinkStart, check: Check) -> Result<Outbox> {
        let resumed = start.note.as_ref().map(|note| finish(&mut destination, note, start.may_move)).transpose()?;
        // The job that a savepoint came from may go on, and needs its lineage.
        let (lineage, marker) = match resumed.flatten().filter(|_| !start.may_move) {
            Some(resumed) => resumed,
            None => {
                let lineage = fastrand::u64(..);
                destination.claim(lineage)?;
                destination.deliver(&[], None, 0).map(|()| (lineage, 0))?
            }
        };
        let mut head = lineage.to_le_bytes().to_vec();
        [destination.name(), destination.layout()].iter().for_each(|text| head.put_blob(text.as_bytes()));
        let destination = Arc::new(Mutex::new(destination));
        let parcel = Parcel { destination, head: head.into(), start: marker, frames: Vec::new() };
        Ok(Outbox { parcel, check, is_checkpointed: start.is_checkpointed })
    }

    fn take(&mut self) -> Parcel {
        let Parcel { destination, head, start, frames } = &mut self.parcel;
        let frames = std::mem::replace(frames, Vec::with_capacity(frames.len()));
        let start = std::mem::replace(start, *start + frames.len() as u64);
        Parcel { destination: destination.clone(), head: head.clone(), start, frames }
    }
}

impl Sink for Outbox {
    fn write(&mut self, frames: &[u8]) -> Result<()> {
        (self.check)(frames)?;
        self.parcel.frames.extend_from_slice(frames);
        if !self.is_checkpointed && self.buffered() >= PIECE_BYTES / 4 {
            Box::new(self.take()).publish()
        } else {
            Ok(())
        }
    }

    fn buffered(&self) -> usize {
        self.parcel.frames.len()
    }

    fn stage(&mut self) -> Result<Option<Box<dyn Staged>>> {
        let parcel = Box::new(self.take());
        if self.is_checkpointed { Ok(Some(parcel)) } else { parcel.publish().map(|()| None) }
    }
}

impl Staged for Parcel {
    fn secure(&mut self) -> Result<Vec<u8>> {
        Ok([&self.head[..], &self.start.to_le_bytes(), &self.frames].concat())
    }

    fn note_after(&self) -> Option<Vec<u8>> {
        let end = self.start + self.frames.len() as u64;
        (!self.frames.is_empty()).then(|| [&self.head[..], &end.to_le_bytes()].concat())
    }

    fn destination(&self) -> String {
        self.destination.lock().name()
    }

    fn publish(self: Box<Self>) -> Result<()> {
        send(&mut *self.destination.lock(), &self.frames, self.start)
    }
}
