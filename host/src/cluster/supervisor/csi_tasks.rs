//! The work for a CSI backend that belongs to no one volume.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, warn};
use wharfinger_csi::controller::CREATE_DELETE_SNAPSHOT;
use wharfinger_storage::model::csi::OriginKind;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::State;
use wharfinger_storage::system::csi::Driver;

use super::capacity;
use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::context::Context;
use crate::cluster::csi::origin::{list_protected, protect_snapshot, snapshot};
use crate::cluster::csi::{CsiState, Intent};
use crate::cluster::objects::{Claim, DataSource};
use crate::cluster::queue::{Key, Urgency};
use crate::cluster::verified_store::VerifiedStore;
use crate::cluster::workers::Workers;

const TICK: Duration = Duration::from_secs(1);

/// Dropping this ends the watches and that work.
pub struct CsiTasks {
    pub csi_state: Arc<CsiState>,
    _running: AbortOnDropHandle<()>,
}

impl CsiTasks {
    pub fn open(workers: &Arc<Workers>, state: &Arc<BackendState>, driver: &Driver, store: &VerifiedStore) -> Self {
        let backend = state.backend.borrow().clone();
        let (provisioner, resync) = (backend.config.provisioner.clone(), backend.settings.resync);
        let Context { kube, node_name, .. } = &*workers.context;
        let node = store.is_node_bound.then(|| node_name.clone());
        let csi_state = Arc::new(CsiState::new(kube.client.clone(), node_name, &provisioner, driver, node));
        let (workers, state, shared) = (workers.clone(), state.clone(), csi_state.clone());
        let work = async move {
            let context = &workers.context;
            let look_at = |volume: &str| workers.enqueue(Key::new(&provisioner, volume), Urgency::Now);
            tokio::join!(
                shared.watch(&context.kube.client, resync, look_at),
                tidy_for_ever(context, &state, &shared),
                capacity::report_for_ever(context, &state, &shared)
            );
        };
        Self { csi_state, _running: AbortOnDropHandle::new(tokio::spawn(work.in_current_span())) }
    }

    pub fn suits(&self, driver: &Driver, store: &VerifiedStore) -> bool {
        let csi_state = &self.csi_state;
        (&csi_state.driver, csi_state.has_topology, csi_state.node.is_some())
            == (&driver.name, driver.has_topology, store.is_node_bound)
    }
}

async fn tidy_for_ever(context: &Context, state: &BackendState, csi_state: &CsiState) {
    let mut failures = 0u32;
    loop {
        let backoff = state.backend.borrow().settings.backoff.after(failures);
        tokio::time::sleep(TICK.max(backoff)).await;
        context.cache.synced().await;
        let Some(status) = state.status_with(csi_state) else { continue };
        let flushed = csi_state.journal.flush().await.inspect_err(|_| state.recheck.notify_one());
        let tidied = flushed.and(release_unused(context, &status, csi_state).await);
        failures = if tidied.is_ok() { 0 } else { failures.saturating_add(1) };
        tidied.err().filter(|error| error.kind != Kind::Busy).inspect(|error| warn!("{error}"));
    }
}

/// Frees the sources that no copy needs any more, and those that a killed host, or external-provisioner, left protected.
async fn release_unused(context: &Context, status: &BackendStatus, csi_state: &CsiState) -> Result<()> {
    let (mut protected, Context { kube, cache, .. }) = (csi_state.guard.0.lock().await, context);
    let is_unused = |kind: OriginKind, namespace: &str, name: &str| {
        let source = Some(DataSource::Copy(kind, name.into()));
        let waits =
            |claim: &Claim| claim.is_waiting() && claim.id.namespace == namespace && claim.spec.data_source == source;
        let copies = |Intent { mark, is_stuck, .. }: &Intent| {
            let origin = mark.csi.as_ref().and_then(|terms| terms.origin.as_ref());
            let is_open = !is_stuck && mark.state != State::Kept && mark.request.claim.namespace == namespace;
            is_open && origin.is_some_and(|origin| origin.kind == kind && origin.name == name)
        };
        cache.claims.find(waits).is_none() && csi_state.journal.find(copies).is_none()
    };
    let sources: Vec<_> = cache.claims.all().into_iter().filter(|claim| claim.is_protected).collect();
    protected.others.retain(|uid| sources.iter().any(|claim| claim.id.uid == *uid));
    for (claim, volume) in sources.iter().filter_map(|claim| Some((claim, claim.volume.as_ref()?))) {
        if protected.others.contains(&claim.id.uid)
            || !is_unused(OriginKind::Claim, &claim.id.namespace, &claim.id.name)
        {
            continue;
        }
        // Live, since a source need not be of this provisioner.
        let pv = kube.pv(volume).await?.filter(|pv| pv.csi.as_ref().is_some_and(|csi| csi.driver == csi_state.driver));
        if pv.is_some_and(|pv| csi_state.is_here(&pv, &context.node()) != Ok(false)) {
            status.fence.check()?;
            kube.protect_claim(claim, false).await?;
        } else {
            protected.others.insert(claim.id.uid.clone());
        }
    }
    for (namespace, name) in protected.snapshots.clone() {
        if is_unused(OriginKind::Snapshot, &namespace, &name) {
            if let Some(snapshot) = snapshot(kube, &namespace, &name).await? {
                status.fence.check()?;
                protect_snapshot(kube, &snapshot, false).await?;
            }
            protected.snapshots.remove(&(namespace, name));
        }
    }
    if let (false, Ok(store)) = (protected.has_listed, &status.store) {
        if store.handle.driver(&store.ids).await?.can(CREATE_DELETE_SNAPSHOT) {
            protected.snapshots.extend(list_protected(kube, &csi_state.driver).await?);
        }
        protected.has_listed = true;
    }
    Ok(())
}
