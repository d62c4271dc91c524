//! Lets go of the PVs of a node that is gone for good.

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use serde_json::json;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::source::Source;

use crate::cluster::api::{KubeApi, find};
use crate::cluster::moves::records::Records;
use crate::cluster::objects::{Advert, Attachment, FINALIZER, Lease, Mounter, Move, Phase, Pv};

pub struct NodeRemains {
    pub pvs: Vec<Pv>,
    /// By namespace and name.
    leases: Vec<(String, String)>,
    /// The moves that only its host could end, with their namespaces.
    moves: Vec<(String, Move)>,
}

/// Refuses while anything says that the node may come back.
pub async fn survey(kube: &KubeApi, node: &str) -> Result<NodeRemains> {
    if find("read the node", Api::<Node>::all(kube.client.clone()).get(node)).await?.is_some() {
        return Err(Kind::Invalid.error(format!(
            "node {node} is still in the cluster, and one that is NotReady may come back: if it is gone for good, run \
             `kubectl delete node {node}` first"
        )));
    }
    let (adverts, mut leases) = (kube.adverts(None).await?, Vec::new());
    let mut moves = Records::across(kube, adverts.iter().map(|(namespace, ..)| namespace)).await?;
    moves.retain(|(_, found)| found.from == node && [Phase::Aborting, Phase::Switched].contains(&found.phase));
    for (namespace, advert, age) in adverts.into_iter().filter(|(_, advert, _)| advert.node == node) {
        if !Advert::is_silent(age) {
            return Err(
                Kind::Invalid.error(format!("a host on node {node} was alive {age} s ago: stop it, or wait a minute"))
            );
        }
        leases.push((namespace, advert.lease_name()));
    }
    let is_left = |pv: &Pv| pv.node().is_some_and(|found| found == node) && (pv.has_finalizer || !pv.is_terminating);
    Ok(NodeRemains { pvs: kube.pvs("", is_left).await?, leases, moves })
}

/// Destroys no data, even should the node come back: each PV is under Retain before it is deleted.
pub async fn release(kube: &KubeApi, NodeRemains { pvs, leases, moves }: &NodeRemains) -> Result<()> {
    for pv in pvs {
        let metadata = json!({ "$deleteFromPrimitiveList/finalizers": [FINALIZER] });
        kube.patch_pv(pv, json!({ "metadata": metadata, "spec": { "persistentVolumeReclaimPolicy": "Retain" } }))
            .await?;
        if let Some(secret) = pv.source.as_ref().and_then(Source::secret).filter(|secret| secret.is_for(&pv.name)) {
            kube.delete_chap(secret).await?;
        }
        find("delete the PV", kube.volumes().delete(&pv.name, &Default::default())).await?;
    }
    // Its targets are gone with it.
    let is_left =
        |found: &Attachment| found.has_finalizer && pvs.iter().any(|pv| found.volume.as_ref() == Some(&pv.name));
    for attachment in
        if pvs.iter().any(|pv| pv.mounter == Mounter::Host) { kube.attachments(is_left).await? } else { Vec::new() }
    {
        kube.release_attachment(&attachment).await?;
    }
    for (namespace, found) in moves {
        Records::within(kube, namespace).remove(found).await?;
    }
    for (namespace, name) in leases {
        let leases = Api::<Lease>::namespaced(kube.client.clone(), namespace);
        find("delete the host's Lease", leases.delete(name, &Default::default())).await?;
    }
    Ok(())
}
