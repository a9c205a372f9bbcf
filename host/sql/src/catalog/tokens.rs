//! Tokens, known by their digests.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{query, query_as};

use super::Catalog;

impl Catalog {
    /// Each with its digest.
    pub async fn tokens<T: DeserializeOwned>(&self) -> Result<Vec<(String, T)>> {
        self.bounded(async {
            let rows: Vec<(String, String)> = query_as("SELECT digest, about FROM tokens ORDER BY name")
                .fetch_all(&mut *self.connection().await?)
                .await?;
            rows.into_iter().map(|(digest, about)| Ok((digest, serde_json::from_str(&about)?))).collect()
        })
        .await
    }

    /// Returns false if the name is taken.
    pub async fn add_token(&self, name: &str, digest: &str, about: &impl Serialize) -> Result<bool> {
        self.bounded(async {
            let insert = query("INSERT INTO tokens VALUES ($1, $2, $3) ON CONFLICT DO NOTHING").bind(name).bind(digest);
            Ok(insert
                .bind(serde_json::to_string(about)?)
                .execute(&mut *self.connection().await?)
                .await?
                .rows_affected()
                == 1)
        })
        .await
    }

    /// Returns false if there was none.
    pub async fn delete_token(&self, name: &str) -> Result<bool> {
        self.bounded(async {
            Ok(query("DELETE FROM tokens WHERE name = $1")
                .bind(name)
                .execute(&mut *self.connection().await?)
                .await?
                .rows_affected()
                == 1)
        })
        .await
    }
}
