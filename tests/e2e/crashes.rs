//! Dropping a host kills it with SIGKILL.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};
use wharfinger_tests::eventually;

use crate::world::*;

/// A claim whose host was killed after the storage existed, and before the PV did.
fn killed_before_the_pv(class: Value) -> (World, Claim) {
    let world = World::new("local");
    world.class(class);
    let proxy = world.proxy();
    proxy.refuse("POST /api/v1/persistentvolumes", 500, usize::MAX);
    let host = world.host_via(&proxy.kubeconfig);
    let claim = world.claim("data");
    claim.refused("cannot create the PV");
    drop(host);
    assert_eq!(world.mark(&claim)["state"], "offered");
    assert_eq!(names(&world.root), [claim.volume.as_str()]);
    (world, claim)
}

#[test]
fn storage_without_a_pv_is_removed_if_its_claim_went_meanwhile() {
    let (world, claim) = killed_before_the_pv(json!({ "parameters": { "onDelete": "archive" } }));
    claim.delete();
    let _host = world.host();
    world.wait_until_clean();
    assert_eq!(claim.pv(), Value::Null);
    assert_eq!(names(&world.root.join(".wharfinger/archive")), [""; 0]);
}

#[test]
fn an_offered_volume_rolls_forward_without_its_class() {
    let (world, claim) = killed_before_the_pv(json!({}));
    fs::write(world.root.join(&claim.volume).join("data"), "precious").unwrap();
    API.delete(CLASSES, &world.name).unwrap();
    let _host = world.host();
    world.wait_for_state(&claim, "published");
    assert_eq!(claim.pv()["spec"]["claimRef"]["uid"], claim.uid);
    assert!(world.has_data(&claim));
}

#[test]
fn an_offered_volume_under_retain_is_kept() {
    let (world, claim) = killed_before_the_pv(json!({ "reclaimPolicy": "Retain" }));
    claim.delete();
    let _host = world.host();
    world.wait_for_state(&claim, "published");
    assert_eq!(names(&world.root), [claim.volume.as_str()]);
}

#[test]
fn an_offered_volume_is_not_undone_while_the_api_server_cannot_say_that_its_claim_is_gone() {
    let (world, claim) = killed_before_the_pv(json!({}));
    claim.delete();
    fs::remove_file(world.folder.join("proxy.sock")).unwrap();
    let (proxy, read) = (world.proxy(), format!("GET {}/data", world.claims()));
    proxy.refuse(&read, 500, usize::MAX);
    let _host = world.host_via(&proxy.kubeconfig);
    eventually("the host has asked three times", || proxy.requests(&read).len() >= 3);
    assert_eq!(world.mark(&claim)["state"], "offered");
    proxy.stop_refusing();
    world.wait_until_clean();
}

#[test]
fn a_kill_inside_provision_is_resumed_or_undone() {
    let (world, host) = World::running("wayward", json!({ "act": "sleep" }));
    let (kept, dropped) = (world.claim("kept"), world.claim("dropped"));
    eventually("both directories exist", || names(&world.root).len() == 2);
    drop(host);
    dropped.delete();
    API.delete(CLASSES, &world.name).unwrap();
    world.class(json!({ "parameters": { "pathPattern": "elsewhere" } }));

    let _host = world.host();

    kept.bound();
    eventually("only the new directory is left", || names(&world.root) == ["elsewhere"]);
    kept.reclaim();
    world.wait_until_clean();
}

#[test]
fn a_kill_inside_delete_is_resumed() {
    let (world, host) = World::running("wayward", json!({ "act": "sleep-in-delete" }));
    let claim = world.claim_with_data("data");
    claim.delete();
    eventually("the directory is out of the root", || names(&world.root).is_empty());
    drop(host);
    assert!(claim.has_our_finalizer());
    world.install("local");
    let _host = world.host();
    claim.wait_until_pv_is_gone();
    world.wait_until_clean();
}

#[test]
fn sigterm_lets_a_call_finish_and_takes_no_new_work() {
    let (world, mut host) = World::running("wayward", json!({ "act": "wait-at-gate", "pathPattern": "${pvc.name}" }));
    fs::create_dir(world.root.join("slow")).unwrap();
    let slow = world.claim("slow");
    world.wait_for_state(&slow, "making");

    host.daemon.signal(Signal::TERM).unwrap();
    host.wait_until_it_reports("503 Service Unavailable").unwrap();
    let late = world.claim("late");
    fs::remove_dir(world.root.join("slow")).unwrap();

    assert!(host.daemon.exit_status().unwrap().success());
    slow.bound();
    assert_eq!(world.mark(&slow)["state"], "published");
    assert_eq!(world.mark(&late), Value::Null);
}
