//! The crash sweep of a move. For each effect on each host, one volume is stopped before it, one after it, and one
//! loses its reply. Both hosts are then killed, and a pod writes to whatever the PV leads to.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::rig::*;
use crate::sweep::count_down;
use crate::world::*;

/// The old host's, and the new host's.
type Effects = [&'static [&'static str]; 2];

const OF_A_MOVE: Effects = [
    &[
        "record-the-move",
        "set-the-move-to-closing",
        "note-the-volume-as-known",
        "mark-Published",
        "save-the-PV-in-the-record",
        "delete-the-PV",
        "update-the-PV",
        "shut",
        "move-out-of-place",
        "set-the-move-to-finishing",
        "mark-Deleting",
        "dirs.remove",
        "clear-the-storage",
        "empty-the-trash",
        "end-the-mark",
        "set-the-move-to-done",
    ],
    &[
        "dirs.create",
        "mark-Making",
        "reserve-the-path",
        "move-into-place",
        "dirs.limit",
        "mark-Making",
        "receive-a-pass",
        "set-the-move-to-waiting",
        "receive-a-last-pass",
        "set-the-move-to-committed",
        "note-the-volume-as-known",
        "mark-Published",
        "create-the-PV",
        "update-the-claim",
        "update-the-claim",
        "set-the-move-to-switched",
    ],
];

/// From where the old copy is shut.
const OF_A_CANCEL: Effects = [
    &[
        "create-the-PV",
        "update-the-claim",
        "update-the-claim",
        "reopen",
        "reserve-the-path",
        "move-into-place",
        "mark-Published",
        "update-the-PV",
        "set-the-move-to-aborted",
    ],
    &["mark-Undoing", "dirs.remove", "move-out-of-place", "clear-the-storage", "empty-the-trash", "end-the-mark"],
];

/// What happens while the hosts are down.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Meanwhile {
    Nothing,
    Cancel,
    Delete,
}

struct Case {
    claim: Claim,
    /// The host, and its fault. The one case with none shows that no effect is left out.
    strike: Option<(usize, String)>,
    meanwhile: Meanwhile,
    newest: String,
}

fn cases(pair: &Pair, effects: Effects, meanwhiles: &[Meanwhile]) -> Vec<Case> {
    let is_full = std::env::var_os("WHARFINGER_TEST_EVERY_POINT").is_some();
    let mut plans = vec![(None, Meanwhile::Nothing)];
    for (host, names) in effects.into_iter().enumerate() {
        for (index, name) in names.iter().enumerate() {
            let count = names[..=index].iter().filter(|earlier| *earlier == name).count();
            for (turn, how) in ["before", "after", "lost"].into_iter().enumerate() {
                let chosen = if is_full { meanwhiles } else { &meanwhiles[(index + turn) % meanwhiles.len()..][..1] };
                plans
                    .extend(chosen.iter().map(|meanwhile| (Some((host, format!("{name}#{count}:{how}"))), *meanwhile)));
            }
        }
    }
    let case = |(index, (strike, meanwhile))| {
        let claim = pair.claim(&format!("c{index}"));
        eprintln!("{}: {strike:?}, {meanwhile:?}", claim.volume);
        Case { claim, strike, meanwhile, newest: "first".into() }
    };
    let cases: Vec<Case> = plans.into_iter().enumerate().map(case).collect();
    for Case { claim, newest, .. } in &cases {
        claim.bound();
        pair.world.wait_for_state(claim, "published");
        pair.old.write(claim, newest);
    }
    cases
}

fn kill(pair: &mut Pair) {
    pair.old.host = None;
    pair.new.host = None;
}

fn give_orders(pair: &Pair, cases: &[Case]) {
    for (index, Case { claim, .. }) in cases.iter().enumerate() {
        let (options, uid) =
            (json!({ "evict": false, "deleteSource": index % 2 == 0 }), &claim.pv()["metadata"]["uid"]);
        let order = json!({ "version": 1, "id": claim.uid, "pvUid": uid, "to": pair.new.name, "options": options });
        claim.patch_pv(json!({ "metadata": { "annotations": { MOVE: order.to_string() } } }));
    }
}

/// Runs the hosts until each fault has struck, and the case with none is through.
fn strike(pair: &mut Pair, cases: &[Case], effects: Effects) {
    let faults = [0, 1].map(|host| {
        let fault = |case: &Case| {
            case.strike
                .as_ref()
                .filter(|(its, _)| *its == host)
                .map(|(_, fault)| format!("{}={fault}", case.claim.volume))
        };
        cases.iter().filter_map(fault).collect::<Vec<_>>().join(",")
    });
    pair.new.start(&faults[1]);
    pair.old.start(&faults[0]);
    let logs = || [&pair.old, &pair.new].map(|node| node.host().daemon.log());
    count_down("every fault has struck", || {
        let logs = logs();
        let is_left = |case: &&Case| match &case.strike {
            Some((host, _)) => !logs[*host].contains(&format!("struck {}", case.claim.volume)),
            None => !has_ended(&case.claim),
        };
        cases.iter().filter(is_left).map(|case| case.claim.volume.clone()).collect()
    });
    let prefix = format!("effect {}=", cases[0].claim.volume);
    for (log, expected) in logs().iter().zip(effects) {
        let seen = log.lines().filter_map(|line| Some(line.split_once(&prefix)?.1.split_once('#')?.0));
        let is_unlisted =
            |name: &&str| !expected.contains(name) && !["send-an-event", "note-the-move's-progress"].contains(name);
        assert_eq!(seen.filter(is_unlisted).collect::<Vec<_>>(), [""; 0]);
    }
    kill(pair);
}

fn has_ended(claim: &Claim) -> bool {
    ["done", "aborted"].map(Value::from).contains(&record(claim)["phase"])
}

