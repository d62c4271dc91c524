//! Waits for what only the scheduler knows.

use serde_json::json;
use wharfinger_tests::{eventually, wait_for};

use crate::csi::rig::STORAGE;
use crate::world::*;

/// Makes a CSIDriver with `storageCapacity`, and returns once the scheduler goes by it.
///
/// The scheduler may see a pod before an older CSIDriver, and then checks no capacity. It does see CSIDrivers in
/// order, so this makes one more, which no host serves, and waits until that one has a pod refused.
pub fn require_capacity(driver: &str) {
    let probe = World::new("local");
    for name in [driver, &probe.provisioner()] {
        let spec = json!({ "storageCapacity": true, "attachRequired": false });
        API.create(&format!("{STORAGE}/csidrivers"), &json!({ "metadata": { "name": name }, "spec": spec })).unwrap();
    }
    probe.class(json!({ "volumeBindingMode": "WaitForFirstConsumer" }));
    let labels = json!({ "world": probe.name });
    add_node(&probe.name, labels.clone());

    let is_refused = |attempt: usize| {
        let claim = probe.claim(&format!("probe-{attempt}"));
        let pod = add_pod(&claim, labels.clone());
        let verdict = wait_for("the scheduler has judged the pod", || {
            let is_refused = pod()["status"].to_string().contains("did not have enough free storage");
            let is_placed = claim.get()["metadata"]["annotations"][SELECTED].is_string();
            (is_refused || is_placed).then_some(is_refused)
        });
        API.delete(&format!("/api/v1/namespaces/{}/pods", probe.name), &claim.name).unwrap();
        verdict.unwrap()
    };
    let mut attempts = 0..;
    eventually("the scheduler knows the CSIDriver", || attempts.next().is_some_and(is_refused));
}
