//! What can be known of a Kafka source before it is read.

use std::sync::Arc;

use penstock_core::batch::Format;
use penstock_core::connector::{BadSetting, FileFormat, Source, SourceInfo, SourceSpec};
use penstock_formats::parse_instant;
use regex::Regex;

use crate::cluster::Cluster;
use crate::offsets::{Start, Subscription};
use crate::reader::Reader;

fn start(text: Option<&str>) -> Result<Start, BadSetting> {
    Ok(match text.unwrap_or("earliest") {
        "earliest" => Start::Earliest,
        "latest" => Start::Latest,
        "group" => Start::Group,
        time => Start::Time(parse_instant(time).map_err(|_| {
            BadSetting::new(
                "start",
                "`start` must be \"earliest\", \"latest\", \"group\" or a time such as 2024-09-01T10:00:00Z",
            )
        })?),
    })
}

/// It connects only if it `probes`.
pub fn source(spec: SourceSpec, probes: bool) -> Result<SourceInfo, BadSetting> {
    let cluster = Cluster::new(&spec.url, &spec.settings)?;
    let pattern =
        spec.topic_pattern.as_ref().map(|pattern| Regex::new(pattern).and(Regex::new(&format!("^(?:{pattern})$"))));
    let pattern = pattern.transpose().map_err(|error| BadSetting::new("topic_pattern", error))?;
    if cluster.topics.is_empty() == pattern.is_none() {
        return Err(BadSetting::new(
            "url",
            "expected either topics, as in `kafka://HOST:PORT/TOPIC`, or a `topic_pattern`",
        ));
    }
    let file_format = spec.format.unwrap_or(if spec.columns.is_some() { FileFormat::Csv } else { FileFormat::Json });
    let format = match file_format {
        FileFormat::Json => Some(Format::Json),
        FileFormat::Text if spec.metadata.is_some() => Some(Format::Json),
        FileFormat::Text => Some(Format::Text),
        _ if spec.columns.is_none() => {
            return Err(BadSetting::new("format", "a topic has no header, so it needs `columns`"));
        }
        _ if spec.metadata.is_some() => return Err(BadSetting::new("metadata", "`metadata` is for JSON and text")),
        _ => None,
    };
    if spec.is_debezium && file_format != FileFormat::Json {
        return Err(BadSetting::new("envelope", "Debezium's envelope is JSON"));
    }
    let group = spec.group.clone().unwrap_or_else(|| format!("penstock.{}.{}", spec.job, spec.name));
    let subscription = Arc::new(Subscription { cluster, pattern, start: start(spec.start.as_deref())?, group });
    if probes {
        let probe = subscription.cluster.consumer(&subscription.group).and_then(|it| subscription.first_look(&it));
        probe.map_err(BadSetting::of("url"))?;
    }
    let (follows, has_changes) = (spec.follow.unwrap_or(true), spec.is_debezium);
    let (columns, known) = (spec.columns.clone().filter(|_| format.is_none()), format.clone());
    let open =
        move |start| Ok(Box::new(Reader::open(subscription.clone(), &spec, known.clone(), start)?) as Box<dyn Source>);
    let file_format = if format == Some(Format::Json) { FileFormat::Json } else { file_format };
    Ok(SourceInfo { format, file_format, columns, has_changes, ..SourceInfo::new(follows, Arc::new(open)) })
}
