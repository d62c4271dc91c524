//! The pods that wait with a claim.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use wharfinger_storage::model::request::ClaimRef;

use crate::cluster::api::{KubeApi, list};
use crate::cluster::objects::uses_claim;

pub struct WaitingPod {
    pub name: String,
    pub node: Option<String>,
    /// Why the scheduler has found no node.
    pub refusal: Option<String>,
}

pub async fn waiting_for(kube: &KubeApi, claim: &ClaimRef) -> Result<Vec<WaitingPod>> {
    let pods = Api::namespaced(kube.client.clone(), &claim.namespace);
    Ok(list("list the pods", &pods, "", |pod| if_waiting(pod, &claim.name)).await?)
}

fn if_waiting(pod: Pod, claim: &str) -> Option<WaitingPod> {
    if !uses_claim(&pod, claim) {
        return None;
    }
    let name = pod.name_any();
    let status = pod.status.filter(|status| status.phase.as_deref() == Some("Pending"))?;
    let mut conditions = status.conditions.into_iter().flatten();
    let refused = conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    Some(WaitingPod { name, node: pod.spec?.node_name, refusal: refused.and_then(|condition| condition.message) })
}
