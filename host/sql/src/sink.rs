//! The sink. Each of its transactions also moves a marker in the table `penstock_sinks`.

use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, ensure};
use penstock_core::connector::{
    BadSetting, Destination, FileFormat, Framing, Outbox, Sink, SinkInfo, SinkSpec, SinkStart,
};
use penstock_core::recovery::{Passing, Unreachable};
use tokio::runtime::Handle;

use crate::connection::{Connection, find_columns, plain, sql};
use crate::database::{Database, Dialect, LOCK_WAIT};
use crate::statements::{Takes, Writes};

const MARKERS: &str = "penstock_sinks";

pub fn sink(spec: SinkSpec, runtime: &Handle) -> Result<SinkInfo, BadSetting> {
    let database = Database::at(&spec.url)?;
    let (writes, fields) = runtime.block_on(inspect(&database, spec))?;
    let runtime = runtime.clone();
    let open = move |start: SinkStart| -> Result<Box<dyn Sink>> {
        let (checked, writes, runtime) = (writes.clone(), writes.clone(), runtime.clone());
        let table =
            Table { connection: runtime.block_on(connect(&database))?, writes, runtime, lineage: String::new() };
        Ok(Box::new(Outbox::open(table, &start, Box::new(move |frames| checked.check(frames)))?))
    };
    Ok(SinkInfo {
        format: FileFormat::Json,
        path: None,
        framing: Some(Framing { fields, has_text: false }),
        open: Arc::new(open),
    })
}

async fn inspect(database: &Database, spec: SinkSpec) -> Result<(Writes, Vec<String>), BadSetting> {
    let table = spec.table.ok_or_else(|| BadSetting::new("url", "a database sink needs a `table`"))?;
    let connection = &mut database.connect(LOCK_WAIT).await.map_err(BadSetting::of("url"))?;
    let (all, types) = column_types(connection, &table).await.map_err(BadSetting::of("table"))?;
    let setting = if spec.columns.is_some() { "columns" } else { "table" };
    let fields = spec.columns.or(spec.input_columns).filter(|fields| !fields.is_empty());
    let fields = fields.ok_or_else(|| {
        BadSetting::new("table", "its input's fields are not known; name those to write in `columns`")
    })?;
    let chosen = find_columns(&all, &fields, setting).map_err(|bad| match setting {
        "table" => {
            BadSetting::new(setting, format!("all fields are written unless `columns` names some, and {}", bad.message))
        }
        _ => bad,
    })?;
    // In the table's order, so that a swap may reorder its fields.
    let mut pairs: Vec<_> = chosen.into_iter().zip(fields).collect();
    pairs.sort();
    let (chosen, fields): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let columns: Vec<_> = chosen.iter().map(|index| all[*index].clone()).collect();
    let mut key = None;
    if spec.upsert {
        let own = connection.primary_key(&table).await.map_err(BadSetting::of("table"))?;
        let names = Some(spec.primary_key.unwrap_or(own)).filter(|names| !names.is_empty());
        let names = names.ok_or_else(|| {
            BadSetting::new("mode", "the table has no primary key; name its unique columns in `primary_key`")
        })?;
        let unwritten = |bad: BadSetting| {
            BadSetting::new("mode", format!("an upsert must write the key, and among the fields {}", bad.message))
        };
        key = Some(find_columns(&columns, &names, "mode").map_err(unwritten)?);
    }
    let takes = chosen.iter().map(|index| Takes::of(&types[*index])).collect();
    Ok((Writes { dialect: database.dialect, table, columns, takes, key }, fields))
}

async fn column_types(connection: &mut Connection, table: &str) -> Result<(Vec<String>, Vec<String>)> {
    connection.find_table(table).await?;
    let quoted = connection.dialect().table(table);
    let rows = if connection.dialect() == Dialect::MySql {
        let definition = connection.definition(table).await?;
        let lacks_transactions = ["MyISAM", "Aria", "MEMORY", "CSV", "ARCHIVE"]
            .iter()
            .any(|it| definition.contains(&format!("\n) ENGINE={it}")));
        ensure!(
            !lacks_transactions,
            "the table has no transactions, so rows could be repeated; run `ALTER TABLE {quoted} ENGINE = InnoDB`"
        );
        connection.texts(&format!("SHOW COLUMNS FROM {quoted}"), &[]).await?
    } else {
        let query = "SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute \
                     WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped";
        connection.texts(query, &[&quoted]).await?
    };
    // Arrays go as they are.
    Ok(rows
        .into_iter()
        .map(|row| (row[0].clone(), if row[1].ends_with("[]") { String::new() } else { row[1].clone() }))
        .unzip())
}

