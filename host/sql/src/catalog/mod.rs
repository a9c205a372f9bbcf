//! What a server remembers: in SQLite, or for a cluster in PostgreSQL. A write is durable when its call returns.
//!
//! What SQL need not look into is JSON of the caller's types, which are then part of the catalog's format.

mod components;
mod inbox;
mod jobs;
mod leases;
mod nodes;
mod tokens;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use penstock_core::connector::Url;
use penstock_core::recovery::Unreachable;
use penstock_core::tenure::superseded;
use serde::de::DeserializeOwned;
use sqlx::any::{AnyPoolOptions, install_default_drivers};
use sqlx::pool::PoolConnection;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Any, AnyPool, ConnectOptions, Connection as _, Executor, Transaction, query};
use tokio::time::timeout;

pub use components::Deleted;
pub use inbox::{Batch, Receipt};
pub use jobs::StoredJob;
pub use leases::Lease;
pub use nodes::{Heartbeat, StoredNode};

use crate::connection::{plain, sql};
use crate::database::{Database, Dialect};

/// Each takes the catalog to the next format. One that has been released never changes.
const OWN_MIGRATIONS: &[&str] = &[include_str!("1.sql")];
const SHARED_MIGRATIONS: &[&str] = &[include_str!("1.sql"), include_str!("cluster.sql")];
const CONNECTIONS: u32 = 8;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Catalog {
    pool: AnyPool,
    is_shared: bool,
    /// A job's name, and the epoch without which nothing of it may be written.
    lease: Option<(String, u64)>,
}

fn parsed<T: DeserializeOwned>(rows: Vec<String>) -> Result<Vec<T>> {
    rows.iter().map(|json| Ok(serde_json::from_str(json)?)).collect()
}

fn unreached(error: sqlx::Error) -> Error {
    let error = if let sqlx::Error::PoolTimedOut = error {
        Unreachable("it does not answer".to_owned()).into()
    } else {
        plain(error)
    };
    error.context("cannot use the catalog")
}

fn pool(options: AnyPoolOptions, url: &str, set_up: String) -> Result<AnyPool> {
    install_default_drivers();
    let options = options.after_connect(move |connection, _| {
        let set_up = sql(set_up.as_str());
        Box::pin(async move { connection.execute(set_up).await.map(drop) })
    });
    Ok(options.connect_lazy(url)?)
}

impl Catalog {
    pub async fn open(path: &Path) -> Result<Catalog> {
        let url = SqliteConnectOptions::new().filename(path).create_if_missing(true).to_url_lossy();
        // With one connection, transactions take turns and never find the file busy.
        let options = AnyPoolOptions::new().max_connections(1).test_before_acquire(false).idle_timeout(None);
        let set_up = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL".to_owned();
        let catalog =
            Catalog { pool: pool(options.max_lifetime(None), url.as_str(), set_up)?, is_shared: false, lease: None };
        catalog.migrate(OWN_MIGRATIONS).await.with_context(|| format!("cannot open the catalog {}", path.display()))
    }

    /// `lease` is the time for which a node may be silent.
    pub async fn connect(url: &str, lease: Duration) -> Result<Catalog> {
        ensure!(url.starts_with("postgres://") || url.starts_with("postgresql://"), "expected a `postgres://` URL");
        let database = Database::at(&Url { text: url.to_owned(), ..Url::default() });
        let database = database.map_err(|bad| Error::msg(bad.message))?;
        // A pool would not say why it cannot connect.
        database.connect(lease).await?;
        let url = database.url().filter(|_| database.dialect == Dialect::Postgres).context("it is no server")?;
        // A node that freezes within a transaction must not keep its locks.
        let set_up = format!("SET idle_in_transaction_session_timeout = {}", lease.as_millis());
        let options = AnyPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(lease);
        // The pool's own check of a connection that comes back would wait for ever.
        let options = options.after_release(move |connection, _| {
            Box::pin(async move {
                timeout(lease, connection.ping()).await.unwrap_or(Err(sqlx::Error::PoolTimedOut)).map(|()| true)
            })
        });
        Catalog { pool: pool(options, url.as_str(), set_up)?, is_shared: true, lease: None }
            .migrate(SHARED_MIGRATIONS)
            .await
    }

    async fn migrate(self, migrations: &[&'static str]) -> Result<Catalog> {
        let mut tx = self.begin_alone().await?;
        query("CREATE TABLE IF NOT EXISTS formats (version BIGINT PRIMARY KEY)").execute(&mut *tx).await?;
        let found: i64 = sqlx::query_scalar("SELECT count(*) FROM formats").fetch_one(&mut *tx).await?;
        ensure!(found as usize <= migrations.len(), "a newer Penstock has written it, in format {found}");
        for (version, migration) in (1i64..).zip(migrations).skip(found as usize) {
            sqlx::raw_sql(*migration).execute(&mut *tx).await?;
            query("INSERT INTO formats VALUES ($1)").bind(version).execute(&mut *tx).await?;
        }
        tx.commit().await?;
        Ok(self)
    }

    /// Its writes fail once the job has another holder.
    pub fn under(&self, job: &str, epoch: u64) -> Catalog {
        Catalog { lease: Some((job.to_owned(), epoch)), ..self.clone() }
    }

    /// A database server that has vanished sends nothing, not even an end.
    async fn bounded<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let patience = if self.is_shared { PATIENCE } else { Duration::MAX };
        timeout(patience, call).await.unwrap_or_else(|_| Err(unreached(sqlx::Error::PoolTimedOut)))
    }

    async fn connection(&self) -> Result<PoolConnection<Any>> {
        self.pool.acquire().await.map_err(unreached)
    }

    /// Transactions under one lease take turns, and it cannot pass on while one is open.
    async fn begin(&self) -> Result<Transaction<'static, Any>> {
        let mut tx = self.pool.begin().await.map_err(unreached)?;
        if let Some((job, epoch)) = &self.lease {
            let own = query("SELECT 1 FROM leases WHERE job = $1 AND epoch = $2 AND node IS NOT NULL FOR UPDATE");
            own.bind(job).bind(*epoch as i64).fetch_optional(&mut *tx).await?.ok_or_else(superseded)?;
        }
        Ok(tx)
    }

    /// For what reads components and then writes, which no other node may do meanwhile.
    async fn begin_alone(&self) -> Result<Transaction<'static, Any>> {
        let mut tx = self.begin().await?;
        if self.is_shared {
            tx.execute("SELECT 1 FROM pg_advisory_xact_lock(hashtext('penstock'))").await?;
        }
        Ok(tx)
    }
}
