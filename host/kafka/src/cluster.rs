//! From a URL and its settings to librdkafka's clients.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Error, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use penstock_core::connector::{BadSetting, Pairs, Url};
use penstock_core::recovery::Unreachable;
use penstock_core::text::suggestion;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::ProducerContext;
use rdkafka::{ClientConfig, ClientContext};

/// For one request to the cluster.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// With these in other hands, records could be lost or repeated.
const OURS: [&str; 5] =
    ["auto.offset.reset", "enable.auto.commit", "enable.partition.eof", "group.id", "transactional.id"];
/// These load or run programs.
const NOT_ON_A_SERVER: [&str; 4] =
    ["plugin.library.paths", "sasl.kerberos.kinit.cmd", "ssl.engine.location", "ssl.providers"];

#[derive(Clone)]
pub struct Cluster {
    pub brokers: String,
    pub topics: Vec<String>,
    settings: Pairs,
}

type Trouble = (Option<Code>, String);

/// Keeps what librdkafka reports in passing.
#[derive(Clone, Default)]
pub struct Troubles {
    /// Of connecting.
    pub last: Arc<Mutex<Option<Trouble>>>,
    pub undelivered: Arc<Mutex<Option<KafkaError>>>,
}

pub struct Reading(BaseConsumer<Troubles>);

impl Deref for Reading {
    type Target = BaseConsumer<Troubles>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// rdkafka's own way of closing looks only every 100 ms.
impl Drop for Reading {
    fn drop(&mut self) {
        if self.close_queue().is_ok() {
            while !self.closed() {
                self.poll(Duration::from_millis(1));
            }
        }
    }
}

impl ClientContext for Troubles {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() == Some(Code::PartitionEOF) || matches!(error, KafkaError::PartitionEOF(_)) {
            return;
        }
        let mut last = self.last.lock();
        // That all brokers are down says less than why the last one is.
        if last.is_none() || error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *last = Some((error.rdkafka_error_code(), reason.to_owned()));
        }
    }
}

impl ConsumerContext for Troubles {}

impl ProducerContext for Troubles {
    type DeliveryOpaque = ();

    fn delivery(&self, delivered: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = delivered {
            self.undelivered.lock().get_or_insert_with(|| error.clone());
        }
    }
}

/// Whether a person has to do something about it.
fn is_lasting(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        Authentication
            | SaslAuthenticationFailed
            | SSL
            | TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed
            | MessageSizeTooLarge
            | MessageBatchTooLarge
            | InvalidRecord
            | InvalidTransactionTimeout
    )
}

impl Cluster {
    /// `kafka://HOST:PORT[,HOST:PORT…]/TOPIC[,TOPIC…][?SETTING=VALUE&…]`
    pub fn new(url: &Url, settings: &Pairs) -> Result<Cluster, BadSetting> {
        let rest = url.text.split_once("://").map_or("", |(_, rest)| rest);
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (brokers, topics) = place.split_once('/').unwrap_or((place, ""));
        if brokers.is_empty() || place.contains('@') {
            return Err(BadSetting::new(
                "url",
                "expected `kafka://HOST:PORT/TOPIC`, with any credentials in `settings`",
            ));
        }
        let topics: Vec<_> =
            topics.trim_end_matches('/').split(',').filter(|it| !it.is_empty()).map(str::to_owned).collect();
        if !topics.iter().flat_map(|topic| topic.chars()).all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            return Err(BadSetting::new("url", "a topic's name has only ASCII letters, digits, `.`, `_` and `-`"));
        }
        let given = url::form_urlencoded::parse(query.as_bytes()).into_owned().chain(settings.iter().cloned());
        let settings = given.map(|(name, value)| checked(url, name, value)).collect::<Result<_>>();
        Ok(Cluster { brokers: brokers.to_owned(), topics, settings: settings.map_err(BadSetting::of("settings"))? })
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// The user's settings win over `defaults`.
    pub fn client<T: FromClientConfigAndContext<Troubles>>(&self, defaults: &[(&str, &str)]) -> Result<T> {
        let mut config = ClientConfig::new();
        let own =
            [("bootstrap.servers", &*self.brokers), ("client.id", "penstock"), ("reconnect.backoff.max.ms", "1000")];
        let given = self.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in own.iter().chain(defaults).copied().chain(given) {
            config.set(if name == "compression.codec" { "compression.type" } else { name }, value);
        }
        config.create_with_context(Troubles::default()).map_err(plain)
    }

