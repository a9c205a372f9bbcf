//! A lookup: a query, or a table and its key.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;
use penstock_core::connector::{BadSetting, Lookup, LookupInfo, LookupSpec};
use penstock_row::Type;
use sqlx::SqlStr;
use tokio::runtime::Handle;

use crate::connection::{Connection, find_columns};
use crate::database::{Database, Dialect, LOCK_WAIT};
use crate::merge::{Keyed, Merger};
use crate::pool::Pool;
use crate::values::values;

const CONNECTIONS: usize = 32;

pub fn lookup(spec: LookupSpec, runtime: &Handle) -> Result<LookupInfo, BadSetting> {
    runtime.block_on(async {
        let database = Database::at(&spec.url)?;
        let connection = &mut database.connect(LOCK_WAIT).await.map_err(BadSetting::of("url"))?;
        let (query, keyed) = match (&spec.query, &spec.table, &spec.key) {
            (Some(query), None, None) => (query.clone(), None),
            (None, Some(table), Some(key)) if !key.is_empty() => {
                let keyed = keyed(connection, table, key, spec.columns.as_deref()).await?;
                (keyed.single(), Some(keyed))
            }
            _ => return Err(BadSetting::new("url", "a database lookup needs either `query`, or `table` and `key`")),
        };
        let single = connection.prepare(&query).await.map_err(BadSetting::of("query"))?;
        let connections = spec.connections.unwrap_or(CONNECTIONS);
        let pool = Pool::new(database, spec.timeout, connections);
        let lookup: Arc<dyn Lookup> = match keyed.filter(|keyed| keyed.dialect != Dialect::Sqlite) {
            None => Arc::new(Single { pool, sql: single.sql }),
            Some(keyed) => {
                let merger = Merger::new(pool, &keyed, single.sql, connection, connections).await;
                Arc::new(merger.map_err(BadSetting::of("key"))?)
            }
        };
        Ok(LookupInfo { parameters: Some(single.parameters), columns: Some(single.columns), lookup })
    })
}

async fn keyed(
    connection: &mut Connection,
    table: &str,
    key: &[String],
    columns: Option<&[String]>,
) -> Result<Keyed, BadSetting> {
    let all = connection.find_table(table).await.map_err(BadSetting::of("table"))?;
    let named =
        |setting, names| Ok(find_columns(&all, names, setting)?.into_iter().map(|index| all[index].clone()).collect());
    let (key, columns) = (named("key", key)?, named("columns", columns.unwrap_or(&all))?);
    Ok(Keyed { dialect: connection.dialect(), table: table.to_owned(), key, columns })
}

struct Single {
    pool: Pool,
    sql: SqlStr,
}

impl Lookup for Single {
    fn ask<'a>(&'a self, ty: &'a Type, query: &'a [u8]) -> BoxFuture<'a, Result<Vec<u8>>> {
        Box::pin(async move { self.pool.lines(&self.sql, &values(ty, query)?).await })
    }
}
