//! The lines that have come for `http:` sources, and the receipts of the requests that brought them.

use anyhow::Result;
use penstock_core::time::now;
use sqlx::{AnyConnection, query, query_as, query_scalar};

use super::Catalog;

const RECEIPT: &str = "SELECT digest, first_line FROM receipts WHERE job = $1 AND source = $2 AND key = $3";
const RECEIPT_MS: i64 = 24 * 3600 * 1000;

pub struct Batch<'a> {
    /// Each ends with a line break.
    pub lines: &'a [u8],
    pub count: u64,
    /// An `Idempotency-Key`, and a digest of the lines.
    pub key: Option<(&'a str, &'a str)>,
}

pub enum Receipt {
    /// These two have the batch's first line.
    New(u64),
    Repeated(u64),
    /// The key came before, with other lines.
    Mismatch,
}

async fn next_line(connection: &mut AnyConnection, job: &str, source: &str) -> Result<u64> {
    let next = query_scalar("SELECT next_line FROM inlets WHERE job = $1 AND source = $2").bind(job).bind(source);
    Ok(next.fetch_optional(connection).await?.unwrap_or(1i64) as u64)
}

impl Catalog {
    /// The next line of each stored batch, with its size, and then the source's own next line.
    pub async fn backlog(&self, job: &str, source: &str) -> Result<(Vec<(u64, u64)>, u64)> {
        self.bounded(async {
            let sql = "SELECT next_line, length(lines) FROM batches WHERE job = $1 AND source = $2 ORDER BY next_line";
            let batches: Vec<(i64, i64)> =
                query_as(sql).bind(job).bind(source).fetch_all(&mut *self.connection().await?).await?;
            let next = next_line(&mut *self.connection().await?, job, source).await?;
            Ok((batches.into_iter().map(|(line, bytes)| (line as u64, bytes as u64)).collect(), next))
        })
        .await
    }

    /// The digest and first line of the batch that came with a key.
    pub async fn receipt(&self, job: &str, source: &str, key: &str) -> Result<Option<(String, u64)>> {
        self.bounded(async {
            let found: Option<(String, i64)> = query_as(RECEIPT)
                .bind(job)
                .bind(source)
                .bind(key)
                .fetch_optional(&mut *self.connection().await?)
                .await?;
            Ok(found.map(|(digest, line)| (digest, line as u64)))
        })
        .await
    }

    /// Stores the new batches as one. Also returns the source's next line, which counts any write whose answer was lost.
    pub async fn append(&self, job: &str, source: &str, batches: &[Batch<'_>]) -> Result<(Vec<Receipt>, u64)> {
        self.bounded(async {
            let (mut tx, mut receipts, mut joined) = (self.begin().await?, Vec::new(), Vec::new());
            let first_line = next_line(&mut tx, job, source).await?;
            let mut next = first_line;
            for Batch { lines, count, key } in batches {
                if let Some((key, digest)) = key {
                    let found = query_as::<_, (String, i64)>(RECEIPT).bind(job).bind(source).bind(key);
                    if let Some((known, line)) = found.fetch_optional(&mut *tx).await? {
                        receipts.push(if known == *digest {
                            Receipt::Repeated(line as u64)
                        } else {
                            Receipt::Mismatch
                        });
                        continue;
                    }
                    let insert = query("INSERT INTO receipts VALUES ($1, $2, $3, $4, $5, $6)").bind(job).bind(source);
                    insert.bind(key).bind(digest).bind(next as i64).bind(now()).execute(&mut *tx).await?;
                }
                receipts.push(Receipt::New(next));
                joined.extend_from_slice(lines);
                next += count;
            }
            if next > first_line {
                let insert = query("INSERT INTO batches VALUES ($1, $2, $3, $4, $5)").bind(job).bind(source);
                insert.bind(next as i64).bind(first_line as i64).bind(joined).execute(&mut *tx).await?;
                let put = query(
                    "INSERT INTO inlets VALUES ($1, $2, $3) ON CONFLICT (job, source) DO UPDATE SET next_line = $3",
                );
                put.bind(job).bind(source).bind(next as i64).execute(&mut *tx).await?;
            }
            tx.commit().await?;
            Ok((receipts, next))
        })
        .await
    }

    /// The batches that end after one line and no later than another, joined, with the number of their first line.
    pub async fn lines(&self, job: &str, source: &str, after: u64, until: u64) -> Result<(u64, Vec<u8>)> {
        self.bounded(async {
            let sql = "SELECT first_line, lines FROM batches
                   WHERE job = $1 AND source = $2 AND next_line > $3 AND next_line <= $4 ORDER BY next_line";
            let found = query_as(sql).bind(job).bind(source).bind(after as i64).bind(until as i64);
            let found: Vec<(i64, Vec<u8>)> = found.fetch_all(&mut *self.connection().await?).await?;
            let first_line = found.first().map_or(after, |(line, _)| *line as u64);
            Ok((first_line, found.into_iter().map(|(_, lines)| lines).collect::<Vec<_>>().concat()))
        })
        .await
    }

    /// Drops the batches that lie wholly before a line, and old receipts.
    pub async fn trim(&self, job: &str, source: &str, line: u64) -> Result<()> {
        self.bounded(async {
            let mut tx = self.begin().await?;
            let delete = query("DELETE FROM batches WHERE job = $1 AND source = $2 AND next_line <= $3");
            delete.bind(job).bind(source).bind(line as i64).execute(&mut *tx).await?;
            query("DELETE FROM receipts WHERE time < $1").bind(now() - RECEIPT_MS).execute(&mut *tx).await?;
            Ok(tx.commit().await?)
        })
        .await
    }
}
