//! Puts the lines that several workers made in one tick into the order that one would have.

use penstock_core::order::Order;
use penstock_row::{Write, overwrite};

use crate::writer::Piece;

#[derive(Default)]
pub struct Interleaver {
    lines: Vec<u8>,
    /// By `seq`: where its lines go, and the run that has them.
    places: Vec<(usize, usize)>,
}

impl Interleaver {
    /// Returns the lines before `until`, which is a `seq`, and how many they are.
    pub fn merge(&mut self, pieces: &mut [Piece], until: Option<u32>) -> (&[u8], usize) {
        pieces.sort_by_key(|piece| piece.run);
        let count = pieces.iter().map(|piece| piece.lines.count()).sum();
        match until.is_none().then(|| self.scatter(pieces, count)).flatten() {
            Some(bytes) => (&self.lines[..bytes], count),
            None => self.sort(pieces, until),
        }
    }

    /// Compares nothing, and so does only where one run has all that came of each record. Returns the bytes.
    fn scatter(&mut self, pieces: &[Piece], count: usize) -> Option<usize> {
        let (most, mut bytes) = (16 * count, 0);
        self.places.clear();
        for (run, pieces) in (1..).zip(pieces.chunk_by(|a, b| a.run == b.run)) {
            for piece in pieces {
                piece.lines.iter().try_for_each(|(&Order { seq, .. }, line)| {
                    if seq as usize >= self.places.len() {
                        self.places.resize((seq as usize <= most).then_some(2 * seq as usize + 1)?, (0, 0));
                    }
                    let (length, owner) = &mut self.places[seq as usize];
                    *length += line.len();
                    [0, run].contains(&std::mem::replace(owner, run)).then_some(())
                })?;
            }
        }
        self.places.iter_mut().for_each(|(place, _)| (*place, bytes) = (bytes, bytes + *place));
        self.lines.resize(bytes.max(self.lines.len()), 0);
        for piece in pieces {
            piece.lines.iter().for_each(|(order, line)| {
                let place = &mut self.places[order.seq as usize].0;
                overwrite(&mut self.lines[*place..], line);
                *place += line.len();
            });
        }
        Some(bytes)
    }

    fn sort(&mut self, pieces: &[Piece], until: Option<u32>) -> (&[u8], usize) {
        let mut lines = Vec::with_capacity(pieces.iter().map(|piece| piece.lines.count()).sum());
        pieces.iter().for_each(|piece| lines.extend(piece.lines.iter()));
        lines.sort_by_key(|(order, _)| *order);
        lines.retain(|(order, _)| until.is_none_or(|until| order.seq < until));
        self.lines.clear();
        lines.iter().for_each(|(_, line)| self.lines.put_bytes(line));
        (&self.lines, lines.len())
    }
}
