//! A snapshot of a MySQL or MariaDB table, and then its changes from the binary log.
//!
//! The log is replayed over the snapshot from a point before it, as upserts by primary key. Whatever the log does not
//! spell out, such as `TRUNCATE` or `ALTER`, is found by taking another snapshot and sending the differences.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use penstock_binlog::{Commit, Layout, LogIsGone, Position, Reader};
use penstock_core::connector::SourceEvent;
use serde::{Deserialize, Serialize};

use crate::capturable::{Capturable, log_end, variable};
use crate::changes::{Outgoing, Rows};
use crate::connection::Connection;
use crate::database::{Database, Dialect, LOCK_WAIT};
use crate::poll::Scan;

/// MySQL logs a transaction before it lets others see it. This is far longer than that takes.
const LOOK_BACK: Duration = Duration::from_secs(60);
/// Lets the statement that calls for a snapshot, and any that come with it, take effect.
const SETTLING: Duration = Duration::from_millis(100);
/// A snapshot may lack what was logged this shortly before it.
const RECENT: Duration = Duration::from_secs(5);
/// Between snapshots, for as long as each is overtaken by a change that calls for another.
const POLLING: Duration = Duration::from_secs(1);
/// While only other tables change.
const BOOKMARK_EVERY: Duration = Duration::from_millis(200);

/// Part of the checkpoint format.
#[derive(Serialize, Deserialize)]
struct Bookmark {
    server: String,
    /// The table's name, key and columns.
    definition: Vec<String>,
    position: Position,
}

/// What each key has come to, with its order. None if it is gone.
type Touched = HashMap<Vec<u8>, Option<(u64, Box<[u8]>)>>;

struct Capture<'a> {
    database: &'a Database,
    table: &'a Capturable,
    /// As they have been sent.
    rows: Rows,
    bookmark: Option<Bookmark>,
    out: Outgoing,
    changes: u64,
    last_doubt: String,
}

pub async fn capture(
    database: &Database,
    table: &Capturable,
    rows: Rows,
    bookmark: Option<Box<[u8]>>,
    out: Outgoing,
) -> Result<()> {
    let bookmark = bookmark.map(|json| serde_json::from_slice(&json)).transpose()?;
    let mut capture = Capture { database, table, rows, bookmark, out, changes: 0, last_doubt: String::new() };
    loop {
        match capture.follow().await {
            Ok(()) => tokio::time::sleep(SETTLING).await,
            Err(error) if error.is::<LogIsGone>() && capture.bookmark.is_some() => {
                if !table.may_resnapshot {
                    bail!(
                        "the binary log that it needs is gone ({error}); set `resnapshot = true` on the source to read the \
                         table again and send what differs, without the changes in between"
                    );
                }
                (capture.out.warn)(&format!("the binary log that it needs is gone ({error}); reading the table again"));
                capture.bookmark = None;
            }
            Err(error) => capture.out.outlast(error).await?,
        }
    }
}

fn definition(layout: &Layout) -> Vec<String> {
    let head = format!("{}.{} {:?}", layout.database, layout.table, layout.key);
    [head].into_iter().chain(layout.columns.iter().map(|column| column.definition.clone())).collect()
}

async fn server(connection: &mut Connection) -> Result<String> {
    let name = if connection.is_mariadb().await? { "server_id" } else { "server_uuid" };
    Ok(variable(connection, name).await?.unwrap_or_default())
}

