//! The server's end of an `http:` source. Lines stay in the catalog until a checkpoint holds them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use memchr::memchr_iter;
use parking_lot::Mutex;
use penstock_core::batch::{Encoding, Format};
use penstock_core::function::is_json;
use penstock_core::text::excerpt;
use penstock_formats::{BadValue, Decoder, split_records, utf8};
use penstock_protocol::messages::{Expected, ToProcess};
use penstock_protocol::views::{Accepted, State};
use penstock_protocol::{Fault, Kind, Outcome};
use penstock_sql::catalog::{Batch, Receipt};
use tokio::sync::{oneshot, watch};

use crate::job::Job;
use crate::names::{not_found, sha256};
use crate::process::Process;
use crate::tasks::detached;

/// With more than this unread, or more than that stored, a source takes no more.
const MOST_UNREAD: u64 = 32 << 20;
const MOST_STORED: u64 = 1 << 30;
const FETCH_BYTES: u64 = 1 << 20;
/// For the job to read what has been accepted, before a swap, a stop or a look at its state.
const CATCH_UP: Duration = Duration::from_secs(2);

pub(crate) struct Inlet {
    backlog: watch::Sender<Backlog>,
    /// Those who come while one writes share the next write.
    waiting: Mutex<Vec<Posted>>,
    writing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Backlog {
    /// For each batch: the line after it, and the bytes of all up to its end.
    batches: VecDeque<(u64, u64)>,
    trimmed_bytes: u64,
    next_line: u64,
    /// The job has the lines before this.
    fetched: u64,
}

struct Posted {
    lines: Vec<u8>,
    key: Option<(String, String)>,
    receipt: oneshot::Sender<Outcome<Receipt>>,
}

impl Backlog {
    /// Of the batches that lie wholly before a line.
    fn bytes_before(&self, line: u64) -> u64 {
        let count = self.batches.partition_point(|(next, _)| *next <= line);
        count.checked_sub(1).map_or(self.trimmed_bytes, |last| self.batches[last].1)
    }

    fn bytes_from(&self, line: u64) -> u64 {
        self.bytes_before(u64::MAX) - self.bytes_before(line)
    }

    fn push(&mut self, next_line: u64, bytes: u64) {
        self.batches.push_back((next_line, self.bytes_before(u64::MAX) + bytes));
        self.next_line = next_line;
    }
}

impl Inlet {
    pub fn unread(&self) -> u64 {
        let backlog = self.backlog.borrow();
        backlog.bytes_from(backlog.fetched)
    }
}

fn count_lines(lines: &[u8]) -> u64 {
    memchr_iter(b'\n', lines).count() as u64
}

/// Returns the number of records. A line that would stop the job is refused while its sender can still hear why.
fn check(lines: &[u8], expected: &Expected) -> Outcome<u64> {
    let records = split_records(lines, &Format::Json);
    let encoding = Encoding { format: Format::Json, time_format: expected.time_format.clone() };
    let mut decoders: Vec<_> = expected.types.iter().flat_map(|ty| Decoder::new(&encoding, ty)).collect();
    let mut row = Vec::new();
    let mut read = |line: &[u8]| {
        row.clear();
        utf8(line)?;
        decoders.iter_mut().try_for_each(|decoder| decoder.decode(line, &mut row))?;
        if decoders.is_empty() && !is_json(line) { Err(BadValue::new("it is not JSON")) } else { Ok(()) }
    };
    for record in records.iter().filter(|_| !expected.takes_anything) {
        let (line, number) = (record.span.of(lines), record.line + 1);
        let refuse =
            |cause| format!("line {number}: {cause}; none of the lines was taken\n  record: {}", excerpt(line));
        read(line).map_err(|cause| Kind::Invalid.because(refuse(cause)))?;
    }
    Ok(records.len() as u64)
}

impl Job {
    async fn inlet(&self, source: &str) -> Result<Arc<Inlet>> {
        let mut inlets = self.inlets.lock().await;
        if !inlets.contains_key(source) {
            let ((batches, next_line), mut backlog) =
                (self.catalog.backlog(&self.id, source).await?, Backlog::default());
            batches.into_iter().for_each(|(next_line, bytes)| backlog.push(next_line, bytes));
            let backlog = watch::Sender::new(Backlog { next_line, ..backlog });
            inlets.insert(
                source.to_owned(),
                Arc::new(Inlet { backlog, waiting: Mutex::default(), writing: Default::default() }),
            );
        }
        Ok(inlets[source].clone())
    }

