//! Three hosts on one control plane.

use rustix::process::Signal;
use serde_json::{Value, json};
use wharfinger_tests::{Host, eventually};

use crate::world::*;

const SELECTED: &str = "volume.kubernetes.io/selected-node";

/// The nodes are `<world>-a`, `-b` and `-c`. Those in `full` have no room for anything.
fn three_hosts(class: Value, full: &str) -> (World, [Host; 3]) {
    let world = World::new("wayward");
    world.class(class);
    let hosts = ['a', 'b', 'c'].map(|letter| {
        let node = node(&world, letter);
        add_node(&node, json!({ "kubernetes.io/hostname": node, "world": world.name, "zone": letter }));
        let root = world.folder.join(&node);
        std::fs::create_dir(&root).unwrap();
        let act = if full.contains(letter) { "no-space" } else { "well" };
        world.host_on(&node, json!({ "defaults": { "act": act }, "grants": { "dirs": { "root": root } } }))
    });
    hosts.iter().for_each(|host| host.wait_until_it_reports("serving").unwrap());
    world.wait_for_hosts(3);
    (world, hosts)
}

fn node(world: &World, letter: char) -> String {
    format!("{}-{letter}", world.name)
}

/// The letter of the node that a claim is bound on.
fn home(claim: &Claim) -> char {
    let terms = &claim.bound()["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"];
    text(&terms[0]["matchExpressions"][0]["values"][0]).pop().unwrap()
}

/// The letters of the nodes that this many new claims are bound on, each once.
fn homes(world: &World, class: &str, count: usize) -> String {
    let claim = |index| world.claim_with(&format!("{class}-{index}"), json!({ "spec": { "storageClassName": class } }));
    let claims: Vec<Claim> = (0..count).map(claim).collect();
    claims.iter().map(home).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

#[test]
fn a_burst_spreads_over_the_hosts_and_each_claim_is_made_once() {
    let (world, hosts) = three_hosts(json!({}), "");
    assert_eq!(homes(&world, &world.name, 60), "abc");
    let volumes: usize = "abc".chars().map(|letter| names(&world.folder.join(node(&world, letter))).len()).sum();
    assert_eq!(volumes, 60);
    assert!(hosts.iter().all(|host| !host.daemon.log().contains("undid")));
}

#[test]
fn the_annotation_the_class_and_its_topology_choose_the_node() {
    let (world, _hosts) = three_hosts(json!({}), "");
    for letter in ['a', 'b', 'c'] {
        assert_eq!(home(&world.claim_setting(&format!("on-{letter}"), "node", &node(&world, letter))), letter);
    }
    let (listed, zoned) = (format!("{}-listed", world.name), format!("{}-zoned", world.name));
    let nodes = format!("{} , {}", node(&world, 'a'), node(&world, 'c'));
    world.class(json!({ "metadata": { "name": listed }, "parameters": { "nodes": nodes } }));
    assert_eq!(homes(&world, &listed, 30), "ac");
    let zones = json!([{ "matchLabelExpressions": [{ "key": "zone", "values": ["b"] }] }]);
    world.class(json!({ "metadata": { "name": zoned }, "allowedTopologies": zones }));
    assert_eq!(homes(&world, &zoned, 6), "b");

    let annotations = json!({ "wharfinger.dev/node": node(&world, 'b') });
    let outside = json!({ "metadata": { "annotations": annotations }, "spec": { "storageClassName": listed } });
    world.claim_with("outside", outside).refused("leave that node out");
}

#[test]
fn a_full_node_passes_its_claims_on_without_a_warning() {
    let (world, _hosts) = three_hosts(json!({}), "ab");
    assert_eq!(homes(&world, &world.name, 12), "c");
    let events = API.list(&format!("/api/v1/namespaces/{}/events", world.name), "type=Warning").unwrap();
    assert_eq!(events, [Value::Null; 0]);
}

#[test]
fn the_scheduler_chooses_again_when_its_node_is_full_or_has_no_host() {
    let (world, _hosts) = three_hosts(json!({ "volumeBindingMode": "WaitForFirstConsumer" }), "a");
    for (chosen, words) in [(node(&world, 'a'), "the disk is full"), ("nowhere".into(), "no host there serves")] {
        let claim = world.claim_with(&chosen, json!({ "metadata": { "annotations": { SELECTED: chosen } } }));
        claim.refused(words);
        assert_eq!(claim.get()["metadata"]["annotations"][SELECTED], Value::Null);
        let pod = add_pod(&claim, json!({ "world": world.name, "zone": "c" }));
        assert_eq!(home(&claim), 'c');
        eventually("the pod is scheduled", || pod()["spec"]["nodeName"] == node(&world, 'c'));
    }
}

#[test]
fn a_claim_that_no_host_can_take_gets_one_warning() {
    let (world, hosts) = three_hosts(json!({}), "abc");
    let (homeless, lost) = (world.claim("homeless"), world.claim_setting("lost", "node", "nowhere"));
    assert_eq!(homeless.refused("no host can take the claim").matches("the disk is full").count(), 3);
    lost.refused("the claim asks for node nowhere, but no host there serves");
    let repeats = |words| hosts.iter().map(|host| host.daemon.log().matches(words).count()).sum::<usize>();
    eventually("both have been looked at again", || repeats("no host can take") > 2 && repeats("node nowhere") > 2);
    assert_eq!([homeless, lost].map(|claim| claim.events("ProvisioningFailed").len()), [1, 1]);
}

#[test]
fn the_others_take_over_from_a_host_that_stopped_or_died() {
    let (world, [mut stopped, killed, _left]) = three_hosts(json!({}), "");
    stopped.daemon.signal(Signal::TERM).unwrap();
    stopped.daemon.exit_status().unwrap();
    world.wait_for_hosts(2);
    drop(killed);
    assert_eq!(homes(&world, &world.name, 12), "c");
}

#[test]
fn a_claim_sized_by_its_limit_moves_on_from_a_full_node_too() {
    let (world, _hosts) = three_hosts(json!({ "parameters": { "sizeFrom": "limits" } }), "ab");
    let limited = json!({ "spec": { "resources": { "limits": { "storage": "2Gi" } } } });
    assert!((0..8).all(|index| home(&world.claim_with(&format!("c{index}"), limited.clone())) == 'c'));
}

#[test]
fn a_claim_moves_on_from_a_host_that_lacks_the_grant_for_it() {
    let world = World::new("wayward");
    world.class(json!({}));
    let _ungranted = world.host_on("a", json!({ "defaults": { "act": "use-nfs" } }));
    let _granted = world.host_with_own_root("b");
    world.wait_for_hosts(2);
    assert_eq!(homes(&world, &world.name, 12), "b");
}
