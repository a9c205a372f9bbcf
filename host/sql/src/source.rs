//! Reads a table or query once and, when following, sends what changes between polls.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use foldhash::HashMap;
use futures_util::TryStreamExt;
use penstock_core::batch::{Change, Encoding, Format};
use penstock_core::connector::{BadSetting, Chunk, FileFormat, Source, SourceEvent, SourceInfo, SourceSpec};
use penstock_core::text::{find_column, suggestion};
use sqlx::{AssertSqlSafe, Row, SqlSafeStr, SqlStr, SqliteConnection};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::database::{Database, plain, shape};
use crate::values::write_line;

const POLL_EVERY: Duration = Duration::from_secs(1);
const LOCK_WAIT: Duration = Duration::from_secs(60);
const SNAPSHOT_CHUNK_BYTES: usize = 64 << 10;
/// The changes that one poll finds arrive together, up to this size.
const CHANGES_CHUNK_BYTES: usize = 16 << 20;

#[derive(Clone)]
struct Table {
    database: Database,
    query: SqlStr,
    key_columns: Vec<usize>,
    poll_every: Option<Duration>,
    place: Arc<str>,
    encoding: Arc<Encoding>,
}

pub fn source(spec: SourceSpec, runtime: &Handle) -> Result<SourceInfo, BadSetting> {
    let database = Database::at(&spec.url).map_err(|error| BadSetting::new("url", error))?;
    let (table, columns) = runtime.block_on(inspect(database, spec))?;
    let (follows, paths, runtime) = (table.poll_every.is_some(), vec![table.database.path.clone()], runtime.clone());
    let open = move || {
        let ((events, received), table) = (mpsc::channel(2), table.clone());
        runtime.spawn(async move {
            let last = table.read(&events).await.map(|()| SourceEvent::Ended);
            _ = events.send(last).await;
        });
        Ok(Box::new(Events(received)) as Box<dyn Source>)
    };
    Ok(SourceInfo {
        format: Some(Format::Json),
        file_format: FileFormat::Json,
        columns: Some(columns),
        is_endless: follows,
        is_table: true,
        has_changes: follows,
        paths,
        open: Box::new(open),
    })
}

async fn names(
    connection: &mut SqliteConnection,
    query: &'static str,
    value: Option<&str>,
) -> Result<Vec<String>, BadSetting> {
    let query = value.into_iter().fold(sqlx::query_scalar(query), |query, value| query.bind(value));
    query.fetch_all(connection).await.map_err(|error| BadSetting::new("url", plain(error)))
}

async fn inspect(database: Database, spec: SourceSpec) -> Result<(Table, Vec<String>), BadSetting> {
    let connection = &mut database.connect(LOCK_WAIT).await.map_err(|error| BadSetting::new("url", error))?;
    let tables = names(connection, "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view')", None).await?;
    let (setting, query, place, own_key) = match (&spec.table, spec.query) {
        (Some(table), None) if !tables.iter().any(|known| known.eq_ignore_ascii_case(table)) => {
            let hint = suggestion(table, tables.iter().map(String::as_str));
            return Err(BadSetting::new("table", format!("there is no table `{table}`; {hint}")));
        }
        (Some(table), None) => {
            let key = names(connection, "SELECT name FROM pragma_table_info(?) WHERE pk > 0", Some(table)).await?;
            ("table", format!("SELECT * FROM \"{}\"", table.replace('"', "\"\"")), format!("table {table}, row"), key)
        }
        (None, Some(query)) => ("query", query, "the query's row".to_owned(), Vec::new()),
        _ => return Err(BadSetting::new("url", "a database source needs either `table` or `query`")),
    };
    let query = AssertSqlSafe(Arc::<str>::from(query)).into_sql_str();
    let shape = shape(connection, &query).await.map_err(|error| BadSetting::new(setting, error))?;
    if shape.parameters > 0 {
        return Err(BadSetting::new(setting, "a source's query has no values to bind; only a lookup's has"));
    }
    let column = |name: &String| {
        let hint = || suggestion(name, shape.columns.iter().map(String::as_str));
        let missing = || BadSetting::new("primary_key", format!("there is no column `{name}`; {}", hint()));
        find_column(&shape.columns, name).ok_or_else(missing)
    };
    let table = Table {
        key_columns: spec.primary_key.unwrap_or(own_key).iter().map(column).collect::<Result<_, _>>()?,
        poll_every: (spec.follow == Some(true)).then_some(spec.poll_every.unwrap_or(POLL_EVERY)),
        place: format!("{}, {place}", database.path.display()).into(),
        encoding: Arc::new(Encoding { format: Format::Json, time_format: spec.time_format }),
        database,
        query,
    };
    Ok((table, shape.columns))
}

struct Events(mpsc::Receiver<Result<SourceEvent>>);

impl Source for Events {
    fn next(&mut self, _bytes: usize) -> Result<SourceEvent> {
        self.0.blocking_recv().unwrap_or_else(|| Err(anyhow!("its reader stopped")))
    }
}

