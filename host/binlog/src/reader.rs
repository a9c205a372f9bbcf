//! Gathers the log's events into transactions.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::mem;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use mysql_async::BinlogStream;
use mysql_async::binlog::events::{Event, EventData, RowsEventData, TableMapEvent};
use mysql_async::binlog::row::BinlogRow;
use penstock_core::recovery::Unreachable;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use url::Url;

use crate::connect::{open, plain};
use crate::{Column, write_object};

/// With no heartbeat for this long, the connection is taken for dead.
const SILENCE: Duration = Duration::from_secs(30);
const MARIADB_GTID: u8 = 162;
const MARIADB_COMPRESSED_QUERY: u8 = 165;
const MARIADB_COMPRESSED_ROWS: std::ops::RangeInclusive<u8> = 166..=171;
/// A grant may name the table, and a password's random salt may seem to.
const ACCOUNT_VERBS: [&str; 6] = ["create user ", "alter user ", "drop user ", "set password ", "grant ", "revoke "];

/// Part of the checkpoint format.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub file: String,
    pub offset: u64,
}

impl Position {
    pub fn is_before(&self, other: &Position) -> bool {
        (self.file.len(), &self.file, self.offset) < (other.file.len(), &other.file, other.offset)
    }
}

/// The server no longer has what comes after a position.
#[derive(Debug)]
pub struct LogIsGone(pub String);

impl Display for LogIsGone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for LogIsGone {}

#[derive(Clone)]
pub struct Layout {
    pub database: String,
    pub table: String,
    pub ignores_case: bool,
    pub columns: Vec<Column>,
    pub key: Vec<usize>,
}

/// A row's key and the whole of it, as lines of JSON.
pub struct Image {
    pub name: Vec<u8>,
    pub line: Vec<u8>,
}

/// A step from one position to the next at which reading can start.
#[derive(Default)]
pub struct Commit {
    /// Each row before and after.
    pub changes: Vec<(Option<Image>, Option<Image>)>,
    /// Why the table may have changed in a way that `changes` does not tell.
    pub doubt: Option<String>,
    /// Whether it took the table for itself, and so is seen wholly or not at all, with all before it.
    pub is_exclusive: bool,
    /// In microseconds. Zero where the log does not say.
    pub time: u64,
    /// Whether the server had nothing more.
    pub is_heartbeat: bool,
}

#[derive(PartialEq)]
enum Stage {
    Between,
    /// One statement comes next, unless that begins a transaction.
    Announced,
    Within,
}

pub struct Reader {
    pub position: Position,
    /// Transactions from before this time, in microseconds, are passed over.
    pub since: u64,
    stream: BinlogStream,
    layout: Layout,
    offset: u64,
    stage: Stage,
    commit: Commit,
    is_old: bool,
    is_mapped: bool,
    /// The name in a rotation cannot be told from its checksum until the log has described itself.
    knows_format: bool,
    /// Prepared XA transactions that leave the table alone.
    harmless: HashSet<String>,
}

impl Layout {
    fn is(&self, map: &TableMapEvent<'_>) -> bool {
        let same = |a: &[u8], b: &str| a == b.as_bytes() || (self.ignores_case && a.eq_ignore_ascii_case(b.as_bytes()));
        same(map.table_name_raw(), &self.table) && same(map.database_name_raw(), &self.database)
    }

    fn is_named_in(&self, statement: &str) -> bool {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let has = |name: &str| {
            let name = name.to_lowercase().replace('`', "``");
            statement.match_indices(&name).any(|(at, _)| {
                !statement[..at].ends_with(is_word) && !statement[at + name.len()..].starts_with(is_word)
            })
        };
        has(&self.table) || (has("drop") && (has("database") || has("schema")) && has(&self.database))
    }

    fn image(&self, row: &BinlogRow, map: &TableMapEvent<'_>) -> Result<Image> {
        // MariaDB may add hidden columns at the end.
        ensure!(row.len() as u64 == map.columns_count(), "only some columns of a row are logged");
        let field = |index: usize| {
            let column = &self.columns[index];
            (column.name.as_str(), row.as_ref(index).context("it is not logged").and_then(|value| column.read(value)))
        };
        let (mut name, mut line) = (Vec::new(), Vec::new());
        write_object(self.key.iter().copied().map(field), &mut name)?;
        write_object((0..self.columns.len()).map(field), &mut line)?;
        Ok(Image { name, line })
    }
}

impl Reader {
    pub async fn open(url: &Url, layout: Layout, position: Position) -> Result<Reader> {
        let stream = timeout(SILENCE, open(url, &position)).await.map_err(|_| silent())??;
        Ok(Reader {
            offset: position.offset,
            position,
            since: 0,
            stream,
            layout,
            stage: Stage::Between,
            commit: Commit::default(),
            is_old: false,
            is_mapped: false,
            knows_format: false,
            harmless: HashSet::new(),
        })
    }

