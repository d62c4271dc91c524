use std::fs;
use std::time::Instant;

use serde_json::{Value, json};
use wharfinger_tests::eventually;

use crate::world::*;

#[test]
fn a_pv_deleted_before_its_claim_keeps_its_storage_until_release() {
    let (world, _host) = World::running("local", json!({}));
    let claim = world.claim_with_data("data");
    API.delete(PVS, &claim.volume).unwrap();
    world.round_trip();
    assert!(world.has_data(&claim) && claim.has_our_finalizer());

    claim.reclaim();
    world.wait_until_clean();
}

#[test]
fn a_policy_patched_to_retain_lets_both_objects_go_and_keeps_the_data() {
    let (world, host) = World::running("local", json!({}));
    let (seen, unseen) = (world.claim_with_data("seen"), world.claim_with_data("unseen"));
    let remove = |claim: &Claim| {
        claim.set_policy("Retain");
        claim.delete();
        API.delete(PVS, &claim.volume).unwrap();
    };
    remove(&seen);
    seen.wait_until_pv_is_gone();
    drop(host);
    remove(&unseen);
    let _host = world.host();
    unseen.wait_until_pv_is_gone();

    world.round_trip();
    for claim in [seen, unseen] {
        assert!(world.has_data(&claim));
        assert_eq!(world.mark(&claim)["state"], "published");
    }
}

#[test]
fn a_retained_pv_is_reclaimed_once_its_policy_is_delete() {
    let world = World::new("local");
    world.class(json!({ "reclaimPolicy": "Retain" }));
    let _host = world.host();
    let claim = world.claim_with_data("data");
    eventually("the finalizer is off", || !claim.has_our_finalizer());
    claim.delete();
    world.round_trip();
    assert!(world.has_data(&claim));

    claim.set_policy("Delete");
    claim.wait_until_pv_is_gone();
    world.wait_until_clean();
}

#[test]
fn a_stale_delete_policy_destroys_nothing() {
    let world = World::new("local");
    world.class(json!({}));
    let proxy = world.proxy();
    let _host = world.host_via(&proxy.kubeconfig);
    let claim = world.claim_with_data("data");
    let delete = format!("DELETE {PVS}/{}", claim.volume);
    proxy.refuse(&delete, 500, usize::MAX);
    claim.delete();
    eventually("the host tries to delete the PV", || !proxy.requests(&delete).is_empty());
    proxy.lag("persistentvolumes", Instant::now());
    claim.set_policy("Retain");

    proxy.stop_refusing();
    let tries = proxy.requests(&delete).len();
    eventually("it tries twice more", || proxy.requests(&delete).len() > tries + 1);

    assert!(world.has_data(&claim));
    assert_eq!(claim.pv()["metadata"]["deletionTimestamp"], Value::Null);
}

#[test]
fn the_original_volume_is_removed_though_its_class_is_gone_or_changed() {
    let (world, _host) = World::running("local", json!({}));
    let (first, second) = (world.claim_with_data("first"), world.claim_with_data("second"));
    API.delete(CLASSES, &world.name).unwrap();
    first.reclaim();
    world.class(json!({ "parameters": { "pathPattern": "decoy", "onDelete": "archive" } }));
    fs::create_dir(world.root.join("decoy")).unwrap();
    second.reclaim();
    assert_eq!(names(&world.root), ["decoy"]);
    assert_eq!(names(&world.root.join(".wharfinger/archive")), [""; 0]);
}

#[test]
fn only_our_finalizer_goes_even_after_conflicts() {
    let world = World::new("local");
    world.class(json!({}));
    let proxy = world.proxy();
    let _host = world.host_via(&proxy.kubeconfig);
    let claim = world.claim_with_data("data");
    claim.patch_pv(json!({ "metadata": { "finalizers": ["example.com/before", FINALIZER, "example.com/after"] } }));
    let patch = format!("PATCH {PVS}/{}", claim.volume);
    proxy.refuse(&patch, 409, 3);

    claim.delete();

    eventually("our finalizer is off", || !claim.has_our_finalizer());
    world.wait_until_clean();
    assert_eq!(proxy.requests(&patch).len(), 4);
    eventually("the others alone are left", || {
        claim.pv()["metadata"]["finalizers"] == json!(["example.com/before", "example.com/after"])
    });
}

#[test]
fn a_hand_written_pv_cannot_order_the_removal_of_other_storage() {
    let (world, _host) = World::running("local", json!({}));
    let victim = world.claim_with_data("victim");
    fs::create_dir(world.root.join("foreign")).unwrap();
    let real = victim.pv();
    let record = text(&real["metadata"]["annotations"]["wharfinger.dev/record"]);
    let forge = |suffix: &str, directory: &str, edit: &dyn Fn(&str) -> Value, words: &str| {
        let name = format!("{}-{suffix}", world.name);
        let forged = json!({
            "metadata": { "name": name, "uid": null, "resourceVersion": null, "annotations": { "wharfinger.dev/record": edit(&name) } },
            "spec": {
                "local": { "path": world.root.join(directory) },
                "claimRef": { "name": "gone", "uid": "00000000-0000-0000-0000-000000000000" },
            },
        });
        API.create(PVS, &merged(real.clone(), forged)).unwrap();
        wait_for_pv_warning(&name, "VolumeFailedDelete", words);
        assert_eq!(API.get(PVS, &name).unwrap()["metadata"]["deletionTimestamp"], Value::Null);
        name
    };
    let renamed =
        |name: &str| record.replace(&format!(r#""volume":"{}""#, victim.volume), &format!(r#""volume":"{name}""#));

    forge("bare", &victim.volume, &|_| Value::Null, "has no wharfinger.dev/record");
    forge("copied", &victim.volume, &|_| json!(record), "that of another volume");
    forge("renamed", &victim.volume, &|name| json!(renamed(name)), "no mark says");
    let last =
        forge("foreign", "foreign", &|name| json!(renamed(name).replace(&victim.volume, "foreign")), "no mark says");

    // The fix that the Warning names.
    API.patch(PVS, &last, &json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } })).unwrap();
    API.delete(PVS, &last).unwrap();
    eventually("the forged PV is gone", || API.get(PVS, &last).unwrap().is_null());
    assert!(world.has_data(&victim) && world.root.join("foreign").is_dir());
}

#[test]
fn an_archived_volume_keeps_its_data_and_frees_its_path() {
    let (world, _host) = World::running("local", json!({ "onDelete": "archive", "pathPattern": "${pvc.name}" }));
    let claim = world.claim("data");
    claim.bound();
    fs::write(world.root.join("data/file"), "precious").unwrap();
    claim.reclaim();
    world.wait_until_clean();

    let archive = world.root.join(".wharfinger/archive").join(&claim.volume);
    assert_eq!(fs::read_to_string(archive.join("data/file")).unwrap(), "precious");
    assert!(fs::read_to_string(archive.join("mark.json")).unwrap().contains(&claim.uid));
    world.claim("data").bound();
    assert_eq!(names(&world.root.join("data")), [""; 0]);
}

#[test]
fn a_directory_removed_by_hand_is_reported_and_never_made_again() {
    let (world, _host) = World::running("local", json!({}));
    let claim = world.claim_with_data("data");
    fs::remove_dir_all(world.root.join(&claim.volume)).unwrap();
    wait_for_pv_warning(&claim.volume, "VolumeUnhealthy", "is gone");
    assert_eq!(names(&world.root), [""; 0]);
    claim.reclaim();
    world.wait_until_clean();
}
