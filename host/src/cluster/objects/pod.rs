use k8s_openapi::api::core::v1::{Pod, Volume};
use kube::ResourceExt;

/// Whether one of the pod's volumes is the claim of this name. An ephemeral volume's claim is named after the pod.
pub fn uses_claim(pod: &Pod, claim: &str) -> bool {
    let is_the_claim = |volume: &Volume| match &volume.persistent_volume_claim {
        Some(source) => source.claim_name == claim,
        None => volume.ephemeral.is_some() && format!("{}-{}", pod.name_any(), volume.name) == claim,
    };
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).any(is_the_claim)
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
