//! A volume that outlives its PV keeps its handle on record.

use serde_json::{Value, json};
use wharfinger_tests::eventually;

use super::rig::*;
use crate::world::*;

fn delete_with_its_pv(claim: &Claim) {
    claim.delete();
    API.delete(PVS, &claim.volume).unwrap();
    claim.wait_until_pv_is_gone();
}

fn retained(world: &World, name: &str) -> Claim {
    let claim = world.claim(name);
    claim.bound();
    eventually("the finalizer is off", || !claim.has_our_finalizer());
    claim
}

pub fn orphans(world: &World) -> Vec<Value> {
    items(world.on_node("orphans -o json", ""))
}

#[test]
fn a_pv_that_is_set_to_delete_and_deleted_while_the_host_is_down_leaves_an_orphan() {
    let (world, driver, host) = running(json!({ "reclaimPolicy": "Retain", "parameters": {
        "csi.storage.k8s.io/provisioner-secret-name": "key",
        "csi.storage.k8s.io/provisioner-secret-namespace": "${pvc.namespace}",
    } }));
    add_secret(&world, "key", "value");
    let claim = retained(&world, "data");
    let id = handle(&claim);
    assert_eq!(orphans(&world), [Value::Null; 0]);
    drop(host);
    claim.set_policy("Delete");
    delete_with_its_pv(&claim);

    let listed = orphans(&world);
    assert_eq!(listed.len(), 1);
    assert_eq!([&listed[0]["name"], &listed[0]["place"]], [&claim.volume, &id]);
    assert_eq!(listed[0]["lastClaim"], format!("{}/data", world.name));

    world.on_node(&format!("orphans purge {} --yes", claim.volume), "").unwrap();
    assert_eq!(driver.state().deletes[0].secrets["key"], "value");
    assert!(driver.state().volumes.is_empty() && orphans(&world).is_empty());
}

#[test]
fn a_retained_volume_is_an_orphan_once_its_pv_goes_and_a_deleted_one_never_is() {
    let (world, driver, _host) = running(json!({ "reclaimPolicy": "Retain" }));
    let [kept, deleted] = ["kept", "deleted"].map(|name| retained(&world, name));
    deleted.set_policy("Delete");
    deleted.reclaim();
    delete_with_its_pv(&kept);

    let names: Vec<Value> = orphans(&world).iter().map(|orphan| orphan["name"].clone()).collect();
    assert_eq!(names, [json!(kept.volume)]);
    wait_until_settled(&world, &driver, 1);
}

#[test]
fn the_finalizer_stays_until_the_handle_is_on_record_and_then_nothing_more_is_written() {
    let (world, _driver) = forwarding(json!({ "reclaimPolicy": "Retain" }));
    let proxy = world.proxy();
    let records = "PATCH /api/v1/namespaces/wharfinger/configmaps/wharfinger-retained";
    proxy.refuse(records, 500, usize::MAX);
    let host = world.host_via(&proxy.kubeconfig);
    let claim = world.claim("data");
    wait_for_pv_warning(&claim.volume, "VolumeUnhealthy", "cannot write the retained volumes");
    assert!(claim.has_our_finalizer());
    proxy.stop_refusing();
    claim.bound();
    eventually("the finalizer is off", || !claim.has_our_finalizer());

    drop(host);
    world.free_lease();
    let written = proxy.requests(records).len();
    let _host = world.host_via(&proxy.kubeconfig);
    world.round_trip();
    assert_eq!(proxy.requests(records).len(), written);
}
