//! Moves that are refused, cancelled or disturbed.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{Daemon, eventually};

use super::rig::*;
use crate::world::*;

#[test]
fn what_cannot_move_is_refused_before_any_order_is_given() {
    let mut pair = Pair::new();
    pair.world.config["moves"] = json!(false);
    let (world, off) = (&pair.world, Node::beside(&pair.world, "off"));
    world.wait_for_hosts(3);
    let claim = pair.claim_with_data("db");
    let name = format!("{}-foreign", world.name);
    add_pv(world, &name, json!({ "spec": { "hostPath": { "path": "/srv" } } }));
    let foreign = world.claim_with("foreign", json!({ "spec": { "volumeName": name } })).bound_to(&name);
    let pending = world.claim_setting("pending", "node", "nowhere");

    assert_fails(order(world, &claim, "nowhere", ""), "no host on node nowhere");
    assert_fails(order(world, &claim, &off.name, ""), "moves.enabled");
    assert_fails(pair.order(&pending, ""), "has no volume yet");
    assert_fails(pair.order(&foreign, ""), "does not hold its storage");
    assert!(pair.cancel(&claim).unwrap().contains("unchanged"));
    assert_eq!(claim.pv()["metadata"]["annotations"][MOVE], Value::Null);

    // Neither a tenant's word nor a PV from a backup is an order.
    let order = |uid: &Value| {
        let options = json!({ "evict": false, "deleteSource": true });
        let order = json!({ "version": 1, "id": "a", "pvUid": uid, "to": pair.new.name, "options": options });
        json!({ "metadata": { "annotations": { MOVE: order.to_string() } } })
    };
    claim.patch(order(&claim.pv()["metadata"]["uid"]));
    claim.patch_pv(order(&json!("of-the-backup")));
    wait_for_pv_warning(&claim.volume, "MoveFailed", "an earlier PV");
    claim.patch_pv(json!({ "metadata": { "annotations": { MOVE: "to the moon" } } }));
    wait_for_pv_warning(&claim.volume, "MoveFailed", "is damaged");
    assert!(pair.cancel(&claim).unwrap().contains("cancelled"));
    assert!(record(&claim).is_null() && is_clean(&pair.new.root));
}

#[test]
fn of_two_orders_at_once_one_is_carried_out() {
    let pair = Pair::new();
    let (world, third) = (&pair.world, Node::beside(&pair.world, "third"));
    world.wait_for_hosts(3);
    let claim = pair.claim_with_data("db");
    let pod = Pod::run(world, "db", &pair.old.name, &[&claim]);
    let nodes = [&pair.new, &third];
    let results = std::thread::scope(|scope| {
        nodes.map(|node| scope.spawn(|| order(world, &claim, &node.name, ""))).map(|given| given.join().unwrap())
    });
    let winner = usize::from(results[0].is_err());
    assert!(results[winner].is_ok(), "{results:?}");
    assert_fails(results[1 - winner].clone(), "already moving to node");
    pod.end();
    wait_for_phase(&claim, "done");
    assert_eq!(nodes[winner].data(&claim).unwrap(), "precious");
    assert!(is_clean(&nodes[1 - winner].root));
}

#[test]
fn a_move_can_be_cancelled_until_it_is_committed() {
    let mut pair = Pair::new();
    let claim = pair.large_claim("db");
    pair.order(&claim, SLOWLY).unwrap();
    wait_for_progress(&claim);
    assert!(pair.cancel(&claim).unwrap().contains("move cancelled"));
    pair.assert_stays(&claim, "precious");

    pair.hold_when_shut(&claim);
    pair.cancel(&claim).unwrap();
    assert_eq!(node_of(&claim), pair.old.name);
    pair.new.start(&format!("{}=set-the-move-to-committed#1:after", claim.volume));
    pair.assert_stays(&claim, "precious");

    pair.order(&claim, "").unwrap();
    wait_for_phase(&claim, "committed");
    assert_fails(pair.cancel(&claim), "too late");
    pair.new.start("");
    pair.assert_arrives(&claim, "precious");
}

