//! What capture needs to know of a MySQL or MariaDB server and its table.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use penstock_binlog::{Column, Layout, Position, Reader};
use penstock_core::recovery::Unreachable;
use penstock_core::text::LISTED;

use crate::connection::Connection;
use crate::database::Database;

const OR_POLL: &str = "set `capture = false` to poll the table";
const OURS: &str = "TABLE_SCHEMA = ? AND TABLE_NAME = ?";

#[derive(Clone)]
pub struct Capturable {
    pub table: String,
    pub place: Arc<str>,
    pub may_resnapshot: bool,
}

/// Where the log ends now, and the databases that it is limited to and leaves out.
async fn log_status(connection: &mut Connection) -> Result<Vec<String>> {
    let rows = match connection.texts("SHOW BINARY LOG STATUS", &[]).await {
        Err(error) if error.to_string().contains("syntax") => connection.texts("SHOW MASTER STATUS", &[]).await,
        rows => rows,
    };
    rows?.pop().filter(|row| row.len() >= 4).context("the server keeps no binary log")
}

pub async fn log_end(connection: &mut Connection) -> Result<Position> {
    let status = log_status(connection).await?;
    Ok(Position { file: status[0].clone(), offset: status[1].parse()? })
}

pub async fn variable(connection: &mut Connection, name: &str) -> Result<Option<String>> {
    Ok(connection.texts(&format!("SHOW GLOBAL VARIABLES WHERE Variable_name = '{name}'"), &[]).await?.concat().pop())
}

impl Capturable {
    pub async fn layout(&self, connection: &mut Connection) -> Result<Layout> {
        let (database, table) = match self.table.split_once('.') {
            Some((database, table)) => (database.to_owned(), table.to_owned()),
            None => (connection.names("SELECT DATABASE()", &[]).await?.concat(), self.table.clone()),
        };
        let key = connection.primary_key(&self.table).await?;
        let query = format!(
            "SELECT COLUMN_NAME, COLUMN_TYPE, CHARACTER_SET_NAME FROM information_schema.COLUMNS WHERE {OURS} ORDER BY ORDINAL_POSITION"
        );
        let column =
            |row: &Vec<String>| Column::new(row[0].clone(), &row[1], Some(row[2].as_str()).filter(|it| !it.is_empty()));
        let columns: Result<Vec<_>> =
            connection.texts(&query, &[&database, &table]).await?.iter().map(column).collect();
        let columns = columns.or_else(|error| bail!("{error}; convert it, or {OR_POLL}"))?;
        let key: Vec<_> =
            key.iter().filter_map(|name| columns.iter().position(|column| column.name == *name)).collect();
        ensure!(!key.is_empty(), "capture needs a table with a primary key, and `{table}` is none; {OR_POLL}");
        let ignores_case = variable(connection, "lower_case_table_names").await?.is_some_and(|it| it != "0");
        Ok(Layout { database, table, ignores_case, columns, key })
    }

    /// Fails, with the statements that fix it, if the log would miss a change or cannot be read.
    pub async fn check(&self, connection: &mut Connection, database: &Database) -> Result<()> {
        let (layout, is_mariadb) = (self.layout(connection).await?, connection.is_mariadb().await?);
        self.check_table(connection, &layout).await?;
        let mut fixes = Vec::new();
        let wanted = [
            ("binlog_format", "ROW"),
            ("binlog_row_image", "FULL"),
            ("binlog_row_value_options", ""),
            ("log_bin_compress", "OFF"),
        ];
        for (name, value) in wanted {
            if variable(connection, name).await?.is_some_and(|now| now != value) {
                fixes.push(format!("SET {} {name} = '{value}';", if is_mariadb { "GLOBAL" } else { "PERSIST" }));
                fixes.extend(is_mariadb.then(|| format!("-- To keep it, put `{name} = {value}` in the option file")));
            }
        }
        if variable(connection, "log_bin").await?.as_deref() != Some("ON") {
            fixes.push("-- Restart the server with `log_bin = binlog` and a `server_id` in its option file".to_owned());
        } else if let Err(error) = try_log(connection, database, &layout).await {
            if error.is::<Unreachable>() || !error.to_string().contains("Access denied") {
                return Err(error);
            }
            let account = connection.names("SELECT CURRENT_USER()", &[]).await?.concat().replace('\'', "''");
            let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
            fixes.push(format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{user}'@'{host}';"));
        }
        ensure!(
            fixes.is_empty(),
            "the server does not allow capture; either {OR_POLL}, or have this run on it:{LISTED}{}",
            fixes.join(LISTED)
        );
        Ok(())
    }

    async fn check_table(&self, connection: &mut Connection, layout: &Layout) -> Result<()> {
        let names = [&*layout.database, &*layout.table];
        let kind =
            connection.names(&format!("SELECT TABLE_TYPE FROM information_schema.TABLES WHERE {OURS}"), &names).await?;
        ensure!(kind == ["BASE TABLE"], "capture needs an ordinary table; {OR_POLL}");
        let definition = connection.definition(&self.table).await?;
        let cascades =
            |line: &str| line.contains("FOREIGN KEY") && (line.contains(" CASCADE") || line.contains(" SET NULL"));
        ensure!(
            !definition.lines().any(cascades),
            "a foreign key of `{}` cascades, and the server does not log what that changes; {OR_POLL}",
            layout.table
        );
        Ok(())
    }
}

async fn try_log(connection: &mut Connection, database: &Database, layout: &Layout) -> Result<()> {
    let status = log_status(connection).await?;
    let is_in = |list: &str| list.split(',').any(|name| name == layout.database);
    ensure!(
        (status[2].is_empty() || is_in(&status[2])) && !is_in(&status[3]),
        "the server's `binlog_do_db` or `binlog_ignore_db` keeps `{}` out of its log; change that, or {OR_POLL}",
        layout.database
    );
    let (url, end) = (database.url().context("it is no server")?, log_end(connection).await?);
    Reader::open(url, layout.clone(), end).await?.next().await.map(drop)
}
