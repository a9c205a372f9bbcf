//! Jobs and their revisions.

use anyhow::{Result, ensure};
use penstock_core::recovery::Misfit;
use penstock_core::time::now;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{AnyConnection, query, query_as, query_scalar};

use super::{Catalog, parsed};

const REVISIONS_KEPT: i64 = 100;

pub struct StoredJob<T> {
    pub id: String,
    pub name: String,
    pub revision: u64,
    pub about: T,
}

/// Fails with a `Misfit` if a component has been deleted meanwhile.
async fn set_uses(tx: &mut AnyConnection, job: &str, revision: u64, components: &[(&str, u32)]) -> Result<()> {
    query("DELETE FROM uses WHERE job = $1 AND revision = $2")
        .bind(job)
        .bind(revision as i64)
        .execute(&mut *tx)
        .await?;
    for (name, version) in components {
        let insert = "INSERT INTO uses SELECT $1, $2, name, version, $3 FROM components
                      WHERE name = $4 AND version = $5 AND digest IS NOT NULL";
        let insert = query(insert).bind(job).bind(revision as i64).bind(i64::MAX).bind(name).bind(i64::from(*version));
        ensure!(
            insert.execute(&mut *tx).await?.rows_affected() == 1,
            Misfit(format!("`{name}@{version}` has been deleted"))
        );
    }
    Ok(())
}

impl Catalog {
    /// Without a name, all.
    pub async fn jobs<T: DeserializeOwned>(&self, name: Option<&str>) -> Result<Vec<StoredJob<T>>> {
        self.bounded(async {
            let sql = query_as("SELECT id, name, revision, about FROM jobs WHERE name = coalesce($1, name)").bind(name);
            let rows: Vec<(_, _, i64, String)> = sql.fetch_all(&mut *self.connection().await?).await?;
            let job = |(id, name, revision, about): (_, _, i64, String)| {
                Ok(StoredJob { id, name, revision: revision as u64, about: serde_json::from_str(&about)? })
            };
            rows.into_iter().map(job).collect()
        })
        .await
    }

    /// Leaves the revision of a job that is there already.
    pub async fn put_job(&self, id: &str, name: &str, about: &impl Serialize) -> Result<()> {
        self.bounded(async {
            let put = query("INSERT INTO jobs VALUES ($1, $2, 0, $3) ON CONFLICT (id) DO UPDATE SET about = $3");
            let mut tx = self.begin().await?;
            put.bind(id).bind(name).bind(serde_json::to_string(about)?).execute(&mut *tx).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    pub async fn delete_job(&self, id: &str) -> Result<()> {
        self.bounded(async {
            let mut tx = self.begin().await?;
            query("DELETE FROM jobs WHERE id = $1").bind(id).execute(&mut *tx).await?;
            if let Some((name, _)) = &self.lease {
                query("DELETE FROM leases WHERE job = $1").bind(name).execute(&mut *tx).await?;
            }
            Ok(tx.commit().await?)
        })
        .await
    }

    /// Those within some numbers, the latest first.
    pub async fn revisions<T: DeserializeOwned>(&self, job: &str, from: u64, to: u64) -> Result<Vec<T>> {
        self.bounded(async {
            let sql = query_scalar(
                "SELECT about FROM revisions WHERE job = $1 AND number BETWEEN $2 AND $3 ORDER BY number DESC",
            );
            parsed(sql.bind(job).bind(from as i64).bind(to as i64).fetch_all(&mut *self.connection().await?).await?)
        })
        .await
    }

    /// Stores the revision that a job is about to take.
    pub async fn propose(&self, job: &str, number: u64, about: &impl Serialize, uses: &[(&str, u32)]) -> Result<()> {
        self.bounded(async {
            let mut tx = self.begin_alone().await?;
            let put =
                query("INSERT INTO revisions VALUES ($1, $2, $3) ON CONFLICT (job, number) DO UPDATE SET about = $3");
            put.bind(job).bind(number as i64).bind(serde_json::to_string(about)?).execute(&mut *tx).await?;
            set_uses(&mut tx, job, number, uses).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    pub async fn withdraw(&self, job: &str, number: u64) -> Result<()> {
        self.bounded(async {
            let mut tx = self.begin_alone().await?;
            let delete = query("DELETE FROM revisions WHERE job = $1 AND number = $2");
            delete.bind(job).bind(number as i64).execute(&mut *tx).await?;
            set_uses(&mut tx, job, number, &[]).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    /// Makes a proposed revision the job's. The components of the one before stay in use `until` then.
    pub async fn confirm(&self, job: &str, number: u64, about: &impl Serialize, until: i64) -> Result<()> {
        self.bounded(async {
            let (mut tx, number) = (self.begin_alone().await?, number as i64);
            query("UPDATE jobs SET revision = $2 WHERE id = $1").bind(job).bind(number).execute(&mut *tx).await?;
            let update = query("UPDATE revisions SET about = $3 WHERE job = $1 AND number = $2").bind(job).bind(number);
            update.bind(serde_json::to_string(about)?).execute(&mut *tx).await?;
            let prune = query("DELETE FROM revisions WHERE job = $1 AND number <= $2");
            prune.bind(job).bind(number - REVISIONS_KEPT).execute(&mut *tx).await?;
            let release = query("DELETE FROM uses WHERE job = $1 AND (revision < $2 - 1 OR until < $3)");
            release.bind(job).bind(number).bind(now()).execute(&mut *tx).await?;
            let keep = query("UPDATE uses SET until = $3 WHERE job = $1 AND revision = $2 - 1");
            keep.bind(job).bind(number).bind(until).execute(&mut *tx).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    pub async fn set_shadow(&self, job: &str, uses: &[(&str, u32)]) -> Result<()> {
        self.bounded(async {
            let mut tx = self.begin_alone().await?;
            set_uses(&mut tx, job, 0, uses).await?;
            Ok(tx.commit().await?)
        })
        .await
    }
}
