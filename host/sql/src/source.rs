//! Reads a table or query once and, when following, sends what changes between polls.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use foldhash::HashMap;
use futures_util::TryStreamExt;
use penstock_core::batch::{Encoding, Format};
use penstock_core::connector::{BadSetting, FileFormat, Source, SourceEvent, SourceInfo, SourceSpec, SourceStart};
use penstock_core::text::{find_column, suggestion};
use sqlx::{AssertSqlSafe, Row, SqlSafeStr, SqlStr, SqliteConnection, ValueRef};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::changes::{Outgoing, Rows};
use crate::database::{Database, plain, shape};
use crate::values::write_line;

const POLL_EVERY: Duration = Duration::from_secs(1);
const LOCK_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Table {
    database: Database,
    query: SqlStr,
    key_columns: Vec<usize>,
    key_is_unique: bool,
    poll_every: Option<Duration>,
    place: Arc<str>,
    encoding: Arc<Encoding>,
}

pub fn source(spec: SourceSpec, runtime: &Handle) -> Result<SourceInfo, BadSetting> {
    let database = Database::at(&spec.url).map_err(|error| BadSetting::new("url", error))?;
    let (table, columns) = runtime.block_on(inspect(database, spec))?;
    let (follows, paths, runtime) = (table.poll_every.is_some(), vec![table.database.path.clone()], runtime.clone());
    let query = table.query.as_str().to_owned();
    let open = move |start| {
        let ((events, received), table) = (mpsc::channel(2), table.clone());
        runtime.spawn(async move {
            let last = table.read(&events, start).await.map(|()| SourceEvent::Ended);
            _ = events.send(last).await;
        });
        Ok(Box::new(Events(received)) as Box<dyn Source>)
    };
    Ok(SourceInfo {
        format: Some(Format::Json),
        file_format: FileFormat::Json,
        columns: Some(columns),
        is_endless: follows,
        follows,
        can_replay: true,
        query: Some(query),
        has_changes: follows,
        paths,
        open: Arc::new(open),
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
        key_is_unique: spec.primary_key.is_none() && !own_key.is_empty(),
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

async fn data_version(connection: &mut SqliteConnection) -> Result<i64> {
    sqlx::query_scalar("PRAGMA data_version").fetch_one(connection).await.map_err(plain)
}

impl Table {
    async fn read(&self, events: &mpsc::Sender<Result<SourceEvent>>, start: SourceStart) -> Result<()> {
        let mut inode = self.database.inode();
        let connection = &mut self.database.connect(LOCK_WAIT).await?;
        let mut out = Outgoing::new(events, self.place.clone(), self.encoding.clone(), &start);
        let mut version = data_version(connection).await?;
        let sent: Rows = start.remembered.into_iter().map(|(name, line)| (name, (0, line.into()))).collect();
        let mut rows = self.scan(connection, &mut out, sent.is_empty()).await?;
        if !sent.is_empty() {
            out.send_changes(&{ sent }, &rows).await?;
        }
        out.flush().await?;
        let Some(poll_every) = self.poll_every else { return Ok(()) };
        out.send(SourceEvent::Loaded).await?;
        out.count_changes();
        loop {
            out.send(SourceEvent::CaughtUp).await?;
            tokio::time::sleep(poll_every).await;
            let was_replaced = mem::replace(&mut inode, self.database.inode()) != inode;
            if was_replaced {
                *connection = self.database.connect(LOCK_WAIT).await?;
            }
            let now = data_version(connection).await?;
            if mem::replace(&mut version, now) != now || was_replaced {
                let before = mem::replace(&mut rows, self.scan(connection, &mut out, false).await?);
                out.send_changes(&before, &rows).await?;
            }
        }
    }

    /// A snapshot's rows are sent as they come. Returns the rows if they will be needed.
    async fn scan(&self, connection: &mut SqliteConnection, out: &mut Outgoing<'_>, is_snapshot: bool) -> Result<Rows> {
        let keeps = !is_snapshot || self.poll_every.is_some() || (out.remembers && !self.key_is_unique);
        let (mut kept, mut repeats, mut line) = (Rows::default(), HashMap::<Vec<u8>, u32>::default(), Vec::new());
        let mut rows = sqlx::query(self.query.clone()).fetch(connection);
        for number in 1.. {
            let Some(row) = rows.try_next().await.map_err(plain)? else { break };
            line.clear();
            write_line(&row, 0..row.len(), &mut line).with_context(|| format!("{} {number}", self.place))?;
            let mut name = Vec::new();
            match &self.key_columns[..] {
                _ if !keeps && !out.remembers => {}
                [] => name.clone_from(&line),
                columns => write_line(&row, columns.iter().copied(), &mut name)?,
            }
            if kept.contains_key(&name) {
                name.extend(repeats.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1).to_le_bytes());
            }
            if is_snapshot {
                out.send_row(&name, &line).await?;
            }
            // SQLite lets several rows have a primary key that is null.
            let has_null_key = || self.key_columns.iter().any(|it| row.try_get_raw(*it).is_ok_and(|it| it.is_null()));
            if keeps || (out.remembers && has_null_key()) {
                kept.insert(name, (number, line.as_slice().into()));
            }
        }
        Ok(kept)
    }
}
