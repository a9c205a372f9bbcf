//! A cluster and its members.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{AnyConnection, ConnectOptions, Executor, query, query_as, query_scalar};

use super::{Catalog, unreached};

pub struct StoredNode<T> {
    pub address: String,
    /// Whether half of its lease has run out.
    pub is_late: bool,
    pub has_expired: bool,
    pub about: T,
}

/// Keeps one node a member. It has a connection to itself, so that it never waits behind other work.
pub struct Heartbeat {
    catalog: Catalog,
    connection: Option<AnyConnection>,
    address: String,
    id: String,
    lease: Duration,
}

impl Catalog {
    /// What the first node has stored.
    pub async fn found_cluster<T: Serialize + DeserializeOwned>(&self, about: &T) -> Result<T> {
        self.bounded(async {
            let mut connection = self.connection().await?;
            let insert = query("INSERT INTO cluster VALUES (true, $1) ON CONFLICT DO NOTHING");
            insert.bind(serde_json::to_string(about)?).execute(&mut *connection).await?;
            let stored: String = query_scalar("SELECT about FROM cluster").fetch_one(&mut *connection).await?;
            Ok(serde_json::from_str(&stored)?)
        })
        .await
    }

    /// By address.
    pub async fn nodes<T: DeserializeOwned>(&self) -> Result<Vec<StoredNode<T>>> {
        self.bounded(async {
            let sql = query_as("SELECT address, now_ms() - renewed, lease, about FROM nodes ORDER BY address");
            let rows: Vec<(_, i64, i64, String)> = sql.fetch_all(&mut *self.connection().await?).await?;
            let node = |(address, silence, lease, about): (_, _, i64, String)| {
                Ok(StoredNode {
                    address,
                    is_late: silence > lease / 2,
                    has_expired: silence > lease,
                    about: serde_json::from_str(&about)?,
                })
            };
            rows.into_iter().map(node).collect()
        })
        .await
    }

    /// Removes the nodes whose leases have run out, which leaves their jobs with no holder. Returns their addresses.
    pub async fn expel(&self) -> Result<Vec<String>> {
        self.bounded(async {
            let delete = query_scalar("DELETE FROM nodes WHERE now_ms() - renewed > lease RETURNING address");
            Ok(delete.fetch_all(&mut *self.connection().await?).await?)
        })
        .await
    }

    /// Its jobs are left with no holder.
    pub async fn remove_node(&self, address: &str) -> Result<()> {
        self.bounded(async {
            query("DELETE FROM nodes WHERE address = $1").bind(address).execute(&mut *self.connection().await?).await?;
            Ok(())
        })
        .await
    }

    pub fn heartbeat(&self, address: String, id: String, lease: Duration) -> Heartbeat {
        Heartbeat { catalog: self.clone(), connection: None, address, id, lease }
    }
}

impl Heartbeat {
    /// Renews the node's lease, or gives it a new one. Returns false if another node has its address.
    pub async fn beat(&mut self, about: &impl Serialize) -> Result<bool> {
        // One that fails, or is given up on, is not used again.
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let mut connection = self.catalog.pool.connect_options().connect().await.map_err(unreached)?;
                // A slow disk must not look like a dead node.
                connection.execute("SET synchronous_commit = off").await?;
                connection
            }
        };
        let put = "INSERT INTO nodes VALUES ($1, $2, now_ms(), $3, $4)
                   ON CONFLICT (address) DO UPDATE SET renewed = now_ms(), about = $4 WHERE nodes.id = $2";
        let put = query(put).bind(&self.address).bind(&self.id).bind(self.lease.as_millis() as i64);
        let done = put.bind(serde_json::to_string(about)?).execute(&mut connection).await.map_err(unreached)?;
        self.connection = Some(connection);
        Ok(done.rows_affected() == 1)
    }
}
