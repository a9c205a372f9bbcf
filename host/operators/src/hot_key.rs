//! Finds the key, if there is one, that has most of a subtask's records.

use penstock_core::plan::Port;

use crate::Element;

/// One element in about this many is looked at.
const STRIDE: u64 = 61;
const LEAST_SAMPLES: u64 = 16;
/// Past these, the old ones count for half, so that a key which has cooled is let go.
const MOST_SAMPLES: u64 = 1 << 14;

/// A majority vote over a sample.
#[derive(Default)]
pub struct HotKey {
    key: Vec<u8>,
    lead: u64,
    /// Samples of the key since it took the lead.
    hits: u64,
    samples: u64,
    /// To the next sample.
    skip: usize,
}

impl HotKey {
    pub fn watch(&mut self, elements: &[Element<'_>]) {
        while let Some(element) = elements.get(self.skip) {
            self.samples += 1;
            // Uneven, so that keys which take turns are all seen.
            self.skip += 1 + ((self.samples.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) % (2 * STRIDE - 1)) as usize;
            if element.decoded.port == Port::Broadcast {
                continue;
            }
            if self.lead == 0 {
                element.key().clone_into(&mut self.key);
                self.hits = 0;
            }
            if self.samples > MOST_SAMPLES {
                (self.samples, self.hits, self.lead) = (self.samples / 2, self.hits / 2, self.lead / 2);
            }
            let is_hit = element.key() == self.key;
            (self.lead, self.hits) =
                if is_hit { (self.lead + 1, self.hits + 1) } else { (self.lead.saturating_sub(1), self.hits) };
        }
        self.skip -= elements.len();
    }

    /// The key, with its share of the subtask's records.
    pub fn found(&self) -> Option<(&[u8], f64)> {
        (self.hits >= LEAST_SAMPLES).then(|| (&self.key[..], self.hits as f64 / self.samples as f64))
    }
}