/// The oracle. At most one copy is in service, a PV leads to no other, and the newest data is whole in one.
#[track_caller]
fn assert_one_writable_copy(pair: &Pair, Case { claim, newest, .. }: &Case) {
    let record_of = |node: &Node| node.root.join(".wharfinger/volumes").join(&claim.volume);
    let mark = |node: &Node| -> Value {
        fs::read(record_of(node).join("mark.json")).map_or(Value::Null, |json| serde_json::from_slice(&json).unwrap())
    };
    let published: Vec<&Node> =
        [&pair.old, &pair.new].into_iter().filter(|node| mark(node)["state"] == "published").collect();
    let in_place: Vec<&Node> = published.iter().copied().filter(|node| node.data(claim).is_some()).collect();
    assert!(!published.is_empty() && in_place.len() <= 1, "{}", claim.volume);
    for node in &published {
        let put_away = || fs::read_to_string(record_of(node).join("dock/data/data")).ok();
        assert_eq!(node.data(claim).or_else(put_away).as_ref(), Some(newest), "{} on {}", claim.volume, node.name);
    }
    if let Some(path) = claim.pv()["spec"]["local"]["path"].as_str() {
        let is_behind = |node: &&Node| Path::new(path) == node.root.join(&claim.volume);
        assert!(published.iter().any(is_behind) && in_place.iter().all(is_behind), "{}", claim.volume);
    }
}

/// Ends with every move over, and nothing left but what the orders were to keep.
fn recover(pair: &mut Pair, mut cases: Vec<Case>, is_cancelled: bool) {
    for case in &mut cases {
        assert_one_writable_copy(pair, case);
        let path = case.claim.pv()["spec"]["local"]["path"].as_str().map(|path| Path::new(path).join("data"));
        if path.is_some_and(|path| fs::write(path, "second").is_ok()) {
            case.newest = "second".into();
        }
        match case.meanwhile {
            Meanwhile::Nothing => {}
            Meanwhile::Delete => case.claim.delete(),
            Meanwhile::Cancel => match pair.world.cli(&format!("claim move {} --cancel", case.claim.name)) {
                Ok(said) if said.contains("cancelled") => {}
                Ok(_) => case.meanwhile = Meanwhile::Nothing,
                Err(error) => {
                    assert!(error.contains("too late"), "{error}");
                    case.meanwhile = Meanwhile::Nothing;
                }
            },
        }
    }
    pair.old.start("");
    pair.new.start("");
    let home = |case: &Case| match case.meanwhile {
        Meanwhile::Delete => None,
        Meanwhile::Nothing if !is_cancelled => Some(&pair.new),
        Meanwhile::Nothing | Meanwhile::Cancel => Some(&pair.old),
    };
    count_down("every move has ended", || {
        let is_settled = |case: &&Case| {
            let (claim, pv) = (&case.claim, case.claim.pv());
            let has_trace = |node: &Node| node.root.join(".wharfinger/volumes").join(&claim.volume).exists();
            let is_home = |node: &Node| home(case).is_some_and(|home| home.name == node.name);
            [&pair.old, &pair.new].into_iter().all(|node| has_trace(node) == is_home(node))
                && pv.is_null() == home(case).is_none()
                && pv["metadata"]["annotations"][MOVE].is_null()
                && (has_ended(claim) || record(claim).is_null())
        };
        cases.iter().filter(|case| !is_settled(case)).map(|case| case.claim.volume.clone()).collect()
    });
    for (index, case) in cases.iter().enumerate() {
        let Some(home) = home(case) else { continue };
        assert_one_writable_copy(pair, case);
        assert_eq!((node_of(&case.claim), home.data(&case.claim)), (home.name.clone(), Some(case.newest.clone())));
        assert_eq!(pair.old.archive(&case.claim).exists(), home.name == pair.new.name && index % 2 == 1);
    }
    eprintln!("Struck {} points.", cases.len() - 1);
}

fn crowded_pair() -> Pair {
    let mut world = World::new("local");
    // Each volume that is struck keeps its worker.
    world.configure(json!({ "limits": { "concurrency": 256 } }));
    world.config["backoff"]["max"] = json!("3s");
    world.config["resync"] = json!("20s");
    Pair::of(world, json!({}))
}

#[test]
fn a_kill_at_any_point_of_a_move_leaves_one_writable_copy_with_the_newest_data() {
    let mut pair = crowded_pair();
    let cases = cases(&pair, OF_A_MOVE, &[Meanwhile::Nothing, Meanwhile::Cancel, Meanwhile::Delete]);
    kill(&mut pair);
    give_orders(&pair, &cases);
    strike(&mut pair, &cases, OF_A_MOVE);
    recover(&mut pair, cases, false);
}

#[test]
fn a_kill_at_any_point_of_a_cancel_leaves_the_old_copy_in_use() {
    let mut pair = crowded_pair();
    let cases = cases(&pair, OF_A_CANCEL, &[Meanwhile::Nothing, Meanwhile::Delete]);
    let holds = cases.iter().map(|case| format!("{}=set-the-move-to-finishing#1:after", case.claim.volume));
    pair.old.start(&holds.collect::<Vec<_>>().join(","));
    let holds = cases.iter().map(|case| format!("{}=set-the-move-to-committed#1:before", case.claim.volume));
    pair.new.start(&holds.collect::<Vec<_>>().join(","));
    give_orders(&pair, &cases);
    cases.iter().for_each(|case| wait_for_phase(&case.claim, "finishing"));
    kill(&mut pair);
    for case in &cases {
        pair.world.cli(&format!("claim move {} --cancel", case.claim.name)).unwrap();
    }
    strike(&mut pair, &cases, OF_A_CANCEL);
    recover(&mut pair, cases, true);
}
