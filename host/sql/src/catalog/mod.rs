//! What a server remembers. A write is durable when its call returns.
//!
//! What SQL need not look into is JSON of the caller's types, which are then part of the catalog's format.

mod components;
mod inbox;
mod jobs;
mod tokens;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};

pub use components::Deleted;
pub use inbox::{Batch, Receipt};
pub use jobs::StoredJob;

/// Each takes the catalog to the next format. One that has been released never changes.
const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];

#[derive(Clone)]
pub struct Catalog(SqlitePool);

fn parsed<T: DeserializeOwned>(rows: Vec<String>) -> Result<Vec<T>> {
    rows.iter().map(|json| Ok(serde_json::from_str(json)?)).collect()
}

impl Catalog {
    pub async fn open(path: &Path) -> Result<Catalog> {
        let options = SqliteConnectOptions::new().filename(path).create_if_missing(true);
        let options = options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full);
        // With one connection, transactions take turns and never find the file busy.
        let pool = SqlitePoolOptions::new().max_connections(1).test_before_acquire(false).idle_timeout(None);
        let open = async {
            let catalog = Catalog(pool.max_lifetime(None).connect_with(options).await?);
            catalog.migrate().await.map(|()| catalog)
        };
        open.await.with_context(|| format!("cannot open the catalog {}", path.display()))
    }

    async fn migrate(&self) -> Result<()> {
        let mut tx = self.0.begin().await?;
        sqlx::query("CREATE TABLE IF NOT EXISTS formats (version BIGINT PRIMARY KEY)").execute(&mut *tx).await?;
        let found: i64 = sqlx::query_scalar("SELECT count(*) FROM formats").fetch_one(&mut *tx).await?;
        ensure!(found as usize <= MIGRATIONS.len(), "a newer Penstock has written it, in format {found}");
        for (version, migration) in (1i64..).zip(MIGRATIONS).skip(found as usize) {
            sqlx::raw_sql(migration).execute(&mut *tx).await?;
            sqlx::query("INSERT INTO formats VALUES ($1)").bind(version).execute(&mut *tx).await?;
        }
        Ok(tx.commit().await?)
    }
}
