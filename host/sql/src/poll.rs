//! Reads a table or query once and, when following, sends what changes between polls.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use foldhash::HashMap;
use futures_util::TryStreamExt;
use penstock_core::connector::SourceEvent;

use crate::changes::{Outgoing, Rows};
use crate::connection::{Connection, Prepared, patiently, plain};
use crate::database::{Database, Dialect, LOCK_WAIT};

#[derive(Clone)]
pub struct Scan {
    pub query: Prepared,
    pub key: Vec<usize>,
    pub key_is_unique: bool,
    pub place: Arc<str>,
}

impl Scan {
    /// A snapshot's rows are sent as they come. Returns the rows if they will be needed.
    pub async fn read(
        &self,
        connection: &mut Connection,
        out: &mut Outgoing,
        is_snapshot: bool,
        follows: bool,
    ) -> Result<Rows> {
        let keeps = !is_snapshot || follows || (out.remembers && !self.key_is_unique);
        let (mut kept, mut repeats, mut line) = (Rows::default(), HashMap::<Vec<u8>, u32>::default(), Vec::new());
        if is_snapshot && connection.dialect() == Dialect::MySql {
            // The job may hold the snapshot back for a long time.
            connection.run("SET net_write_timeout = 86400").await?;
        }
        let (is_local, mut rows) = (connection.dialect() == Dialect::Sqlite, connection.fetch(&self.query.sql, &[])?);
        for number in 1.. {
            let next = if is_local { rows.try_next().await } else { patiently(rows.try_next()).await };
            let Some(row) = next.map_err(plain)? else { break };
            line.clear();
            row.write_line(0..row.len(), &mut line).with_context(|| format!("{} {number}", self.place))?;
            let mut name = Vec::new();
            match &self.key[..] {
                _ if !keeps && !out.remembers => {}
                [] => name.clone_from(&line),
                columns => row.write_line(columns.iter().copied(), &mut name)?,
            }
            if kept.contains_key(&name) {
                name.extend(repeats.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1).to_le_bytes());
            }
            if is_snapshot {
                out.send_row(&name, &line).await?;
            }
            if keeps || (out.remembers && row.has_null_key(&self.key)) {
                kept.insert(name, (number, line.as_slice().into()));
            }
        }
        Ok(kept)
    }
}

struct Watch<'a> {
    database: &'a Database,
    connection: Option<(Connection, Option<u64>)>,
    version: Vec<String>,
}

impl Watch<'_> {
    /// None if nothing can have changed since the last call.
    async fn look(&mut self) -> Result<Option<&mut Connection>> {
        let inode = self.database.inode();
        let held = self.connection.take().filter(|(_, known)| *known == inode);
        let (is_new, held) = match held {
            Some(held) => (false, held),
            None => (true, (self.database.connect(LOCK_WAIT).await?, inode)),
        };
        let (connection, _) = self.connection.insert(held);
        if connection.dialect() != Dialect::Sqlite {
            return Ok(Some(connection));
        }
        let version = connection.names("PRAGMA data_version", &[]).await?;
        Ok((mem::replace(&mut self.version, version) != self.version || is_new).then_some(connection))
    }

    async fn read(
        &mut self,
        scan: &Scan,
        out: &mut Outgoing,
        is_snapshot: bool,
        follows: bool,
    ) -> Result<Option<Rows>> {
        let Some(connection) = self.look().await? else { return Ok(None) };
        scan.read(connection, out, is_snapshot, follows).await.map(Some).inspect_err(|_| self.connection = None)
    }
}

pub async fn poll(
    database: &Database,
    scan: &Scan,
    every: Option<Duration>,
    sent: Rows,
    mut out: Outgoing,
) -> Result<()> {
    let mut watch = Watch { database, connection: None, version: Vec::new() };
    let mut rows = watch.read(scan, &mut out, sent.is_empty(), every.is_some()).await?.unwrap_or_default();
    if !sent.is_empty() {
        out.push_changes(&{ sent }, &rows).await?;
    }
    out.flush().await?;
    let Some(every) = every else { return Ok(()) };
    out.loaded().await?;
    loop {
        out.send(SourceEvent::CaughtUp).await?;
        tokio::time::sleep(every).await;
        match watch.read(scan, &mut out, false, true).await {
            Ok(None) => {}
            Ok(Some(now)) => {
                out.push_changes(&mem::replace(&mut rows, now), &rows).await?;
                out.flush().await?;
                out.is_away = false;
            }
            Err(error) => out.outlast(error).await?,
        }
    }
}