/// Each row's number and line, under its key and how many rows before it had that key.
type Rows = HashMap<(Vec<u8>, u32), (u64, Box<[u8]>)>;

/// Gathers lines into chunks.
struct Outgoing<'a> {
    table: &'a Table,
    events: &'a mpsc::Sender<Result<SourceEvent>>,
    place: Arc<str>,
    bytes: Vec<u8>,
    changes: Vec<Change>,
    sent: u64,
}

impl Outgoing<'_> {
    fn push(&mut self, change: Change, line: &[u8]) {
        self.bytes.extend_from_slice(line);
        self.changes.push(change);
    }

    async fn send(&self, event: SourceEvent) -> Result<()> {
        self.events.send(Ok(event)).await.map_err(|_| anyhow!("the job has stopped"))
    }

    async fn flush_above(&mut self, bytes: usize) -> Result<()> {
        if self.bytes.len() <= bytes {
            return Ok(());
        }
        let (bytes, changes, first_line) = (mem::take(&mut self.bytes), mem::take(&mut self.changes), self.sent + 1);
        self.sent += changes.len() as u64;
        let (encoding, place) = (self.table.encoding.clone(), self.place.clone());
        let chunk = Chunk { bytes, encoding, place, first_line, changes, holds_watermark: false, progress: None };
        self.send(SourceEvent::Chunk(chunk)).await
    }

    /// Deletes go first, so that a row which takes another's place is not removed with it.
    async fn send_changes(&mut self, before: &Rows, after: &Rows) -> Result<()> {
        let mut deleted: Vec<_> =
            before.iter().filter(|(key, _)| !after.contains_key(*key)).map(|(_, row)| row).collect();
        deleted.sort_unstable();
        for (_, line) in deleted {
            self.push(Change::Delete, line);
            self.flush_above(CHANGES_CHUNK_BYTES).await?;
        }
        let with_old = after.iter().map(|(key, (number, line))| (number, line, before.get(key).map(|(_, old)| old)));
        let mut changed: Vec<_> = with_old.filter(|(_, line, old)| *old != Some(*line)).collect();
        changed.sort_unstable();
        for (_, line, old) in changed {
            old.inspect(|old| self.push(Change::Retract, old));
            self.push(if old.is_some() { Change::Update } else { Change::Insert }, line);
            self.flush_above(CHANGES_CHUNK_BYTES).await?;
        }
        self.flush_above(0).await
    }
}

async fn data_version(connection: &mut SqliteConnection) -> Result<i64> {
    sqlx::query_scalar("PRAGMA data_version").fetch_one(connection).await.map_err(plain)
}

impl Table {
    async fn read(&self, events: &mpsc::Sender<Result<SourceEvent>>) -> Result<()> {
        let connection = &mut self.database.connect(LOCK_WAIT).await?;
        let mut out =
            Outgoing { table: self, events, place: self.place.clone(), bytes: vec![], changes: vec![], sent: 0 };
        let mut version = data_version(connection).await?;
        let mut rows = self.scan(connection, Some(&mut out)).await?;
        out.flush_above(0).await?;
        let Some(poll_every) = self.poll_every else { return Ok(()) };
        out.send(SourceEvent::Loaded).await?;
        (out.place, out.sent) = (format!("{} change", self.place).into(), 0);
        loop {
            out.send(SourceEvent::CaughtUp).await?;
            tokio::time::sleep(poll_every).await;
            let now = data_version(connection).await?;
            if mem::replace(&mut version, now) != now {
                let before = mem::replace(&mut rows, self.scan(connection, None).await?);
                out.send_changes(&before, &rows).await?;
            }
        }
    }

    /// Returns the rows if they will be needed for the next poll.
    async fn scan(&self, connection: &mut SqliteConnection, mut snapshot: Option<&mut Outgoing<'_>>) -> Result<Rows> {
        let (mut kept, mut repeats, mut line) = (Rows::default(), HashMap::<Vec<u8>, u32>::default(), Vec::new());
        let mut rows = sqlx::query(self.query.clone()).fetch(connection);
        for number in 1.. {
            let Some(row) = rows.try_next().await.map_err(plain)? else { break };
            line.clear();
            write_line(&row, 0..row.len(), &mut line).with_context(|| format!("{} {number}", self.place))?;
            if self.poll_every.is_some() {
                let mut key = (Vec::new(), 0);
                match &self.key_columns[..] {
                    [] => key.0.clone_from(&line),
                    columns => write_line(&row, columns.iter().copied(), &mut key.0)?,
                }
                if kept.contains_key(&key) {
                    key.1 = *repeats.entry(key.0.clone()).and_modify(|count| *count += 1).or_insert(1);
                }
                kept.insert(key, (number, line.as_slice().into()));
            }
            if let Some(out) = &mut snapshot {
                out.push(Change::Insert, &line);
                out.flush_above(SNAPSHOT_CHUNK_BYTES).await?;
            }
        }
        Ok(kept)
    }
}
