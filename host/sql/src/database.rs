//! A SQLite file, opened for reading only.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use penstock_core::connector::Url;
use penstock_core::recovery::Passing;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{Column, Connection, Executor, SqlStr, Statement};

#[derive(Clone)]
pub struct Database {
    pub path: PathBuf,
    url: Url,
}

/// What a query takes and gives.
pub struct Shape {
    pub parameters: usize,
    pub columns: Vec<String>,
}

/// The database's own words, without the driver's. A query that has passed its check fails only by some change outside.
pub fn plain(error: sqlx::Error) -> anyhow::Error {
    match error {
        sqlx::Error::Database(error) => Passing(error.message().to_owned()).into(),
        other => other.into(),
    }
}

impl Database {
    pub fn at(url: &Url) -> Result<Database> {
        let path = url.text.split_once(':').map_or("", |(_, path)| path.strip_prefix("//").unwrap_or(path));
        let path = url.path(path);
        url.admit(&path)?;
        ensure!(path.is_file(), "there is no database file at {}", path.display());
        Ok(Database { path, url: url.clone() })
    }

    /// A connection goes on reading a file that another has replaced, so this tells when to make a new one.
    pub fn inode(&self) -> Option<u64> {
        self.path.metadata().ok().map(|file| file.ino())
    }

    /// A query waits for a writer's lock for up to `patience`.
    pub async fn connect(&self, patience: Duration) -> Result<SqliteConnection> {
        self.url.admit(&self.path)?;
        let options = SqliteConnectOptions::new().filename(&self.path).read_only(true);
        let connection = SqliteConnection::connect_with(&options.busy_timeout(patience).row_buffer_size(1024)).await;
        let mut connection =
            connection.map_err(plain).with_context(|| format!("cannot open {}", self.path.display()))?;
        if self.url.fence.is_some() {
            forbid_other_files(&mut connection).await?;
        }
        Ok(connection)
    }
}

/// `ATTACH` and `VACUUM INTO` would reach any file. sqlx has no call that sets this limit.
#[allow(unsafe_code)]
async fn forbid_other_files(connection: &mut SqliteConnection) -> Result<()> {
    let mut locked = connection.lock_handle().await?;
    // SAFETY: the handle is open, and the lock keeps sqlx's thread away from it.
    unsafe { libsqlite3_sys::sqlite3_limit(locked.as_raw_handle().as_ptr(), libsqlite3_sys::SQLITE_LIMIT_ATTACHED, 0) };
    Ok(())
}

pub async fn shape(connection: &mut SqliteConnection, query: &SqlStr) -> Result<Shape> {
    let statement = connection.prepare(query.clone()).await.map_err(plain)?;
    let columns: Vec<_> = statement.columns().iter().map(|column| column.name().to_owned()).collect();
    ensure!(!columns.is_empty(), "the query gives no columns; it must be a `SELECT`");
    Ok(Shape { parameters: statement.parameters().and_then(|it| it.right()).unwrap_or(0), columns })
}
