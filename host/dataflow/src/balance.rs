//! Finds better owners for key groups, from the records that each group has had.

use std::cmp::Reverse;

use penstock_core::keys::KeyGroupTable;

/// Groups move only if the busiest subtask then has at most this share of its load.
const WORTHWHILE: f64 = 0.88;
/// A subtask within this of its fair share is left alone.
const NEAR_FAIR: f64 = 1.02;

/// Moves at most `most` groups, each from the busiest subtask that can be helped to the least busy.
pub fn rebalance(owners: &KeyGroupTable, by_group: &[u64], subtasks: usize, most: usize) -> Option<KeyGroupTable> {
    let mut loads = vec![0; subtasks];
    owners.0.iter().zip(by_group).for_each(|(owner, load)| loads[usize::from(*owner)] += load);
    let before = *loads.iter().max()?;
    // No table can do better than this.
    let best = (loads.iter().sum::<u64>() as f64 / subtasks as f64).max(*by_group.iter().max()? as f64);
    if best > before as f64 * WORTHWHILE {
        return None;
    }
    let (mut owners, mut groups) = (owners.clone(), vec![Vec::new(); subtasks]);
    (0..by_group.len()).filter(|it| by_group[*it] > 0).for_each(|it| groups[usize::from(owners.0[it])].push(it));
    for _ in 0..most {
        let (from, to) = ((0..subtasks).max_by_key(|it| loads[*it])?, (0..subtasks).min_by_key(|it| loads[*it])?);
        let gain = |group: &usize| by_group[*group].min((loads[from] - loads[to]).saturating_sub(by_group[*group]));
        let chosen = groups[from].iter().enumerate().min_by_key(|(_, group)| Reverse(gain(group)));
        let Some((index, _)) = chosen.filter(|(_, group)| gain(group) > 0 && loads[from] as f64 > best * NEAR_FAIR)
        else {
            break;
        };
        let group = groups[from].swap_remove(index);
        groups[to].push(group);
        (loads[from], loads[to]) = (loads[from] - by_group[group], loads[to] + by_group[group]);
        owners.0[group] = to as u16;
    }
    (*loads.iter().max()? as f64 <= before as f64 * WORTHWHILE).then_some(owners)
}

#[cfg(test)]
mod tests {
    use penstock_core::keys::{KEY_GROUPS, hash_key, key_group};

    use super::*;

    fn loads_of(keys: impl Iterator<Item = (i64, u64)>) -> Vec<u64> {
        let mut by_group = vec![0; KEY_GROUPS];
        keys.for_each(|(key, load)| by_group[key_group(hash_key(&key.to_le_bytes()))] += load);
        by_group
    }

    fn balanced(by_group: &[u64], subtasks: usize) -> Vec<u64> {
        let even = KeyGroupTable::even(subtasks);
        let owners = rebalance(&even, by_group, subtasks, KEY_GROUPS).unwrap_or(even);
        assert!(rebalance(&owners, by_group, subtasks, KEY_GROUPS).is_none());
        (0..subtasks).map(|subtask| owners.groups_of(subtask).map(|group| by_group[group]).sum()).collect()
    }

    #[test]
    fn as_many_keys_as_subtasks_end_up_one_on_each() {
        for subtasks in 2..=32 {
            let by_group = loads_of((0..subtasks as i64).map(|key| (key, 1000 + key as u64)));
            assert!(balanced(&by_group, subtasks).iter().all(|load| *load > 0), "{subtasks}");
        }
    }

    #[test]
    fn a_hot_key_is_left_nearly_alone_on_its_subtask() {
        let by_group = loads_of((1..=10_000).map(|key| (key, 1)).chain([(0, 4000)]));
        assert!(balanced(&by_group, 4).iter().all(|load| *load < 4100));
    }

    #[test]
    fn an_even_load_is_left_alone() {
        assert!(
            rebalance(&KeyGroupTable::even(7), &loads_of((0..20_000).map(|key| (key, 1))), 7, KEY_GROUPS).is_none()
        );
    }
}
