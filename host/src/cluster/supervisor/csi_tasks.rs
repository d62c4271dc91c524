//! The work for a CSI backend that belongs to no one volume.

use std::collections::BTreeSet;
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
use crate::cluster::csi::origin::{list_protected, protect_snapshot};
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
        let Context { kube, node_name, vitals, .. } = &*workers.context;
        let node = store.is_node_bound.then(|| node_name.clone());
        let csi_state = Arc::new(CsiState::new(kube.client.clone(), node_name, &provisioner, driver, node));
        let (workers, state, shared) = (workers.clone(), state.clone(), csi_state.clone());
        let work = async move {
            let context = &workers.context;
            let look_at = |volume: &str| workers.enqueue(Key::new(&provisioner, volume), Urgency::Now);
            // What makes the host doubt its own tables holds for these too.
            let watch = async {
                loop {
                    tokio::select! {
                        () = context.cache.round_ends(context.cache.round()) => {}
                        () = shared.watch(&context.kube.client, resync, &look_at) => {}
                    }
                }
            };
            tokio::join!(
                watch,
                tidy_for_ever(context, &state, &shared),
                capacity::report_for_ever(context, &state, &shared)
            );
        };
        let work = vitals.guard("CSI tasks", work);
        Self { csi_state, _running: AbortOnDropHandle::new(tokio::spawn(work.in_current_span())) }
    }

    pub fn suits(&self, driver: &Driver, store: &VerifiedStore) -> bool {
        let csi_state = &self.csi_state;
        (&csi_state.driver, csi_state.has_topology, csi_state.node.is_some())
            == (&driver.name, driver.has_topology, store.is_node_bound)
    }
}

async fn tidy_for_ever(context: &Context, state: &BackendState, csi_state: &CsiState) {
    let (mut failures, mut lists) = (0u32, context.cache.all_pvs.lists());
    loop {
        let backoff = state.backend.borrow().settings.backoff.after(failures);
        tokio::time::sleep(TICK.max(backoff)).await;
        context.cache.synced().await;
        let Some(status) = state.status_with(csi_state) else { continue };
        let flushed = csi_state.journal.flush().await.inspect_err(|_| state.recheck.notify_one());
        if std::mem::replace(&mut lists, context.cache.all_pvs.lists()) != lists {
            csi_state.retained.distrust();
        }
        let tidied =
            flushed.and(release_unused(context, &status, csi_state).await).and(csi_state.retained.refresh().await);
        failures = if tidied.is_ok() { 0 } else { failures.saturating_add(1) };
        tidied.err().filter(|error| error.kind != Kind::Busy).inspect(|error| warn!("{error}"));
    }
}

/// Frees the sources that no copy needs any more, and those that a killed host, or external-provisioner, left
/// protected. One that fails holds up no other.
async fn release_unused(context: &Context, status: &BackendStatus, csi_state: &CsiState) -> Result<()> {
    let (guard, mut result) = (&csi_state.guard, Ok(()));
    let sources = context.cache.claims.filter(|claim| claim.is_protected && claim.resize.is_some());
    let uids: BTreeSet<&String> = sources.iter().map(|claim| &claim.id.uid).collect();
    guard.protected().others.retain(|uid| uids.contains(uid));
    for claim in &sources {
        result = result.and(release_claim(context, status, csi_state, claim).await);
    }
    let snapshots = guard.protected().snapshots.clone();
    for source in &snapshots {
        result = result.and(release_snapshot(context, status, csi_state, source).await);
    }
    result.and(note_protected_snapshots(context, status, csi_state).await)
}

async fn release_claim(context: &Context, status: &BackendStatus, csi_state: &CsiState, claim: &Claim) -> Result<()> {
    let (guard, id) = (&csi_state.guard, &claim.id);
    let Some(volume) = claim.volume.as_ref().filter(|_| !guard.protected().others.contains(&id.uid)) else {
        return Ok(());
    };
    let _turn = guard.lock(&id.namespace).await;
    if is_needed(context, csi_state, OriginKind::Claim, &id.namespace, &id.name) {
        return Ok(());
    }
    // Live, since a source need not be of this provisioner.
    let pv = context.kube.pv(volume).await?;
    let pv = pv.filter(|pv| pv.csi.as_ref().is_some_and(|csi| csi.driver == csi_state.driver));
    if pv.is_none_or(|pv| csi_state.is_here(&pv, &context.node()) == Ok(false)) {
        guard.protected().others.insert(id.uid.clone());
        return Ok(());
    }
    status.fence.check()?;
    context.kube.protect_claim(claim, false).await
}

async fn release_snapshot(
    context: &Context,
    status: &BackendStatus,
    csi_state: &CsiState,
    source: &(String, String),
) -> Result<()> {
    let (namespace, name) = source;
    let _turn = csi_state.guard.lock(namespace).await;
    if is_needed(context, csi_state, OriginKind::Snapshot, namespace, name) {
        return Ok(());
    }
    if let Some(snapshot) = context.kube.snapshot(namespace, name).await? {
        status.fence.check()?;
        protect_snapshot(&context.kube, &snapshot, false).await?;
    }
    csi_state.guard.protected().snapshots.remove(source);
    Ok(())
}

async fn note_protected_snapshots(context: &Context, status: &BackendStatus, csi_state: &CsiState) -> Result<()> {
    let (guard, Ok(store)) = (&csi_state.guard, &status.store) else { return Ok(()) };
    // Set first, so that a recheck during the list is not lost.
    if std::mem::replace(&mut guard.protected().has_listed, true) {
        return Ok(());
    }
    let list = async {
        if store.handle.driver(&store.ids).await?.can(CREATE_DELETE_SNAPSHOT) {
            let found = list_protected(&context.kube, &csi_state.driver).await?;
            guard.protected().snapshots.extend(found);
        }
        Ok(())
    };
    list.await.inspect_err(|_| guard.recheck())
}

/// Whether a waiting claim or an open intent names this source.
fn is_needed(context: &Context, csi_state: &CsiState, kind: OriginKind, namespace: &str, name: &str) -> bool {
    let source = Some(DataSource::Copy(kind, name.into()));
    let waits =
        |claim: &Claim| claim.is_waiting() && claim.id.namespace == namespace && claim.spec.data_source == source;
    let copies = |Intent { mark, is_stuck, .. }: &Intent| {
        let origin = mark.csi.as_ref().and_then(|terms| terms.origin.as_ref());
        let is_open = !is_stuck && mark.state != State::Kept && mark.request.claim.namespace == namespace;
        is_open && origin.is_some_and(|origin| origin.kind == kind && origin.name == name)
    };
    context.cache.claims.find(waits).is_some() || csi_state.journal.find(copies).is_some()
}
