//! State on its way to and from a checkpoint or another subtask.

use penstock_core::cells::Cell;
use penstock_core::keys::{KEY_GROUPS, hashes_of};

use crate::keyed::{KeyId, KeyedStore};
use crate::state::State;

impl KeyedStore {
    /// Values change far more often than checkpoints are taken, so they are journalled only when they must be.
    pub(crate) fn journal_values(&mut self, id: KeyId) {
        let (word, bit) = (&mut self.changed[id.0 as usize / 64], 1 << (id.0 % 64));
        let has_changed = *word & bit != 0;
        *word &= !bit;
        if has_changed && !self.entry(id).is_free() {
            self.changed_bytes = self.changed_bytes.saturating_sub(self.entry(id).slot_bytes().len());
            self.edit(id, |entry, kinds, journal| {
                entry.values(kinds).filter(|it| it.value.is_some() || entry.is_saved).for_each(|it| journal.record(it));
                entry.is_saved = entry.has_values();
            });
        }
    }

    fn take_journal(&mut self) -> Vec<u8> {
        self.journal.bytes.reserve(self.changed_bytes.min(self.bytes()) * 5 / 4);
        for word in 0..self.changed.len() {
            while self.changed[word] != 0 {
                self.journal_values(KeyId(word as u32 * 64 + self.changed[word].trailing_zeros()));
            }
        }
        self.changed_bytes = 0;
        self.journal.take()
    }

    fn give(&mut self, id: KeyId, each: &mut impl FnMut(Cell<'_>)) {
        self.wake(id);
        self.entry(id).cells(&self.kinds, each);
        self.remove(id);
    }
}

impl State {
    /// All that has changed since the last call: in keyed state, and in broadcast state.
    pub fn take_journals(&mut self) -> (Vec<u8>, Vec<u8>) {
        let keyed = self.keys.take_journal();
        self.keys.relieve(0);
        (keyed, self.broadcast_journal.take())
    }

    /// Takes a cell that a checkpoint holds already.
    #[inline]
    pub fn load(&mut self, cell: Cell<'_>) {
        let id = self.keys.intern(cell.key, cell.hash);
        self.keys.wake(id);
        self.keys.load(id, cell);
        self.keys.entry_mut(id).is_recent = true;
        self.loaded_bytes += size_of::<Cell<'_>>() + cell.value.map_or(0, <[u8]>::len);
        if self.loaded_bytes > 1 << 20 {
            self.keys.relieve(std::mem::take(&mut self.loaded_bytes));
        }
    }

    pub fn load_broadcast(&mut self, cell: Cell<'_>) {
        if let Some(table) = self.broadcast.get_mut(usize::from(cell.state)) {
            table.load(cell);
        }
    }

    /// Hands over the keys of some groups. Their timers and windows must have gone, and the journal been taken.
    pub fn give_away(&mut self, is_leaving: impl Fn(u32) -> bool, mut each: impl FnMut(Cell<'_>)) {
        let keys = &mut self.keys;
        for id in keys.ids().filter(|id| is_leaving(keys.hash(*id))).collect::<Vec<_>>() {
            keys.give(id, &mut each);
        }
        for hashes in (0..KEY_GROUPS).map(|group| hashes_of(group..=group)).filter(|it| is_leaving(*it.start())) {
            keys.recall_within(hashes).into_iter().for_each(|id| keys.give(id, &mut each));
        }
    }
}
