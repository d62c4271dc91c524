//! Warns of each PV that no longer leads to its volume. A host mends none by itself: it cannot tell a renamed node
//! from one that is down, nor a moved root from a stale copy.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tracing::warn;
use wharfinger_storage::Rota;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::mark::{Mark, State};

use super::change::{Change, Relocation};
use super::successor::Successors;
use crate::backend::Backend;
use crate::cluster::backend_state::BackendStatus;
use crate::cluster::beat::sleep_about;
use crate::cluster::context::Context;
use crate::cluster::events::Note;
use crate::cluster::objects::{Leadership, Node, Pv, claim_reference};
use crate::cluster::verified_store::VerifiedStore;

const REASON: &str = "VolumeRelocated";
const TICK: Duration = Duration::from_secs(2);

/// What a backend's marks were last held against.
struct Look {
    store: VerifiedStore,
    node: Arc<Node>,
    time: Instant,
    /// How many came before it with the same store, node and config.
    count: u64,
    backend: Weak<Backend>,
}

pub async fn warn_for_ever(context: &Arc<Context>) {
    let mut looks: HashMap<String, Look> = HashMap::new();
    loop {
        sleep_about(TICK).await;
        let Some(node) = context.cache.nodes.get(&context.node_name) else { continue };
        let mut earlier = std::mem::take(&mut looks);
        for state in context.all_backends() {
            let Some(status) = state.status() else { continue };
            let (Ok(store), Leadership::Leading) = (&status.store, status.leadership) else { continue };
            if status.backend.features().is_forwarded() || !context.is_current(&status) {
                continue;
            }
            let (key, resync) = (status.backend.config.key(), status.backend.settings.resync);
            let backend = Arc::downgrade(&status.backend);
            let is_alike = |look: &Look| look.store == *store && look.node == node && look.backend.ptr_eq(&backend);
            let count = match earlier.remove(&key).filter(is_alike) {
                Some(last) if last.time.elapsed() < resync => {
                    looks.insert(key, last);
                    continue;
                }
                Some(last) => last.count + 1,
                None => 0,
            };
            // After a change, any volume may be affected.
            let rota = (count > 0).then(|| Rota::new(count, state.last_sweep.borrow().len()));
            if let Err(error) = look(context, &status, store, &node, rota).await {
                warn!("{error}");
            }
            looks.insert(key, Look { store: store.clone(), node: node.clone(), time: Instant::now(), count, backend });
        }
    }
}

async fn look(
    context: &Arc<Context>,
    status: &BackendStatus,
    store: &VerifiedStore,
    node: &Arc<Node>,
    rota: Option<Rota>,
) -> Result<()> {
    let (backend, cluster) = (&status.backend, store.cluster.clone());
    let may_be_relocated = {
        let (context, backend, node) = (context.clone(), backend.clone(), node.clone());
        move |mark: &Mark| {
            let is_relocated = |pv: Arc<Pv>| Relocation::of(&backend, &node, mark, &pv).is_some();
            // The cache has no PV of another node's.
            let is_unserved = || {
                let other = context.cache.all_pvs.get(&mark.volume).and_then(|pv| pv.node);
                other.is_some_and(|other| !context.cache.has_host_on(&other))
            };
            mark.cluster == cluster && context.cache.pvs.get(&mark.volume).map_or_else(is_unserved, is_relocated)
        }
    };
    let is_wanted = {
        let (context, cluster) = (context.clone(), store.cluster.clone());
        move |mark: &Mark| may_be_relocated(mark) || (mark.cluster == cluster && lacks_pv(&context, mark))
    };
    let is_picked = {
        let context = context.clone();
        move |volume: &str| rota.is_none_or(|rota| rota.includes(volume)) || context.cache.pvs.get(volume).is_none()
    };
    let marks = store.handle.marks_among(status.access(store), is_picked, is_wanted).await?;
    let (bare, marks): (Vec<Mark>, Vec<Mark>) = marks.into_iter().partition(|mark| lacks_pv(context, mark));
    warn_of_cut_short(context, &bare, store.is_node_bound.then_some(&node.name)).await?;
    for mark in marks {
        let pv = match context.cache.pvs.get(&mark.volume) {
            Some(pv) => Some(pv),
            None => context.kube.pv(&mark.volume).await?.map(Arc::new),
        };
        let Some(pv) = pv else { continue };
        let Some(relocation) = Relocation::of(backend, node, &mark, &pv) else { continue };
        if matches!(&relocation.change, Change::Node(other) if context.cache.has_host_on(other)) {
            continue;
        }
        let message = &explain(&relocation, store.is_node_bound.then_some(&node.name));
        let claim = pv.claim.as_ref().filter(|_| pv.is_bound()).map(claim_reference);
        for about in [Some(pv.reference()), claim].into_iter().flatten() {
            let from = &backend.config.provisioner;
            context.events.warning(Note { about, from, reason: REASON, message }).await;
        }
    }
    Ok(())
}

fn lacks_pv(context: &Context, mark: &Mark) -> bool {
    mark.state == State::Published && context.cache.all_pvs.get(&mark.volume).is_none()
}

/// Of these volumes with no PV, some may have lost it to a `recover` that was then killed.
async fn warn_of_cut_short(context: &Context, marks: &[Mark], node: Option<&String>) -> Result<()> {
    if marks.is_empty() {
        return Ok(());
    }
    let successors = Successors::read(&context.kube).await?;
    for mark in marks {
        let Some(next) = successors.of(mark).cloned().map(Pv::from) else { continue };
        let message = &format!(
            "`wharfinger recover` or `claim convert` has deleted PV {} and has not made it again. The data is safe: \
             run it again, or run `wharfinger recover` on {}",
            next.name,
            place(node)
        );
        for about in [Some(next.reference()), next.claim.as_ref().map(claim_reference)].into_iter().flatten() {
            context.events.warning(Note { about, from: &mark.provisioner, reason: REASON, message }).await;
        }
    }
    Ok(())
}

fn place(node: Option<&String>) -> String {
    node.map_or("a node of its backend".into(), |node| format!("node {node}"))
}

/// `node` is left out where every host sees the store, so that they all make one event.
fn explain(relocation: &Relocation, node: Option<&String>) -> String {
    let here = place(node);
    let recover = format!("run `wharfinger recover` on {here}");
    let (old, new) = relocation.paths.clone().unwrap_or_default();
    match &relocation.change {
        Change::Node(former) => format!(
            "the PV is for node {former}, where no host runs, and its storage is on {here}. If {former} is gone for \
             good, as after a change of name, run `kubectl delete node {former}`, and then {recover}"
        ),
        Change::Root => format!(
            "the PV names {old}, but the backend's root has changed, and the volume is at {new}: stop its pods, bring \
             the copy up to date, and {recover}"
        ),
        Change::Affinity => format!("the PV's node affinity leaves out the node that has its storage: {recover}"),
        Change::Address => format!(
            "the volume is now served under another address than its PV names. If the old one no longer works, stop \
             its pods, and run `wharfinger recover --new-address` on {here}"
        ),
        Change::Mark => format!("the volume's mark is from before its PV got the address that it has: {recover}"),
    }
}
