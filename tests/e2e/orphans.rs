use std::fs;

use serde_json::{Value, json};
use wharfinger_tests::driver::Fault;
use wharfinger_tests::eventually;

use crate::csi::rig;
use crate::world::*;

fn listed(world: &World) -> Vec<Value> {
    items(world.on_node("orphans -o json", ""))
}

fn abandon(claim: &Claim) {
    claim.set_policy("Retain");
    claim.delete();
    API.delete(PVS, &claim.volume).unwrap();
    claim.wait_until_pv_is_gone();
}

#[test]
fn retained_and_archived_storage_is_listed_and_purged_only_on_a_yes() {
    let (mut world, host) = World::running("local", json!({ "onDelete": "archive" }));
    let [bound, retained, archived] = ["bound", "retained", "archived"].map(|name| world.claim_with_data(name));
    abandon(&retained);
    archived.reclaim();
    eventually("both are counted", || sample(&host.http("/metrics").unwrap(), "orphans", &[]) == Some(2.0));
    eventually("both are listed", || listed(&world).len() == 2);
    let summary = |row: &Value| json!([row["name"], row["reason"], row["lastClaim"], row["bytes"]]);
    let expected = |claim: &Claim| json!([claim.volume, claim.name, format!("{}/{}", world.name, claim.name), 1 << 30]);
    assert_eq!(listed(&world).iter().map(summary).collect::<Vec<_>>(), [expected(&retained), expected(&archived)]);
    assert!(listed(&world).iter().all(|row| fs::exists(text(&row["place"]) + "/data").unwrap()));

    world.configure(json!({ "keepData": true }));
    let purge = |claim: &Claim, input: &str| world.on_node(&format!("orphans purge {}", claim.volume), input);
    assert_fails(purge(&bound, "yes\n"), "is no orphan");
    assert_fails(purge(&retained, "y\n"), "nothing was changed");
    assert!(world.has_data(&retained));
    purge(&retained, "yes\n").unwrap();
    world.on_node(&format!("orphans purge {} --yes", archived.volume), "").unwrap();

    assert_eq!(listed(&world), [Value::Null; 0]);
    assert_eq!(
        (names(&world.root), names(&world.root.join(".wharfinger/archive"))),
        (vec![bound.volume.clone()], vec![])
    );
    assert!(world.has_data(&bound));
    eventually("none is counted", || sample(&host.http("/metrics").unwrap(), "orphans", &[]) == Some(0.0));
}

#[test]
fn storage_that_a_hand_written_pv_names_or_another_cluster_marked_is_no_orphan() {
    let (mut world, _host) = World::running("local", json!({ "pathPattern": "${pvc.namespace}/${pvc.name}" }));
    let claim = world.claim("data");
    claim.bound();
    abandon(&claim);
    assert_eq!(listed(&world).len(), 1);
    let (rescue, path) = (format!("{}-rescue", world.name), format!("{}/data", world.name));
    let by_driver = json!({ "driver": "nfs.example.com", "volumeHandle": "h", "volumeAttributes": { "subDir": path } });
    for source in [json!({ "hostPath": { "path": format!("/elsewhere/{path}/sub") } }), json!({ "csi": by_driver })] {
        add_pv(&world, &rescue, json!({ "spec": source }));
        assert_fails(world.on_node(&format!("orphans purge {} --yes", claim.volume), ""), "is no orphan");
        API.delete(PVS, &rescue).unwrap();
        eventually("it is listed again", || listed(&world).len() == 1);
    }

    world.config["clusterID"] = json!("another");
    world.configure(json!({}));
    assert_eq!(listed(&world).len(), 0);
    world.configure(json!({ "grants": { "dirs": { "root": world.folder.join("absent") } } }));
    assert_fails(world.on_node("orphans", ""), "the list is incomplete");
}

#[test]
fn a_kept_csi_volume_is_purged_beside_the_journals_holder() {
    let (world, driver, host) = rig::running(json!({ "reclaimPolicy": "Retain" }));
    driver.fail("CreateVolume", &[Fault::Hang]);
    let claim = world.claim("data");
    rig::wait_for_volume(&driver, &claim);
    drop(host);
    claim.delete();
    let _host = world.host();
    eventually("it is listed", || listed(&world).len() == 1);

    world.on_node(&format!("orphans purge {} --yes", claim.volume), "").unwrap();

    world.round_trip();
    rig::wait_until_settled(&world, &driver, 0);
}

#[test]
fn a_purge_that_was_cut_short_can_be_run_again() {
    let (world, host) = World::running("wayward", json!({ "act": "delete-nothing" }));
    let claim = world.claim_with_data("data");
    abandon(&claim);
    drop(host);
    let purge = || world.on_node(&format!("orphans purge {} --yes", claim.volume), "");
    assert_fails(purge(), "left the storage in place");
    world.install("local");
    purge().unwrap();
    assert!(is_clean(&world.root));
}
