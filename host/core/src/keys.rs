//! From a key to the subtask that owns it.

use std::ops::{Range, RangeInclusive};

const GROUP_BITS: u32 = 12;
pub const KEY_GROUPS: usize = 1 << GROUP_BITS;
/// The bits of a hash that do not decide its group.
pub const WITHIN_GROUP: u32 = u32::MAX >> GROUP_BITS;
/// As a checkpoint names it.
pub const KEY_HASH: &str = "xxh3-64/1";

/// The hash of a key's row. It decides where state lives, so it must never change.
#[inline]
pub fn hash_key(key: &[u8]) -> u32 {
    (xxhash_rust::xxh3::xxh3_64(key) >> 32) as u32
}

/// Stands for a text within stored state, so it must never change either.
pub fn label(text: &str) -> i64 {
    xxhash_rust::xxh3::xxh3_64(text.as_bytes()).cast_signed()
}

#[inline]
pub fn key_group(hash: u32) -> usize {
    (hash >> (u32::BITS - GROUP_BITS)) as usize
}

/// The hashes of the keys in some groups.
pub fn hashes_of(groups: RangeInclusive<usize>) -> RangeInclusive<u32> {
    let first = |group: &usize| (*group as u32) << (u32::BITS - GROUP_BITS);
    first(groups.start())..=first(groups.end()) | WITHIN_GROUP
}

/// The subtasks that one of a job's processes runs. The first also reads and writes, so it never has more than another.
pub fn share_of(subtasks: usize, processes: usize, process: usize) -> Range<usize> {
    process * subtasks / processes..(process + 1) * subtasks / processes
}

/// Which subtask owns each key group.
#[derive(Clone, PartialEq, Eq)]
pub struct KeyGroupTable(pub Box<[u16; KEY_GROUPS]>);

impl KeyGroupTable {
    /// Each subtask has one range, so that it restores from one part of a checkpoint.
    pub fn even(subtasks: usize) -> KeyGroupTable {
        KeyGroupTable(Box::new(std::array::from_fn(|group| (group * subtasks / KEY_GROUPS) as u16)))
    }

    /// The parallelism and then each group's subtask, as little-endian `u16`s. It is part of the checkpoint format.
    pub fn note(&self, subtasks: usize) -> Vec<u8> {
        [subtasks as u16].iter().chain(&*self.0).flat_map(|number| number.to_le_bytes()).collect()
    }

    /// With the parallelism that it is for.
    pub fn of_note(note: &[u8]) -> Option<(KeyGroupTable, usize)> {
        let numbers: Vec<_> = note.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect();
        let (subtasks, owners) = numbers.split_first()?;
        Some((KeyGroupTable(Box::new(owners.try_into().ok()?)), usize::from(*subtasks)))
    }

    #[inline]
    pub fn subtask(&self, hash: u32) -> usize {
        self.0[key_group(hash)].into()
    }

    pub fn groups_of(&self, subtask: usize) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..KEY_GROUPS).filter(move |group| usize::from(self.0[*group]) == subtask)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_the_high_half_of_xxh3() {
        assert_eq!(hash_key(b""), 0x2D06_8005);
    }

    #[test]
    fn a_million_keys_load_any_number_of_subtasks_evenly() {
        for subtasks in [7, 12] {
            let (table, mut loads) = (KeyGroupTable::even(subtasks), vec![0; subtasks]);
            (0..1_000_000i64).for_each(|key| loads[table.subtask(hash_key(&key.to_le_bytes()))] += 1);
            let fair = 1_000_000 / subtasks;
            assert!(loads.iter().all(|load: &usize| load.abs_diff(fair) < fair / 50), "{loads:?}");
        }
    }
}
