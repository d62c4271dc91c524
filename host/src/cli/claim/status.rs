//! `wharfinger claim status`

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde::Serialize;
use wharfinger_storage::model::size;

use super::findings::Findings;
use super::lookup::{capacity, claims, no_such_claim};
use super::{bound, events, pending};
use crate::admin::moving::hosts::Hosts;
use crate::admin::moving::orders::Standing;
use crate::cli::output::Output;
use crate::cli::{claims as listing, moving, volumes};
use crate::cluster::api::{KubeApi, find};
use crate::cluster::objects::{Claim, Phase, Progress, Pv};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    claim: listing::Row,
    /// Whether `why` starts with something that must be mended.
    has_trouble: bool,
    /// In sentences.
    pub why: Vec<String>,
    volume: Option<volumes::Row>,
    #[serde(rename = "move", skip_serializing_if = "Option::is_none")]
    moving: Option<MoveRow>,
}

#[derive(Serialize)]
struct MoveRow {
    from: String,
    to: String,
    phase: Phase,
    progress: Progress,
}

pub async fn run(kube: &KubeApi, name: &str, output: &Output) -> Result<()> {
    let explanation = explain(kube, name).await?;
    let Explanation { claim, has_trouble, why, volume, .. } = &explanation;
    let trouble = if *has_trouble { ", and in trouble" } else { "" };
    let mut text = vec![format!(
        "{}/{} is {}{trouble}: {} of class {:?}",
        claim.namespace, claim.name, claim.phase, claim.size, claim.class
    )];
    text.extend(why.iter().map(|sentence| format!("  {sentence}")));
    if let Some(volume) = volume {
        text.push(format!("Its volume {} is {}: {}", volume.name, volume.phase, volume.size));
        text.extend(volume.node.iter().map(|node| format!("  It lies on node {node}.")));
        text.extend(volume.handle.iter().map(|handle| format!("  Its handle is {handle}.")));
        if volume.size_enforced == Some(false) {
            text.push(format!("  {}", volumes::NOT_ENFORCED));
        }
        text.push(match volume.outlives_claim {
            true => "  Its data survives the claim.".into(),
            false => "  It is deleted with the claim. To keep it, set the PV's reclaim policy to Retain.".into(),
        });
    }
    output.one(&explanation, &text)
}

pub async fn explain(kube: &KubeApi, name: &str) -> Result<Explanation> {
    let object = find("read the claim", claims(kube).get(name)).await?.with_context(|| no_such_claim(kube, name))?;
    let (claim, mut row) = (Claim::from(object.clone()), listing::Row::from(object.clone()));
    let mut found = Findings::default();
    let mut volume = None;
    let moving = look_at_move(kube, &claim, &mut found).await;
    match &claim.volume {
        None if claim.is_deleting => {}
        None => pending::explain(kube, &claim, &mut found).await,
        Some(name) => match found.known(find("read the PV", kube.volumes().get(name)).await) {
            Some(Some(pv)) => {
                if bound::explain(kube, &claim, &Pv::from(pv.clone()), &mut found).await {
                    row.add(volume.insert(volumes::Row::from(pv)));
                }
            }
            Some(None) if moving.as_ref().is_some_and(|shown| !shown.phase.has_ended()) => {}
            Some(None) => found.troubles.push(format!("It names the PV {name}, which does not exist.")),
            None => {}
        },
    }
    look_at_itself(&object, &claim, &mut found);
    look_at_events(kube, &claim, &mut found).await;
    Ok(Explanation { claim: row, has_trouble: !found.troubles.is_empty(), why: found.sentences(), volume, moving })
}

async fn look_at_move(kube: &KubeApi, claim: &Claim, found: &mut Findings) -> Option<MoveRow> {
    // A tenant may not read the record, and has the claim's events.
    let standing = Standing::read(kube, claim.volume.as_ref()?).await.ok()?;
    let sentence = format!("Its volume {}.", moving::describe(&standing));
    let record = match standing {
        Standing::Still => return None,
        Standing::Ordered(_) => {
            found.remarks.push(sentence);
            return None;
        }
        Standing::Recorded(record) => *record,
    };
    found.remarks.push(sentence);
    if !record.phase.has_ended() {
        let hosts = found.known(Hosts::read(kube).await)?;
        for node in [&record.from, &record.to] {
            if hosts.0.iter().all(|host| host.advert.node != *node || host.advert.moves.is_none()) {
                found.troubles.push(format!("Its move needs a host with `moves` on node {node}: start that."));
            }
        }
    }
    Some(MoveRow { from: record.from, to: record.to, phase: record.phase, progress: record.progress })
}

fn look_at_itself(object: &PersistentVolumeClaim, claim: &Claim, found: &mut Findings) {
    if claim.is_deleting {
        let finalizers = object.metadata.finalizers.clone().unwrap_or_default().join(", ");
        found.remarks.push(format!("It is being deleted, and waits for {finalizers}. A pod that uses it holds it."));
    }
    if capacity(claim).is_some_and(|has| has < claim.spec.bytes()) {
        found.remarks.push(format!("It is to grow to {}.", claim.spec.size));
    }
    if let Err(slip) = size::check_unit(&claim.spec.size) {
        found.remarks.push(format!("Its size of {slip}"));
    }
    for condition in object.status.iter().flat_map(|status| status.conditions.iter().flatten()) {
        let sentence = match condition.message.as_deref().filter(|message| !message.is_empty()) {
            Some(message) => format!("Condition {}: {message}", condition.type_),
            None => format!("Condition {}.", condition.type_),
        };
        let sentences = if condition.type_.ends_with("Error") { &mut found.troubles } else { &mut found.remarks };
        sentences.push(sentence);
    }
}

async fn look_at_events(kube: &KubeApi, claim: &Claim, found: &mut Findings) {
    let latest = events::latest(kube, &claim.id.namespace, &format!("involvedObject.uid={}", claim.id.uid)).await;
    let Some(event) = found.known(latest).flatten() else { return };
    let [kind, reason, message] = [event.type_, event.reason, event.message].map(Option::unwrap_or_default);
    let sentence = format!("Latest event: {kind} {reason}: {message}");
    let is_outdated = match reason.as_str() {
        "ProvisioningSucceeded" => !found.troubles.is_empty(),
        "ProvisioningFailed" => claim.volume.is_some(),
        _ => false,
    };
    if kind == "Warning" && claim.is_waiting() {
        found.troubles.push(sentence);
    } else if !is_outdated {
        found.remarks.push(sentence);
    }
}
