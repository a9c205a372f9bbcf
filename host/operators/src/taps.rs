//! Samples of a job's streams, for whoever watches. They are few, so that watching does not slow the job.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use penstock_core::batch::{Batch, Encoding};
use penstock_core::plan::{Plan, Producer};
use penstock_formats::{Decoder, show};
use penstock_row::{Reader, Type};
use serde_json::Value;

/// For each stream. A second's worth may come at once.
const RECORDS_PER_SECOND: f64 = 200.0;
const LARGEST_RECORD: usize = 16 << 10;

/// Gets the name of a stream and a record. It must not block.
pub type Hear = Box<dyn Fn(&str, Value) + Send>;

#[derive(Default)]
pub struct Taps(Mutex<Option<Watched>>);

struct Watched {
    /// By stream: how many records it may give, and since when.
    allowances: HashMap<String, (f64, Instant)>,
    hear: Hear,
}

/// A record that is not JSON, or is very long, is shown as text.
pub(crate) fn as_json(record: &[u8], encoding: &Encoding) -> Value {
    let decode = || {
        let mut row = Vec::new();
        Decoder::new(encoding, &Type::Json).ok()?.decode(record, &mut row).ok()?;
        serde_json::from_slice(Reader(&row).blob().ok()?).ok()
    };
    (record.len() <= LARGEST_RECORD).then(decode).flatten().unwrap_or_else(|| show(record, encoding).into())
}

impl Taps {
    /// Replaces what is watched.
    pub fn watch(&self, streams: Vec<String>, hear: Hear) {
        let allowances = streams.into_iter().map(|stream| (stream, (RECORDS_PER_SECOND, Instant::now())));
        *self.0.lock() =
            Some(Watched { allowances: allowances.collect(), hear }).filter(|it| !it.allowances.is_empty());
    }

    pub fn watched(&self) -> BTreeSet<String> {
        self.0.lock().iter().flat_map(|watched| watched.allowances.keys().cloned()).collect()
    }

    /// For a sample that another process of the job has taken.
    pub fn pass_on(&self, stream: &str, record: Value) {
        self.sample(|| stream.to_owned(), std::iter::once(record), |record| record);
    }

    pub fn offer(&self, plan: &Plan, from: Producer, batches: &[Arc<Batch>]) {
        let records = batches.iter().flat_map(|batch| batch.records.iter().map(|meta| (meta, &batch.payload)));
        if !batches.is_empty() {
            self.sample(
                || plan.stream_name(from),
                records,
                |(meta, it)| as_json(meta.span.of(&it.bytes), &it.encoding),
            );
        }
    }

    fn sample<T>(&self, stream: impl FnOnce() -> String, records: impl Iterator<Item = T>, show: impl Fn(T) -> Value) {
        let Some(Watched { allowances, hear }) = &mut *self.0.lock() else { return };
        let stream = stream();
        let Some((allowance, since)) = allowances.get_mut(&stream) else { return };
        let earned = std::mem::replace(since, Instant::now()).elapsed().as_secs_f64() * RECORDS_PER_SECOND;
        *allowance = (*allowance + earned).min(RECORDS_PER_SECOND);
        for record in records.take(*allowance as usize) {
            *allowance -= 1.0;
            hear(&stream, show(record));
        }
    }
}