    /// Returns once the lines are durable.
    pub async fn ingest(self: &Arc<Job>, source: String, body: &[u8], key: Option<String>) -> Outcome<Accepted> {
        let revision = self.revision()?;
        let Some(expected) = revision.planned.ingest.get(&source) else {
            return Err(not_found("`http:` source", &source, revision.planned.ingest.keys().map(String::as_str)));
        };
        let mut lines = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).to_vec();
        lines.extend(lines.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
        let (key, inlet) = (key.map(|key| (key, sha256(&lines))), self.inlet(&source).await?);
        let known = match &key {
            // One whose answer was lost may not be in the backlog yet, and then goes the long way.
            Some((key, digest)) => (self.catalog.receipt(&self.id, &source, key).await?)
                .filter(|(_, line)| *line < inlet.backlog.borrow().next_line)
                .map(|(known, line)| if known == *digest { Receipt::Repeated(line) } else { Receipt::Mismatch }),
            None => None,
        };
        let (records, receipt) = match known {
            Some(receipt) => (split_records(&lines, &Format::Json).len() as u64, receipt),
            None => {
                self.check_room(&inlet)?;
                let is_large = lines.len() > 64 << 10;
                let checked = || check(&lines, expected);
                let records = if is_large { tokio::task::block_in_place(checked) } else { checked() }?;
                let job = self.clone();
                (records, detached(async move { job.append(&source, &inlet, lines, key).await }).await?)
            }
        };
        match receipt {
            Receipt::New(first_line) => Ok(Accepted { records, first_line, duplicate: false }),
            Receipt::Repeated(first_line) => Ok(Accepted { records, first_line, duplicate: true }),
            Receipt::Mismatch => Err(Kind::Invalid.because("this `Idempotency-Key` has come before with other lines")),
        }
    }

    fn check_room(&self, inlet: &Inlet) -> Outcome<()> {
        let state = self.shown.lock().standing.state;
        if matches!(state, State::Stopped | State::Finished | State::Failed) {
            return Err(
                Kind::Conflict.because(format!("`{}` has {state}, and takes no lines until it is resumed", self.name))
            );
        }
        let waiting: usize = inlet.waiting.lock().iter().map(|posted| posted.lines.len()).sum();
        if inlet.unread() + waiting as u64 > MOST_UNREAD || inlet.backlog.borrow().bytes_from(0) > MOST_STORED {
            return Err(
                Kind::Busy.because(format!("`{}` has yet to deal with the lines that it has been sent", self.name))
            );
        }
        Ok(())
    }

