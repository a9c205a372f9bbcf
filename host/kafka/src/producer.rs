//! Sends frames to a topic as messages.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::{Result, bail};
use penstock_core::connector::{Frame, frames};
use penstock_core::text::excerpt;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use crate::batch::queue;
use crate::cluster::{Cluster, Troubles};
use crate::partitioner::Partitioner;

/// What Kafka adds to a message, at most.
const OVERHEAD: usize = 200;
const BATCH: usize = 1024;

/// How a frame's fields make a message. They are indexes into those.
#[derive(Clone, Debug)]
pub struct Layout {
    pub fields: Vec<String>,
    pub key: Vec<usize>,
    pub headers: Vec<(String, usize)>,
}

struct Message<'a> {
    partition: i32,
    key: Option<Cow<'a, [u8]>>,
    headers: Option<OwnedHeaders>,
    value: &'a [u8],
}

pub struct Producer {
    pub inner: BaseProducer<Troubles>,
    cluster: Cluster,
    layout: Layout,
    partitioner: Partitioner,
}

/// Text is itself, as Java's `StringSerializer` writes it, and anything else is JSON.
fn plain_text(json: &[u8]) -> Cow<'_, [u8]> {
    match json {
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => text.into(),
        _ => serde_json::from_slice::<String>(json).map_or(json.into(), |text| text.into_bytes().into()),
    }
}

pub fn check_sizes(cluster: &Cluster) -> impl Fn(&[u8]) -> Result<()> + use<> {
    let most = cluster.setting("message.max.bytes").and_then(|most| most.parse().ok()).unwrap_or(1_000_000);
    move |bytes| {
        let Some(Frame(large)) =
            frames(bytes).take_while(|_| bytes.len() + OVERHEAD > most).find(|it| it.0.len() + OVERHEAD > most)
        else {
            return Ok(());
        };
        bail!("a record of {} bytes is over `message.max.bytes`, {most}: {}", large.len(), excerpt(large))
    }
}

impl Producer {
    pub fn new(cluster: &Cluster, layout: &Layout, more: &[(&str, &str)]) -> Result<Producer> {
        let usual = [
            // The same partitions as the Java client.
            ("partitioner", "murmur2_random"),
            ("enable.idempotence", "true"),
            ("delivery.report.only.error", "true"),
            // A batch that stays in the processor's cache is sent faster.
            ("batch.num.messages", "2000"),
            // After librdkafka has bootstrapped anew, a transaction hangs. A restart of the job finds brokers that have moved.
            ("metadata.recovery.strategy", "none"),
        ];
        Ok(Producer {
            inner: cluster.client(&[&usual, more].concat())?,
            cluster: cluster.clone(),
            layout: layout.clone(),
            partitioner: Partitioner::default(),
        })
    }

    pub fn explain(&self, error: KafkaError) -> anyhow::Error {
        self.inner.poll(Duration::from_millis(1));
        let error = self.inner.context().undelivered.lock().take().unwrap_or(error);
        self.cluster.explain(self.inner.context(), error)
    }

    fn check(&self, wait: Duration) -> Result<()> {
        self.inner.poll(wait);
        let undelivered = self.inner.context().undelivered.lock().clone();
        undelivered.map_or(Ok(()), |error| Err(self.explain(error)))
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let (mut frames, mut fields, mut messages) = (frames(bytes).peekable(), Vec::new(), Vec::new());
        while frames.peek().is_some() {
            if self.cluster.setting("partitioner").is_none() {
                self.partitioner.next_batch(&self.inner, &self.cluster.topics[0]);
            }
            for frame in frames.by_ref().take(BATCH) {
                messages.push(self.message(frame, &mut fields)?);
            }
            messages.sort_by_key(|it| it.partition);
            messages.chunk_by_mut(|a, b| a.partition == b.partition).try_for_each(|run| self.send_run(run))?;
            messages.clear();
        }
        self.check(Duration::ZERO)
    }

    /// They are for one partition.
    fn send_run(&self, messages: &mut [Message<'_>]) -> Result<()> {
        let pairs = messages.iter().map(|it| (it.key.as_deref(), it.value));
        // Once the queue is full it takes none of the rest, so the order holds.
        let left = match self.layout.headers.is_empty() {
            true => queue(&self.inner, &self.cluster.topics[0], messages[0].partition, pairs),
            false => (0..messages.len()).collect(),
        };
        left.into_iter().try_for_each(|index| self.send_one(&mut messages[index]))
    }

    fn message<'a>(&self, mut frame: Frame<'a>, fields: &mut Vec<Option<&'a [u8]>>) -> Result<Message<'a>> {
        let Layout { fields: names, key, headers } = &self.layout;
        fields.clear();
        names.iter().try_for_each(|_| frame.field().map(|field| fields.push(field)))?;
        let key = match key[..] {
            [] => None,
            [only] => fields[only].map(plain_text),
            _ => Some(self.composite_key(fields).into()),
        };
        let header = |all: OwnedHeaders, (key, field): &(String, usize)| {
            all.insert(Header { key, value: fields[*field].map(plain_text).as_deref() })
        };
        let headers = (!headers.is_empty()).then(|| headers.iter().fold(OwnedHeaders::new(), header));
        Ok(Message { partition: self.partitioner.choose(key.as_deref()), key, headers, value: frame.0 })
    }

    /// Waits for room in the queue.
    fn send_one(&self, message: &mut Message<'_>) -> Result<()> {
        let mut record =
            BaseRecord::<[u8], [u8]>::to(&self.cluster.topics[0]).payload(message.value).partition(message.partition);
        (record.key, record.headers) = (message.key.as_deref(), message.headers.take());
        while let Err((error, back)) = self.inner.send(record) {
            if error.rdkafka_error_code() != Some(Code::QueueFull) {
                return Err(self.explain(error));
            }
            self.check(Duration::from_millis(1))?;
            record = back;
        }
        Ok(())
    }

    fn composite_key(&self, fields: &[Option<&[u8]>]) -> Vec<u8> {
        let member = |index: &usize| {
            [
                serde_json::Value::from(&*self.layout.fields[*index]).to_string().as_bytes(),
                b":",
                fields[*index].unwrap_or(b"null"),
            ]
            .concat()
        };
        [&b"{"[..], &self.layout.key.iter().map(member).collect::<Vec<_>>().join(&b','), b"}"].concat()
    }

    /// Waits until all is acknowledged. rdkafka's own way of doing so looks only every 100 ms.
    pub fn drain(&self) -> Result<()> {
        while self.inner.in_flight_count() > 0 {
            self.check(Duration::from_millis(1))?;
        }
        self.check(Duration::ZERO)
    }
}
