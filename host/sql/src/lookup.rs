//! Answers queries from a pool of connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use penstock_core::connector::{BadSetting, Lookup, LookupInfo, LookupSpec, query_values};
use penstock_core::limits::LOOKUP_ANSWER_BYTES;
use penstock_core::text::size;
use penstock_row::{Reader, Type};
use sqlx::{AssertSqlSafe, Row, SqlSafeStr, SqlStr, SqliteConnection};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::database::{Database, plain, shape};
use crate::values::{bind, write_line};

/// Short, since an abandoned request keeps its thread for this long. A request that is still wanted tries again.
const LOCK_WAIT: Duration = Duration::from_millis(50);
const SQLITE_BUSY: &str = "5";

pub fn lookup(spec: LookupSpec, runtime: &Handle) -> Result<LookupInfo, BadSetting> {
    let database = Database::at(&spec.url).map_err(|error| BadSetting::new("url", error))?;
    let query = AssertSqlSafe(Arc::<str>::from(spec.query)).into_sql_str();
    let shape = runtime.block_on(async {
        let mut connection =
            database.connect(Duration::from_secs(5)).await.map_err(|error| BadSetting::new("url", error))?;
        shape(&mut connection, &query).await.map_err(|error| BadSetting::new("query", error))
    })?;
    let pool = Pool { database, query, permits: Semaphore::new(spec.connections), idle: Mutex::default() };
    Ok(LookupInfo { parameters: shape.parameters, columns: shape.columns, lookup: Arc::new(pool) })
}

/// sqlx's own pool cannot stop a query that has timed out, which would then keep its connection.
struct Pool {
    database: Database,
    query: SqlStr,
    permits: Semaphore,
    idle: Mutex<Vec<Interruptible>>,
}

/// A connection whose query stops when it is dropped.
struct Interruptible {
    connection: SqliteConnection,
    is_wanted: Arc<AtomicBool>,
    inode: Option<u64>,
}

impl Drop for Interruptible {
    fn drop(&mut self) {
        self.is_wanted.store(false, Relaxed);
    }
}

impl Pool {
    async fn connect(&self) -> Result<Interruptible> {
        let inode = self.database.inode();
        let (mut connection, is_wanted) = (self.database.connect(LOCK_WAIT).await?, Arc::new(AtomicBool::new(true)));
        let goes_on = is_wanted.clone();
        connection.lock_handle().await?.set_progress_handler(10_000, move || goes_on.load(Relaxed));
        Ok(Interruptible { connection, is_wanted, inode })
    }

    /// Returns None if a writer holds the database.
    async fn attempt(&self, connection: &mut SqliteConnection, ty: &Type, values: &[u8]) -> Result<Option<Vec<u8>>> {
        let (mut values, mut lines) = (Reader(values), Vec::new());
        let query = query_values(ty)
            .into_iter()
            .try_fold(sqlx::query(self.query.clone()), |query, ty| bind(query, &mut values, ty))?;
        let mut rows = query.fetch(connection);
        loop {
            match rows.try_next().await {
                Ok(Some(row)) => write_line(&row, 0..row.len(), &mut lines)?,
                Ok(None) => return Ok(Some(lines)),
                Err(sqlx::Error::Database(error)) if error.code().is_some_and(|code| code == SQLITE_BUSY) => {
                    return Ok(None);
                }
                Err(error) => return Err(plain(error)),
            }
            ensure!(
                lines.len() <= LOOKUP_ANSWER_BYTES,
                "the answer is over the limit of {}",
                size(LOOKUP_ANSWER_BYTES)
            );
        }
    }
}

impl Lookup for Pool {
    fn ask<'a>(&'a self, ty: &'a Type, query: &'a [u8]) -> BoxFuture<'a, Result<Vec<u8>>> {
        Box::pin(async move {
            let _permit = self.permits.acquire().await?;
            let idle = self.idle.lock().pop();
            let mut held = match idle.filter(|held| held.inode == self.database.inode()) {
                Some(held) => held,
                None => self.connect().await?,
            };
            loop {
                if let Some(lines) = self.attempt(&mut held.connection, ty, query).await? {
                    self.idle.lock().push(held);
                    return Ok(lines);
                }
            }
        })
    }
}
