//! Chooses partitions for a batch of messages. librdkafka would take several locks and read the clock for each.

use std::time::{Duration, Instant};

use rdkafka::producer::{BaseProducer, Producer};

use crate::batch::partition_of;
use crate::cluster::Troubles;

/// Leaves the choice to librdkafka.
const ANY: i32 = -1;
const LOOK_EVERY: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_millis(500);

/// It answers `ANY` until it has seen the topic.
#[derive(Default)]
pub struct Partitioner {
    count: i32,
    /// Those that have a leader. Messages without a key go to the first.
    available: Vec<i32>,
    looked: Option<Instant>,
}

impl Partitioner {
    pub fn next_batch(&mut self, producer: &BaseProducer<Troubles>, topic: &str) {
        if self.looked.is_none_or(|at| at.elapsed() > LOOK_EVERY) {
            let metadata = producer.client().fetch_metadata(Some(topic), PATIENCE);
            let found = metadata.iter().flat_map(|it| it.topics()).map(|it| it.partitions()).find(|it| !it.is_empty());
            if let Some(partitions) = found {
                self.count = partitions.len() as i32;
                self.available = partitions.iter().filter(|it| it.leader() >= 0).map(|it| it.id()).collect();
                fastrand::shuffle(&mut self.available);
            }
            self.looked = Some(Instant::now());
        }
        if !self.available.is_empty() {
            self.available.rotate_left(1);
        }
    }

    #[inline]
    pub fn choose(&self, key: Option<&[u8]>) -> i32 {
        match key {
            Some(key) if self.count > 0 => partition_of(key, self.count),
            _ => self.available.first().copied().unwrap_or(ANY),
        }
    }
}
