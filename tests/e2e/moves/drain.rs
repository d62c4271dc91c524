//! `wharfinger node drain`

use serde_json::json;

use super::rig::*;
use crate::world::*;

#[test]
fn a_drain_moves_what_it_can_keeps_a_pods_volumes_together_and_can_be_run_again() {
    let pair = Pair::new();
    let world = &pair.world;
    let [third, cordoned] = ["third", "cordoned"].map(|name| Node::beside(world, name));
    API.patch("/api/v1/nodes", &cordoned.name, &json!({ "spec": { "unschedulable": true } })).unwrap();
    world.wait_for_hosts(4);
    wharfinger_tests::eventually("its host knows", || cordoned.advert(world)["cordoned"] == true);
    let claims = ["a", "b", "c", "data", "log"].map(|name| pair.claim_with_data(name));
    let pod = Pod::run(world, "db", &pair.old.name, &[&claims[3], &claims[4]]);
    let released = pair.claim_with_data("released");
    released.set_policy("Retain");
    released.release();
    let spec = json!({ "resources": { "requests": { "storage": "1Ei" } } });
    let metadata = json!({ "annotations": { "wharfinger.dev/node": pair.old.name } });
    let huge = world.claim_with("huge", json!({ "metadata": metadata, "spec": spec }));
    huge.bound();
    let drain = |flags: &str| world.cli(format!("node drain {} {flags}", pair.old.name).trim());
    let is_cordoned = || API.get("/api/v1/nodes", &pair.old.name).unwrap()["spec"]["unschedulable"] == true;

    let plan = drain("").unwrap_err();
    assert!(plan.contains("will be cordoned") && plan.contains("nothing was changed"), "{plan}");
    assert!(!is_cordoned() && claims.iter().all(|claim| record(claim).is_null()));

    let first = drain("--yes --delete-source").unwrap_err();
    for words in
        ["huge cannot move", "has room for", "it is not Bound", "pod db uses the claim", "4 volumes are still on"]
    {
        assert!(first.contains(words), "{words}: {first}");
    }
    assert!(is_cordoned() && claims[..3].iter().all(|claim| node_of(claim) != pair.old.name));

    assert_fails(drain(""), "/data is DELETED, as an earlier order says");
    let again = format!("claim move data --to {} --evict", text(&record(&claims[3])["to"]));
    assert_fails(world.cli(&again), "is then DELETED");

    pod.end();
    huge.reclaim();
    released.set_policy("Delete");
    released.wait_until_pv_is_gone();
    drain("--yes").unwrap();
    let homes = claims.each_ref().map(|claim| {
        wait_for_phase(claim, "done");
        let home = [&pair.new, &third].into_iter().find(|node| node.name == node_of(claim)).unwrap();
        assert_eq!(home.data(claim).unwrap(), "precious");
        &home.name
    });
    assert_eq!(homes[3], homes[4]);
    assert!(homes.contains(&&pair.new.name) && homes.contains(&&third.name), "{homes:?}");
    world.wait_until_clean();
    assert!(drain("").unwrap().contains("Moved 0 volumes"));
    assert_fails(world.cli("node drain nowhere"), "there is no Node nowhere");
}