    pub async fn next(&mut self) -> Result<Commit> {
        loop {
            let event = timeout(SILENCE, self.stream.next()).await.ok().flatten().ok_or_else(silent)?.map_err(plain)?;
            if let Err(error) = self.take(&event) {
                self.commit.doubt.get_or_insert(format!("{error:#}"));
            }
            if self.stage == Stage::Between {
                let commit = mem::take(&mut self.commit);
                (self.position.offset, self.is_mapped) = (self.offset, false);
                return Ok(if mem::take(&mut self.is_old) { Commit::default() } else { commit });
            }
        }
    }

    fn announce(&mut self, stage: Stage, time: u64) -> Result<()> {
        (self.is_old, self.commit.time) = (time != 0 && time < self.since, time);
        ensure!(mem::replace(&mut self.stage, stage) == Stage::Between, "a transaction has no end in the log");
        Ok(())
    }

    fn take(&mut self, event: &Event) -> Result<()> {
        let (kind, data) = (event.header().event_type_raw(), event.read_data());
        if matches!(data, Ok(Some(EventData::HeartbeatEvent))) {
            self.commit.is_heartbeat = true;
            return Ok(());
        }
        // Events within a transaction may have none.
        self.offset = self.offset.max(event.header().log_pos().into());
        match data? {
            Some(EventData::FormatDescriptionEvent(_)) => self.knows_format = true,
            Some(EventData::RotateEvent(next)) if self.knows_format && next.name() != self.position.file => {
                (self.position.file, self.offset) = (next.name().into_owned(), next.position().max(4));
                // A crash can leave a file with half a transaction, which was rolled back.
                (self.stage, self.commit) = (Stage::Between, Commit::default());
            }
            Some(EventData::GtidEvent(id)) => self.announce(Stage::Announced, id.immediate_commit_timestamp())?,
            Some(EventData::AnonymousGtidEvent(id)) => {
                self.announce(Stage::Announced, id.0.immediate_commit_timestamp())?
            }
            Some(EventData::QueryEvent(query)) => self.statement(query.query().trim().to_lowercase())?,
            Some(EventData::ExecuteLoadQueryEvent(load)) => self.statement(load.query().to_lowercase())?,
            Some(EventData::TableMapEvent(map)) => self.is_mapped |= self.layout.is(&map),
            Some(EventData::RowsEvent(rows)) if self.is_mapped && !self.is_old => self.rows(&rows)?,
            Some(EventData::XidEvent(_)) => self.stage = Stage::Between,
            Some(EventData::XaPrepareLogEvent(prepare)) => {
                self.stage = Stage::Between;
                let is_one_phase = prepare.first() == Some(&1);
                if !is_one_phase {
                    self.commit = Commit::default();
                }
            }
            Some(EventData::IncidentEvent(_)) => {
                self.commit.doubt = Some("the server could not log a change".to_owned())
            }
            _ if kind == MARIADB_GTID => {
                let is_standalone = event.data().get(12).is_some_and(|flags| flags & 1 == 1);
                self.announce(if is_standalone { Stage::Announced } else { Stage::Within }, 0)?;
            }
            _ if kind == MARIADB_COMPRESSED_QUERY => {
                self.statement(String::new())?;
                self.commit.doubt = Some("a statement is compressed".to_owned());
            }
            _ => ensure!(!(self.is_mapped && MARIADB_COMPRESSED_ROWS.contains(&kind)), "its rows are compressed"),
        }
        Ok(())
    }

    fn statement(&mut self, text: String) -> Result<()> {
        if text == "begin" || text.starts_with("xa start") {
            self.stage = Stage::Within;
            return Ok(());
        }
        let verbs = ["alter table", "create table", "drop table", "rename table", "truncate"];
        self.commit.is_exclusive = verbs.iter().any(|verb| text.starts_with(verb));
        if self.stage == Stage::Announced || text == "commit" || text == "rollback" {
            self.stage = Stage::Between;
        }
        if let Some(id) = text.strip_prefix("xa end").filter(|_| !self.is_mapped && self.commit.doubt.is_none()) {
            self.harmless.insert(id.to_owned());
        } else if let Some(id) = text.strip_prefix("xa commit") {
            ensure!(self.harmless.remove(id), "an XA transaction has committed");
        } else if let Some(id) = text.strip_prefix("xa rollback") {
            self.harmless.remove(id);
        }
        ensure!(!(self.is_mapped && text.starts_with("rollback")), "a part of a transaction was rolled back");
        let changes_no_row = text == "commit" || ACCOUNT_VERBS.iter().any(|verb| text.starts_with(verb));
        ensure!(changes_no_row || !self.layout.is_named_in(&text), "a statement has named it");
        Ok(())
    }

    fn rows(&mut self, event: &RowsEventData<'_>) -> Result<()> {
        let map = self.stream.get_tme(event.table_id()).context("the log has rows of a table that it has not named")?;
        if self.layout.is(map) {
            for pair in event.rows(map) {
                let (before, after) = pair?;
                let image = |row: Option<BinlogRow>| row.map(|row| self.layout.image(&row, map)).transpose();
                self.commit.changes.push((image(before)?, image(after)?));
            }
        }
        Ok(())
    }
}

fn silent() -> anyhow::Error {
    Unreachable("the server has stopped sending its binary log".to_owned()).into()
}
