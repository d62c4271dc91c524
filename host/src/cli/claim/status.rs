//! `wharfinger claim status`

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim};
use kube::Api;
use kube::api::ListParams;
use serde::Serialize;

use super::lookup::{capacity, claims, no_such_claim};
use crate::cli::output::Output;
use crate::cli::{claims as listing, status, volumes};
use crate::cluster::api::{KubeApi, find, visit};
use crate::cluster::objects::{Advert, Claim, DataSource};

#[derive(Serialize)]
pub struct Explanation {
    claim: listing::Row,
    /// In sentences.
    pub why: Vec<String>,
    volume: Option<volumes::Row>,
}

pub async fn run(kube: &KubeApi, name: &str, output: &Output) -> Result<()> {
    let explanation = explain(kube, name).await?;
    let Explanation { claim, why, volume } = &explanation;
    let mut text = vec![format!(
        "{}/{} is {}: {} of class {:?}",
        claim.namespace, claim.name, claim.phase, claim.size, claim.class
    )];
    text.extend(why.iter().map(|sentence| format!("  {sentence}")));
    if let Some(volume) = volume {
        text.push(format!("Its volume {} is {}: {}", volume.name, volume.phase, volume.size));
        text.extend(volume.node.iter().map(|node| format!("  It lies on node {node}.")));
        text.extend(volume.handle.iter().map(|handle| format!("  Its handle is {handle}.")));
        text.push(match volume.outlives_claim {
            true => "  Its data survives the claim.".into(),
            false => "  It is deleted with the claim. To keep it, set the PV's reclaim policy to Retain.".into(),
        });
    }
    output.one(&explanation, &text)
}

/// What the user may not read is said to be unknown, and the rest is still explained.
pub async fn explain(kube: &KubeApi, name: &str) -> Result<Explanation> {
    let object = find("read the claim", claims(kube).get(name)).await?.with_context(|| no_such_claim(kube, name))?;
    let (claim, mut row) = (Claim::from(object.clone()), listing::Row::from(object.clone()));
    let unknown = |error: anyhow::Error| vec![format!("Not known: {error}.")];
    let mut why = from_itself(&object, &claim);
    let mut volume = None;
    match &claim.volume {
        None if claim.is_deleting => {}
        None => why.extend(from_class_and_hosts(kube, &claim).await.unwrap_or_else(unknown)),
        Some(name) => match find("read the PV", kube.volumes().get(name)).await {
            Ok(Some(pv)) => row.add(volume.insert(volumes::Row::from(pv))),
            Ok(None) => why.push(format!("It names the PV {name}, which does not exist.")),
            Err(error) => why.extend(unknown(error.into())),
        },
    }
    if let Some(volume) = &volume {
        why.extend(from_its_host(kube, volume).await.unwrap_or_else(unknown));
    }
    why.extend(latest_event(kube, &claim).await.unwrap_or_else(unknown));
    Ok(Explanation { claim: row, why, volume })
}

fn from_itself(object: &PersistentVolumeClaim, claim: &Claim) -> Vec<String> {
    let mut why = Vec::new();
    if claim.is_deleting {
        let finalizers = object.metadata.finalizers.clone().unwrap_or_default().join(", ");
        why.push(format!("It is being deleted, and waits for {finalizers}. A pod that uses it holds it."));
    }
    if capacity(claim).is_some_and(|has| has < claim.spec.bytes()) {
        why.push(format!("It is to grow to {}.", claim.spec.size));
    }
    let conditions = object.status.iter().flat_map(|status| status.conditions.iter().flatten());
    why.extend(conditions.map(|condition| match condition.message.as_deref().filter(|message| !message.is_empty()) {
        Some(message) => format!("Condition {}: {message}", condition.type_),
        None => format!("Condition {}.", condition.type_),
    }));
    why
}

async fn from_class_and_hosts(kube: &KubeApi, Claim { spec, .. }: &Claim) -> Result<Vec<String>> {
    if spec.class.is_empty() {
        return Ok(vec!["It has no class, so it waits for a PV that someone makes, or for a default class.".into()]);
    }
    let Some(class) = kube.class(&spec.class).await? else {
        return Ok(vec![format!("Its class {} does not exist: create it.", spec.class)]);
    };
    if class.waits_for_consumer && spec.selected_node.is_none() {
        return Ok(vec!["Its class is WaitForFirstConsumer, and no pod that uses it has been given a node.".into()]);
    }
    if spec.data_source == Some(DataSource::Populator) {
        return Ok(vec!["It waits for the populator of its data source.".into()]);
    }
    let mut hosts = kube.adverts(None).await?;
    hosts.retain(|(_, advert, _)| advert.provisioner == class.provisioner);
    let (sound, troubled): (Vec<_>, Vec<_>) =
        hosts.iter().partition(|(_, advert, age)| advert.problem.is_none() && !Advert::is_silent(*age));
    let summary = match (hosts.len(), sound.len()) {
        (0, _) => format!("It waits for {}, which no Wharfinger host serves.", class.provisioner),
        (all, sound) => format!("It waits for {}. Of its {all} hosts, {sound} can serve.", class.provisioner),
    };
    let troubles = troubled.into_iter().take(10).map(|(_, advert, age)| trouble(advert, *age));
    Ok([summary].into_iter().chain(troubles).collect())
}

async fn from_its_host(kube: &KubeApi, volume: &volumes::Row) -> Result<Vec<String>> {
    let is_its = |advert: &Advert| {
        Some(&advert.provisioner) == volume.provisioner.as_ref() && Some(&advert.node) == volume.node.as_ref()
    };
    let hosts = kube.adverts(None).await?;
    let troubled =
        hosts.iter().filter(|(_, advert, age)| is_its(advert) && (advert.problem.is_some() || Advert::is_silent(*age)));
    Ok(troubled.map(|(_, advert, age)| trouble(advert, *age)).collect())
}

fn trouble(advert: &Advert, age: i64) -> String {
    format!("The host on node {}: {}", advert.node, status::health(advert, age))
}

async fn latest_event(kube: &KubeApi, claim: &Claim) -> Result<Vec<String>> {
    let params = ListParams::default().fields(&format!("involvedObject.uid={}", claim.id.uid));
    // Kubernetes repeats that it waits for the provisioner, which would hide what that said.
    let rank = |event: &Event| {
        // Its times are by its writer's clock.
        let version = event.metadata.resource_version.as_ref().and_then(|version| version.parse::<u64>().ok());
        (!event.reason.as_ref().is_some_and(|reason| reason.starts_with("External")), version)
    };
    let describe = |event: Event| {
        let [kind, reason, message] = [event.type_, event.reason, event.message].map(Option::unwrap_or_default);
        format!("Latest event: {kind} {reason}: {message}")
    };
    let mut latest = None;
    let take = |event| latest = latest.take().into_iter().chain([event]).max_by_key(rank);
    visit("list the claim's events", &Api::default_namespaced(kube.client.clone()), params, take).await?;
    Ok(latest.map(describe).into_iter().collect())
}
