use k8s_openapi::api::core::v1::{Pod, Volume};
use kube::ResourceExt;

use super::caps::POD_VOLUMES;

pub fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

/// The claim may be among the volumes that were not read.
pub fn may_use_claim(pod: &Pod, claim: &str) -> bool {
    let volumes = pod.spec.as_ref().and_then(|spec| spec.volumes.as_deref()).unwrap_or_default();
    volumes.len() >= POD_VOLUMES || uses_claim(pod, claim)
}

/// An ephemeral volume's claim is named after the pod.
pub fn claims_of(pod: &Pod) -> impl Iterator<Item = String> {
    let name = |volume: &Volume| match &volume.persistent_volume_claim {
        Some(source) => Some(source.claim_name.clone()),
        None => volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name)),
    };
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter_map(name)
}

pub fn uses_claim(pod: &Pod, claim: &str) -> bool {
    claims_of(pod).any(|name| name == claim)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_uses_the_claims_that_it_names_and_those_of_its_ephemeral_volumes() {
        let volumes = json!([
            { "name": "data", "persistentVolumeClaim": { "claimName": "shared" } },
            { "name": "scratch", "ephemeral": {} },
            { "name": "tmp", "emptyDir": {} },
        ]);
        let pod = json!({ "metadata": { "name": "db" }, "spec": { "containers": [], "volumes": volumes } });
        let pod = serde_json::from_value(pod).unwrap();
        for (claim, expected) in [("shared", true), ("db-scratch", true), ("db-data", false), ("db-tmp", false)] {
            assert_eq!(uses_claim(&pod, claim), expected, "{claim}");
        }
    }
}
