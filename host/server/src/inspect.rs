//! A job's state, checkpoints and savepoints.

use std::time::Duration;

use anyhow::Result;
use penstock_checkpoint::{Place, broadcast_entries, delete_savepoint, key_state, latest, savepoints, take_savepoint};
use penstock_protocol::messages::Request;
use penstock_protocol::views::{BroadcastPage, Checkpoint, KeyState, Savepoint};
use penstock_protocol::{Kind, Outcome};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::job::Job;
use crate::names::not_found;
use crate::tasks::blocking;

/// After this, the checkpoint that there is will do.
const COMMIT_PATIENCE: Duration = Duration::from_secs(10);

fn typed<T: DeserializeOwned>(value: Value) -> Outcome<T> {
    serde_json::from_value(value).map_err(|error| Kind::Failed.because(error))
}

impl Job {
    /// Has a running job take a checkpoint, with the lines that have been acknowledged.
    pub(crate) async fn commit(&self) {
        if let Some(process) = self.running_process() {
            self.catch_up().await;
            _ = tokio::time::timeout(COMMIT_PATIENCE, process.ask::<()>(Request::Commit)).await;
        }
    }

    /// Reads the checkpoint, after having a running job make one. So all that is shown is committed, and none of the
    /// reading is the job's work.
    async fn read_latest<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Place) -> Result<T> + Send + 'static,
    ) -> Outcome<T> {
        self.commit().await;
        let place = self.place.clone();
        Ok(blocking(move || read(&place)).await?)
    }

    pub async fn key_state(&self, operator: String, key: String) -> Outcome<KeyState> {
        self.check_operator(&operator)?;
        let read = self.read_latest(move |place| key_state(place, &operator, &key)).await;
        let mut state: KeyState =
            typed(read.map_err(|it| if it.kind == Kind::Conflict { Kind::Invalid.because(it) } else { it })?)?;
        state.state.values_mut().chain(&mut state.windows).for_each(|value| self.base.mask_json(value));
        Ok(state)
    }

    pub async fn broadcast_state(
        &self,
        operator: String,
        key: Option<String>,
        from: u32,
        most: usize,
    ) -> Outcome<BroadcastPage> {
        self.check_operator(&operator)?;
        let read = self.read_latest(move |place| broadcast_entries(place, &operator, key.as_deref(), from, most));
        let mut page: BroadcastPage = typed(read.await?)?;
        page.entries.iter_mut().for_each(|entry| self.base.mask_json(entry));
        Ok(page)
    }

    /// The latest first.
    pub async fn checkpoints(&self) -> Outcome<Vec<Checkpoint>> {
        let (recent, place) = (self.stats().await.unwrap_or_default().recent_checkpoints, self.place.clone());
        if !recent.is_empty() {
            return Ok(recent);
        }
        let stored = blocking(move || latest(&place)).await?.filter(|(committed, _)| committed.number > 0);
        Ok(Vec::from_iter(stored.map(|(committed, _)| Checkpoint::new(committed, None))))
    }

    pub async fn savepoints(&self) -> Outcome<Vec<Savepoint>> {
        let place = self.place.clone();
        typed(blocking(move || if latest(&place)?.is_some() { savepoints(&place) } else { Ok(vec![]) }).await?.into())
    }

    pub(crate) async fn savepoint(&self, name: &str) -> Outcome<Savepoint> {
        let mut all = self.savepoints().await?;
        let found = all.extract_if(.., |it| it.name == name).next();
        found.ok_or_else(|| not_found("savepoint", name, all.iter().map(|it| it.name.as_str())))
    }

    pub async fn take_savepoint(&self, name: String) -> Outcome<Savepoint> {
        self.place.savepoint(&name).map_err(|error| Kind::Invalid.because(error))?;
        let taken = name.clone();
        self.read_latest(move |place| take_savepoint(place, &taken))
            .await
            .map_err(|fault| Kind::Conflict.because(fault))?;
        self.savepoint(&name).await
    }

    pub async fn delete_savepoint(&self, name: String) -> Outcome<()> {
        self.savepoint(&name).await?;
        let place = self.place.clone();
        Ok(blocking(move || delete_savepoint(&place, &name)).await?)
    }
}