    async fn append(
        &self,
        source: &str,
        inlet: &Inlet,
        lines: Vec<u8>,
        key: Option<(String, String)>,
    ) -> Outcome<Receipt> {
        let (receipt, answer) = oneshot::channel();
        inlet.waiting.lock().push(Posted { lines, key, receipt });
        let writing = inlet.writing.lock().await;
        let (all, known) = (std::mem::take(&mut *inlet.waiting.lock()), inlet.backlog.borrow().next_line);
        let batches = all.iter().map(|Posted { lines, key, .. }| Batch {
            lines,
            count: count_lines(lines),
            key: key.as_ref().map(|(key, digest)| (&**key, &**digest)),
        });
        let batches: Vec<_> = batches.collect();
        let stored =
            if all.is_empty() { Ok((vec![], known)) } else { self.catalog.append(&self.id, source, &batches).await };
        if let Some((receipts, next_line)) = stored.as_ref().ok().filter(|(_, next_line)| *next_line > known) {
            let new = batches.iter().zip(receipts).filter(|(_, receipt)| matches!(receipt, Receipt::New(_)));
            let bytes = new.map(|(it, _)| it.lines.len() as u64).sum::<u64>().max(1);
            inlet.backlog.send_modify(|backlog| backlog.push(*next_line, bytes));
        }
        drop(writing);
        match stored.map_err(|error| Fault::from(error.context("cannot store the lines"))) {
            Ok((receipts, _)) => {
                all.into_iter().zip(receipts).for_each(|(posted, receipt)| _ = posted.receipt.send(Ok(receipt)))
            }
            Err(fault) => all.into_iter().for_each(|posted| _ = posted.receipt.send(Err(fault.clone()))),
        }
        answer.await.map_err(|error| Kind::Failed.because(error))?
    }

    /// Answers a `Fetch`.
    pub(crate) async fn feed(self: Arc<Job>, process: Arc<Process>, source: String, line: u64, waits: bool) {
        let fetch = async {
            let inlet = self.inlet(&source).await?;
            inlet.backlog.send_modify(|backlog| backlog.fetched = line);
            let until = {
                let mut changes = inlet.backlog.subscribe();
                let backlog = changes.wait_for(|backlog| !waits || backlog.bytes_from(line) > 0).await?;
                let most = backlog.bytes_before(line) + FETCH_BYTES;
                backlog
                    .batches
                    .get(backlog.batches.partition_point(|it| it.1 < most))
                    .map_or(backlog.next_line, |it| it.0)
            };
            if until <= line { Ok((line, vec![])) } else { self.catalog.lines(&self.id, &source, line, until).await }
        };
        let fetched: Result<_> = tokio::select! { fetched = fetch => fetched, _ = process.ended() => return };
        match fetched {
            Ok((first_line, lines)) => {
                process.mouth.say_with(&ToProcess::Lines { source, asked_for: line, first_line }, &lines)
            }
            Err(error) => {
                self.tell_of_failure(&format!("cannot read the lines of `{source}`: {error:#}"));
                process.kill().await;
            }
        }
    }

    /// If it fails, the next does its work.
    pub(crate) async fn trim(self: Arc<Job>, source: String, line: u64) -> Result<()> {
        self.catalog.trim(&self.id, &source, line).await?;
        self.inlet(&source).await?.backlog.send_modify(|backlog| {
            backlog.trimmed_bytes = backlog.bytes_before(line);
            backlog.batches.drain(..backlog.batches.partition_point(|(next, _)| *next <= line));
        });
        Ok(())
    }

    pub(crate) async fn has_unread_lines(&self) -> Result<bool> {
        let Ok(revision) = self.revision() else { return Ok(false) };
        for source in revision.planned.ingest.keys() {
            let inlet = self.inlet(source).await?;
            // What a job had fetched when it failed is in no checkpoint.
            let has_failed = self.shown.lock().standing.state == State::Failed;
            if inlet.unread() > 0 || (has_failed && inlet.backlog.borrow().bytes_from(0) > 0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Lets a running job read the lines that have been acknowledged, unless it is far behind.
    pub(crate) async fn catch_up(&self) {
        let (Some(process), Ok(revision)) = (self.running_process(), self.revision()) else { return };
        let all_read = async {
            for source in revision.planned.ingest.keys() {
                let Ok(inlet) = self.inlet(source).await else { return };
                let (accepted, mut changes) = (inlet.backlog.borrow().next_line, inlet.backlog.subscribe());
                _ = changes.wait_for(|backlog| backlog.fetched >= accepted).await;
            }
        };
        tokio::select! { () = all_read => {}, _ = process.ended() => {}, () = tokio::time::sleep(CATCH_UP) => {} }
    }
}
