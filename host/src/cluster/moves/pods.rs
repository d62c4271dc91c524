//! The pods that a move has to wait for. They are listed for that alone, and never watched.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::core::Request;
use kube::{Api, ResourceExt};
use serde_json::json;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::request::ClaimRef;

use crate::cluster::api::{KubeApi, ask, list};
use crate::cluster::objects::{has_ended, may_use_claim, uses_claim};

/// For its kubelet to clear up after it.
const GRACE: Duration = Duration::from_secs(30);

pub struct User {
    pub name: String,
    uid: Option<String>,
    pub is_ending: bool,
    /// Its grace period is well over.
    pub is_overdue: bool,
    /// `false` for a pod with more volumes than are read.
    is_certain: bool,
}

pub enum Eviction {
    Trial,
    Real,
}

/// Those that have a node. No other can have the volume, or get it once its PV is gone.
pub async fn users(kube: &KubeApi, claim: &ClaimRef) -> Result<Vec<User>> {
    let user = |pod: Pod| {
        let has_node = pod.spec.as_ref()?.node_name.as_ref().is_some_and(|node| !node.is_empty());
        (has_node && !has_ended(&pod) && may_use_claim(&pod, &claim.name)).then(|| User {
            name: pod.name_any(),
            uid: pod.uid(),
            is_ending: pod.metadata.deletion_timestamp.is_some(),
            is_overdue: pod.metadata.deletion_timestamp.as_ref().is_some_and(|end| end.0 < Timestamp::now() - GRACE),
            is_certain: uses_claim(&pod, &claim.name),
        })
    };
    list("list the claim's pods", &Api::namespaced(kube.client.clone(), &claim.namespace), "", user).await
}

/// `busy` if it may not go, as under a PodDisruptionBudget.
pub async fn evict(kube: &KubeApi, namespace: &str, pod: &User, eviction: Eviction) -> Result<()> {
    let User { name, uid, is_certain, .. } = pod;
    if !is_certain {
        return Err(Kind::Busy.error(format!("pod {name} has too many volumes to tell whether it uses the claim")));
    }
    let (what, dry_run) = match eviction {
        Eviction::Trial => ("read whether a pod may be evicted", vec!["All"]),
        Eviction::Real => ("evict a pod", Vec::new()),
    };
    let body = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": name, "namespace": namespace },
        "deleteOptions": { "dryRun": dry_run, "preconditions": { "uid": uid } },
    });
    let send = async {
        let pods = Request::new(Api::<Pod>::namespaced(kube.client.clone(), namespace).resource_url());
        let request = pods.create_subresource("eviction", name, &Default::default(), body.to_string().into());
        match kube.client.request_text(request.map_err(kube::Error::BuildRequest)?).await {
            Err(kube::Error::Api(status)) if status.code == 429 => Ok(Some(status.message)),
            // It is gone, and another may have its name.
            Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Ok(None),
            answer => answer.map(|_| None),
        }
    };
    match ask(what, send).await? {
        Some(refusal) => Err(Kind::Busy.error(format!("pod {name} may not be evicted: {refusal}"))),
        None => Ok(()),
    }
}
