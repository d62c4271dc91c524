//! The node's part in growing an iSCSI volume, which kubelet does not play for an in-tree PV.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tracing::{debug, info, warn};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::size;
use wharfinger_storage::model::source::Source;
use wharfinger_storage::system::initiator;

use super::blocking::blocking;
use crate::backend::Plan;
use crate::cluster::context::Context;
use crate::cluster::events::Note;
use crate::cluster::objects::resize::Resize;
use crate::cluster::objects::{Claim, Mounter, claim_reference};

/// No event tells of a new mount. Looking costs no API request unless the volume is attached here.
const POLL: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// A volume may be attached to several nodes, and only the first sees its claim waiting.
const RESCAN_AFTER: Duration = Duration::from_secs(60);

fn reachable_disks() -> impl Iterator<Item = initiator::Disk> {
    initiator::disks().into_iter().filter(|disk| disk.is_reachable)
}

/// Does nothing while the config lacks `growAttached`.
pub async fn grow_for_ever(context: Arc<Context>, mut plans: watch::Receiver<Plan>) {
    let mut rescanned = Instant::now();
    let mut failed: HashMap<String, Instant> = HashMap::new();
    loop {
        tokio::time::sleep(POLL).await;
        if plans.wait_for(|plan| plan.grow_attached).await.is_err() {
            return;
        }
        failed.retain(|_, when| when.elapsed() < RETRY_AFTER);
        let claims = context.cache.claims.all();
        for claim in claims.iter().filter(|claim| claim.resize.as_ref().is_some_and(Resize::waits_for_node)) {
            if failed.contains_key(&claim.id.uid) {
                continue;
            }
            match grow(&context, claim).await {
                Ok(()) => {}
                Err(error) if error.kind == Kind::Busy => debug!(volume = claim.volume, "{error}"),
                Err(error) => {
                    failed.insert(claim.id.uid.clone(), Instant::now());
                    warn!(volume = claim.volume, "{error}");
                    context.events.warning(note(claim, "FileSystemResizeFailed", &error.message)).await;
                }
            }
        }
        if rescanned.elapsed() > RESCAN_AFTER {
            let results = blocking(|| {
                let ours = reachable_disks().filter(initiator::Disk::is_served_by_a_host);
                Ok(ours.filter_map(|disk| disk.rescan().err()).collect::<Vec<_>>())
            })
            .await;
            results.into_iter().flatten().for_each(|error| warn!("{error}"));
            rescanned = Instant::now();
        }
    }
}

fn note<'a>(claim: &Claim, reason: &'a str, message: &'a str) -> Note<'a> {
    Note { about: claim_reference(&claim.id), from: "wharfinger", reason, message }
}

async fn grow(context: &Context, claim: &Claim) -> Result<()> {
    let (Some(name), Some(resize)) = (claim.volume.clone(), claim.resize.clone()) else { return Ok(()) };
    let volume = name.clone();
    let Some(disk) = blocking(move || Ok(reachable_disks().find(|disk| disk.iqn.contains(&volume)))).await? else {
        return Ok(());
    };
    let Some(pv) = context.kube.pv(&name).await?.filter(|pv| pv.record.is_ok() && pv.mounter == Mounter::Kubelet)
    else {
        return Ok(());
    };
    let Some(Source::Iscsi(source)) =
        pv.source.filter(|source| matches!(source, Source::Iscsi(to) if to.iqn == disk.iqn))
    else {
        return Ok(());
    };
    let bytes = size::parse(&pv.capacity).map_err(|problem| Kind::Invalid.error(problem))?;
    if blocking(move || disk.grow(bytes, source.fs_type)).await? {
        let message = format!("Node {} has taken in the size of {}", context.node_name, pv.capacity);
        context.kube.patch_claim(claim, Some("status"), resize.finished(pv.capacity).patch()).await?;
        info!(volume = name, "grew an attached volume");
        context.events.normal(note(claim, "FileSystemResizeSuccessful", &message)).await;
    }
    Ok(())
}
