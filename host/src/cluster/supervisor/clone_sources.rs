//! Takes the finalizer off the claims that the host has copied.

use std::sync::Arc;
use std::time::Duration;

use tracing::warn;
use wharfinger_storage::model::error::Kind;

use crate::cluster::backend_state::BackendState;
use crate::cluster::beat::sleep_about;
use crate::cluster::context::Context;
use crate::cluster::objects::Claim;
use crate::cluster::origins::is_of;

/// Frees each of a backend's claims once none waits to be a copy of it. Under `csi` the CSI tasks do that.
pub async fn release_for_ever(context: Arc<Context>, state: Arc<BackendState>) {
    let (Context { kube, cache, .. }, mut failures) = (&*context, 0u32);
    loop {
        let backoff = state.backend.borrow().settings.backoff.after(failures);
        sleep_about(backoff.max(Duration::from_secs(1))).await;
        cache.synced().await;
        let Some(status) = state.status().filter(|status| status.fence.is_open()) else { continue };
        let is_ours = |claim: &Claim| {
            claim
                .volume
                .as_ref()
                .and_then(|volume| cache.pvs.get(volume))
                .is_some_and(|pv| is_of(&status.backend.config, &pv))
        };
        let mut has_failed = false;
        for claim in cache.claims.filter(|claim| claim.is_protected).iter().filter(|claim| is_ours(claim)) {
            let waits = |other: &Claim| other.is_waiting() && other.is_clone_of(&claim.id);
            if cache.claims.find(waits).is_none()
                && let Err(error) = kube.protect_claim(claim, false).await
                && ![Kind::Busy, Kind::Missing].contains(&error.kind)
            {
                warn!("{error}");
                has_failed = true;
            }
        }
        failures = if has_failed { failures.saturating_add(1) } else { 0 };
    }
}