async fn connect(database: &Database) -> Result<Connection> {
    let mut connection = database.connect(LOCK_WAIT).await?;
    let mut create =
        format!("CREATE TABLE IF NOT EXISTS {MARKERS} (lineage CHAR(16) PRIMARY KEY, delivered BIGINT NOT NULL)");
    if database.dialect == Dialect::MySql {
        // Without it, a value that does not fit is cut short in silence.
        connection.run("SET sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES')").await?;
        create += " ENGINE = InnoDB";
    } else {
        connection.run("SET idle_in_transaction_session_timeout = '10s'").await?;
    }
    if connection.find_table(MARKERS).await.is_err() {
        // Another sink may make it at the same moment.
        let created = connection.run(&create).await;
        if connection.find_table(MARKERS).await.is_err() {
            created.with_context(|| format!("cannot make the table for its marker; have this run: {create}"))?;
        }
    }
    Ok(connection)
}

struct Table {
    connection: Connection,
    writes: Writes,
    runtime: Handle,
    lineage: String,
}

/// Another attempt would bring the same rows.
fn refusal(error: sqlx::Error) -> Error {
    let is_of_a_row = |code: &str| ["01", "21", "22", "23", "HY"].iter().any(|class| code.starts_with(class));
    match error.as_database_error().filter(|it| it.code().is_some_and(|code| is_of_a_row(&code))) {
        Some(cause) if !cause.message().contains("try restarting") && !cause.message().contains("read-only") => {
            anyhow!("the table refuses a row: {}", cause.message())
        }
        _ => plain(error),
    }
}

impl Destination for Table {
    fn name(&self) -> String {
        format!("the table `{}`", self.writes.table)
    }

    fn layout(&self) -> String {
        self.writes.columns.join(",")
    }

    /// The lock waits for a transaction that the last writer has left open.
    fn claim(&mut self, lineage: u64) -> Result<Option<u64>> {
        self.lineage = format!("{lineage:016x}");
        let query = format!("SELECT CONCAT(delivered) FROM {MARKERS} WHERE lineage = '{}' FOR UPDATE", self.lineage);
        Ok(self.runtime.block_on(self.connection.names(&query, &[]))?.pop().map(|marker| marker.parse()).transpose()?)
    }

    fn deliver(&mut self, frames: &[u8], marker: Option<u64>, end: u64) -> Result<()> {
        let Table { connection, writes, runtime, lineage } = self;
        let mark = match marker {
            None => format!("INSERT INTO {MARKERS} VALUES ('{lineage}', {end})"),
            Some(marker) => {
                format!("UPDATE {MARKERS} SET delivered = {end} WHERE lineage = '{lineage}' AND delivered = {marker}")
            }
        };
        // The server ends the transaction of a writer that has frozen, whose lock on the marker would stop the next.
        let (begin, commit) = match connection.dialect() {
            Dialect::MySql => ("SET wait_timeout = 10; BEGIN", "COMMIT; SET wait_timeout = DEFAULT"),
            _ => ("BEGIN", "COMMIT"),
        };
        let write = async |connection: &mut Connection| {
            connection.run(begin).await?;
            let moved = connection.execute(sql(mark), &[]).await.map_err(plain)?;
            ensure!(moved == 1, Passing("its marker has been moved by another".to_owned()));
            for statement in writes.statements(frames) {
                let (sql, values) = statement?;
                connection.execute(sql, &values).await.map_err(refusal)?;
            }
            connection.run(commit).await
        };
        runtime.block_on(write(connection)).inspect_err(|error| {
            if !error.is::<Unreachable>() {
                _ = runtime.block_on(connection.run("ROLLBACK"));
            }
        })
    }
}
