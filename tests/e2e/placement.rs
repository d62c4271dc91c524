//! Three hosts on one control plane.

mod liveness;

use rustix::process::Signal;
use serde_json::{Value, json};
use wharfinger_tests::{Host, eventually, run};

use crate::world::*;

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
fn no_storage_is_made_for_a_claim_that_only_waits_to_be_bound_to_its_pv_on_another_node() {
    let world = World::new("local");
    world.class(json!({}));
    let other = world.host_with_own_root(&node(&world, 'b'));
    let model = world.claim("model");
    let model_pv = model.bound();
    drop(other);
    let claim = world.claim_setting("data", "node", &world.name);
    let uid = |claim: &Claim| claim.volume.replace("pvc-", "");
    let copy: Value = model_pv.to_string().replace(&uid(&model), &uid(&claim)).parse().unwrap();
    // Kubernetes does not bind one that is too small, as it may not for minutes when it is busy.
    let spec = merged(copy["spec"].clone(), json!({ "capacity": { "storage": "1" }, "claimRef": { "name": "data" } }));
    let metadata = json!({ "name": claim.volume, "annotations": copy["metadata"]["annotations"] });
    API.create(PVS, &json!({ "metadata": metadata, "spec": spec })).unwrap();

    let host = world.host();
    for later in ["second", "third"] {
        world.claim_setting(later, "node", &world.name).bound();
    }
    assert!(!host.daemon.log().contains(&claim.volume), "{}", host.daemon.log());

    API.delete(PVS, &claim.volume).unwrap();
    assert!(text(&claim.bound()["spec"]["local"]["path"]).starts_with(world.root.to_str().unwrap()));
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

#[test]
fn one_host_looks_after_a_clone_whose_source_does_not_exist() {
    let (world, hosts) = three_hosts(json!({}), "");
    let source = json!({ "spec": { "dataSource": { "kind": "PersistentVolumeClaim", "name": "source" } } });
    let clones: Vec<Claim> = (0..10).map(|index| world.claim_with(&format!("c{index}"), source.clone())).collect();
    let classless = json!({
        "metadata": { "annotations": { "volume.kubernetes.io/storage-provisioner": world.provisioner() } },
        "spec": { "storageClassName": "no-such-class" },
    });
    let classless = world.claim_with("classless", classless);

    for claim in clones.iter().chain([&classless]) {
        claim.refused("does not exist: create it");
        let tries = || hosts.each_ref().map(|host| host.daemon.log().matches(&claim.volume).count());
        eventually("it has been tried again", || tries().iter().sum::<usize>() > 3);
        assert_eq!(tries().iter().filter(|count| **count > 0).count(), 1, "{:?}", tries());
    }

    let source = home(&world.claim("source"));
    assert!(clones.iter().all(|clone| home(clone) == source));
}

#[test]
fn a_claim_with_large_annotations_is_read_only_by_a_host_that_it_concerns() {
    let world = World::new("local");
    world.class(json!({}));
    let proxy = world.proxy();
    let (_watched, _other) = (world.host_via(&proxy.kubeconfig), world.host_with_own_root("other"));
    world.wait_for_hosts(2);
    world.claim_setting("first", "node", &world.name).bound();
    let large = json!({ "metadata": { "annotations": { "example.com/note": "x".repeat(3000) } } });
    let source = json!({ "spec": { "dataSource": { "kind": "PersistentVolumeClaim", "name": "source" } } });
    let clone = merged(large.clone(), source);

    let clones: Vec<Claim> = (10..30).map(|index| world.claim_with(&format!("c{index}"), clone.clone())).collect();

    clones.iter().for_each(|clone| drop(clone.refused("does not exist: create it")));
    for node in [world.name.as_str(), "other"] {
        let asks = json!({ "metadata": { "annotations": { "wharfinger.dev/node": node } } });
        world.claim_with(node, merged(large.clone(), asks)).bound();
    }
    world.claim_with("anywhere", large).bound();
    // Each clone is minded by either host, as by the toss of a coin.
    let is_read = |index: &u32| !proxy.requests(&format!("GET {}/c{index}", world.claims())).is_empty();
    let read = (10..30).filter(is_read).count();
    assert!((1..20).contains(&read), "{read}");
}

#[test]
fn what_a_host_has_begun_it_finishes_though_it_refuses_the_like() {
    let (world, host) = World::running("wayward", json!({ "act": "room-for-first" }));
    let first = world.claim("first");
    world.wait_for_state(&first, "making");

    world.claim("second").refused("the disk is full");

    let calls = || host.daemon.log().matches("first is pending").count();
    let before = calls();
    eventually("the first goes on", || calls() > before + 3);
    assert!(!host.daemon.log().lines().any(|line| line.contains(&first.volume) && line.contains("undid")));
    assert_eq!(first.events("ProvisioningFailed"), [Value::Null; 0]);
}

#[test]
fn a_host_whose_node_does_not_exist_makes_nothing_that_is_bound_to_it() {
    let (world, host) = World::running("local", json!({}));
    let earlier = world.claim_with_data("earlier");
    API.delete("/api/v1/nodes", &world.name).unwrap();
    let words = format!("there is no Node {}", world.name);
    host.wait_until_it_reports(&words).unwrap();

    let claim = world.claim("data");

    claim.refused(&words);
    earlier.reclaim();
    world.wait_until_clean();
    add_node(&world.name, json!({}));
    claim.bound();
}

#[test]
fn import_and_recover_refuse_a_node_that_does_not_exist() {
    let (world, host) = World::running("local", json!({}));
    let lost = world.claim_with_data("lost");
    lost.set_policy("Retain");
    eventually("the PV is ours to delete", || !lost.has_our_finalizer());
    lost.delete();
    API.delete(PVS, &lost.volume).unwrap();
    lost.wait_until_pv_is_gone();
    drop(host);
    let claim = world.claim("data");
    eventually("the claim waits for a host", || !claim.events("ExternalProvisioning").is_empty());
    std::fs::create_dir(world.root.join("old")).unwrap();
    let import = format!("import {}/old --claim {}/data --yes", world.root.display(), world.name);

    for (line, claim) in [(import, &claim), (format!("recover --yes --use {}", lost.volume), &lost)] {
        let mut command = world.node_command(&line, "");
        API.delete("/api/v1/nodes", &world.name).unwrap();

        assert_fails(run(&mut command).map_err(|error| error.to_string()), &format!("there is no Node {}", world.name));

        assert_eq!(claim.pv(), Value::Null);
        world.on_node(&line, "").unwrap();
        assert_ne!(claim.pv(), Value::Null);
    }
}

fn set_cordon(node: &str, is_cordoned: bool) {
    API.patch("/api/v1/nodes", node, &json!({ "spec": { "unschedulable": is_cordoned } })).unwrap();
}

/// Waits until the node's host has told its peers.
fn cordon(world: &World, node: &str) {
    set_cordon(node, true);
    let lease = world.lease_of(node);
    eventually("its Lease says so", || {
        text(&API.get(LEASES, &lease).unwrap()["metadata"]["annotations"]["wharfinger.dev/host"])
            .contains("\"cordoned\":true")
    });
}

#[test]
fn a_cordoned_node_gets_only_the_claims_that_are_meant_for_it() {
    let (world, _hosts) = three_hosts(json!({}), "");
    let [a, b, c] = ['a', 'b', 'c'].map(|letter| node(&world, letter));
    cordon(&world, &a);

    assert_eq!(homes(&world, &world.name, 30), "bc");

    let named = world.claim_setting("named", "node", &a);
    let scheduled = world.claim_with("scheduled", json!({ "metadata": { "annotations": { SELECTED: a } } }));
    let clone = world.clone_of(&named, "clone", json!({}));
    assert_eq!([&named, &scheduled, &clone].map(home), ['a'; 3]);

    cordon(&world, &b);
    cordon(&world, &c);
    let waiting = world.claim("waiting");
    assert_eq!(waiting.refused("no host can take the claim").matches("the node is cordoned: uncordon it").count(), 3);
    set_cordon(&b, false);
    assert_eq!(home(&waiting), 'b');
}

#[test]
fn a_cordoned_node_is_the_last_resort_of_a_volume_that_other_nodes_can_use() {
    let mut world = World::shared();
    world.configure(json!({ "scope": "node" }));
    world.class(json!({}));
    let _host = world.host();
    world.wait_for_hosts(1);
    cordon(&world, &world.name);

    let claim = world.claim("data");

    claim.bound();
    claim.wait_for_warning("NodeCordoned", &format!("node {} is cordoned, but gets the volume", world.name));
}
