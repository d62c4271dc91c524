use serde_json::{Value, json};
use wharfinger_tests::eventually;

use crate::world::*;

fn conditions(claim: &Claim) -> Vec<String> {
    claim.get()["status"]["conditions"].as_array().into_iter().flatten().map(|found| text(&found["type"])).collect()
}

#[test]
fn a_claim_grows_with_no_help_from_its_class() {
    let (world, host) = World::running("local", json!({}));
    let claim = world.claim_with_data("data");
    drop(host);
    claim.resize("2.5Gi");
    API.delete(CLASSES, &world.name).unwrap();
    let _host = world.host();

    claim.wait_for_capacity("2560Mi");

    assert_eq!(claim.pv()["spec"]["capacity"]["storage"], "2560Mi");
    assert_eq!(world.mark(&claim)["offer"]["bytes"], 2560u64 << 20);
    let status = &claim.get()["status"];
    assert_eq!(status["allocatedResources"]["storage"], "2560Mi");
    assert_eq!((&status["allocatedResourceStatuses"], &status["conditions"]), (&Value::Null, &Value::Null));
    eventually("it reports success", || claim.events("VolumeResizeSuccessful").len() == 1);
    assert_eq!(claim.events("Resizing").len(), 1);
    assert!(world.has_data(&claim));
}

#[test]
fn a_resize_past_the_limit_is_infeasible_until_it_is_lowered() {
    let (world, _host) = World::running("local", json!({}));
    let claim = world.claim_with("data", json!({ "spec": { "resources": { "limits": { "storage": "2Gi" } } } }));
    claim.bound();

    claim.resize("3Gi");
    claim.wait_for_warning("VolumeResizeFailed", "ask for 2Gi or less");
    assert_eq!(claim.get()["status"]["allocatedResourceStatuses"]["storage"], "ControllerResizeInfeasible");
    assert_eq!(conditions(&claim), ["Resizing", "ControllerResizeError"]);
    assert_eq!(claim.pv()["spec"]["capacity"]["storage"], "1Gi");

    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    assert_eq!(conditions(&claim), [""; 0]);
}

#[test]
fn a_resize_with_an_unknown_outcome_stays_in_progress_until_the_backend_recovers() {
    let (world, _host) = World::running("wayward", json!({ "act": "retry-expand" }));
    let claim = world.claim_with_data("data");

    claim.resize("2Gi");
    claim.wait_for_warning("VolumeResizeFailed", "the disk does not answer");
    let status = &claim.get()["status"];
    assert_eq!(status["allocatedResourceStatuses"]["storage"], "ControllerResizeInProgress");
    assert_eq!(
        (&status["allocatedResources"]["storage"], &status["capacity"]["storage"]),
        (&json!("2Gi"), &json!("1Gi"))
    );
    assert_eq!(conditions(&claim), ["Resizing"]);

    world.install("local");
    claim.wait_for_capacity("2Gi");
}
