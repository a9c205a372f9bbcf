//! Which keys and key groups a subtask's recent records have had, from a sample.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::keys::key_group;

/// Of each batch, however large.
const SAMPLES: usize = 8;
const KEYS_KEPT: usize = 128;
const HALF_LIFE_MS: i64 = 10_000;
const FORGOTTEN: f64 = 0.001;

/// Each number is an estimate of records, in which older ones count for less.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub total: f64,
    pub groups: HashMap<usize, f64>,
    /// The busiest.
    pub keys: HashMap<Box<[u8]>, f64>,
    /// How many records the numbers rest on.
    pub samples: u64,
    period: i64,
    /// `samples` at the last `news`.
    told: u64,
}

impl Traffic {
    /// All subtasks halve at the same instants, so that their numbers can be compared.
    fn age(&mut self, now: i64) {
        let halvings = now / HALF_LIFE_MS - self.period;
        if halvings > 0 {
            let share = 0.5_f64.powf(halvings as f64);
            self.groups.values_mut().chain(self.keys.values_mut()).chain([&mut self.total]).for_each(|it| *it *= share);
            self.groups.retain(|_, records| *records > FORGOTTEN);
            self.keys.retain(|_, records| *records > FORGOTTEN);
            self.period += halvings;
        }
    }

    pub fn as_of(&mut self, now: i64) -> Traffic {
        self.age(now);
        self.clone()
    }

    pub(crate) fn news(&mut self) -> Option<Traffic> {
        (std::mem::replace(&mut self.told, self.samples) != self.samples).then(|| self.clone())
    }

    /// `record` gives the hash and key of one of `count`.
    pub fn watch<'a>(&mut self, now: i64, count: usize, record: impl Fn(usize) -> Option<(u32, &'a [u8])>) {
        self.age(now);
        let (samples, weight) = (count.min(SAMPLES), count as f64 / count.min(SAMPLES) as f64);
        let chosen = (0..samples).map(|nth| fastrand::usize(nth * count / samples..(nth + 1) * count / samples));
        for (hash, key) in chosen.filter_map(record) {
            (self.total, self.samples) = (self.total + weight, self.samples + 1);
            *self.groups.entry(key_group(hash)).or_default() += weight;
            match self.keys.get_mut(key) {
                Some(records) => *records += weight,
                None => _ = self.keys.insert(key.into(), weight),
            }
        }
        if self.keys.len() > 2 * KEYS_KEPT {
            let mut keys: Vec<_> = self.keys.drain().collect();
            keys.select_nth_unstable_by(KEYS_KEPT, |a, b| b.1.total_cmp(&a.1));
            self.keys.extend(keys.into_iter().take(KEYS_KEPT));
        }
    }

    /// With its share of the records, once there is enough to tell.
    pub fn busiest_key(&self) -> Option<(&[u8], f64)> {
        let (key, records) = self.keys.iter().max_by(|a, b| a.1.total_cmp(b.1)).filter(|_| self.samples >= 32)?;
        Some((key, records / self.total))
    }
}
