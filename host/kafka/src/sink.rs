//! The sink: exactly once through transactions, or at least once and without waiting for a checkpoint.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use penstock_core::connector::{
    BadSetting, Check, Destination, Framing, Outbox, Sink, SinkInfo, SinkSpec, SinkStart, Staged,
};
use rdkafka::Offset;
use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::producer::Producer as _;

use crate::cluster::{Cluster, PATIENCE};
use crate::offsets::{Name, list, numbers};
use crate::producer::{Layout, Producer, check_sizes};

const TRANSACTION_PATIENCE: Duration = Duration::from_secs(30);

/// It connects only if it `probes`.
pub fn sink(spec: SinkSpec, probes: bool) -> Result<SinkInfo, BadSetting> {
    let cluster = Cluster::new(&spec.url, &spec.settings)?;
    if cluster.topics.len() != 1 {
        return Err(BadSetting::new("url", "expected one topic, as in `kafka://HOST:PORT/TOPIC`"));
    }
    if probes {
        cluster
            .consumer("penstock")
            .and_then(|consumer| cluster.own_topics(&consumer))
            .map_err(BadSetting::of("url"))?;
    }
    let mut fields: Vec<String> = Vec::new();
    let mut index_of = |name: &String| {
        fields.iter().position(|known| known == name).unwrap_or_else(|| {
            fields.push(name.clone());
            fields.len() - 1
        })
    };
    let key = spec.key.iter().map(&mut index_of).collect();
    let headers = spec.headers.iter().map(|(header, field)| (header.clone(), index_of(field))).collect();
    let (framing, layout) = (Framing { fields: fields.clone(), has_text: true }, Layout { fields, key, headers });
    let open = move |start: SinkStart| -> Result<Box<dyn Sink>> {
        let check = Box::new(check_sizes(&cluster));
        let outbox =
            || Outbox::open(Topic { cluster: cluster.clone(), layout: layout.clone(), claimed: None }, &start, check);
        if !spec.at_least_once {
            return Ok(Box::new(outbox()?));
        }
        // The sink may have been exactly-once before, and still owe output.
        start.note.as_ref().map(|_| outbox()).transpose()?;
        let producer = Producer::new(&cluster, &layout, &[("linger.ms", "1"), ("message.timeout.ms", "30000")])?;
        find_topic(&producer, &cluster)?;
        Ok(Box::new(AtOnce(producer, Box::new(check_sizes(&cluster)))))
    };
    let format = spec.format.unwrap_or(spec.input_format);
    Ok(SinkInfo { format, path: None, framing: Some(framing), open: Arc::new(open) })
}

/// A producer that asks for a topic has it made, where the cluster allows that.
fn find_topic(producer: &Producer, cluster: &Cluster) -> Result<()> {
    let consumer = cluster.consumer("penstock")?;
    if cluster.topics(&consumer, Some(&cluster.topics[0]), true)?.is_empty() {
        let is_there = || {
            let metadata = producer.inner.client().fetch_metadata(Some(&cluster.topics[0]), PATIENCE);
            metadata.is_ok_and(|it| it.topics().iter().any(|topic| topic.error().is_none()))
        };
        _ = (0..30).find(|_| {
            std::thread::sleep(Duration::from_millis(100));
            is_there()
        });
        cluster.own_topics(&consumer)?;
    }
    Ok(())
}

struct AtOnce(Producer, Check);

impl Sink for AtOnce {
    fn write(&mut self, frames: &[u8]) -> Result<()> {
        (self.1)(frames).and_then(|()| self.0.send(frames))
    }

    fn stage(&mut self) -> Result<Option<Box<dyn Staged>>> {
        self.0.drain().map(|()| None)
    }
}

/// Its marker is the offset of a group that has no members, since a transaction can commit that.
struct Topic {
    cluster: Cluster,
    layout: Layout,
    claimed: Option<(Producer, ConsumerGroupMetadata)>,
}

impl Topic {
    fn marked_partition(&self) -> Name {
        (self.cluster.topics[0].as_str().into(), 0)
    }
}

impl Destination for Topic {
    fn name(&self) -> String {
        format!("the topic `{}`", self.cluster.topics[0])
    }

    fn layout(&self) -> String {
        self.layout.fields.join(",")
    }

    fn claim(&mut self, lineage: u64) -> Result<Option<u64>> {
        let id = format!("penstock-sink-{lineage:016x}");
        let own = [("transactional.id", &*id), ("retry.backoff.ms", "10"), ("linger.ms", "5")];
        let producer = Producer::new(&self.cluster, &self.layout, &own)?;
        find_topic(&producer, &self.cluster)?;
        // This ends any transaction of the last writer, so it must come before the marker is read.
        producer.inner.init_transactions(TRANSACTION_PATIENCE).map_err(|error| producer.explain(error))?;
        let consumer = self.cluster.consumer(&id)?;
        let marker =
            consumer.committed_offsets(list([(&self.marked_partition(), Offset::Invalid)])?, TRANSACTION_PATIENCE);
        let marker = marker.and_then(|it| it.elements()[0].error().map(|()| numbers(&it)[0]));
        let marker = marker.map_err(|error| self.cluster.explain(consumer.context(), error))?;
        self.claimed = Some((producer, consumer.group_metadata().context("it has no group")?));
        Ok(marker.map(i64::cast_unsigned))
    }

    fn deliver(&mut self, frames: &[u8], _: Option<u64>, end: u64) -> Result<()> {
        let marker = list([(&self.marked_partition(), Offset::Offset(end.cast_signed()))])?;
        let (producer, group) = self.claimed.as_mut().context("the topic has not been claimed")?;
        producer.inner.begin_transaction().map_err(|error| producer.explain(error))?;
        producer.send(frames)?;
        let (inner, failed) = (&producer.inner, |error| producer.explain(error));
        inner.send_offsets_to_transaction(&marker, group, TRANSACTION_PATIENCE).map_err(failed)?;
        producer.drain()?;
        inner.commit_transaction(TRANSACTION_PATIENCE).map_err(failed)
    }
}
