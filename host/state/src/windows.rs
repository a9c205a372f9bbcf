//! Which windows a record falls in, and when they merge, fire and go.
//!
//! None of this depends on what an accumulator holds, so the steps are planned ahead and run in batches.

use std::collections::{BTreeMap, BTreeSet};

use penstock_core::cells::{Cell, WINDOW};
use penstock_core::keys::WITHIN_GROUP;
use penstock_core::plan::{WindowShape, WindowSpec};
use penstock_row::{Malformed, Reader};

use crate::keyed::{KeyId, KeyedStore};
use crate::timers::Timer;

/// A step for the function to take. Each accumulator is an entry of the keyed store, whose key starts with the real one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowOp {
    Add(KeyId),
    Merge { into: KeyId, from: KeyId },
    Fire { accumulator: KeyId, start: i64, end: i64, key_hash: u32 },
}

#[derive(Clone, Copy)]
struct Window {
    start: i64,
    end: i64,
    key_hash: u32,
    /// For a session: the entry of its key.
    owner: Option<KeyId>,
    /// When it next fires or goes.
    due: i64,
    has_fired: bool,
}

impl Window {
    fn bytes(&self) -> [u8; 20] {
        let mut bytes = [0; 20];
        bytes[..16].copy_from_slice([self.start, self.end].map(i64::to_le_bytes).as_flattened());
        bytes[16..].copy_from_slice(&self.key_hash.to_le_bytes());
        bytes
    }
}

#[derive(Clone, Copy, Default)]
struct Place {
    window: Option<Window>,
    /// Whether a checkpoint holds its bounds, and whether it is among those that have changed since.
    is_saved: bool,
    is_listed: bool,
}

pub struct Windows {
    spec: WindowSpec,
    watermark: i64,
    /// By accumulator.
    open: Vec<Place>,
    /// Most windows come and go between two checkpoints, so bounds are journalled only at a cut.
    changed: Vec<KeyId>,
    schedule: BTreeSet<Timer>,
    /// Accumulators by key and start.
    sessions: BTreeMap<(KeyId, i64), KeyId>,
    sessions_made: i64,
    retired: Vec<KeyId>,
    last_start: Option<i64>,
}

impl Windows {
    pub fn new(spec: WindowSpec) -> Windows {
        Windows {
            spec,
            watermark: i64::MIN,
            open: Vec::new(),
            changed: Vec::new(),
            schedule: BTreeSet::new(),
            sessions: BTreeMap::new(),
            sessions_made: 0,
            retired: Vec::new(),
            last_start: None,
        }
    }

    pub fn watermark(&self) -> i64 {
        self.watermark
    }

    pub fn next_due(&self) -> Option<i64> {
        self.schedule.first().map(|timer| timer.time)
    }

    /// Plans a record's steps. Returns false if it is too late for every window.
    #[inline]
    pub fn add(
        &mut self,
        key: &[u8],
        hash: u32,
        time: i64,
        keys: &mut KeyedStore,
        mut plan: impl FnMut(WindowOp),
    ) -> bool {
        let (size, slide, offset) = match self.spec.shape {
            WindowShape::Session { gap } => return self.add_to_session(key, hash, time..time + gap, keys, plan),
            WindowShape::Sliding { size, slide, offset } => (size, slide, offset),
        };
        // Most records are near the one before, which spares a division.
        if !self.last_start.is_some_and(|start| (start..start + slide).contains(&time)) {
            self.last_start = Some(time - (time - offset).rem_euclid(slide));
        }
        let mut start = self.last_start.unwrap_or_default();
        let on_time = !self.is_gone(start + size);
        while start + size > time && !self.is_gone(start + size) {
            let id = Windows::accumulator(key, hash, start, keys);
            if !keys.is_pinned(id) {
                keys.pin(id);
                self.schedule(id, start, start + size, hash, None);
                self.note_change(id);
            }
            self.add_to(id, start, start + size, hash, &mut plan);
            start -= slide;
        }
        on_time
    }

    fn add_to_session(
        &mut self,
        key: &[u8],
        hash: u32,
        mut bounds: std::ops::Range<i64>,
        keys: &mut KeyedStore,
        mut plan: impl FnMut(WindowOp),
    ) -> bool {
        let owner = keys.intern(key, hash);
        keys.pin(owner);
        let before_end = self.sessions.range((owner, i64::MIN)..=(owner, bounds.end)).rev();
        let touching =
            before_end.map(|(_, id)| *id).take_while(|id| self.window(*id).is_some_and(|it| it.end >= bounds.start));
        let mut touching: smallvec::SmallVec<KeyId, 2> = touching.collect();
        if touching.is_empty() && self.is_gone(bounds.end) {
            keys.unpin(owner);
            return false;
        }
        for id in &touching {
            if let Some(window) = self.unschedule(*id, keys) {
                bounds = bounds.start.min(window.start)..bounds.end.max(window.end);
            }
        }
        let into = touching.pop().unwrap_or_else(|| {
            self.sessions_made += 1;
            let id = Windows::accumulator(key, hash, self.sessions_made, keys);
            keys.pin(id);
            id
        });
        for from in touching.into_iter().rev() {
            plan(WindowOp::Merge { into, from });
            self.retired.push(from);
        }
        self.sessions.insert((owner, bounds.start), into);
        self.schedule(into, bounds.start, bounds.end, hash, Some(owner));
        self.note_change(into);
        self.add_to(into, bounds.start, bounds.end, hash, &mut plan);
        true
    }

    /// Once the end of input has closed every window. A later run may have more input.
    pub fn rewind(&mut self, watermark: i64) {
        self.watermark = watermark;
    }

