//! An API server that misbehaves.

use serde_json::{Value, json};
use wharfinger_tests::{Host, Proxy, eventually};

use crate::csi::rig;
use crate::sweep::stored_in;
use crate::world::*;

fn start() -> (World, Proxy, Host, Claim) {
    let world = World::new("local");
    world.class(json!({}));
    let proxy = world.proxy();
    let host = world.host_via(&proxy.kubeconfig);
    let bystander = world.claim_with_data("bystander");
    (world, proxy, host, bystander)
}

#[test]
fn after_a_410_the_host_lists_again_and_acts_on_no_part_of_a_list() {
    let (world, proxy, host, bystander) = start();
    let doomed = world.claim_with_data("doomed");
    let lists =
        || proxy.requests("GET /api/v1/persistentvolumes?").iter().filter(|line| !line.contains("watch=true")).count();
    proxy.refuse("GET /api/v1/persistentvolumes?&limit", 500, usize::MAX);
    let before = lists();
    proxy.expire_watches(&["persistentvolumes", "persistentvolumeclaims", "storageclasses"]);
    eventually("it tries to list", || lists() > before + 1);
    doomed.delete();
    let later = world.claim("later");
    host.wait_until_it_reports("out of touch with the API server").unwrap();
    assert!(world.has_data(&doomed) && world.mark(&later).is_null());

    proxy.stop_refusing();

    later.bound();
    doomed.wait_until_pv_is_gone();
    world.round_trip();
    assert!(world.has_data(&bystander));
}

#[test]
fn a_silent_watch_is_given_up() {
    let (world, proxy, _host, bystander) = start();
    proxy.silence_watches();
    world.round_trip();
    assert!(world.has_data(&bystander));
}

#[test]
fn after_an_outage_the_host_catches_up_and_what_was_rescued_meanwhile_stays() {
    let (world, proxy, host, bystander) = start();
    let rescued = world.claim_with_data("rescued");
    proxy.refuse("DELETE /api/v1/persistentvolumes", 500, usize::MAX);
    rescued.delete();
    wait_for_pv_warning(&rescued.volume, "VolumeFailedDelete", "refused by the test");
    // From here on its cache says Released and Delete.
    proxy.set_down(true);
    rescued.set_policy("Retain");
    let later = world.claim("later");
    wait_for_log(&host, "cannot watch");
    assert!(host.http("/healthz").unwrap().contains("200 OK"));

    proxy.stop_refusing();
    proxy.set_down(false);

    later.bound();
    eventually("the host has seen the rescue", || !rescued.has_our_finalizer());
    assert_eq!(rescued.pv()["status"]["phase"], "Released");
    assert!(world.has_data(&bystander) && world.has_data(&rescued));
}

#[test]
fn a_host_that_cannot_list_does_nothing() {
    let (world, proxy, host, bystander) = start();
    drop(host);
    for resource in ["persistentvolumes", "persistentvolumeclaims", "storageclasses"] {
        let group = if resource == "storageclasses" { "apis/storage.k8s.io" } else { "api" };
        proxy.refuse(&format!("GET /{group}/v1/{resource}?"), 429, usize::MAX);
        let claim = world.claim(resource);
        let tries = || proxy.requests(&format!("GET /{group}/v1/{resource}?")).len();
        let (before, host) = (tries(), world.host_via(&proxy.kubeconfig));
        wait_for_log(&host, "loaded a plugin");
        eventually("it has tried again and again", || tries() > before + 3);
        assert!(host.http("/readyz").unwrap().contains("503") && world.mark(&claim).is_null());
        proxy.stop_refusing();
        claim.bound();
    }
    assert!(world.has_data(&bystander));
}

#[test]
fn a_storm_of_refusals_delays_and_lost_replies_loses_and_leaks_nothing() {
    let directories = World::new("local");
    directories.class(json!({}));
    let (drivers, driver) = rig::forwarding(json!({}));
    let worlds = [&directories, &drivers].map(|world| {
        let proxy = world.proxy();
        proxy.storm(Some(7));
        let claims: Vec<Claim> = (0..12).map(|index| world.claim(&format!("c{index}"))).collect();
        (world.host_via(&proxy.kubeconfig), proxy, claims)
    });
    for (_, _, claims) in &worlds {
        claims.iter().for_each(|claim| drop(claim.bound()));
        claims[..6].iter().for_each(Claim::delete);
        claims[6..].iter().for_each(|claim| claim.resize("2Gi"));
    }
    for (_, _, claims) in &worlds {
        claims[..6].iter().for_each(Claim::wait_until_pv_is_gone);
        claims[6..].iter().for_each(|claim| claim.wait_for_capacity("2Gi"));
    }
    eventually("the root agrees", || stored_in(&directories.root).into_values().eq([true; 6]));
    rig::wait_until_settled(&drivers, &driver, 6);
    let handles: Vec<Value> = driver.state().volumes.values().map(|(_, volume)| json!(volume.volume_id)).collect();
    assert!(worlds[1].2[6..].iter().all(|claim| handles.contains(&claim.pv()["spec"]["csi"]["volumeHandle"])));
}
