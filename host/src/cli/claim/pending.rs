//! Why a claim has no volume yet.

use anyhow::Result;
use k8s_openapi::api::storage::v1::CSIDriver;
use kube::Api;

use super::findings::{Findings, MOST_NAMED};
use super::pods::{self, WaitingPod};
use crate::cli::hosts;
use crate::cluster::api::{KubeApi, find};
use crate::cluster::objects::{Claim, DataSource, SELECTED_NODE};

/// What Kubernetes' manual gives as the provisioner of a class whose PVs are made by hand.
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

pub async fn explain(kube: &KubeApi, claim: &Claim, found: &mut Findings) {
    let spec = &claim.spec;
    if spec.class.is_empty() {
        found.remarks.push("It has no class, so it waits for a PV that someone makes, or for a default class.".into());
        return;
    }
    let Some(class) = found.known(kube.class(&spec.class).await) else { return };
    let Some(class) = class else {
        found.troubles.push(format!("Its class {} does not exist: create it.", spec.class));
        return;
    };
    // First, since with no host no change to a pod would help.
    if class.provisioner == NO_PROVISIONER {
        found.remarks.push("Its class has no provisioner, so it waits for a PV that someone makes.".into());
    } else {
        let looked = look_at_hosts(kube, &class.provisioner, spec.selected_node.as_ref(), found).await;
        found.known(looked);
    }
    if class.waits_for_consumer && spec.selected_node.is_none() {
        let looked = look_at_pods(kube, claim, found).await;
        if found.known(looked).is_none() {
            found.waits_for("Its class is WaitForFirstConsumer, and the scheduler has chosen no node.".into());
        }
    } else if spec.data_source == Some(DataSource::Populator) {
        found.waits_for("It waits for the populator of its data source.".into());
    }
}

async fn look_at_hosts(kube: &KubeApi, provisioner: &str, node: Option<&String>, found: &mut Findings) -> Result<()> {
    let mut all = kube.adverts(None).await?;
    all.retain(|(_, advert, _)| advert.provisioner == provisioner);
    if all.is_empty() {
        let unserved = format!("It waits for {provisioner}, which no Wharfinger host serves");
        if is_built_in_or_a_driver(kube, provisioner).await {
            found
                .remarks
                .push(format!("{unserved}. If the cluster has another provisioner for it, see that one's log."));
        } else {
            found.troubles.push(format!("{unserved}: start one, or check that name against `wharfinger status`."));
        }
        return Ok(());
    }
    let describe = |(_, advert, age): &_| {
        hosts::trouble(advert, *age).map(|trouble| format!("The host on node {}: {trouble}", advert.node))
    };
    let troubles: Vec<String> = all.iter().filter_map(describe).collect();
    let sound = all.len() - troubles.len();
    let is_node_scope = all.iter().all(|(_, advert, _)| advert.leadership.is_none());
    if let Some(node) = node.filter(|node| is_node_scope && all.iter().all(|(_, advert, _)| advert.node != **node)) {
        found.remarks.push(format!("Its pod was given node {node}, which has no host for {provisioner}."));
    }
    let sentences = if sound == 0 { &mut found.troubles } else { &mut found.remarks };
    sentences.push(format!("It waits for {provisioner}. Of its {} hosts, {sound} can serve.", all.len()));
    sentences.extend(troubles.into_iter().take(MOST_NAMED));
    Ok(())
}

async fn is_built_in_or_a_driver(kube: &KubeApi, provisioner: &str) -> bool {
    // No driver's name has a slash, and none may go into a URL.
    if provisioner.contains('/') {
        return provisioner.starts_with("kubernetes.io/");
    }
    let drivers = Api::<CSIDriver>::all(kube.client.clone());
    matches!(find("read the CSIDriver", drivers.get(provisioner)).await, Ok(Some(_)))
}

/// For a claim that waits for the scheduler to choose a node.
async fn look_at_pods(kube: &KubeApi, claim: &Claim, found: &mut Findings) -> Result<()> {
    let users = pods::waiting_for(kube, &claim.id).await?;
    if users.is_empty() {
        found.waits_for("Its class is WaitForFirstConsumer, and there is no pod that uses it.".into());
    }
    for WaitingPod { name, node, refusal } in users.into_iter().take(MOST_NAMED) {
        if let Some(node) = node {
            found.troubles.push(format!(
                "Pod {name} sets nodeName, so it skips the scheduler, for which a WaitForFirstConsumer claim waits: \
                 give the pod a nodeSelector instead, or annotate the claim with {SELECTED_NODE}={node}"
            ));
        } else if let Some(refusal) = refusal {
            found.troubles.push(format!("Its class is WaitForFirstConsumer, and pod {name} has no node: {refusal}"));
        } else {
            found.waits_for(format!("Its class is WaitForFirstConsumer, and pod {name} waits for the scheduler."));
        }
    }
    Ok(())
}
