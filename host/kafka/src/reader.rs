//! Reads partitions from the offsets in the checkpoint, and says which of them the watermark waits for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use crossbeam_channel::{Receiver, never};
use foldhash::HashMap;
use penstock_core::batch::Format;
use penstock_core::cells::Cell;
use penstock_core::connector::{Chunk, Source, SourceEvent, SourceSpec, SourceStart, Warn};
use penstock_core::recovery::{Misfit, Passing};
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::cluster::{PATIENCE, Reading};
use crate::fetched::{Message, Queue};
use crate::messages::{Gathered, ROW, Shaper};
use crate::offsets::{Name, Subscription, Survey, commit, list, numbers};

/// The names of what a checkpoint holds, which are part of its format.
const CLUSTER: &[u8] = b"kafka cluster";
const OFFSET: &str = "kafka offset ";

const WAIT: Duration = Duration::from_millis(100);
const SURVEY_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_secs(5);
const WARN_EVERY: Duration = Duration::from_secs(30);

struct Partition {
    name: Name,
    place: Arc<str>,
    next: i64,
    /// As the job has last heard it.
    told: Option<i64>,
    /// Where it ended when the source was opened, and when it was last surveyed.
    first_end: i64,
    end: i64,
    last_message: Instant,
    is_idle: bool,
    gathered: Option<Gathered>,
}

pub struct Reader {
    subscription: Arc<Subscription>,
    queue: Queue,
    consumer: Arc<Reading>,
    partitions: Vec<Partition>,
    /// That of the last message, which is most likely that of the next.
    current: usize,
    shaper: Shaper,
    surveys: Receiver<Survey>,
    follows: bool,
    idle_after: Option<Duration>,
    has_event_time: bool,
    /// All that there was to read at the start.
    total: i64,
    is_loaded: bool,
    /// As the job has last heard them.
    counts: Arc<[bool]>,
    remember: Vec<u8>,
    ready: VecDeque<SourceEvent>,
    warn: Warn,
    warned: Option<Instant>,
}

fn offset_name((topic, number): &Name) -> Vec<u8> {
    format!("{OFFSET}{topic} {number}").into_bytes()
}

impl Partition {
    fn new(name: Name, next: i64, end: i64) -> Partition {
        let place = format!("topic {}, partition {}, offset", name.0, name.1).into();
        Partition {
            name,
            place,
            next,
            told: None,
            first_end: end,
            end,
            last_message: Instant::now(),
            is_idle: false,
            gathered: None,
        }
    }

    fn check(&self, first: i64) -> Result<(), Misfit> {
        let (Partition { place, next, end, .. }, last) = (self, first - 1);
        match next {
            _ if *next < first => {
                Err(Misfit(format!("{place}s {next} to {last} were deleted before they had been read")))
            }
            _ if next > end => {
                Err(Misfit(format!("{place} {next} is past the end, {end}; the topic may have been made anew")))
            }
            _ => Ok(()),
        }
    }
}

