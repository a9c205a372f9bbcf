//! One subtask's requests to an outside system: capacity, time-out, retries and cache.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::fast::RandomState;
use lru::LruCache;
use parking_lot::Mutex;
use penstock_core::connector::Lookup;
use penstock_core::function::{Level, Role};
use penstock_core::metrics::OperatorMetrics;
use penstock_core::plan::LookupPolicy;
use penstock_core::recovery::Unreachable;
use penstock_operators::{Answer, JobContext, OnAnswer, Requests, RowReader, Surroundings};
use penstock_row::Type;
use tokio::runtime::{Builder, Runtime};
use tokio::time::error::Elapsed;

/// Between tries to reach a system that is away.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Lookups have threads of their own, so that reading a large table cannot time them out. With one for each core, they
/// would mostly wake each other.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let mut builder = Builder::new_multi_thread();
    builder.thread_name("lookup").worker_threads(threads).max_blocking_threads(4).enable_all();
    builder.build().expect("the system allows a few more threads")
});

struct Pooled(Arc<Pool>);

struct Pool {
    job: Arc<Surroundings>,
    on_answer: OnAnswer,
    operator: usize,
    lookup: Arc<dyn Lookup>,
    policy: LookupPolicy,
    query_type: Type,
    row_type: Type,
    queues: Mutex<Queues>,
    name: String,
    /// Whether the user has been told that its system is away.
    is_out: AtomicBool,
    is_abandoned: AtomicBool,
}

/// By query: its answer, and when that came.
type Cache = LruCache<Box<[u8]>, (Answer, Instant), RandomState>;

struct Queues {
    waiting: VecDeque<(u64, Bytes)>,
    /// Each task has one request in flight.
    tasks: usize,
    answers: Vec<(u64, Answer)>,
    cache: Option<Cache>,
}

pub fn open(job: &JobContext, operator: usize) -> Box<dyn Requests> {
    let node = &job.plan.operators[operator];
    let (Role::Lookup { query, row }, Some(lookup)) = (&node.function.role, &node.lookup) else {
        unreachable!("only a lookup makes requests")
    };
    let entries = lookup.policy.cache.and_then(|cache| NonZeroUsize::new(cache.entries));
    let cache = entries.map(|entries| LruCache::with_hasher(entries, RandomState::default()));
    Box::new(Pooled(Arc::new(Pool {
        job: job.surroundings.clone(),
        on_answer: job.on_answer.clone(),
        operator,
        lookup: lookup.lookup.clone(),
        policy: lookup.policy,
        query_type: query.clone(),
        row_type: row.clone(),
        queues: Mutex::new(Queues { waiting: VecDeque::new(), tasks: 0, answers: Vec::new(), cache }),
        name: node.name.clone(),
        is_out: false.into(),
        is_abandoned: false.into(),
    })))
}

impl Requests for Pooled {
    fn ask(&self, id: u64, query: Bytes) {
        let mut queues = self.0.queues.lock();
        queues.waiting.push_back((id, query));
        if queues.tasks < self.0.policy.capacity {
            queues.tasks += 1;
            RUNTIME.spawn(self.0.clone().serve());
        }
    }

    fn take_answers(&self) -> Vec<(u64, Answer)> {
        std::mem::take(&mut self.0.queues.lock().answers)
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        self.0.is_abandoned.store(true, Relaxed);
        self.0.queues.lock().waiting.clear();
    }
}

impl Pool {
    fn metrics(&self) -> &OperatorMetrics {
        &self.job.metrics.operators[self.operator]
    }

    async fn serve(self: Arc<Pool>) {
        let mut rows = RowReader::new(&self.row_type);
        while let Some((id, query)) = self.next_request() {
            let answer = match self.cached(&query) {
                Some(answer) => answer,
                None => self.fetch(&query, &mut rows).await,
            };
            let mut queues = self.queues.lock();
            queues.answers.push((id, answer));
            if queues.answers.len() == 1 {
                (self.on_answer)();
            }
        }
    }

    fn next_request(&self) -> Option<(u64, Bytes)> {
        let mut queues = self.queues.lock();
        let request = queues.waiting.pop_front();
        queues.tasks -= usize::from(request.is_none());
        request
    }

    fn cached(&self, query: &[u8]) -> Option<Answer> {
        let (ttl, mut queues) = (self.policy.cache?.ttl, self.queues.lock());
        let (answer, _) = queues.cache.as_mut()?.get(query).filter(|(_, made)| made.elapsed() < ttl)?;
        self.metrics().lookups_cached.add(1);
        Some(answer.clone())
    }

    async fn fetch(&self, query: &[u8], rows: &mut RowReader) -> Answer {
        let (asked, outcome) = (Instant::now(), self.outlast_outage(query).await);
        self.metrics().lookup_latency.add(asked.elapsed());
        let Ok(lines) = outcome else {
            self.metrics().lookups_timed_out.add(1);
            return Answer::TIMED_OUT;
        };
        let lines = lines.map_err(|error| format!("{error:#}"));
        match lines.and_then(|lines| rows.answer(&lines)) {
            Ok(answer) => {
                let is_final = !self.policy.retry_on_empty || answer != Answer::NO_ROWS;
                if let Some(cache) = self.queues.lock().cache.as_mut().filter(|_| is_final) {
                    cache.put(query.into(), (answer.clone(), Instant::now()));
                }
                answer
            }
            Err(message) => {
                self.metrics().lookups_failed.add(1);
                Answer::failed(&message)
            }
        }
    }

    /// A database that restarts must not turn into failed or timed-out records.
    async fn outlast_outage(&self, query: &[u8]) -> Result<anyhow::Result<Vec<u8>>, Elapsed> {
        let (since, mut delay) = (Instant::now(), self.policy.retry_delay.min(LONGEST_PAUSE));
        loop {
            let is_patient = since.elapsed() < self.policy.max_outage && !self.is_abandoned.load(Relaxed);
            match tokio::time::timeout(self.policy.timeout, self.attempts(query, is_patient)).await? {
                Err(error) if is_patient && error.is::<Unreachable>() => {
                    if !self.is_out.swap(true, Relaxed) {
                        (self.job.log)(Level::Warn, &format!("`{}` is waiting for its lookup: {error:#}", self.name));
                    }
                    tokio::time::sleep(delay).await;
                    delay = (delay * 2).min(LONGEST_PAUSE);
                }
                outcome => return Ok(outcome.inspect(|_| self.is_out.store(false, Relaxed))),
            }
        }
    }

    async fn attempts(&self, query: &[u8], is_patient: bool) -> anyhow::Result<Vec<u8>> {
        let mut delay = self.policy.retry_delay;
        for _ in 0..self.policy.retries {
            match self.lookup.ask(&self.query_type, query).await {
                Ok(lines) if !(lines.is_empty() && self.policy.retry_on_empty) => return Ok(lines),
                Err(error) if is_patient && error.is::<Unreachable>() => return Err(error),
                _ => tokio::time::sleep(delay).await,
            }
            delay = delay.saturating_mul(2).min(self.policy.max_retry_delay);
        }
        self.lookup.ask(&self.query_type, query).await
    }
}
