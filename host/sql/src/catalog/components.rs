//! Components' names and versions.

use anyhow::Result;
use penstock_core::time::now;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{query, query_scalar};

use super::{Catalog, parsed};

pub enum Deleted {
    Done,
    NotFound,
    /// By these jobs.
    InUse(Vec<String>),
}

impl Catalog {
    /// By name and then version.
    pub async fn components<T: DeserializeOwned>(&self, name: Option<&str>) -> Result<Vec<T>> {
        self.bounded(async {
        let sql = "SELECT about FROM components WHERE digest IS NOT NULL AND name = coalesce($1, name) ORDER BY name, version";
        parsed(query_scalar(sql).bind(name).fetch_all(&mut *self.connection().await?).await?)
        }).await
    }

    /// Without a version, the latest.
    pub async fn component<T: DeserializeOwned>(&self, name: &str, version: Option<u32>) -> Result<Option<T>> {
        self.bounded(async {
            let sql =
            "SELECT about FROM components WHERE digest IS NOT NULL AND name = $1 AND version = coalesce($2, version)
                   ORDER BY version DESC LIMIT 1";
            Ok(parsed(
                query_scalar(sql)
                    .bind(name)
                    .bind(version.map(i64::from))
                    .fetch_all(&mut *self.connection().await?)
                    .await?,
            )?
            .pop())
        })
        .await
    }

    /// Those under any name.
    pub async fn components_with<T: DeserializeOwned>(&self, digest: &str) -> Result<Vec<T>> {
        self.bounded(async {
            parsed(
                query_scalar("SELECT about FROM components WHERE digest = $1")
                    .bind(digest)
                    .fetch_all(&mut *self.connection().await?)
                    .await?,
            )
        })
        .await
    }

    /// `about` gets the new version.
    pub async fn add_component<T: Serialize>(
        &self,
        name: &str,
        digest: &str,
        about: impl FnOnce(u32) -> T,
    ) -> Result<T> {
        self.bounded(async {
            let mut tx = self.begin_alone().await?;
            let next = query_scalar("SELECT coalesce(max(version), 0) + 1 FROM components WHERE name = $1");
            let version: i64 = next.bind(name).fetch_one(&mut *tx).await?;
            let about = about(version as u32);
            let insert = query("INSERT INTO components VALUES ($1, $2, $3, $4)").bind(name).bind(version).bind(digest);
            insert.bind(serde_json::to_string(&about)?).execute(&mut *tx).await?;
            tx.commit().await?;
            Ok(about)
        })
        .await
    }

    /// Without a version, all.
    pub async fn delete_component(&self, name: &str, version: Option<u32>) -> Result<Deleted> {
        self.bounded(async {
            let (mut tx, version) = (self.begin_alone().await?, version.map(i64::from));
            let users = "SELECT DISTINCT name FROM uses JOIN jobs ON id = job
                     WHERE component = $1 AND version = coalesce($2, version) AND until > $3 ORDER BY name";
            let users: Vec<String> =
                query_scalar(users).bind(name).bind(version).bind(now()).fetch_all(&mut *tx).await?;
            if !users.is_empty() {
                return Ok(Deleted::InUse(users));
            }
            let delete = "UPDATE components SET digest = NULL, about = NULL
                      WHERE digest IS NOT NULL AND name = $1 AND version = coalesce($2, version)";
            let deleted = query(delete).bind(name).bind(version).execute(&mut *tx).await?.rows_affected();
            tx.commit().await?;
            Ok(if deleted == 0 { Deleted::NotFound } else { Deleted::Done })
        })
        .await
    }
}
