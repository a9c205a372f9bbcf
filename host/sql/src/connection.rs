//! One connection to any of the databases.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, ensure};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use penstock_core::connector::BadSetting;
use penstock_core::recovery::{Passing, Unreachable};
use penstock_core::text::{find_column, suggestion};
use sqlx::mysql::MySqlDatabaseError;
use sqlx::{
    AssertSqlSafe, Column, Executor, MySqlConnection, PgConnection, SqlSafeStr, SqlStr, SqliteConnection, Statement,
};
use tokio::time::timeout;

use crate::database::Dialect;
use crate::postgres;
use crate::rows::Row;
use crate::values::{Value, for_mysql, for_postgres, for_sqlite};

const SILENCE: Duration = Duration::from_secs(600);

pub enum Connection {
    Sqlite(SqliteConnection),
    MySql(MySqlConnection),
    Postgres(PgConnection),
}

/// A query as `fetch` needs it, with what it takes and gives.
#[derive(Clone)]
pub struct Prepared {
    pub sql: SqlStr,
    pub parameters: usize,
    pub columns: Vec<String>,
}

/// Names in it have been quoted, and values are always bound.
pub fn sql(text: impl Into<Arc<str>>) -> SqlStr {
    AssertSqlSafe(text.into()).into_sql_str()
}

/// The database's own words, without the driver's. A query that has passed its check fails only by some change outside.
pub fn plain(error: sqlx::Error) -> Error {
    /// Too many connections, a shutdown, a query or connection killed, a connection idle for too long.
    const MYSQL_AWAY: [u16; 5] = [1040, 1053, 1317, 1927, 4031];
    match error {
        sqlx::Error::Database(error) => {
            let is_away =
                error.try_downcast_ref::<MySqlDatabaseError>().is_some_and(|it| MYSQL_AWAY.contains(&it.number()))
                    || error
                        .code()
                        .is_some_and(|code| code.starts_with("08") || code.starts_with("57P") || code == "53300");
            let message = error.message().to_owned();
            if is_away { Unreachable(message).into() } else { Passing(message).into() }
        }
        // That kind is a refused certificate.
        sqlx::Error::Io(error) if error.kind() != ErrorKind::InvalidData => Unreachable(error.to_string()).into(),
        other => other.into(),
    }
}

/// A server that has vanished sends nothing, not even an end.
pub async fn patiently<T>(work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    timeout(SILENCE, work).await.unwrap_or_else(|_| Err(sqlx::Error::Io(ErrorKind::TimedOut.into())))
}

fn names(columns: &[impl Column]) -> Vec<String> {
    columns.iter().map(|column| column.name().to_owned()).collect()
}

impl Connection {
    pub fn dialect(&self) -> Dialect {
        match self {
            Connection::Sqlite(_) => Dialect::Sqlite,
            Connection::MySql(_) => Dialect::MySql,
            Connection::Postgres(_) => Dialect::Postgres,
        }
    }

    pub async fn prepare(&mut self, query: &str) -> Result<Prepared> {
        let sql = sql(query);
        let prepared = match self {
            Connection::Sqlite(connection) => {
                let statement = connection.prepare(sql.clone()).await.map_err(plain)?;
                let parameters = statement.parameters().and_then(|it| it.right()).unwrap_or(0);
                Prepared { sql, parameters, columns: names(statement.columns()) }
            }
            Connection::MySql(connection) => {
                let statement = connection.prepare(sql.clone()).await.map_err(plain)?;
                let parameters = statement.parameters().and_then(|it| it.right()).unwrap_or(0);
                Prepared { sql, parameters, columns: names(statement.columns()) }
            }
            Connection::Postgres(connection) => postgres::prepare(connection, query).await?,
        };
        ensure!(!prepared.columns.is_empty(), "the query gives no columns; it must be a `SELECT`");
        Ok(prepared)
    }

