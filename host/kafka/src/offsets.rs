//! Which partitions a source has, and where they begin and end.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, bounded};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use regex::Regex;

use crate::cluster::{Cluster, PATIENCE, Reading};

/// A checkpoint waits no longer for its offsets to reach the group. They serve only other tools.
const COMMIT_PATIENCE: Duration = Duration::from_secs(2);

/// A topic, and a partition's number.
pub type Name = (Arc<str>, i32);

#[derive(Clone, Copy)]
pub enum Start {
    Earliest,
    Latest,
    Time(i64),
    Group,
}

pub struct Subscription {
    pub cluster: Cluster,
    pub pattern: Option<Regex>,
    pub start: Start,
    pub group: String,
}

/// Where the partitions ended, no earlier than `at`.
pub struct Survey {
    pub at: Instant,
    pub ends: Vec<(Name, i64)>,
}

pub fn list<'a>(offsets: impl IntoIterator<Item = (&'a Name, Offset)>) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    offsets.into_iter().try_for_each(|((topic, number), offset)| list.add_partition_offset(topic, *number, offset))?;
    Ok(list)
}

/// In the list's order.
pub fn numbers(list: &TopicPartitionList) -> Vec<Option<i64>> {
    list.elements()
        .iter()
        .map(|it| if let Offset::Offset(offset) = it.offset() { Some(offset) } else { None })
        .collect()
}

fn names(topics: Vec<(String, i32)>) -> Vec<Name> {
    let topics = topics.into_iter().map(|(topic, count)| (Arc::<str>::from(topic), count));
    topics.flat_map(|(topic, count)| (0..count).map(move |number| (topic.clone(), number))).collect()
}

impl Subscription {
    fn matching(&self, pattern: &Regex, consumer: &Reading, may_poll: bool) -> Result<Vec<Name>> {
        let mut topics = self.cluster.topics(consumer, None, may_poll)?;
        topics.retain(|(topic, _)| pattern.is_match(topic) && !topic.starts_with("__"));
        topics.sort();
        Ok(names(topics))
    }

    pub fn first_look(&self, consumer: &Reading) -> Result<Vec<Name>> {
        match &self.pattern {
            Some(pattern) => self.matching(pattern, consumer, true),
            None => self.cluster.own_topics(consumer).map(names),
        }
    }

    fn look(&self, consumer: &Reading) -> Result<Vec<Name>> {
        let Some(pattern) = &self.pattern else {
            let topics = self.cluster.topics.iter().map(|topic| self.cluster.topics(consumer, Some(topic), false));
            return Ok(names(topics.collect::<Result<Vec<_>>>()?.concat()));
        };
        self.matching(pattern, consumer, false)
    }

    /// `at` is the beginning, the end or a time. There is no offset for a time after the last message.
    fn find(&self, consumer: &Reading, names: &[Name], at: Offset) -> Result<Vec<Option<i64>>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let found = consumer.offsets_for_times(list(names.iter().map(|name| (name, at)))?, PATIENCE);
        let found =
            found.and_then(|found| found.elements().iter().try_for_each(|it| it.error()).map(|()| numbers(&found)));
        found.map_err(|error| self.cluster.explain(consumer.context(), error))
    }

    /// The end is that of what is committed.
    pub fn bounds(&self, consumer: &Reading, names: &[Name], at: Offset) -> Result<Vec<i64>> {
        Ok(self.find(consumer, names, at)?.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// Where a job without a checkpoint begins.
    pub fn starts(&self, consumer: &Reading, names: &[Name], firsts: &[i64], ends: &[i64]) -> Result<Vec<i64>> {
        let (found, otherwise) = match self.start {
            Start::Earliest => return Ok(firsts.to_vec()),
            Start::Latest => return Ok(ends.to_vec()),
            Start::Time(time) => (self.find(consumer, names, Offset::Offset(time.max(0)))?, ends),
            Start::Group => {
                let committed =
                    consumer.committed_offsets(list(names.iter().map(|it| (it, Offset::Invalid)))?, PATIENCE);
                (numbers(&committed.map_err(|error| self.cluster.explain(consumer.context(), error))?), firsts)
            }
        };
        Ok(found.into_iter().zip(otherwise).map(|(found, otherwise)| found.unwrap_or(*otherwise)).collect())
    }

    /// On a thread of its own, which ends with the consumer. Partitions are looked for less often than their ends.
    pub fn surveys(
        self: Arc<Self>,
        consumer: Weak<Reading>,
        mut names: Vec<Name>,
        [ends_every, look_every]: [Duration; 2],
    ) -> Result<Receiver<Survey>> {
        let ((surveys, received), mut looked) = (bounded(1), Instant::now());
        thread::Builder::new().name("survey".to_owned()).spawn(move || {
            loop {
                thread::sleep(ends_every.min(look_every));
                let (Some(consumer), at) = (consumer.upgrade(), Instant::now()) else { return };
                if looked.elapsed() >= look_every {
                    (names, looked) = (self.look(&consumer).unwrap_or(names), at);
                }
                if let Ok(ends) = self.bounds(&consumer, &names, Offset::End) {
                    _ = surveys.try_send(Survey { at, ends: names.iter().cloned().zip(ends).collect() });
                }
            }
        })?;
        Ok(received)
    }
}

pub fn commit(consumer: Arc<Reading>, offsets: Vec<(Name, i64)>) {
    let (done, waiting) = bounded::<()>(0);
    thread::spawn(move || {
        let offsets = list(offsets.iter().map(|(name, offset)| (name, Offset::Offset(*offset))));
        _ = offsets.map(|offsets| consumer.commit(&offsets, CommitMode::Sync));
        drop(done);
    });
    _ = waiting.recv_timeout(COMMIT_PATIENCE);
}
