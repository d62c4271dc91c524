//! A host dies with a request on its way, and another takes over.

use serde_json::json;
use wharfinger_tests::eventually;
use wharfinger_tests::truenas::{Fault, TrueNas};

use super::rig::*;
use crate::world::*;

/// Long enough that no wait of a test outlasts it, so that it is the test that lets the request arrive.
const SETTLE: &str = "10m";

fn wait_until_held(nas: &TrueNas) {
    eventually("the request is on its way", || nas.state().held == 1);
}

#[test]
fn a_create_that_arrives_after_its_claim_has_gone_leaks_nothing() {
    let (mut world, nas) = on_truenas(json!({}));
    change_api(&mut world, json!({ "settle": SETTLE }));
    nas.state().faults.push(("pool.dataset.create".into(), Fault::Hold));
    let first = world.host();
    let claim = world.claim("data");
    wait_until_held(&nas);
    drop(first);
    claim.delete();
    world.free_lease();

    let second = world.host_on(&format!("{}-b", world.name), json!({}));
    eventually("it has begun to undo", || mark(&world, &claim)["state"] == "undoing");
    let other = world.claim("other");
    other.bound();
    other.reclaim();
    assert_eq!(mark(&world, &claim)["started"]["template"], "createDataset");
    nas.release();
    eventually("the dataset has come", || left_on(&nas) == [dataset(&claim)]);

    drop(second);
    world.free_lease();
    change_api(&mut world, json!({ "settle": "1s" }));
    let _third = world.host();
    wait_until_unmarked(&world);
    assert_eq!(left_on(&nas), [""; 0]);
}

#[test]
fn an_undos_destroy_that_arrives_late_takes_no_volume_that_has_a_pv() {
    let (mut world, nas) = on_truenas(json!({}));
    change_api(&mut world, json!({ "settle": SETTLE }));
    nas.state().faults = vec![("sharing.nfs.create".into(), Fault::Error), ("pool.dataset.delete".into(), Fault::Hold)];
    let first = world.host();
    let claim = world.claim("data");
    wait_until_held(&nas);
    drop(first);
    world.free_lease();

    let second = world.host_on(&format!("{}-b", world.name), json!({}));
    world.claim("other").bound();
    assert_eq!((claim.pv(), &mark(&world, &claim)["started"]["template"]), (json!(null), &json!("destroy")));
    nas.release();
    eventually("the dataset has gone", || !nas.state().datasets.contains_key(&dataset(&claim)));

    drop(second);
    world.free_lease();
    change_api(&mut world, json!({ "settle": "1s" }));
    let _third = world.host();
    claim.bound();
    assert!(nas.state().datasets.contains_key(&dataset(&claim)));
}

#[test]
fn a_late_write_brings_back_no_mark_that_has_been_removed() {
    let (world, nas) = on_truenas(json!({}));
    nas.state().faults.push(("pool.dataset.create".into(), Fault::Hold));
    let _host = world.host();
    let claim = world.claim("data");
    wait_until_held(&nas);
    API.delete(LEASES, &lease_name(&mark(&world, &claim))).unwrap();
    nas.release();
    claim.wait_for_warning("ProvisioningFailed", "exists, and is not ours");
    assert_eq!(mark(&world, &claim), json!(null));
}
