//! Which node of a cluster holds each job. Every change of holder raises the job's epoch.

use anyhow::Result;
use serde::de::DeserializeOwned;
use sqlx::{query, query_as, query_scalar};

use super::Catalog;

pub struct Lease<T> {
    pub job: String,
    pub node: Option<String>,
    pub epoch: u64,
    /// The job's, unless it is being created.
    pub about: Option<T>,
}

impl Catalog {
    pub async fn leases<T: DeserializeOwned>(&self) -> Result<Vec<Lease<T>>> {
        self.bounded(async {
            let sql = query_as("SELECT job, node, epoch, about FROM leases LEFT JOIN jobs ON name = job ORDER BY job");
            let rows: Vec<(_, _, i64, Option<String>)> = sql.fetch_all(&mut *self.connection().await?).await?;
            let lease = |(job, node, epoch, about): (_, _, i64, Option<String>)| {
                Ok(Lease {
                    job,
                    node,
                    epoch: epoch as u64,
                    about: about.as_deref().map(serde_json::from_str).transpose()?,
                })
            };
            rows.into_iter().map(lease).collect()
        })
        .await
    }

    /// For a job that is to be created. Returns the epoch, unless the name is taken.
    pub async fn new_lease(&self, job: &str, node: &str) -> Result<Option<u64>> {
        self.epoch(
            "INSERT INTO leases VALUES ($1, $2, epoch_after(0)) ON CONFLICT DO NOTHING RETURNING epoch",
            job,
            node,
        )
        .await
    }

    /// Takes up a job that has been given to the node. Nobody else ever gets the epoch that it returns.
    pub async fn take_lease(&self, job: &str, node: &str) -> Result<Option<u64>> {
        self.epoch(
            "UPDATE leases SET epoch = epoch_after(epoch) WHERE job = $1 AND node = $2 RETURNING epoch",
            job,
            node,
        )
        .await
    }

    /// Gives a job to a node, if it still has no holder.
    pub async fn assign(&self, job: &str, node: &str) -> Result<()> {
        let sql =
            "UPDATE leases SET node = $2, epoch = epoch_after(epoch) WHERE job = $1 AND node IS NULL RETURNING epoch";
        self.epoch(sql, job, node).await.map(drop)
    }

    async fn epoch(&self, sql: &'static str, job: &str, node: &str) -> Result<Option<u64>> {
        self.bounded(async {
            let epoch: Option<i64> =
                query_scalar(sql).bind(job).bind(node).fetch_optional(&mut *self.connection().await?).await?;
            Ok(epoch.map(i64::cast_unsigned))
        })
        .await
    }

    /// Gives up a job, to a node if that is still there.
    pub async fn release(&self, job: &str, to: Option<&str>) -> Result<()> {
        self.bounded(async {
        let mut tx = self.begin().await?;
        let sql = "UPDATE leases SET node = (SELECT address FROM nodes WHERE address = $2), epoch = epoch_after(epoch) WHERE job = $1";
        query(sql).bind(job).bind(to).execute(&mut *tx).await?;
        Ok(tx.commit().await?)
        }).await
    }
}
