//! What is amiss with the volume that a claim names.

use anyhow::Result;

use super::events;
use super::findings::{Findings, MOST_NAMED};
use crate::cli::hosts;
use crate::cluster::api::KubeApi;
use crate::cluster::objects::{Advert, Claim, Pv};

/// Returns whether the PV is this claim's, or may become so.
pub async fn explain(kube: &KubeApi, claim: &Claim, pv: &Pv, found: &mut Findings) -> bool {
    if let Some(other) = pv.claim.as_ref().filter(|other| other.uid != claim.id.uid) {
        found.troubles.push(format!(
            "It names the PV {}, which is held for another claim, {}: name another PV, or if that claim is gone, \
             remove the PV's claimRef.",
            pv.name,
            other.full_name()
        ));
        return false;
    }
    let looked = look_at_hosts(kube, pv, found).await;
    found.known(looked);
    true
}

async fn look_at_hosts(kube: &KubeApi, pv: &Pv, found: &mut Findings) -> Result<()> {
    let mut its_own = kube.adverts(None).await?;
    its_own.retain(|(_, advert, _)| hosts::looks_after(advert, &pv.provisioner, pv.node()));
    let (sound, troubled): (Vec<_>, Vec<_>) =
        its_own.iter().partition(|(_, advert, age)| hosts::trouble(advert, *age).is_none());
    if its_own.is_empty() && hosts::made(pv) {
        let place = pv.node().map(|node| format!(" on node {node}")).unwrap_or_default();
        found.troubles.push(format!(
            "The host for {}{place} is down, so its volume is not checked, grown or deleted: start that host.",
            pv.provisioner
        ));
    }
    if sound.is_empty() {
        let describe = |(_, advert, age): &(_, Advert, _)| {
            format!("The host on node {}: {}", advert.node, hosts::health(advert, *age))
        };
        found.troubles.extend(troubled.into_iter().take(MOST_NAMED).map(describe));
    }
    let is_named = sound.iter().any(|(_, advert, _)| advert.unhealthy.contains(&pv.name));
    let may_be_left_out = sound.iter().any(|(_, advert, _)| advert.unhealthy_count > advert.unhealthy.len());
    if !is_named && !may_be_left_out {
        return Ok(());
    }
    // A Warning outlives its cause, so only the advert tells whether that lasts.
    let fields = format!("involvedObject.uid={},reason=VolumeUnhealthy", pv.uid);
    let warning = found.known(events::latest(kube, "default", &fields).await).flatten();
    match warning.and_then(|warning| warning.message) {
        Some(cause) if is_named => found.troubles.push(format!("Its volume is unhealthy: {cause}")),
        Some(cause) => found.troubles.push(format!("Its volume was lately unhealthy, as many others are: {cause}")),
        None if is_named => found.troubles.push("Its volume is unhealthy: see its host's log.".into()),
        None => {}
    }
    Ok(())
}
