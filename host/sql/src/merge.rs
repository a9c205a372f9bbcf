//! Asks for many keys in one query. The server says which keys each row answers, since only it knows its collations.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use penstock_core::connector::Lookup;
use penstock_row::Type;
use sqlx::SqlStr;
use tokio::sync::oneshot;

use crate::connection::Connection;
use crate::database::Dialect;
use crate::pool::{Pool, check_size};
use crate::rows::Row;
use crate::values::{Value, values};

/// The server's work for each row grows with this.
const MOST_KEYS: usize = 32;
/// Until a query's worth of keys wait. Fewer make larger batches.
const QUERIES_AT_ONCE: usize = 2;

pub struct Keyed {
    pub dialect: Dialect,
    pub table: String,
    pub key: Vec<String>,
    pub columns: Vec<String>,
}

impl Keyed {
    fn test(&self) -> String {
        self.key.iter().map(|column| format!("{} = ?", self.dialect.column(column))).collect::<Vec<_>>().join(" AND ")
    }

    pub fn single(&self) -> String {
        format!(
            "SELECT {} FROM {} WHERE {}",
            self.dialect.columns(&self.columns),
            self.dialect.table(&self.table),
            self.test()
        )
    }

    /// It takes the keys twice. Its last column has a digit for each.
    fn merged(&self, keys: usize) -> String {
        let (test, dialect) = (self.test(), self.dialect);
        let digits = vec![format!("CASE WHEN {test} THEN '1' ELSE '0' END"); keys].join(", ");
        let any = match &self.key[..] {
            [column] => format!("{} IN ({})", dialect.column(column), vec!["?"; keys].join(", ")),
            _ => vec![test; keys].join(" OR "),
        };
        format!(
            "SELECT {}, CONCAT({digits}) AS answers FROM {} WHERE {any}",
            dialect.columns(&self.columns),
            dialect.table(&self.table)
        )
    }
}

/// It hears nothing if the merged query has failed.
struct Request {
    key: Arc<[Value]>,
    answer: oneshot::Sender<Vec<u8>>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Request>,
    tasks: usize,
}

#[derive(Clone)]
pub struct Merger(Arc<Shared>);

struct Shared {
    pool: Pool,
    single: SqlStr,
    /// For each power of two.
    merged: Vec<SqlStr>,
    most_tasks: usize,
    queue: Mutex<Queue>,
}

impl Merger {
    pub async fn new(
        pool: Pool,
        keyed: &Keyed,
        single: SqlStr,
        connection: &mut Connection,
        most_tasks: usize,
    ) -> Result<Merger> {
        let mut merged = Vec::new();
        for power in 0..=MOST_KEYS.ilog2() {
            merged.push(connection.prepare(&keyed.merged(1 << power)).await?.sql);
        }
        Ok(Merger(Arc::new(Shared { pool, single, merged, most_tasks, queue: Mutex::default() })))
    }

    async fn serve(self) {
        loop {
            // Those who are about to ask get in first.
            tokio::task::yield_now().await;
            let mut requests = self.next_batch();
            if requests.is_empty() {
                return;
            }
            let count = requests.len().next_power_of_two();
            let keys = || requests.iter().cycle().take(count).flat_map(|request| request.key.iter().cloned());
            let values: Vec<_> = keys().chain(keys()).collect();
            let all_give_up = async {
                for request in &mut requests {
                    request.answer.closed().await;
                }
            };
            let answers = tokio::select! {
                biased;
                answers = self.0.pool.ask(&self.0.merged[count.ilog2() as usize], &values, share) => answers,
                () = all_give_up => continue,
            };
            for (request, lines) in requests.into_iter().zip(answers.into_iter().flatten()) {
                _ = request.answer.send(lines);
            }
        }
    }

    fn next_batch(&self) -> Vec<Request> {
        let mut queue = self.0.queue.lock();
        let wanted = std::iter::from_fn(|| queue.waiting.pop_front()).filter(|request| !request.answer.is_closed());
        let requests: Vec<_> = wanted.take(MOST_KEYS).collect();
        queue.tasks -= usize::from(requests.is_empty());
        requests
    }
}

fn share(answers: &mut [Vec<u8>; MOST_KEYS], row: Row) -> Result<()> {
    let (last, mut line) = (row.len() - 1, Vec::new());
    row.write_line(0..last, &mut line)?;
    for (answer, _) in
        answers.iter_mut().zip(row.text(last)?.trim_matches('"').bytes()).filter(|(_, digit)| *digit == b'1')
    {
        answer.extend_from_slice(&line);
        check_size(answer)?;
    }
    Ok(())
}

impl Lookup for Merger {
    fn ask<'a>(&'a self, ty: &'a Type, query: &'a [u8]) -> BoxFuture<'a, Result<Vec<u8>>> {
        Box::pin(async move {
            let (key, (answer, answered)) = (Arc::<[Value]>::from(values(ty, query)?), oneshot::channel());
            {
                let mut queue = self.0.queue.lock();
                queue.waiting.push_back(Request { key: key.clone(), answer });
                let is_needed = queue.tasks < QUERIES_AT_ONCE || queue.waiting.len().is_multiple_of(MOST_KEYS);
                if is_needed && queue.tasks < self.0.most_tasks {
                    queue.tasks += 1;
                    tokio::spawn(self.clone().serve());
                }
            }
            match answered.await {
                Ok(lines) => Ok(lines),
                // Alone, a key that is at fault fails no other.
                Err(_) => self.0.pool.lines(&self.0.single, &key).await,
            }
        })
    }
}
