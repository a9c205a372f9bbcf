//! Where a record stands within its tick. Merging by this restores source order after any number of exchanges.

use serde::{Deserialize, Serialize};

/// Sorts as a single subtask would have made the records. It is part of the checkpoint format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Order {
    /// The source record that led to this one, counted from 1. What a tick causes by itself has 0.
    pub seq: u32,
    /// 0 for what follows directly from that record. Timers, windows and visits that it sets off come after, and
    /// have a number that grows downstream.
    pub phase: u32,
    /// When the timer or window was due.
    pub due: i64,
    /// The key's hash, which orders the timers of one instant alike at any parallelism.
    pub tie: u32,
    /// Orders the records that one record fans out to. It is an interval: its midpoint, with the lowest set bit as
    /// its half-width.
    pub path: u32,
}

const WHOLE: u32 = 1 << 31;

impl Order {
    /// The `seq` of whatever comes after all of a tick's records.
    pub const LAST_SEQ: u32 = u32::MAX;

    #[inline]
    pub fn of_record(seq: u32) -> Order {
        Order { seq, phase: 0, due: 0, tie: 0, path: WHOLE }
    }

    #[inline]
    pub fn of_trigger(seq: u32, phase: u32, due: i64, key_hash: u32) -> Order {
        Order { seq, phase, due, tie: key_hash, path: WHOLE }
    }

    /// The order of the `index`th record made from this one. Once the bits run out, siblings compare as equal.
    #[inline]
    pub fn child(self, index: u32) -> Order {
        let half_width = self.path & self.path.wrapping_neg();
        if index == 0 {
            return Order { path: self.path - half_width / 2, ..self };
        }
        // A prefix code that keeps order and is short for early children: 0, 100, 101, 11000, ...
        let number = u64::from(index) + 1;
        let digits = number.ilog2();
        let code = (((1 << digits) - 1) << (digits + 1)) | (number - (1 << digits));
        let path = match u64::from(half_width).unbounded_shr(2 * digits + 1) {
            0 => self.path + (half_width - 1),
            narrow => self.path - half_width + ((2 * code + 1) * narrow) as u32,
        };
        Order { path, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descendants_sort_in_the_order_they_were_made() {
        let mut paths = Vec::new();
        for first in 0..40 {
            for second in 0..40 {
                paths.push(Order::of_record(1).child(first).child(0).child(second).path);
            }
        }
        assert!(paths.is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn order_is_never_reversed_when_the_bits_run_out() {
        let indexes = [0, 1, 500, 70_000, 70_001, u32::MAX];
        let paths = indexes.map(|first| indexes.map(|second| Order::of_record(1).child(first).child(second).path));
        assert!(paths.as_flattened().is_sorted());
    }
}
