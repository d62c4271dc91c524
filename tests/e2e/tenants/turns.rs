//! Who is served when. These tests look at the order of events, never at a clock.

use serde_json::json;
use wharfinger_tests::driver::{Driver, Fault};
use wharfinger_tests::{Host, eventually};

use crate::csi::rig::forwarding;
use crate::world::*;

/// No call of the driver's runs out while the test lasts.
fn with_workers(concurrency: usize) -> (World, Driver) {
    let (mut world, driver) = forwarding(json!({}));
    world.configure(json!({ "limits": { "concurrency": concurrency, "timeout": "10m" } }));
    (world, driver)
}

fn claims(world: &World, count: usize) -> Vec<Claim> {
    (0..count).map(|index| world.claim(&format!("c{index}"))).collect()
}

fn bound_claims(world: &World, count: usize) -> Vec<Claim> {
    let claims = claims(world, count);
    claims.iter().for_each(|claim| drop(claim.bound()));
    claims
}

fn release(world: &World, claims: &[Claim]) {
    claims.iter().for_each(|claim| drop(API.delete(&world.claims(), &claim.name).unwrap()));
    eventually("all are Released", || claims.iter().all(|claim| claim.pv()["status"]["phase"] == "Released"));
}

/// A claim of the world's class, in a namespace of its own.
fn neighbours_claim(world: &World) -> Claim {
    World::new("local").claim_with("data", json!({ "spec": { "storageClassName": world.name } }))
}

fn wait_for_queue(host: &Host, depth: usize) {
    let queued = || sample(&host.http("/metrics").unwrap(), "queue_depth", &[]);
    eventually(&format!("{depth} volumes are queued"), || queued() == Some(depth as f64));
}

#[test]
fn deletes_that_never_end_leave_a_worker_for_any_claim() {
    let (world, driver) = with_workers(4);
    let host = world.host();
    let doomed = bound_claims(&world, 6);
    driver.keep_failing("DeleteVolume", Fault::Hang);
    release(&world, &doomed);
    wait_for_queue(&host, doomed.len());

    neighbours_claim(&world).bound();
    world.claim("own").bound();

    assert_eq!(driver.count("DeleteVolume"), 2);
}

#[test]
fn growths_that_never_end_leave_a_worker_for_any_claim() {
    let (world, driver) = with_workers(4);
    let host = world.host();
    let grown = bound_claims(&world, 6);
    driver.keep_failing("ControllerExpandVolume", Fault::Hang);
    grown.iter().for_each(|claim| claim.resize("2Gi"));
    wait_for_queue(&host, grown.len());
    eventually("their share is at work", || driver.count("ControllerExpandVolume") >= 2);

    neighbours_claim(&world).bound();
    world.claim("own").bound();

    assert_eq!(driver.count("ControllerExpandVolume"), 2);
}

#[test]
fn a_source_that_cannot_be_freed_holds_up_no_other_namespaces_source_or_clone() {
    let (world, _driver) = forwarding(json!({}));
    let proxy = world.proxy();
    let _host = world.host_via(&proxy.kubeconfig);
    let (neighbour, class) = (World::new("local"), json!({ "storageClassName": world.name }));
    let source = neighbour.claim_with("source", json!({ "spec": class }));
    source.bound();
    let (patches, own) = (format!("PATCH {}", world.claims()), bound_claims(&world, 4));
    let tries = |claim: &Claim| proxy.requests(&format!("{patches}/{}", claim.name)).len();
    let finalizers = json!({ "metadata": { "finalizers": ["provisioner.storage.kubernetes.io/cloning-protection"] } });
    proxy.stall(Some(&patches));
    own[0].patch(finalizers.clone());
    eventually("a request to free it hangs", || tries(&own[0]) == 1);

    neighbour.clone_of(&source, "clone", class).bound();
    assert_eq!(tries(&own[0]), 1);

    proxy.refuse(&patches, 403, usize::MAX);
    own[1..].iter().for_each(|claim| claim.patch(finalizers.clone()));
    proxy.stall(None);
    eventually("each is tried, though all fail", || own.iter().all(|claim| tries(claim) > 0));
    eventually("the neighbour's source is free", || !source.is_protected());
}

#[test]
fn one_namespaces_claims_that_never_end_leave_a_worker_for_another() {
    let (world, driver) = with_workers(4);
    let host = world.host();
    driver.keep_failing("CreateVolume", Fault::Hang);
    let stuck = claims(&world, 6);
    wait_for_queue(&host, stuck.len());
    eventually("its share is at work", || driver.count("CreateVolume") >= 3);
    driver.recover();

    neighbours_claim(&world).bound();

    assert_eq!(driver.count("CreateVolume"), 4);
}

#[test]
fn a_claim_goes_next_however_many_deletes_of_another_namespace_wait() {
    let (world, driver) = with_workers(1);
    let proxy = world.proxy();
    let host = world.host_via(&proxy.kubeconfig);
    let doomed = bound_claims(&world, 8);
    proxy.stall(Some("DELETE /api/v1/persistentvolumes"));
    release(&world, &doomed);
    eventually("a delete has the one worker", || !proxy.requests("DELETE /api/v1/persistentvolumes").is_empty());
    wait_for_queue(&host, doomed.len());
    let claim = neighbours_claim(&world);
    wait_for_queue(&host, doomed.len() + 1);
    driver.state().calls.clear();

    proxy.stall(None);

    claim.bound();
    doomed.iter().for_each(Claim::wait_until_pv_is_gone);
    let mut calls = driver.state().calls.clone();
    calls.retain(|call| call.ends_with("Volume"));
    assert_eq!(calls[..3], ["DeleteVolume", "CreateVolume", "DeleteVolume"]);
}

#[test]
fn a_clone_goes_next_however_many_clones_of_another_namespace_wait() {
    let (mut world, neighbour) = (World::new("local"), World::new("local"));
    // One copy at a time.
    world.configure(json!({ "limits": { "concurrency": 4 } }));
    world.class(json!({}));
    let proxy = world.proxy();
    let host = world.host_via(&proxy.kubeconfig);
    let class = json!({ "storageClassName": world.name });
    let sources = [world.claim("source"), neighbour.claim_with("source", json!({ "spec": class }))];
    sources.iter().for_each(|source| drop(source.bound()));
    let waits = |claim: &Claim| json!(claim.events("Provisioning")).to_string().contains("Waiting for other copies");

    proxy.stall(Some("POST /api/v1/persistentvolumes"));
    let first = world.clone_of(&sources[0], "first", json!({}));
    world.wait_for_state(&first, "offered");
    let later = ["a", "b", "c"].map(|name| world.clone_of(&sources[0], name, json!({})));
    eventually("the others wait for a turn", || later.iter().all(waits));
    let theirs = neighbour.clone_of(&sources[1], "clone", class);
    eventually("so does the neighbour's", || waits(&theirs));
    proxy.stall(None);

    later.iter().chain([&theirs]).for_each(|claim| drop(claim.bound()));
    let log = host.daemon.log();
    let made: Vec<&str> = log.lines().filter(|line| line.contains("provisioned")).skip(sources.len()).collect();
    assert!(made[0].contains(&first.volume) && made[1].contains(&theirs.volume), "{made:#?}");
}
