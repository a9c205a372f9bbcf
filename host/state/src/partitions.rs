//! The watermark of a source whose partitions each have their own.

use std::sync::Arc;

use penstock_row::wire::NO_TIME;

#[derive(Default)]
pub struct Partitions {
    watermarks: Vec<i64>,
    /// Whether the watermark waits for each.
    counts: Arc<[bool]>,
}

impl Partitions {
    /// Returns the source's watermark. It may be lower than before, and then changes nothing.
    pub fn count(&mut self, counts: Arc<[bool]>) -> i64 {
        self.watermarks.resize(counts.len(), NO_TIME);
        self.counts = counts;
        // With every partition idle, the result must not depend on which fell silent last.
        self.least_but(None).or(self.watermarks.iter().copied().max()).unwrap_or(NO_TIME)
    }

    fn least_but(&self, partition: Option<usize>) -> Option<i64> {
        let others = (0..self.counts.len()).filter(|other| self.counts[*other] && Some(*other) != partition);
        others.map(|other| self.watermarks[other]).min()
    }

    /// Turns each watermark of one partition into the source's.
    pub fn reading(&mut self, partition: usize) -> impl FnMut(i64) -> i64 {
        let (others, own) = (self.least_but(Some(partition)).unwrap_or(i64::MAX), &mut self.watermarks[partition]);
        move |time| {
            *own = time.max(*own);
            others.min(*own)
        }
    }
}