    pub fn fetch<'a>(&'a mut self, sql: &SqlStr, values: &[Value]) -> Result<BoxStream<'a, sqlx::Result<Row>>> {
        let sql = sql.clone();
        Ok(match self {
            Connection::Sqlite(connection) => for_sqlite(sql, values)?.fetch(connection).map_ok(Row::Sqlite).boxed(),
            Connection::MySql(connection) => for_mysql(sql, values).fetch(connection).map_ok(Row::MySql).boxed(),
            Connection::Postgres(connection) => {
                for_postgres(sql, values).fetch(connection).map_ok(Row::Postgres).boxed()
            }
        })
    }

    /// Returns how many rows it has matched.
    pub async fn execute(&mut self, sql: SqlStr, values: &[Value]) -> sqlx::Result<u64> {
        Ok(match (self, values) {
            // Not all statements can be prepared.
            (Connection::MySql(connection), []) => patiently(connection.execute(sql)).await?.rows_affected(),
            (Connection::MySql(connection), _) => {
                patiently(for_mysql(sql, values).execute(connection)).await?.rows_affected()
            }
            (Connection::Postgres(connection), _) => {
                patiently(for_postgres(sql, values).execute(connection)).await?.rows_affected()
            }
            (Connection::Sqlite(connection), _) => patiently(connection.execute(sql)).await?.rows_affected(),
        })
    }

    pub async fn run(&mut self, statement: &str) -> Result<()> {
        self.execute(sql(statement), &[]).await.map(drop).map_err(plain)
    }

    /// For asking a database about itself. Every column must be text, and null reads as empty.
    pub async fn texts(&mut self, query: &str, values: &[&str]) -> Result<Vec<Vec<String>>> {
        let values: Vec<_> = values.iter().map(|text| Value::Text((*text).to_owned())).collect();
        let rows = match self {
            Connection::MySql(connection) if values.is_empty() => {
                connection.fetch(sql(query)).map_ok(Row::MySql).boxed()
            }
            _ => self.fetch(&sql(query), &values)?,
        };
        let rows: Vec<Row> = patiently(rows.try_collect()).await.map_err(plain)?;
        rows.iter().map(|row| (0..row.len()).map(|index| row.text(index)).collect()).collect()
    }

    /// The first column of each row.
    pub async fn names(&mut self, query: &str, values: &[&str]) -> Result<Vec<String>> {
        Ok(self.texts(query, values).await?.into_iter().filter_map(|row| row.into_iter().next()).collect())
    }

    pub async fn is_mariadb(&mut self) -> Result<bool> {
        Ok(self.names("SELECT VERSION()", &[]).await?.concat().contains("MariaDB"))
    }

    /// Of a table on MySQL or MariaDB.
    pub async fn definition(&mut self, table: &str) -> Result<String> {
        Ok(self.texts(&format!("SHOW CREATE TABLE {}", self.dialect().table(table)), &[]).await?.concat().concat())
    }

    /// Returns its columns.
    pub async fn find_table(&mut self, table: &str) -> Result<Vec<String>> {
        let error = match self.prepare(&format!("SELECT * FROM {}", self.dialect().table(table))).await {
            Ok(prepared) => return Ok(prepared.columns),
            Err(error) => error,
        };
        let tables = match self {
            Connection::Sqlite(_) => "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view')",
            Connection::MySql(_) => "SHOW TABLES",
            Connection::Postgres(_) => {
                "SELECT table_name::text FROM information_schema.tables WHERE table_schema = ANY(current_schemas(false))"
            }
        };
        let (tables, said) = (self.names(tables, &[]).await?, error.to_string());
        let is_missing = ["no such table", "doesn't exist", "does not exist"].iter().any(|words| said.contains(words));
        ensure!(
            !is_missing,
            Passing(format!("there is no table `{table}`; {}", suggestion(table, tables.iter().map(String::as_str))))
        );
        Err(error)
    }

    pub async fn primary_key(&mut self, table: &str) -> Result<Vec<String>> {
        let quoted = self.dialect().table(table);
        match self {
            Connection::Sqlite(_) => self.names("SELECT name FROM pragma_table_info(?) WHERE pk > 0", &[table]).await,
            Connection::MySql(_) => {
                const COLUMN_NAME: usize = 4;
                let parts = self.texts(&format!("SHOW KEYS FROM {quoted} WHERE Key_name = 'PRIMARY'"), &[]).await?;
                Ok(parts.into_iter().filter_map(|part| part.into_iter().nth(COLUMN_NAME)).collect())
            }
            Connection::Postgres(_) => {
                let query = "SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey) \
                             WHERE indrelid = $1::regclass AND indisprimary ORDER BY attnum";
                self.names(query, &[&quoted]).await
            }
        }
    }
}

/// The indexes of the columns that a setting names.
pub fn find_columns(columns: &[String], names: &[String], setting: &'static str) -> Result<Vec<usize>, BadSetting> {
    let missing =
        |name| format!("there is no column `{name}`; {}", suggestion(name, columns.iter().map(String::as_str)));
    names.iter().map(|name| find_column(columns, name).ok_or_else(|| BadSetting::new(setting, missing(name)))).collect()
}