impl Capture<'_> {
    async fn open(&self, layout: Layout, position: Position) -> Result<Reader> {
        Reader::open(self.database.url().context("it is no server")?, layout, position).await
    }

    /// Returns when it needs a new snapshot.
    async fn follow(&mut self) -> Result<()> {
        let mut connection = self.database.connect(LOCK_WAIT).await?;
        let (mut reader, end) = match self.resume(&mut connection).await? {
            Some(resumed) => resumed,
            None => match self.snapshot(&mut connection).await? {
                Some(reader) => {
                    let end = reader.position.clone();
                    (reader, end)
                }
                None => {
                    self.out.send(SourceEvent::CaughtUp).await?;
                    tokio::time::sleep(POLLING).await;
                    return Ok(());
                }
            },
        };
        drop(connection);
        self.out.is_away = false;
        let mut marked = Instant::now();
        loop {
            if !self.out.is_loaded && !reader.position.is_before(&end) {
                self.out.loaded().await?;
            }
            let commit = reader.next().await?;
            if let Some(doubt) = commit.doubt {
                self.tell(doubt);
                self.bookmark = None;
                return Ok(());
            }
            let (is_heartbeat, mut touched) = (commit.is_heartbeat, Touched::default());
            self.gather(commit, &mut touched);
            let has_moved = self.bookmark.as_ref().is_some_and(|it| it.position != reader.position);
            if !touched.is_empty() || (has_moved && (is_heartbeat || marked.elapsed() > BOOKMARK_EVERY)) {
                self.send(touched, &reader.position).await?;
                marked = Instant::now();
            }
            if is_heartbeat {
                self.out.send(SourceEvent::CaughtUp).await?;
            }
        }
    }

    fn tell(&mut self, doubt: String) {
        if mem::replace(&mut self.last_doubt, doubt) != self.last_doubt {
            (self.out.warn)(&format!("reading the table again, since {}", self.last_doubt));
        }
    }

    /// With where the log ends now. None unless the table is the one that the bookmark is for.
    async fn resume(&mut self, connection: &mut Connection) -> Result<Option<(Reader, Position)>> {
        let Some(bookmark) = &self.bookmark else { return Ok(None) };
        let (layout, end) = (self.table.layout(connection).await?, log_end(connection).await?);
        if bookmark.definition != definition(&layout) {
            self.bookmark = None;
            return Ok(None);
        }
        if bookmark.server != server(connection).await? || end.is_before(&bookmark.position) {
            bail!(LogIsGone("this is another server, or its log has been reset".to_owned()));
        }
        self.out.set_bookmark(&serde_json::to_vec(bookmark)?);
        Ok(Some((self.open(layout, bookmark.position.clone()).await?, end)))
    }

    /// None if the table was changed in some unclear way meanwhile. The snapshot is sent all the same.
    async fn snapshot(&mut self, connection: &mut Connection) -> Result<Option<Reader>> {
        let (server, table) = (server(connection).await?, Dialect::MySql.table(&self.table.table));
        let now: u64 = connection.names("SELECT UNIX_TIMESTAMP()", &[]).await?.concat().parse()?;
        let before = log_end(connection).await?;
        connection.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
        connection.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY").await?;
        let (start, before) = match &connection.texts("SHOW STATUS LIKE 'binlog\\_snapshot\\_%'", &[]).await?[..] {
            [file, offset] if !file[1].is_empty() => {
                let exact = Position { file: file[1].clone(), offset: offset[1].parse()? };
                (exact.clone(), exact)
            }
            // A new file is begun only once all in the last can be seen.
            _ => (Position { offset: 4, ..before.clone() }, before),
        };
        // From here to the commit, its columns cannot change.
        connection.run(&format!("SELECT 1 FROM {table} LIMIT 0")).await?;
        let layout = self.table.layout(connection).await?;
        let columns: Vec<_> = layout.columns.iter().map(|column| column.name.clone()).collect();
        let query = connection.prepare(&format!("SELECT {} FROM {table}", Dialect::MySql.columns(&columns))).await?;
        let scan = Scan { query, key: layout.key.clone(), key_is_unique: true, place: self.table.place.clone() };
        let is_first = self.rows.is_empty() && !self.out.is_loaded;
        let mut rows = scan.read(connection, &mut self.out, is_first, true).await?;
        connection.run("COMMIT").await?;
        if is_first {
            self.rows = mem::take(&mut rows);
        }

        let (end, definition) = (log_end(connection).await?, definition(&layout));
        let (mut reader, mut touched) = (self.open(layout, start).await?, Touched::default());
        reader.since = now.saturating_sub(LOOK_BACK.as_secs()) * 1_000_000;
        let mut doubt = None;
        while doubt.is_none() && reader.position.is_before(&end) {
            let commit = reader.next().await?;
            if commit.doubt.is_none() {
                self.gather(commit, &mut touched);
                continue;
            }
            // Otherwise the snapshot has it, and all before it.
            let is_recent = !commit.is_exclusive && commit.time / 1_000_000 + RECENT.as_secs() >= now;
            doubt = commit.doubt.filter(|_| is_recent || before.is_before(&reader.position));
            touched.clear();
        }
        self.out.forget_bookmark();
        reader.since = 0;
        if !is_first {
            apply(mem::take(&mut touched), &mut rows);
            self.out.push_changes(&mem::replace(&mut self.rows, rows), &self.rows).await?;
        }
        if let Some(doubt) = doubt {
            self.tell(doubt);
            self.out.flush().await?;
            if !self.out.is_loaded {
                self.out.loaded().await?;
            }
            return Ok(None);
        }
        self.bookmark = Some(Bookmark { server, definition, position: reader.position.clone() });
        self.send(touched, &reader.position).await?;
        Ok(Some(reader))
    }

    fn gather(&mut self, commit: Commit, touched: &mut Touched) {
        for (before, after) in commit.changes {
            self.changes += 1;
            touched.extend(before.map(|row| (row.name, None)));
            touched.extend(after.map(|row| (row.name, Some((self.changes, row.line.into())))));
        }
    }

    async fn send(&mut self, touched: Touched, position: &Position) -> Result<()> {
        let before: Rows = touched.keys().filter_map(|name| self.rows.remove_entry(name)).collect();
        let mut after = Rows::default();
        apply(touched, &mut after);
        self.out.push_changes(&before, &after).await?;
        self.rows.extend(after);
        if let Some(bookmark) = &mut self.bookmark {
            bookmark.position.clone_from(position);
            self.out.set_bookmark(&serde_json::to_vec(bookmark)?);
        }
        self.out.flush().await
    }
}

fn apply(touched: Touched, rows: &mut Rows) {
    for (name, row) in touched {
        match row {
            Some(row) => rows.insert(name, row),
            None => rows.remove(&name),
        };
    }
}
