//! Moves whose old node, old copy or place in etcd is lost.

use std::fs;

use serde_json::{Value, json};
use wharfinger_tests::eventually;

use super::rig::*;
use crate::world::*;

/// Its first copy is made, and its pod holds it there.
fn copied(pair: &Pair, name: &str) -> (Claim, Pod) {
    let claim = pair.claim_with_data(name);
    let pod = Pod::run(&pair.world, name, &pair.old.name, &[&claim]);
    pair.order(&claim, "").unwrap();
    wait_for_phase(&claim, "waiting");
    (claim, pod)
}

#[test]
fn the_first_copy_is_kept_when_the_old_one_is_lost() {
    let mut pair = Pair::new();
    let ((bare, _pod), (unmarked, _other)) = (copied(&pair, "bare"), copied(&pair, "unmarked"));
    pair.old.host = None;
    for claim in [&bare, &unmarked] {
        fs::remove_dir_all(pair.old.root.join(&claim.volume)).unwrap();
    }
    fs::remove_dir_all(pair.old.root.join(format!(".wharfinger/volumes/{}", unmarked.volume))).unwrap();
    pair.old.start("");

    for claim in [&bare, &unmarked] {
        claim.wait_for_warning("MoveDelayed", "keeps what it has copied");
        assert_eq!(pair.new.data(claim).unwrap(), "precious");
        pair.world.cli(&format!("claim move {} --cancel", claim.name)).unwrap();
        wait_for_phase(claim, "aborted");
    }
    pair.new.wait_until_clean();
}

#[test]
fn nothing_stays_on_the_new_node_when_the_old_one_is_gone_and_the_claims_are_deleted() {
    let mut pair = Pair::new();
    let (early, pod) = copied(&pair, "early");
    let late = pair.claim_with_data("late");
    pair.new.start(&format!("{}=set-the-move-to-committed#1:after", late.volume));
    pair.order(&late, "").unwrap();
    wait_for_phase(&late, "committed");
    pair.old.vanish(&pair.world);
    pair.new.start(&format!("{}=mark-Deleting#1:after", late.volume));
    wait_for_phase(&late, "switched");
    assert_eq!(node_of(&late), pair.new.name);

    pod.end();
    [&early, &late].into_iter().for_each(Claim::delete);
    wait_for_log(pair.new.host(), "struck pvc-");
    pair.new.start("");

    late.wait_until_pv_is_gone();
    pair.new.wait_until_clean();
    API.delete("/api/v1/nodes", &pair.old.name).unwrap();
    pair.world.cli(&format!("node forget {} --yes", pair.old.name)).unwrap();
    assert_eq!([record(&early), record(&late)], [Value::Null, Value::Null]);
}

#[test]
fn the_volume_goes_back_into_use_when_the_last_pass_keeps_breaking_off() {
    let mut pair = Pair::new();
    let claim = pair.claim_with_data("db");
    let breaks = [1, 2, 3].map(|count| format!("{}=receive-a-last-pass#{count}:lost", claim.volume));
    pair.new.start(&breaks.join(","));
    pair.order(&claim, "").unwrap();
    claim.wait_for_warning("MoveDelayed", "for now, since the last pass keeps breaking off");
    pair.assert_arrives(&claim, "precious");
}

#[test]
fn a_drain_fails_while_a_cancelled_move_has_yet_to_put_its_pv_back() {
    let mut pair = Pair::new();
    let claim = pair.claim_with_data("db");
    pair.hold_when_shut(&claim);
    pair.old.host = None;
    pair.world.cli("claim move db --cancel").unwrap();
    assert_fails(pair.world.cli(&format!("node drain {} --yes", pair.old.name)), "has yet to put its PV back");
}

#[test]
fn recover_finds_the_new_copy_behind_a_pv_from_before_the_move() {
    let pair = Pair::new();
    let claim = pair.claim_with_data("db");
    claim.set_policy("Retain");
    let (before, pvs) = (claim.pv(), "/api/v1/persistentvolumes");
    pair.order(&claim, "--wait").unwrap();
    let take_away = || {
        API.delete(pvs, &claim.volume).unwrap();
        eventually("its PV is gone", || {
            let _ = API.patch(pvs, &claim.volume, &json!({ "metadata": { "finalizers": null } }));
            claim.pv().is_null()
        });
    };
    take_away();
    API.create(pvs, &merged(before, json!({ "metadata": { "uid": null, "resourceVersion": null } }))).unwrap();

    assert_fails(pair.new.operate("recover --yes"), "its PV leads to the old copy");
    take_away();
    pair.new.operate(&format!("recover --yes --use {}", claim.volume)).unwrap();

    assert_eq!(node_of(&claim), pair.new.name);
    assert_eq!(pair.new.data(&claim).unwrap(), "precious");
}