    pub fn consumer(&self, group: &str) -> Result<Reading> {
        self.client(&[
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "100"),
            ("queued.min.messages", "20000"),
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.error.backoff.ms", "100"),
        ])
        .map(Reading)
    }

    /// Says why a request has failed, which librdkafka may have heard in passing.
    pub fn explain(&self, troubles: &Troubles, error: KafkaError) -> Error {
        let (code, reason) = troubles.last.lock().take().unzip();
        let cause =
            reason.map_or_else(|| plain(error.clone()).to_string(), |it| format!("{} ({it})", plain(error.clone())));
        match error.rdkafka_error_code().into_iter().chain(code.flatten()).any(is_lasting) {
            true => anyhow!("Kafka at {} refuses: {cause}", self.brokers),
            false => Unreachable(format!("cannot reach Kafka at {}: {cause}", self.brokers)).into(),
        }
    }

    /// The topics that there are, each with its number of partitions. Only a consumer with nothing assigned `may_poll`.
    pub fn topics(&self, consumer: &Reading, only: Option<&str>, may_poll: bool) -> Result<Vec<(String, i32)>> {
        const TRIES: u32 = 10;
        let mut tries = 0..TRIES;
        let metadata = loop {
            let error = match consumer
                .fetch_metadata(only, if may_poll { PATIENCE / TRIES * (tries.start / 3 + 1) / 2 } else { PATIENCE })
            {
                Ok(metadata) => break metadata,
                Err(error) => error,
            };
            while may_poll && consumer.poll(Duration::from_millis(1)).is_some() {}
            let is_refused =
                consumer.context().last.lock().as_ref().is_some_and(|(code, _)| code.is_some_and(is_lasting));
            if !may_poll || is_refused || tries.next().is_none() {
                return Err(self.explain(consumer.context(), error));
            }
        };
        let topics = metadata.topics().iter().filter_map(|topic| match topic.error().map(Code::from) {
            None => Some(Ok((topic.name().to_owned(), topic.partitions().len() as i32))),
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => None,
            Some(code) => Some(Err(self.explain(consumer.context(), KafkaError::MetadataFetch(code)))),
        });
        topics.collect()
    }

    /// For a consumer with nothing assigned. Fails if a topic of the URL is not there.
    pub fn own_topics(&self, consumer: &Reading) -> Result<Vec<(String, i32)>> {
        let find = |topic: &String| {
            self.topics(consumer, Some(topic), true)?.pop().with_context(|| {
                let all = self.topics(consumer, None, true).unwrap_or_default();
                let known = all.iter().map(|(name, _)| name.as_str()).filter(|name| !name.starts_with("__"));
                format!("there is no topic `{topic}`; {}", suggestion(topic, known))
            })
        };
        self.topics.iter().map(find).collect()
    }
}

/// rdkafka's own message for a wrong setting would show its value.
pub fn plain(error: KafkaError) -> Error {
    match (&error, error.rdkafka_error_code()) {
        (KafkaError::ClientConfig(_, cause, ..), _) | (KafkaError::ClientCreation(cause), _) => anyhow!(cause.clone()),
        (KafkaError::Transaction(cause), _) => anyhow!(cause.string()),
        (_, Some(code)) => anyhow!(code.to_string()),
        _ => error.into(),
    }
}

fn checked(url: &Url, name: String, mut value: String) -> Result<(String, String)> {
    if OURS.contains(&name.as_str()) {
        bail!("Penstock sets `{name}` itself; see the keys `start`, `group` and `delivery`");
    }
    ensure!(url.fence.is_none() || !NOT_ON_A_SERVER.contains(&name.as_str()), "a job on a server cannot set `{name}`");
    if name.ends_with(".location") && value != "probe" {
        url.admit(&url.path(&value))?;
        value = url.path(&value).display().to_string();
    }
    ClientConfig::new().set(&name, &value).create_native_config().map_err(plain)?;
    Ok((name, value))
}
