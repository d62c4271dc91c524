//! Runs work that may wait for a disk or a server.

use wharfinger_storage::model::error::{Kind, Result};

/// On a thread of its own, which goes on if the caller gives up.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let span = tracing::Span::current();
    let finished = tokio::task::spawn_blocking(move || span.in_scope(work)).await;
    finished.map_err(|error| Kind::Retry.error(format!("the work was cut short: {error}")))?
}
