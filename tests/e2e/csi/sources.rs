use serde_json::{Value, json};
use wharfinger_csi::{Code, controller};
use wharfinger_tests::driver::Fault;
use wharfinger_tests::eventually;

use super::rig::*;
use crate::world::*;

const CLAIM: &str = "PersistentVolumeClaim";
const SNAPSHOT: &str = "VolumeSnapshot";

fn is_protected(object: &Value) -> bool {
    object["metadata"]["finalizers"].to_string().contains("provisioner.storage.kubernetes.io/")
}

#[test]
fn a_source_is_kept_until_its_copy_is_made_even_across_a_kill() {
    let (world, driver, host) = running(json!({}));
    let source = world.claim("source");
    let (source_id, snapshot_id) = (handle(&source), add_snapshot(&world, &driver.socket, &source, "nightly"));
    let snapshot = || API.get(&snapshots(&world), "nightly").unwrap();
    driver.keep_failing("CreateVolume", Fault::Refuse(Code::Aborted));
    let copies = [
        world.claim_with("clone", copy_of(CLAIM, "source")),
        world.claim_with("restored", copy_of(SNAPSHOT, "nightly")),
    ];
    copies.iter().for_each(|copy| drop(copy.refused("Aborted")));
    drop(host);
    API.delete(&world.claims(), "source").unwrap();
    API.delete(&snapshots(&world), "nightly").unwrap();
    assert!(is_protected(&source.get()) && is_protected(&snapshot()));

    driver.recover();
    let _host = world.host();

    let [clone, restored] =
        copies.map(|copy| (copy.bound(), driver.state().volumes[&copy.volume].0.content_source.clone().unwrap()).1);
    assert_eq!((clone.volume_id, restored.snapshot_id), (Some(source_id), Some(snapshot_id)));
    source.wait_until_pv_is_gone();
    eventually("the snapshot is gone", || snapshot().is_null());
    wait_until_settled(&world, &driver, 2);
}

#[test]
fn a_source_that_does_not_fit_gets_a_warning_and_no_call() {
    let (world, mut driver, _host) = running(json!({}));
    let source = world.claim("source");
    let content = |name: &str| format!("{}-{name}", world.name);
    for name in ["good", "unready", "foreign", "stolen"] {
        add_snapshot(&world, &driver.socket, &source, name);
    }
    API.patch(&snapshots(&world), "unready/status", &json!({ "status": { "readyToUse": false } })).unwrap();
    API.patch(CONTENTS, &content("foreign"), &json!({ "spec": { "driver": "other.example.com" } })).unwrap();
    API.patch(
        &snapshots(&world),
        "stolen/status",
        &json!({ "status": { "boundVolumeSnapshotContentName": content("good") } }),
    )
    .unwrap();
    world.claim_with("pending", json!({ "spec": { "storageClassName": "absent" } }));
    let (small, block) =
        (json!({ "resources": { "requests": { "storage": "1Mi" } } }), json!({ "volumeMode": "Block" }));
    let cases = [
        (CLAIM, "absent", json!({}), "does not exist"),
        (CLAIM, "pending", json!({}), "is not Bound"),
        (CLAIM, "source", small.clone(), "has 1Gi: ask for at least that"),
        (CLAIM, "source", block.clone(), "has volumeMode Filesystem"),
        (SNAPSHOT, "absent", json!({}), "does not exist"),
        (SNAPSHOT, "unready", json!({}), "is not ready"),
        (SNAPSHOT, "foreign", json!({}), "another driver's"),
        (SNAPSHOT, "stolen", json!({}), "is not bound to a content"),
        (SNAPSHOT, "good", small, "has 1Gi: ask for at least that"),
        (SNAPSHOT, "good", block, "allow-volume-mode-change"),
    ];
    let refuse = |(index, (kind, name, spec, words)): (usize, (&str, &str, Value, &str))| {
        let claim = world.claim_with(&format!("c{index}"), merged(copy_of(kind, name), json!({ "spec": spec })));
        claim.refused(words);
        claim
    };
    let claims: Vec<Claim> = cases.into_iter().enumerate().map(refuse).collect();
    assert_eq!(driver.count("CreateVolume"), 1);
    assert!(!is_protected(&source.get()));

    let allowed =
        json!({ "metadata": { "annotations": { "snapshot.storage.kubernetes.io/allow-volume-mode-change": "true" } } });
    API.patch(CONTENTS, &content("good"), &allowed).unwrap();
    claims[9].bound();

    driver.state().capabilities = vec![controller::CREATE_DELETE_VOLUME];
    restart(&mut driver);
    world.claim_with("clone", copy_of(CLAIM, "source")).refused("cannot clone a claim");
    world.claim_with("restored", copy_of(SNAPSHOT, "good")).refused("cannot restore a snapshot");
}

#[test]
fn a_volume_that_is_too_small_or_lacks_its_content_is_deleted_and_reported() {
    let (world, driver, _host) = running(json!({}));
    let source = world.claim("source");
    source.bound();
    let cases = [
        (Fault::TooSmall, json!({}), "where 1Gi was asked for"),
        (Fault::NoContent, copy_of(CLAIM, "source"), "without the data source"),
    ];
    for (fault, spec, words) in cases {
        driver.keep_failing("CreateVolume", fault);
        let claim = world.claim_with("data", spec);
        claim.refused(words);
        claim.delete();
        eventually("only the source is left", || driver.state().volumes.len() == 1 && intents(&world).is_empty());
    }
    eventually("the source is free", || !is_protected(&source.get()));
}