impl Reader {
    pub fn open(
        subscription: Arc<Subscription>,
        spec: &SourceSpec,
        format: Option<Format>,
        start: SourceStart,
    ) -> Result<Reader> {
        let (rows, mut stored): (HashMap<_, _>, HashMap<_, _>) =
            start.remembered.into_iter().partition(|it| it.0.starts_with(ROW));
        let consumer = Arc::new(subscription.cluster.consumer(&subscription.group)?);
        let names = subscription.first_look(&consumer)?;
        let (id, mut remember) = (consumer.client().fetch_cluster_id(PATIENCE).unwrap_or_default(), Vec::new());
        let is_fresh = stored.is_empty();
        if !is_fresh && stored.remove(CLUSTER).is_none_or(|known| known != id.as_bytes()) {
            bail!(Misfit("its `url` leads to another cluster, or another kind of input, than before".to_owned()));
        }
        Cell::named(CLUSTER, Some(id.as_bytes())).write(&mut remember);
        let firsts = subscription.bounds(&consumer, &names, Offset::Beginning)?;
        let ends = subscription.bounds(&consumer, &names, Offset::End)?;
        let starts = if is_fresh { subscription.starts(&consumer, &names, &firsts, &ends)? } else { firsts.clone() };
        let mut partitions = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let next = stored
                .get(&offset_name(name))
                .map_or(Ok(starts[index]), |it| it[..].try_into().map(i64::from_le_bytes))?;
            partitions.push(Partition::new(name.clone(), next, ends[index]));
            partitions[index].check(firsts[index])?;
        }
        let queue = Queue::new(consumer.clone())?;
        names.iter().try_for_each(|name| queue.attract(name))?;
        consumer.assign(&list(partitions.iter().map(|it| (&it.name, Offset::Offset(it.next))))?)?;
        let follows = spec.follow.unwrap_or(true);
        let every = [
            spec.idle_after.map_or(SURVEY_EVERY, |it| SURVEY_EVERY.min(it / 2)),
            spec.poll_every.unwrap_or(LOOK_EVERY),
        ];
        let is_table = spec.is_debezium || (start.may_correct && !spec.has_change_field);
        let rows = is_table.then(|| rows.into_iter().map(|(name, row)| (name, row.into())).collect());
        Ok(Reader {
            surveys: if follows {
                subscription.clone().surveys(Arc::downgrade(&consumer), names, every)?
            } else {
                never()
            },
            total: partitions.iter().map(|it| it.end - it.next).sum(),
            shaper: Shaper::new(spec, format, rows),
            subscription,
            queue,
            consumer,
            partitions,
            current: 0,
            follows,
            idle_after: spec.idle_after,
            has_event_time: spec.has_event_time,
            is_loaded: false,
            counts: Arc::default(),
            remember,
            ready: VecDeque::new(),
            warn: start.warn,
            warned: None,
        })
    }

    fn has_truncated(&self) -> bool {
        self.partitions.get(self.current).and_then(|it| it.gathered.as_ref()).is_some_and(|it| it.has_truncated)
    }

    /// Returns whether it took all that had come.
    fn gather(&mut self, bytes: usize) -> Result<bool> {
        while let Some(Err(error)) = self.consumer.clone().poll(Duration::ZERO).map(|it| it.map(drop)) {
            self.trouble(error)?;
        }
        let (mut gathered, mut wait) = (0, if self.remember.is_empty() { WAIT } else { Duration::ZERO });
        while gathered < bytes && !self.has_truncated() {
            let Some(message) = self.queue.next(std::mem::take(&mut wait)) else { return Ok(true) };
            gathered += self.take(&message)?;
        }
        Ok(false)
    }

    #[inline]
    fn take(&mut self, message: &Message) -> Result<usize> {
        let (topic, number, offset) = (message.topic(), message.partition(), message.offset());
        let is_it = |partition: &Partition| partition.name.1 == number && partition.name.0.as_bytes() == topic;
        if !is_it(&self.partitions[self.current]) {
            self.current = self.partitions.iter().position(is_it).unwrap_or(self.current);
        }
        let partition = &mut self.partitions[self.current];
        match message.error() {
            // Compaction, or a transaction's marker, may have left no message at the end.
            Some(KafkaError::MessageConsumption(Code::PartitionEOF)) if is_it(partition) => {
                partition.next = partition.next.max(partition.first_end).max(if self.follows { offset } else { 0 });
            }
            Some(error) => self.trouble(error)?,
            None if !self.follows && offset >= partition.first_end => partition.next = partition.first_end,
            None => {
                partition.next = offset + 1;
                let fresh = || Gathered { first_offset: offset, ..Gathered::default() };
                self.shaper.add(message, partition.gathered.get_or_insert_with(fresh));
            }
        }
        Ok(message.payload().map_or(0, <[u8]>::len) + 16)
    }

    fn trouble(&mut self, error: KafkaError) -> Result<()> {
        match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange) => {
                bail!(Passing("offsets that it had yet to read are no longer in the topic".to_owned()))
            }
            // librdkafka connects again by itself.
            Some(Code::BrokerTransportFailure | Code::AllBrokersDown | Code::Resolve | Code::OperationTimedOut) => {
                self.warn(self.subscription.cluster.explain(self.consumer.context(), error).to_string());
            }
            _ => return Err(self.subscription.cluster.explain(self.consumer.context(), error)),
        }
        Ok(())
    }

    fn warn(&mut self, message: String) {
        if self.warned.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            self.warned = Some(Instant::now());
            (self.warn)(&message);
        }
    }

    /// The markers of transactions take up offsets, and never arrive as messages.
    fn pass_markers(&mut self) -> Result<()> {
        let positions = self.consumer.position()?;
        for (found, position) in positions.elements().iter().zip(numbers(&positions)) {
            let is_it = |it: &&mut Partition| it.name.1 == found.partition() && *it.name.0 == *found.topic();
            if let Some((partition, position)) = self.partitions.iter_mut().find(is_it).zip(position) {
                partition.next =
                    partition.next.max(position.min(if self.follows { i64::MAX } else { partition.first_end }));
            }
        }
        Ok(())
    }

    /// A partition is idle only if it has been seen to have nothing more, so back-pressure is never taken for that.
    fn take_survey(&mut self, Survey { at, ends }: Survey) -> Result<()> {
        for (name, end) in ends {
            let Some(known) = self.partitions.iter_mut().find(|partition| partition.name == name) else {
                let first =
                    self.subscription.bounds(&self.consumer, std::slice::from_ref(&name), Offset::Beginning)?[0];
                self.queue.attract(&name)?;
                self.consumer.incremental_assign(&list([(&name, Offset::Offset(first))])?)?;
                self.partitions.push(Partition { first_end: first, ..Partition::new(name, first, end) });
                continue;
            };
            let silence = if known.next >= end && known.gathered.is_none() {
                at.saturating_duration_since(known.last_message)
            } else {
                Duration::ZERO
            };
            (known.end, known.is_idle) = (end, known.is_idle || self.idle_after.is_some_and(|after| silence >= after));
            let name = known.name.clone();
            let others_go_on = || self.partitions.iter().any(|it| it.last_message.elapsed() < WARN_EVERY);
            if self.has_event_time && self.idle_after.is_none() && silence > 2 * WARN_EVERY && others_go_on() {
                self.warn(format!(
                    "event time is waiting for partition {} of `{}`, which is silent; set `idle_after`",
                    name.1, name.0
                ));
            }
        }
        Ok(())
    }

    fn tell_counts(&mut self) {
        let counts =
            |it: &Partition| it.gathered.is_some() || (!it.is_idle && (self.follows || it.next < it.first_end));
        if !self.partitions.iter().map(counts).eq(self.counts.iter().copied()) {
            self.counts = self.partitions.iter().map(counts).collect();
            self.ready.push_back(SourceEvent::Partitions(self.counts.clone()));
        }
    }

    fn unread(&self) -> i64 {
        self.partitions.iter().map(|partition| (partition.end - partition.next).max(0)).sum()
    }

    /// Makes a chunk of each partition that has moved, though it may have no records.
    fn tell_chunks(&mut self) {
        let (unread, mut chunks, last) = (self.unread(), Vec::new(), self.has_truncated().then_some(self.current));
        let encoding = self.shaper.encoding.clone().unwrap_or_else(|| Arc::new(Format::Text.into()));
        // Where all partitions start must be in the first checkpoint that has any of them.
        for partition in self.partitions.iter_mut().filter(|it| it.told.is_none()) {
            let start = partition.gathered.as_ref().map_or(partition.next, |it| it.first_offset);
            Cell::named(&offset_name(&partition.name), Some(&start.to_le_bytes())).write(&mut self.remember);
            partition.told = Some(start);
        }
        if !self.remember.is_empty() {
            let remember = std::mem::take(&mut self.remember);
            chunks.push(Chunk { remember, ..Chunk::new(Vec::new(), encoding.clone(), Arc::default(), 0) });
        }
        for (index, partition) in self.partitions.iter_mut().enumerate().filter(|(_, it)| it.told != Some(it.next)) {
            if partition.gathered.is_some() {
                (partition.last_message, partition.is_idle) = (Instant::now(), false);
            }
            let Gathered { bytes, records, first_offset, mut remember, .. } =
                partition.gathered.take().unwrap_or_default();
            Cell::named(&offset_name(&partition.name), Some(&partition.next.to_le_bytes())).write(&mut remember);
            let chunk = Chunk::new(bytes, encoding.clone(), partition.place.clone(), first_offset as u64);
            chunks.push(Chunk { records: Some(records), partition: Some(index), remember, ..chunk });
            partition.told = Some(partition.next);
        }
        chunks.sort_by_key(|chunk| last.is_some() && chunk.partition == last);
        if let Some(last) = chunks.last_mut() {
            let (consumer, offsets) =
                (self.consumer.clone(), self.partitions.iter().map(|it| (it.name.clone(), it.next)).collect());
            last.on_commit = Some(Box::new(move || commit(consumer, offsets)));
        }
        let progress = (!self.follows).then(|| 1.0 - unread as f64 / self.total.max(1) as f64);
        let chunks = chunks.into_iter().map(|chunk| Chunk { progress, behind: Some(unread as u64), ..chunk });
        self.ready.extend(chunks.map(|chunk| SourceEvent::Chunk(Box::new(chunk))));
    }
}

impl Source for Reader {
    fn next(&mut self, bytes: usize) -> Result<SourceEvent> {
        if let Some(event) = self.ready.pop_front() {
            return Ok(event);
        }
        let (is_drained, survey) = (self.gather(bytes)?, self.surveys.try_recv().ok());
        if self.queue.is_in_step() && (survey.is_some() || (is_drained && !self.is_loaded)) {
            self.pass_markers()?;
        }
        survey.map_or(Ok(()), |survey| self.take_survey(survey))?;
        self.tell_counts();
        self.tell_chunks();
        self.tell_counts();
        if !self.is_loaded && self.partitions.iter().all(|partition| partition.next >= partition.first_end) {
            self.is_loaded = true;
            self.ready.push_back(if self.follows { SourceEvent::Loaded } else { SourceEvent::Ended });
        }
        // Without `idle_after` it matters only to the lag that is shown.
        let is_caught_up = self.unread() == 0 && (self.idle_after.is_none() || !self.counts.contains(&true));
        Ok(self.ready.pop_front().unwrap_or(if is_caught_up { SourceEvent::CaughtUp } else { SourceEvent::Waiting }))
    }
}
