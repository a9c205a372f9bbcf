//! Where a database is, and how to reach it. A SQLite file is opened for reading only.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use penstock_core::connector::{BadSetting, Url};
use penstock_core::recovery::Unreachable;
use penstock_core::text::suggestion;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{Connection as _, MySqlConnection, PgConnection};
use tokio::time::timeout;

use crate::connection::{Connection, plain};

const CONNECT_WAIT: Duration = Duration::from_secs(10);
/// For a writer's lock on a SQLite file.
pub const LOCK_WAIT: Duration = Duration::from_secs(60);

/// sqlx passes over a setting that it does not know, and a mistyped `sslmode` must not pass.
const MYSQL_SETTINGS: &[&str] = &["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket"];
const POSTGRES_SETTINGS: &[&str] =
    &["sslmode", "sslrootcert", "sslcert", "sslkey", "host", "port", "user", "password", "application_name", "options"];
const FILE_SETTINGS: [&str; 6] = ["ssl-ca", "ssl-cert", "ssl-key", "sslrootcert", "sslcert", "sslkey"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    MySql,
    Postgres,
}

#[derive(Clone)]
enum Place {
    File(PathBuf, Url),
    Server(url::Url),
}

#[derive(Clone)]
pub struct Database {
    pub dialect: Dialect,
    place: Place,
}

impl Dialect {
    pub fn column(self, name: &str) -> String {
        let quote = if self == Dialect::MySql { "`" } else { "\"" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    pub fn columns(self, names: &[String]) -> String {
        names.iter().map(|name| self.column(name)).collect::<Vec<_>>().join(", ")
    }

    /// On a server, a schema and a dot may come first.
    pub fn table(self, name: &str) -> String {
        match name.split_once('.').filter(|_| self != Dialect::Sqlite) {
            Some((schema, table)) => format!("{}.{}", self.column(schema), self.column(table)),
            None => self.column(name),
        }
    }
}

fn server(url: &Url, dialect: Dialect) -> Result<url::Url> {
    let (scheme, known) =
        if dialect == Dialect::MySql { ("mysql", MYSQL_SETTINGS) } else { ("postgres", POSTGRES_SETTINGS) };
    let rest = url.text.split_once("://").map_or("", |(_, rest)| rest);
    let parsed = url::Url::parse(&format!("{scheme}://{rest}")).ok();
    let mut parsed = parsed.filter(|it| it.has_host() && it.fragment().is_none() && !it.path().contains('@')).with_context(|| {
        format!("expected `{scheme}://USER:PASSWORD@HOST:PORT/DATABASE`, with any `/`, `?` or `#` in the password percent-encoded")
    })?;
    let mut settings = Vec::new();
    for (given, mut value) in parsed.query_pairs().into_owned() {
        let Some(name) = known.iter().find(|name| name.replace('-', "") == given.replace('-', "")) else {
            bail!("the URL has no setting `{given}`; {}", suggestion(&given, known.iter().copied()));
        };
        if FILE_SETTINGS.contains(name) {
            url.admit(&url.path(&value))?;
            value = url.path(&value).display().to_string();
        }
        settings.push((*name, value));
    }
    let is_local = settings.iter().any(|(name, _)| matches!(*name, "socket" | "host"))
        || parsed.host_str().is_some_and(|host| host.contains('%'));
    ensure!(url.fence.is_none() || !is_local, "a job on a server reaches a database by host and port alone");
    parsed.query_pairs_mut().clear().extend_pairs(settings);
    Ok(parsed)
}

impl Database {
    pub fn at(url: &Url) -> Result<Database, BadSetting> {
        let (scheme, path) = url.text.split_once(':').unwrap_or_default();
        let dialect = match scheme {
            "sqlite" => Dialect::Sqlite,
            "mysql" | "mariadb" => Dialect::MySql,
            _ => Dialect::Postgres,
        };
        let file = || {
            let path = url.path(path.strip_prefix("//").unwrap_or(path));
            url.admit(&path)?;
            ensure!(path.is_file(), "there is no database file at {}", path.display());
            Ok(Place::File(path, url.clone()))
        };
        let place = if dialect == Dialect::Sqlite { file() } else { server(url, dialect).map(Place::Server) };
        Ok(Database { dialect, place: place.map_err(BadSetting::of("url"))? })
    }

    pub fn file(&self) -> Option<&PathBuf> {
        if let Place::File(path, _) = &self.place { Some(path) } else { None }
    }

    pub fn url(&self) -> Option<&url::Url> {
        if let Place::Server(url) = &self.place { Some(url) } else { None }
    }

    /// With no credentials.
    pub fn name(&self) -> String {
        match &self.place {
            Place::File(path, _) => path.display().to_string(),
            Place::Server(url) => url[url::Position::BeforeHost..url::Position::AfterPath].to_owned(),
        }
    }

    /// A connection goes on reading a file that another has replaced, so this tells when to make a new one.
    pub fn inode(&self) -> Option<u64> {
        self.file()?.metadata().ok().map(|file| file.ino())
    }

    /// On SQLite, a query waits for a writer's lock for up to `patience`.
    pub async fn connect(&self, patience: Duration) -> Result<Connection> {
        let url = match &self.place {
            Place::File(path, url) => return open(path, url, patience).await.map(Connection::Sqlite),
            Place::Server(url) => url.as_str(),
        };
        let connect = async {
            match self.dialect {
                Dialect::MySql => MySqlConnection::connect(url).await.map(Connection::MySql),
                _ => PgConnection::connect(url).await.map(Connection::Postgres),
            }
        };
        let away =
            |cause: &dyn std::fmt::Display| Error::new(Unreachable(format!("cannot reach {}: {cause}", self.name())));
        timeout(CONNECT_WAIT, connect).await.map_err(|_| away(&"it does not answer"))?.map_err(|error| {
            match plain(error) {
                error if error.is::<Unreachable>() => away(&error),
                error => error.context(anyhow!("cannot connect to {}", self.name())),
            }
        })
    }
}

async fn open(path: &PathBuf, url: &Url, patience: Duration) -> Result<SqliteConnection> {
    url.admit(path)?;
    let options = SqliteConnectOptions::new().filename(path).read_only(true);
    let connection = SqliteConnection::connect_with(&options.busy_timeout(patience).row_buffer_size(1024)).await;
    let mut connection = connection.map_err(plain).with_context(|| format!("cannot open {}", path.display()))?;
    if url.fence.is_some() {
        forbid_other_files(&mut connection).await?;
    }
    Ok(connection)
}

/// `ATTACH` and `VACUUM INTO` would reach any file. sqlx has no call that sets this limit.
#[allow(unsafe_code)]
async fn forbid_other_files(connection: &mut SqliteConnection) -> Result<()> {
    let mut locked = connection.lock_handle().await?;
    // SAFETY: the handle is open, and the lock keeps sqlx's thread away from it.
    unsafe { libsqlite3_sys::sqlite3_limit(locked.as_raw_handle().as_ptr(), libsqlite3_sys::SQLITE_LIMIT_ATTACHED, 0) };
    Ok(())
}
