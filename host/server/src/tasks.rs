//! Work that goes on beside the call that asked for it.

use anyhow::Result;
use penstock_protocol::{Kind, Outcome};

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Runs to its end even if whoever asked goes away.
pub(crate) async fn detached<T: Send + 'static>(work: impl Future<Output = Outcome<T>> + Send + 'static) -> Outcome<T> {
    tokio::spawn(work)
        .await
        .unwrap_or_else(|_| Err(Kind::Failed.because("a task panicked, which is a fault in Penstock")))
}