    pub fn advance(&mut self, watermark: i64) {
        self.watermark = self.watermark.max(watermark);
    }

    /// The next window that the watermark has closed. Call it until there is none before adding more.
    pub fn pop_closed(&mut self, keys: &mut KeyedStore) -> Option<WindowOp> {
        while let Some(timer) = self.schedule.first().copied().filter(|timer| timer.time <= self.watermark) {
            let window = self.window(timer.key)?;
            if self.is_gone(window.end) {
                self.unschedule(timer.key, keys);
                self.retired.push(timer.key);
            } else {
                self.schedule.remove(&timer);
                self.schedule(timer.key, window.start, window.end, window.key_hash, window.owner);
            }
            if !window.has_fired {
                let Window { start, end, key_hash, .. } = window;
                return Some(WindowOp::Fire { accumulator: timer.key, start, end, key_hash });
            }
        }
        None
    }

    /// Frees the accumulators of windows that have gone. Call it once all planned steps have run.
    pub fn free_retired(&mut self, keys: &mut KeyedStore) {
        for id in self.retired.drain(..) {
            keys.wake(id);
            if std::mem::take(&mut self.open[id.0 as usize].is_saved) {
                keys.edit(id, |entry, _, journal| journal.record(Cell::new(entry.hash, entry.key(), WINDOW, None)));
            }
            keys.forget(id);
        }
    }

    fn note_change(&mut self, id: KeyId) {
        if !std::mem::replace(&mut self.open[id.0 as usize].is_listed, true) {
            self.changed.push(id);
        }
    }

    /// Comes before the journal is taken.
    pub fn journal(&mut self, keys: &mut KeyedStore) {
        for id in self.changed.drain(..) {
            let place = &mut self.open[id.0 as usize];
            (place.is_saved, place.is_listed) = (place.window.is_some(), false);
            if let Some(window) = place.window {
                keys.edit(id, |entry, _, journal| {
                    journal.record(Cell::new(entry.hash, entry.key(), WINDOW, Some(&window.bytes())));
                });
            }
        }
    }

    /// Takes a window's bounds. The watermark must be back first, since it tells whether the window has fired.
    pub fn load(&mut self, cell: Cell<'_>, keys: &mut KeyedStore) -> Result<(), Malformed> {
        let mut bounds = Reader(cell.value.unwrap_or_default());
        let (start, end, key_hash) = (bounds.i64()?, bounds.i64()?, bounds.u32()?);
        let (key, number) = cell.key.split_last_chunk().ok_or(Malformed(&"a window has no number"))?;
        let id = keys.intern(cell.key, cell.hash);
        keys.pin(id);
        let owner = matches!(self.spec.shape, WindowShape::Session { .. }).then(|| keys.intern(key, key_hash));
        if let Some(owner) = owner {
            keys.pin(owner);
            self.sessions.insert((owner, start), id);
            self.sessions_made = self.sessions_made.max(i64::from_le_bytes(*number));
        }
        self.schedule(id, start, end, key_hash, owner);
        self.open[id.0 as usize].is_saved = true;
        Ok(())
    }

    /// Hands over the bounds of some keys' windows, whose accumulators stay pinned.
    pub fn give_away(
        &mut self,
        keys: &mut KeyedStore,
        is_leaving: impl Fn(u32) -> bool,
        mut each: impl FnMut(Cell<'_>),
    ) {
        for Timer { key: id, .. } in self.schedule.iter().filter(|it| is_leaving(it.hash)).copied().collect::<Vec<_>>()
        {
            if let Some(window) = self.unschedule(id, keys) {
                each(Cell::new(keys.hash(id), keys.key(id), WINDOW, Some(&window.bytes())));
            }
        }
    }

    #[inline]
    fn is_gone(&self, end: i64) -> bool {
        end - 1 + self.spec.allowed_lateness <= self.watermark
    }

    #[inline]
    fn window(&self, id: KeyId) -> Option<Window> {
        self.open.get(id.0 as usize)?.window
    }

    #[inline(always)]
    fn accumulator(key: &[u8], hash: u32, number: i64, keys: &mut KeyedStore) -> KeyId {
        // It stays in its key's group. Checkpoints hold this hash, so it must never change.
        keys.intern_numbered(
            key,
            number,
            hash ^ ((number.wrapping_mul(0x2545_F491_4F6C_DD1D) >> 32) as u32 & WITHIN_GROUP),
        )
    }

    #[inline]
    fn add_to(&self, accumulator: KeyId, start: i64, end: i64, key_hash: u32, plan: &mut impl FnMut(WindowOp)) {
        plan(WindowOp::Add(accumulator));
        if end - 1 <= self.watermark {
            plan(WindowOp::Fire { accumulator, start, end, key_hash });
        }
    }

    fn schedule(&mut self, id: KeyId, start: i64, end: i64, key_hash: u32, owner: Option<KeyId>) {
        let has_fired = end - 1 <= self.watermark;
        let due = end - 1 + if has_fired { self.spec.allowed_lateness } else { 0 };
        if self.open.len() <= id.0 as usize {
            self.open.resize(id.0 as usize + 1, Place::default());
        }
        self.open[id.0 as usize].window = Some(Window { start, end, key_hash, owner, due, has_fired });
        self.schedule.insert(Timer { time: due, hash: key_hash, key: id });
    }

    fn unschedule(&mut self, id: KeyId, keys: &mut KeyedStore) -> Option<Window> {
        let window = self.open[id.0 as usize].window.take()?;
        self.schedule.remove(&Timer { time: window.due, hash: window.key_hash, key: id });
        if let Some(owner) = window.owner {
            self.sessions.remove(&(owner, window.start));
            keys.unpin(owner);
        }
        Some(window)
    }
}
