use serde_json::{Value, json};
use wharfinger_csi::{Code, Topology};
use wharfinger_tests::driver::{Driver, Fault};
use wharfinger_tests::eventually;

use super::rig::*;
use crate::world::*;

const SELECTED: &str = "volume.kubernetes.io/selected-node";

/// With a node `<world>-<zone>` in each of three zones.
fn zoned(class: Value) -> (World, Driver) {
    let (world, driver) = forwarding(class);
    driver.state().segment = Some(Default::default());
    let name = driver.state().name.clone();
    for zone in ["a", "b", "c"] {
        register(&format!("{}-{zone}", world.name), &name, json!({ "zone": zone }), json!({ "world": world.name }));
    }
    (world, driver)
}

fn zone_of(claim: &Claim) -> String {
    text(&claim.bound()["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"][0])
}

/// The requisite zones, and the preferred ones.
fn asked(driver: &Driver, claim: &Claim) -> [String; 2] {
    claim.bound();
    let wishes = driver.state().volumes[&claim.volume].0.accessibility_requirements.clone().unwrap_or_default();
    [wishes.requisite, wishes.preferred]
        .map(|all: Vec<Topology>| all.iter().map(|one| one.segments["zone"].clone()).collect())
}

#[test]
fn immediate_claims_spread_over_the_allowed_zones() {
    let (world, driver) =
        zoned(json!({ "allowedTopologies": [{ "matchLabelExpressions": [{ "key": "zone", "values": ["c", "a"] }] }] }));
    let _host = world.host();
    let claims = ["data-db-0", "data-db-1"].map(|name| world.claim(name));
    assert_eq!(asked(&driver, &claims[0])[0], "ac");
    assert_ne!(zone_of(&claims[0]), zone_of(&claims[1]));
}

#[test]
fn the_schedulers_node_is_preferred_and_a_full_one_is_handed_back() {
    let (world, driver) = zoned(json!({ "volumeBindingMode": "WaitForFirstConsumer" }));
    let _host = world.host();
    let claim = world.claim("data");
    let _pod = add_pod(&claim, json!({ "world": world.name, "zone": "b" }));
    assert_eq!(asked(&driver, &claim), ["abc", "bca"]);
    assert_eq!(zone_of(&claim), "b");

    driver.keep_failing("CreateVolume", Fault::Refuse(Code::ResourceExhausted));
    for (name, node, words) in [
        ("full", format!("{}-a", world.name), "ResourceExhausted"),
        ("bare", "absent".into(), "not registered on node"),
    ] {
        let claim = world.claim_with(name, json!({ "metadata": { "annotations": { SELECTED: node } } }));
        claim.refused(words);
        assert_eq!(claim.get()["metadata"]["annotations"][SELECTED], Value::Null);
    }
    wait_until_settled(&world, &driver, 1);
}

#[test]
fn under_node_scope_each_host_serves_the_driver_on_its_node() {
    let world = world_at(None);
    world.class(json!({}));
    let name = format!("{}.csi.example.com", world.name);
    let nodes = ["a", "b"].map(|zone| {
        let node = format!("{}-{zone}", world.name);
        register(&node, &name, json!({ "zone": zone }), json!({}));
        let mut driver = Driver::new(&world.folder.join(format!("{zone}.sock")), &name);
        driver.state().segment = Some([("zone".into(), zone.into())].into());
        driver.start().unwrap();
        let host = world.host_on(&node, json!({ "scope": "node", "grants": { "csi": { "socket": driver.socket } } }));
        host.wait_until_it_reports("serving").unwrap();
        (node, driver, host)
    });
    world.wait_for_hosts(2);
    let [(a, first, _), (b, second, _)] = &nodes;
    let [on_a, on_b] =
        [a, b].map(|node| world.claim_with(node, json!({ "metadata": { "annotations": { SELECTED: node } } })));
    assert_eq!([asked(first, &on_a), asked(second, &on_b)], [["a", "a"], ["b", "b"]]);
    // Each driver counts its ids alone.
    assert_eq!(handle(&on_a), handle(&on_b));

    let clones: Vec<Claim> =
        (0..4).map(|index| world.claim_with(&format!("clone-{index}"), copy_of("PersistentVolumeClaim", b))).collect();
    assert!(clones.iter().all(|clone| zone_of(clone) == "b"));
    first.state().room = 0;
    let others: Vec<Claim> = (0..6).map(|index| world.claim(&format!("c{index}"))).collect();
    assert!(others.iter().all(|claim| zone_of(claim) == "b"));

    // As the sidecar writes it, with only its affinity to say where it lies.
    on_b.patch_pv(json!({ "metadata": { "annotations": { "wharfinger.dev/node": null } } }));
    clones.iter().chain(&others).chain([&on_b]).for_each(Claim::reclaim);
    eventually("the journals are empty", || intents(&world).is_empty());
    assert_eq!((first.state().volumes.len(), second.state().volumes.len(), journals(&world).len()), (1, 0, 2));
}