#[test]
fn a_claim_that_grows_arrives_at_its_new_size_and_one_that_is_deleted_leaves_nothing() {
    let mut pair = Pair::new();
    let grown = pair.claim_with_data("grown");
    let pod = Pod::run(&pair.world, "db", &pair.old.name, &[&grown]);
    pair.order(&grown, "--delete-source").unwrap();
    wait_for_phase(&grown, "waiting");
    grown.resize("2Gi");
    grown.wait_for_capacity("2Gi");
    pod.end();
    pair.assert_arrives(&grown, "precious");
    assert_eq!(grown.pv()["spec"]["capacity"]["storage"], "2Gi");
    grown.reclaim();

    let early = pair.large_claim("early");
    pair.order(&early, SLOWLY).unwrap();
    wait_for_progress(&early);
    early.reclaim();
    wait_for_phase(&early, "aborted");
    assert!(text(&record(&early)["failure"]).contains("the claim has been deleted"));
    [&pair.old, &pair.new].into_iter().for_each(Node::wait_until_clean);

    // Its policy holds also while it has no PV.
    let retained = pair.claim_with_data("retained");
    retained.set_policy("Retain");
    pair.hold_when_shut(&retained);
    retained.delete();
    pair.new.start("");
    eventually("its PV is back, and Released", || retained.pv()["status"]["phase"] == "Released");
    wait_for_phase(&retained, "aborted");
    assert_eq!(pair.old.data(&retained).unwrap(), "precious");
    pair.new.wait_until_clean();
}

#[test]
fn a_pod_that_starts_at_the_last_moment_keeps_its_volume_and_its_writes_arrive() {
    let mut pair = Pair::new();
    let claim = pair.claim_with_data("db");
    pair.old.start(&format!("{}=set-the-move-to-closing#1:after", claim.volume));
    pair.order(&claim, "").unwrap();
    wait_for_log(pair.old.host(), "struck pvc-");
    let pod = Pod::run(&pair.world, "late", &pair.old.name, &[&claim]);
    pair.old.start("");

    claim.wait_for_warning("MoveDelayed", "pod late uses the claim");
    wait_for_phase(&claim, "waiting");
    assert_eq!(node_of(&claim), pair.old.name);
    pair.old.write(&claim, "late");

    // As after a forced deletion: the pod is gone from the cluster, and its container runs on.
    let mut container = Command::new("sh");
    container.args(["-c", "echo started; exec sleep 1000"]).current_dir(pair.old.root.join(&claim.volume));
    let mut container = Daemon::start(container, &pair.world.folder.join("container.log")).unwrap();
    container.wait_for("it runs", |running| running.log().contains("started").then_some(())).unwrap();
    pod.end();
    claim.wait_for_warning("MoveDelayed", &format!("process {} has it open", container.id()));
    fs::write(format!("/proc/{}/cwd/data", container.id()), "later still").unwrap();
    drop(container);
    pair.assert_arrives(&claim, "later still");
}

#[test]
fn a_copy_goes_on_after_either_host_has_died_in_the_middle_of_it() {
    let mut pair = Pair::new();
    let claim = pair.large_claim("db");
    pair.order(&claim, SLOWLY).unwrap();
    wait_for_progress(&claim);
    pair.old.host = None;
    claim.wait_for_warning("MoveDelayed", "cannot reach 127.0.0.1");
    pair.old.start("");
    eventually("the copy goes on", || record(&claim)["note"].is_null());
    pair.new.start("");
    pair.order(&claim, "--bandwidth 1Gi --wait").unwrap();
    pair.assert_arrives(&claim, "precious");
    assert_eq!(fs::read(pair.new.root.join(&claim.volume).join("large")).unwrap(), vec![7; 30 << 20]);
}

#[test]
fn the_volume_goes_back_into_use_when_the_new_host_is_gone_or_the_record_is_lost() {
    let mut pair = Pair::new();
    let claim = pair.claim_with_data("db");
    pair.hold_when_shut(&claim);
    pair.new.vanish(&pair.world);
    wait_for_phase(&claim, "copying");
    assert_eq!(node_of(&claim), pair.old.name);
    assert!(pair.world.cli("claim status db").unwrap().contains("needs a host with `moves`"));
    pair.old.write(&claim, "newer");

    pair.new.start(&format!("{}=receive-a-last-pass#1:before", claim.volume));
    wait_for_log(pair.new.host(), "struck pvc-");
    API.delete(LEASES, &lease_of(&claim)).unwrap();
    pair.new.start("");
    claim.wait_for_warning("MoveFailed", "wharfinger recover --use");
    pair.new.wait_until_clean();
    pair.world.on_node(&format!("recover --yes --use {}", claim.volume), "").unwrap();
    assert_eq!(node_of(&claim), pair.old.name);
    eventually("it is in its place", || pair.old.data(&claim).as_deref() == Some("newer"));
}

#[test]
fn a_node_that_shares_the_root_never_takes_the_volume_for_its_own_copy() {
    let pair = Pair::new();
    let claim = pair.claim_with_data("db");
    let twin = Node::with(&pair.world, &format!("{}-twin", pair.world.name), pair.old.root.clone(), json!({}));
    pair.world.wait_for_hosts(3);
    assert_fails(order(&pair.world, &claim, &twin.name, "--wait --delete-source"), "has a copy of the volume already");
    pair.assert_stays(&claim, "precious");
}
