//! A lookup's connections. sqlx's own pool cannot stop a query that has timed out, which would then keep its connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use penstock_core::limits::LOOKUP_ANSWER_BYTES;
use penstock_core::recovery::Unreachable;
use penstock_core::text::size;
use sqlx::SqlStr;
use tokio::sync::Semaphore;

use crate::connection::{Connection, plain};
use crate::database::Database;
use crate::rows::Row;
use crate::values::Value;

/// Short, since an abandoned request keeps its thread for this long. A request that is still wanted tries again.
const LOOKUP_LOCK_WAIT: Duration = Duration::from_millis(50);
const SQLITE_BUSY: &str = "5";
/// A server stops a query this long after its time-out, so that the record sees a time-out and not a failure.
const GRACE: Duration = Duration::from_millis(200);

pub struct Pool {
    database: Database,
    timeout: Duration,
    permits: Semaphore,
    idle: Mutex<Vec<Interruptible>>,
}

/// A connection whose query stops when it is dropped.
struct Interruptible {
    connection: Connection,
    is_wanted: Arc<AtomicBool>,
    inode: Option<u64>,
}

impl Drop for Interruptible {
    fn drop(&mut self) {
        self.is_wanted.store(false, Relaxed);
    }
}

pub fn check_size(answer: &[u8]) -> Result<()> {
    anyhow::ensure!(
        answer.len() <= LOOKUP_ANSWER_BYTES,
        "the answer is over the limit of {}",
        size(LOOKUP_ANSWER_BYTES)
    );
    Ok(())
}

impl Pool {
    pub fn new(database: Database, timeout: Duration, connections: usize) -> Pool {
        Pool { database, timeout, permits: Semaphore::new(connections), idle: Mutex::default() }
    }

    async fn connect(&self) -> Result<Interruptible> {
        let inode = self.database.inode();
        let (mut connection, is_wanted) =
            (self.database.connect(LOOKUP_LOCK_WAIT).await?, Arc::new(AtomicBool::new(true)));
        let (goes_on, limit) = (is_wanted.clone(), (self.timeout + GRACE).as_millis().min(i32::MAX as u128));
        match &mut connection {
            Connection::Sqlite(sqlite) => {
                sqlite.lock_handle().await?.set_progress_handler(10_000, move || goes_on.load(Relaxed))
            }
            Connection::Postgres(_) => connection.run(&format!("SET statement_timeout = {limit}")).await?,
            Connection::MySql(_) => match connection.is_mariadb().await? {
                true => connection.run(&format!("SET max_statement_time = {limit} / 1000")).await?,
                false => connection.run(&format!("SET max_execution_time = {limit}")).await?,
            },
        }
        Ok(Interruptible { connection, is_wanted, inode })
    }

    /// Folds a query's rows into an answer.
    pub async fn ask<T: Default>(
        &self,
        sql: &SqlStr,
        values: &[Value],
        add: impl Fn(&mut T, Row) -> Result<()>,
    ) -> Result<T> {
        let _permit = self.permits.acquire().await?;
        let idle = self.idle.lock().pop();
        let mut held = match idle.filter(|held| held.inode == self.database.inode()) {
            Some(held) => held,
            None => self.connect().await?,
        };
        let answer = 'attempt: loop {
            let (mut answer, mut rows) = (T::default(), held.connection.fetch(sql, values)?);
            loop {
                match rows.try_next().await {
                    Ok(Some(row)) => add(&mut answer, row)?,
                    Ok(None) => break 'attempt answer,
                    Err(sqlx::Error::Database(error)) if error.code().is_some_and(|code| code == SQLITE_BUSY) => break,
                    Err(error) => {
                        let error = plain(error);
                        if error.is::<Unreachable>() {
                            self.idle.lock().clear();
                        }
                        return Err(error);
                    }
                }
            }
        };
        self.idle.lock().push(held);
        Ok(answer)
    }

    pub async fn lines(&self, sql: &SqlStr, values: &[Value]) -> Result<Vec<u8>> {
        self.ask(sql, values, |lines, row| row.write_line(0..row.len(), lines).and_then(|()| check_size(lines))).await
    }
}
