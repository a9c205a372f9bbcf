//! `/metrics`, in Prometheus's text format.

use std::collections::BTreeMap;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use penstock_core::time::now;
use penstock_protocol::Kind;
use penstock_protocol::stats::{LookupStats, OperatorStats, Stats};
use penstock_protocol::views::{Job, State};
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{TEXT_FORMAT, TextEncoder};

use crate::problem::Answer;
use crate::routes::Shared;

type Labels<'a> = [(&'static str, &'a str)];

#[derive(Default)]
struct Families(BTreeMap<&'static str, MetricFamily>);

impl Families {
    fn push(&mut self, name: &'static str, help: &str, kind: MetricType, labels: &Labels<'_>, mut metric: Metric) {
        let label = |(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).to_owned());
            pair.set_value((*value).to_owned());
            pair
        };
        metric.set_label(labels.iter().map(label).collect());
        let family = self.0.entry(name).or_default();
        family.set_name(format!("penstock_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        family.mut_metric().push(metric);
    }

    /// A name that ends in `_total` is a counter's.
    fn add(&mut self, name: &'static str, help: &str, labels: &Labels<'_>, value: impl Into<Option<f64>>) {
        let (Some(value), mut metric) = (value.into(), Metric::default()) else { return };
        let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
        counter.set_value(value);
        gauge.set_value(value);
        metric.set_counter(counter);
        metric.set_gauge(gauge);
        self.push(
            name,
            help,
            if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE },
            labels,
            metric,
        );
    }

    fn job(&mut self, job: &Job) {
        let own = [("job_name", job.name.as_str())];
        self.add("job_up", "Whether the job is running", &own, f64::from(job.state == State::Running));
        self.add("job_state", "1 for the job's state", &[own[0], ("state", &job.state.to_string())], 1.0);
        self.add("job_revision", "The job's revision", &own, job.revision as f64);
        self.add("job_memory_bytes", "The resident memory of its process", &own, job.memory_bytes.map(|it| it as f64));
        let Some(Stats { sources, operators, sinks, checkpoints, recent_checkpoints, .. }) = &job.stats else { return };
        let last = recent_checkpoints.first();
        self.add("checkpoints_total", "Checkpoints written", &own, *checkpoints as f64);
        self.add("checkpoint_bytes", "The size of the latest checkpoint", &own, last.map(|it| it.bytes as f64));
        self.add("checkpoint_seconds", "The time that it took", &own, last.and_then(|it| it.seconds));
        for source in sources {
            let labels = &[own[0], ("source", &source.name)];
            self.add("source_records_total", "Records read", labels, source.records as f64);
            self.add("source_dead_letters_total", "Records that could not be read", labels, source.dead_letters as f64);
            self.add(
                "source_lag",
                "What is known to be unread: messages for Kafka, and otherwise bytes",
                labels,
                source.lag.map(|it| it as f64),
            );
            let help = "Time with records to give, and no room for them";
            self.add("source_back_pressure_seconds_total", help, labels, source.back_pressure_seconds);
        }
        operators.iter().for_each(|operator| self.operator([own[0], ("operator", &operator.name)], operator));
        for sink in sinks {
            let labels = &[own[0], ("sink", &sink.name)];
            self.add("sink_records_total", "Records written", labels, sink.records as f64);
            self.add("sink_busy_seconds_total", "Time spent writing", labels, sink.busy_seconds);
        }
    }

    fn operator(&mut self, own @ [job, name]: [(&'static str, &str); 2], it: &OperatorStats) {
        let watermark = it.watermark.map(|time| time as f64 / 1000.0);
        self.add("watermark_seconds", "The watermark, since the epoch", &own, watermark);
        let lag = watermark.map(|watermark| now() as f64 / 1000.0 - watermark);
        self.add("watermark_lag_seconds", "How far it is behind the clock", &own, lag);
        self.add("operator_gated", "Whether data waits for its broadcast input", &own, f64::from(it.is_gated));
        self.add("operator_late_total", "Late records", &own, it.late as f64);
        self.add("operator_dead_letters_total", "Records that failed", &own, it.dead_letters as f64);
        self.add("key_groups_moved_total", "Key groups moved for balance", &own, it.key_groups_moved as f64);
        self.add("keys_spilled_total", "Times that a key's state went to disk", &own, it.keys_spilled as f64);
        for (output, count) in &it.emitted {
            self.add("operator_emitted_total", "Records emitted", &[job, name, ("output", output)], *count as f64);
        }
        for (counter, count) in &it.counters {
            self.add(
                "guest_counter_total",
                "A function's own counter",
                &[job, name, ("counter", counter)],
                *count as f64,
            );
        }
        for (index, subtask) in it.subtasks.iter().enumerate() {
            let index = index.to_string();
            let labels = &[job, name, ("subtask", &index)];
            self.add("subtask_records_total", "Records received", labels, subtask.records as f64);
            self.add("subtask_busy_seconds_total", "Time spent on them", labels, subtask.busy_seconds);
            self.add("wasm_seconds_total", "Time spent in the function", labels, subtask.wasm_seconds);
            self.add("state_keys", "Keys in memory", labels, subtask.keys as f64);
            self.add("state_bytes", "Keyed state in memory", labels, subtask.state_bytes as f64);
            if let Some(hot) = &subtask.hot_key {
                let help = "The share of the records that a key has, if it is too large to balance";
                self.add("hot_key_share", help, &[job, name, labels[2], ("key", &hot.key)], hot.share);
            }
        }
        it.lookups.iter().for_each(|lookups| self.lookups(&own, lookups));
    }

    fn lookups(&mut self, labels: &Labels<'_>, it: &LookupStats) {
        self.add("lookups_pending", "Records that wait for a lookup", labels, it.pending as f64);
        self.add("lookups_timed_out_total", "Lookups that timed out", labels, it.timed_out as f64);
        self.add("lookups_failed_total", "Lookups that failed", labels, it.failed as f64);
        self.add("lookups_cached_total", "Lookups answered from the cache", labels, it.cached as f64);
        let buckets = it.latency.iter().map(|within| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(within.seconds);
            bucket.set_cumulative_count(within.requests);
            bucket
        });
        let (mut histogram, mut metric) = (Histogram::default(), Metric::default());
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(it.requests);
        histogram.set_sample_sum(it.seconds);
        metric.set_histogram(histogram);
        self.push("lookup_latency_seconds", "From a request to its outcome", MetricType::HISTOGRAM, labels, metric);
    }
}

/// Gives the metrics of all jobs. Counters begin again with a job's process.
#[utoipa::path(get, path = "/metrics", responses((status = OK, description = "Prometheus text", body = String, content_type = "text/plain")))]
pub async fn metrics(server: Shared) -> Answer<impl IntoResponse> {
    let (jobs, mut families) = (server.views().await, Families::default());
    families.add("jobs", "The server's jobs", &[], jobs.len() as f64);
    jobs.iter().for_each(|job| families.job(job));
    let text = TextEncoder::new().encode_to_string(&families.0.into_values().collect::<Vec<_>>());
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text.map_err(|error| Kind::Failed.because(error))?))
}
