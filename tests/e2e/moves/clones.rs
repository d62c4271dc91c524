//! Clones on another node than their source's.

use serde_json::{Value, json};
use wharfinger_tests::eventually;

use super::rig::*;
use crate::clones::{fill, listing};
use crate::world::*;

fn clone_with(world: &World, source: &Claim, name: &str, annotations: Value) -> Claim {
    let spec = json!({ "dataSource": { "kind": "PersistentVolumeClaim", "name": source.name } });
    world.claim_with(name, json!({ "metadata": { "annotations": annotations }, "spec": spec }))
}

pub fn clone_on(world: &World, source: &Claim, name: &str, node: &str) -> Claim {
    clone_with(world, source, name, json!({ "wharfinger.dev/node": node }))
}

#[test]
fn a_clone_is_made_where_its_pod_is_scheduled_and_otherwise_beside_its_source() {
    let pair = Pair::new();
    let (world, source) = (&pair.world, pair.claim_with_data("source"));
    fill(&pair.old.root.join(&source.volume), &world.folder.join("plugins"));
    let before = listing(&pair.old.root.join(&source.volume));

    let scheduled = clone_with(world, &source, "scheduled", json!({ SELECTED: pair.new.name }));
    let free: Vec<Claim> = (0..6).map(|index| world.clone_of(&source, &format!("free{index}"), json!({}))).collect();

    assert_eq!(node_of(&scheduled), pair.new.name);
    assert_eq!(listing(&pair.new.root.join(&scheduled.volume)), before);
    assert!(free.iter().all(|clone| node_of(clone) == pair.old.name));
    eventually("the source is free", || !source.is_protected());
    eventually("its host listens no more", || pair.old.advert(world)["moves"]["address"].is_null());
    assert_eq!(record(&scheduled), Value::Null);
    scheduled.reclaim();
    pair.new.wait_until_clean();

    std::fs::create_dir_all(pair.old.root.join(&source.volume).join("d/".repeat(250))).unwrap();
    let deep = clone_on(world, &source, "deep", &pair.new.name);
    deep.refused("directories deep");
    deep.delete();
    pair.new.wait_until_clean();
}

#[test]
fn what_has_been_copied_stays_while_the_sources_host_is_away() {
    let mut pair = Pair::new();
    let source = pair.claim_with_data("source");
    pair.new.host = None;
    let clone = clone_on(&pair.world, &source, "clone", &pair.new.name);
    pair.new.start(&format!("{}=receive-a-pass#1:after", clone.volume));
    wait_for_log(pair.new.host(), "struck pvc-");
    pair.old.vanish(&pair.world);
    pair.new.start("");

    eventually("it says why it waits", || json!(clone.events("Provisioning")).to_string().contains("no host with"));
    assert_eq!(pair.new.data(&clone).unwrap(), "precious");
    pair.old.start("");
    assert_eq!(node_of(&clone), pair.new.name);
}

#[test]
fn a_kill_of_the_new_host_at_any_step_gives_a_whole_clone_or_none() {
    let mut world = World::new("local");
    world.configure(json!({ "limits": { "concurrency": 128 } }));
    let mut pair = Pair::of(world, json!({}));
    let source = pair.claim_with_data("source");
    pair.new.host = None;
    let effects =
        ["record-the-move#1", "dirs.create#1", "receive-a-pass#1", "mark-Offered#1", "remove-the-move's-record#1"];
    let mut faults = Vec::new();
    let [kept, deleted] = ["kept", "deleted"].map(|kind| {
        let points = effects.iter().flat_map(|effect| ["before", "after"].map(|how| format!("{effect}:{how}")));
        Vec::from_iter(points.enumerate().map(|(index, point)| {
            let clone = clone_on(&pair.world, &source, &format!("{kind}{index}"), &pair.new.name);
            faults.push(format!("{}={point}", clone.volume));
            clone
        }))
    });
    pair.new.start(&faults.join(","));
    eventually("all are struck", || pair.new.host().daemon.log().matches("struck pvc-").count() == faults.len());
    pair.new.host = None;
    deleted.iter().for_each(Claim::delete);
    pair.old.start("");
    pair.new.start("");

    for clone in &kept {
        assert_eq!(node_of(clone), pair.new.name);
        assert_eq!(pair.new.data(clone).unwrap(), "precious");
    }
    kept.iter().chain([&source]).for_each(Claim::reclaim);
    [&pair.old, &pair.new].into_iter().for_each(Node::wait_until_clean);
    eventually("no record is left", || kept.iter().chain(&deleted).all(|clone| record(clone).is_null()));
}
