//! One look at one volume: compares its claim, its PV and its mark, and takes the steps that are due.

mod admit;
mod assignment;
mod decide;
mod expand;
mod finalizer;
mod forwarded;
mod marked;
mod subject;
mod task;
// The fake store is in no release build.
#[cfg(all(test, debug_assertions))]
mod tests;

use std::time::Instant;

use tracing::{debug, warn};
use wharfinger_storage::model::error::{Error, Kind};

pub use self::decide::Next;
use self::subject::{Subject, UNHEALTHY};
use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::context::Context;
use crate::cluster::events::Note;
use crate::cluster::objects::Leadership;
use crate::cluster::volume_index::Condition;
use crate::metrics;

pub async fn attempt(context: &Context, state: &BackendState, volume: &str, failures: u32) -> Next {
    let Some(status) = state.status().filter(|status| status.leadership != Leadership::Following) else {
        return Next::Rest;
    };
    let config = &status.backend.config;
    let subject = Subject::of(context, config, volume);
    let started = Instant::now();
    let result = match &config.grants.csi {
        Some(grant) => forwarded::look(context, state, &status, grant, volume, &subject).await,
        None => marked::look(context, state, &status, volume, &subject).await,
    };
    let Err(error) = result else { return Next::Rest };

    let can_work = status.store.is_ok() && status.leadership == Leadership::Leading;
    let reaction = decide::after_failure(error.kind, failures, can_work);
    if !reaction.warns {
        debug!("{error}");
        return reaction.next;
    }
    warn!(kind = ?error.kind, "{error}");
    if let Some(operation) = subject.operation() {
        metrics::count_operation(config, operation, started.elapsed(), true);
    }
    report(context, state, &status, volume, &subject, &error).await;
    reaction.next
}

async fn report(
    context: &Context,
    state: &BackendState,
    status: &BackendStatus,
    volume: &str,
    subject: &Subject,
    error: &Error,
) {
    let Some((about, reason)) = subject.audience() else { return };
    if reason == UNHEALTHY {
        let condition = if error.kind == Kind::Missing { Condition::Missing } else { Condition::Unserved };
        state.index.set(volume, Some(condition));
    }
    let from = &status.backend.config.provisioner;
    context.events.warning(Note { about, from, reason, message: &error.message }).await;
}
