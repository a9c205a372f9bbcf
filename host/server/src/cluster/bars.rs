//! The nodes that a job goes without for a while, because its follower failed there.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const FIRST: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(3600);

/// By node: since when, and for how long.
#[derive(Clone, Default)]
pub struct Bars(Arc<Mutex<HashMap<String, (Instant, Duration)>>>);

impl Bars {
    /// Each try costs the job a restart, so a node that fails again is barred for longer.
    pub fn bar(&self, node: &str) -> Duration {
        let mut bars = self.0.lock();
        let last = bars.get(node).filter(|(since, length)| since.elapsed() < *length + LONGEST);
        let length = last.map_or(FIRST, |(_, length)| LONGEST.min(4 * *length));
        bars.insert(node.to_owned(), (Instant::now(), length));
        length
    }

    pub fn holds(&self, node: &str) -> bool {
        self.0.lock().get(node).is_some_and(|(since, length)| since.elapsed() < *length)
    }
}
