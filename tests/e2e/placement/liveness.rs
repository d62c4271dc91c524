//! How hosts learn that a peer is gone or back, though they do not hear it renew.

use std::time::Instant;

use rustix::process::Signal;
use serde_json::{Value, json};
use wharfinger_tests::{eventually, wait_for};

use super::{homes, node, three_hosts};
use crate::world::*;

const ADVERT: &str = "wharfinger.dev/host";

fn is_marked_silent(lease: &Value) -> bool {
    lease["spec"]["renewTime"] == "1970-01-01T00:00:00.000000Z"
}

/// Returns the time of the next renewal that is quiet.
fn next_quiet_renewal(world: &World, node: &str) -> String {
    let read = || API.get(LEASES, &world.lease_of(node)).unwrap();
    let last = read()["spec"]["renewTime"].clone();
    let is_next = |lease: &Value| lease["spec"]["renewTime"] != last && lease["metadata"]["labels"][QUIET] == "true";
    text(&wait_for("it renews", || Some(read()).filter(is_next)).unwrap()["spec"]["renewTime"])
}

#[test]
fn a_host_hears_its_own_renewals_and_its_peers_news_but_not_their_renewals() {
    let world = World::new("local");
    world.class(json!({}));
    let proxy = world.proxy();
    let (_host, _peer) = (world.host_via(&proxy.kubeconfig), world.host_with_own_root(&node(&world, 'b')));
    world.wait_for_hosts(2);

    let of_peer = next_quiet_renewal(&world, &node(&world, 'b'));
    let own = next_quiet_renewal(&world, &world.name);
    eventually("its own renewal comes back", || proxy.has_watched(&own));
    assert!(!proxy.has_watched(&of_peer));

    super::cordon(&world, &node(&world, 'b'));
    eventually("the news comes", || proxy.has_watched(r#"\"cordoned\":true"#));
}

#[test]
fn hosts_that_freeze_together_are_passed_over_and_get_their_share_again_when_they_wake() {
    let (world, hosts) = three_hosts(json!({}), "");
    let leases = ['a', 'b'].map(|letter| world.wait_until_quiet(&node(&world, letter)));
    hosts[..2].iter().for_each(|host| host.daemon.signal(Signal::STOP).unwrap());

    eventually("both are marked", || leases.iter().all(|lease| is_marked_silent(&API.get(LEASES, lease).unwrap())));
    assert_eq!(homes(&world, &world.name, 12), "c");
    // The witness's write is no renewal to the command line.
    crate::health::wait_for_status(&world, &node(&world, 'a'), "down: silent for");

    hosts[..2].iter().for_each(|host| host.daemon.signal(Signal::CONT).unwrap());
    for letter in ['a', 'b'] {
        next_quiet_renewal(&world, &node(&world, letter));
    }
    let later = format!("{}-later", world.name);
    world.class(json!({ "metadata": { "name": later } }));
    assert_eq!(homes(&world, &later, 45), "abc");
    // It would have made these too, had it not heard that the others are back.
    assert!(!hosts[2].daemon.log().contains("undid"));
}

#[test]
fn a_dead_host_whose_quiet_lease_is_deleted_is_passed_over() {
    let (world, [_a, killed, _c]) = three_hosts(json!({}), "");
    let lease = world.wait_until_quiet(&node(&world, 'b'));
    drop(killed);

    API.delete(LEASES, &lease).unwrap();

    assert_eq!(homes(&world, &world.name, 30), "ac");
    eventually("nothing is left of its Lease", || API.get(LEASES, &lease).unwrap().is_null());
}

#[test]
fn a_lone_host_passes_over_the_lease_of_a_backend_that_it_has_lost() {
    let mut world = World::new("local");
    world.class(json!({ "parameters": { "onDelete": "archive" } }));
    let plain = world.config.clone();
    let mut sibling = merged(plain["backends"][&world.name].clone(), json!({ "when": { "onDelete": "archive" } }));
    sibling["provisioner"] = json!(world.provisioner());
    world.config["backends"]["sibling"] = sibling;
    world.configure(json!({}));
    let killed = world.host();
    world.wait_for_hosts(2);
    drop(killed);

    world.config = plain;
    world.configure(json!({}));
    let _host = world.host();

    world.claim("data").bound();
}

#[test]
fn a_host_of_the_first_release_counts_until_it_stops_renewing_and_its_lease_is_left_alone() {
    let (world, host) = World::running("local", json!({}));
    world.wait_for_hosts(1);
    let own = API.get(LEASES, &world.lease_of(&world.name)).unwrap();
    let label = "wharfinger.dev/provisioner";
    let advert = json!({ "node": "old", "provisioner": world.provisioner(), "room": 1u64 << 62 });
    let name = format!("wharfinger-host-old-{}-lease", world.name);
    let metadata = json!({
        "name": name,
        "labels": { label: own["metadata"]["labels"][label] },
        "annotations": { ADVERT: advert.to_string() },
    });
    let before = Instant::now();
    let lease = API.create(LEASES, &json!({ "metadata": metadata, "spec": own["spec"] })).unwrap();
    next_quiet_renewal(&world, &world.name);

    world.claim("its").bound();

    assert!(before.elapsed().as_secs() >= 40, "the claim was the other host's:\n{}", host.daemon.log());
    assert_eq!(API.get(LEASES, &name).unwrap(), lease);
}
