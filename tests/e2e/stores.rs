//! A root that is not the one that the volumes lie in.

use std::fs;

use serde_json::json;
use wharfinger_tests::eventually;

use crate::world::*;

#[test]
fn a_missing_mount_is_neither_written_to_nor_taken_for_a_deletion() {
    let (world, host) = World::running("local", json!({}));
    let old = world.claim_with_data("old");
    let away = world.folder.join("unmounted");
    fs::rename(&world.root, &away).unwrap();
    fs::create_dir(&world.root).unwrap();

    let new = world.claim("new");
    old.delete();
    new.refused("mount it again");
    wait_for_pv_warning(&old.volume, "VolumeFailedDelete", "mount it again");

    // A new process has only the PVs to tell it what belongs here.
    drop(host);
    let host = world.host();
    host.wait_until_it_reports("does not hold store").unwrap();
    world.claim("newer").refused("does not hold store");
    assert_eq!(fs::read_dir(&world.root).unwrap().count(), 0);
    assert!(old.has_our_finalizer());

    fs::rename(&away, &world.root).unwrap();
    new.bound();
    old.wait_until_pv_is_gone();
    assert!(!world.root.join(&old.volume).exists());
}

#[test]
fn a_root_that_does_not_exist_is_not_made() {
    let world = World::new("local");
    world.class(json!({}));
    fs::remove_dir(&world.root).unwrap();
    let _host = world.host();
    let claim = world.claim("data");
    claim.refused("does not exist: mount it, or make it");
    fs::create_dir(&world.root).unwrap();
    claim.bound();
}

#[test]
fn a_grant_that_names_another_root_does_not_count_as_a_deletion() {
    let (mut world, host) = World::running("local", json!({}));
    let claim = world.claim_with_data("data");
    let other = world.folder.join("other");
    fs::create_dir(&other).unwrap();
    world.configure(json!({ "grants": { "dirs": { "root": other } } }));
    wait_for_pv_warning(&claim.volume, "VolumeUnhealthy", "grant the backend the storage that it had");

    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "grant the backend the storage that it had");
    assert!(claim.has_our_finalizer() && world.has_data(&claim));

    world.configure(json!({ "grants": { "dirs": { "root": world.root } } }));
    claim.wait_until_pv_is_gone();
    world.wait_until_clean();
    assert_eq!(host.daemon.log().matches("reloaded the config").count(), 2);
}

#[test]
fn storage_marked_by_another_cluster_is_left_alone() {
    let (mut world, host) = World::running("local", json!({}));
    let claim = world.claim_with_data("data");
    eventually("it is published", || world.mark(&claim)["state"] == "published");
    drop(host);
    world.config["clusterID"] = json!("another");
    world.configure(json!({}));
    let _host = world.host();
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "its mark names cluster");
    assert!(world.has_data(&claim));
}

#[test]
fn a_damaged_mark_stops_its_own_volume_only() {
    let (world, _host) = World::running("local", json!({}));
    let claim = world.claim_with_data("data");
    world.wait_for_state(&claim, "published");
    fs::write(world.root.join(".wharfinger/volumes").join(&claim.volume).join("mark.json"), "{").unwrap();
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "mark.json is damaged");
    world.round_trip();
    assert!(world.has_data(&claim) && claim.has_our_finalizer());
}

#[test]
fn a_released_pv_whose_backend_has_left_the_config_gets_a_warning() {
    let (mut world, _host) = World::running("local", json!({}));
    let claim = world.claim_with_data("data");
    world.configure(json!({ "nodes": ["another-node"] }));
    world.wait_for_hosts(0);
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "put it back into the config");
    assert!(world.has_data(&claim));
    world.configure(json!({ "nodes": null }));
    claim.wait_until_pv_is_gone();
}

#[test]
fn a_root_and_a_pv_of_version_1_are_served() {
    let sample = |name: &str| -> serde_json::Value {
        serde_json::from_slice(&fs::read(wharfinger_tests::repository().join("tests/fixtures").join(name)).unwrap())
            .unwrap()
    };
    let mut world = World::new("local");
    let (record, mark) = (sample("pv-record-v1.json"), sample("mark-v1.json"));
    world.config["clusterID"] = mark["cluster"].clone();
    world.configure(json!({}));
    world.class(json!({}));
    let (volume, reserved) = (text(&mark["volume"]), world.root.join(".wharfinger"));
    let mut mark = merged(mark, json!({ "provisioner": world.provisioner() }));
    mark["offer"]["source"] = record["source"].clone();
    for folder in
        [reserved.join(format!("volumes/{volume}/dock")), reserved.join("paths/shop"), world.root.join("shop/data")]
    {
        fs::create_dir_all(folder).unwrap();
    }
    fs::write(reserved.join("id"), sample("root-id-v1.json").to_string()).unwrap();
    fs::write(reserved.join(format!("volumes/{volume}/mark.json")), mark.to_string()).unwrap();
    std::os::unix::fs::symlink(&volume, reserved.join("paths/shop/data")).unwrap();
    let annotations =
        json!({ "pv.kubernetes.io/provisioned-by": world.provisioner(), "wharfinger.dev/record": record.to_string() });
    let node =
        json!([{ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": ["node-1"] }] }]);
    let spec =
        merged(record["source"].clone(), json!({ "nodeAffinity": { "required": { "nodeSelectorTerms": node } } }));
    add_pv(&world, &volume, json!({ "metadata": { "annotations": annotations }, "spec": spec }));

    let _host = world.host_on("node-1", json!({}));
    let claim = world.claim_with("data", json!({ "spec": { "volumeName": volume } })).bound_to(&volume);
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    claim.set_policy("Delete");
    claim.reclaim();
    world.wait_until_clean();
}
