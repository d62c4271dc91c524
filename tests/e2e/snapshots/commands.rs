//! `wharfinger snapshots`, `snapshot take` and `snapshot restore`.

use serde_json::json;
use wharfinger_tests::eventually;

use super::rig::*;
use crate::world::*;

fn listed(world: &World) -> Vec<String> {
    items(world.cli("snapshots -o json")).iter().map(|row| text(&row["name"])).collect()
}

#[test]
fn take_prunes_only_what_it_made_of_that_claim_in_that_series() {
    let (world, snapshots, _host) = with_directories();
    let take = |rest: &str| {
        let changes = items(world.cli(&format!("snapshot take {rest} --class {} -o json", world.name)));
        let named = |result: &str| -> Vec<String> {
            changes.iter().filter(|change| change["result"] == result).map(|change| text(&change["name"])).collect()
        };
        (named("created"), named("deleted"))
    };
    let earlier = world.claim_with_data("db");
    take("db --wait");
    earlier.reclaim();
    let [db, logs] = ["db", "logs"].map(|name| world.claim_with_data(name));
    [&db, &logs].iter().for_each(|claim| claim.patch(json!({ "metadata": { "labels": { "app": "shop" } } })));
    snapshots.take(&db, "by-hand").ready();
    take("db --series nightly --wait");

    let (first, _) = take("-l app=shop --keep 2");
    assert_eq!(first.len(), 2);
    assert!(take("db --keep 2").1.is_empty());
    assert_eq!(take("-l app=shop --keep 2").1, first[..1]);
    eventually("the oldest is gone", || listed(&world).len() == 7 && stored(&world).len() == 7);
    let table = world.cli("snapshots").unwrap();
    assert!(table.lines().any(|line| line.starts_with("by-hand ") && line.ends_with(" ready")), "{table}");

    assert_fails(world.cli("snapshot take -l app=none"), "no Bound claim");
    assert_fails(world.cli("snapshot take absent"), "there is no claim absent");
    assert_fails(world.cli("snapshot take db --keep 0"), "invalid value");
    assert_fails(world.cli("snapshot take db -l app=shop"), "cannot be used with");
}

#[test]
fn a_take_that_fails_prunes_no_good_snapshot_and_does_not_pile_up() {
    let (world, snapshots, _host) = with_directories();
    let refusing = format!("{}-refusing", world.name);
    snapshots.class(&refusing, &world.provisioner(), json!({}));
    world.claim_with_data("db");
    let take = |class: &str, timeout: &str| {
        world.cli(&format!("snapshot take db --keep 1 --class {class} --timeout {timeout}"))
    };
    take(&world.name, "10m").unwrap();
    let good = listed(&world);
    for _ in 0..2 {
        assert_fails(take(&refusing, "0s"), "it is not ready after");
        eventually("one is failing", || {
            let table = world.cli("snapshots").unwrap();
            table.lines().count() == 3 && table.contains("failing: a directory has no one moment")
        });
    }
    assert!(listed(&world).contains(&good[0]));
}

#[test]
fn restore_makes_a_claim_like_the_one_that_is_gone_and_writes_over_none() {
    let (world, snapshots, _host) = with_directories();
    let source = world.claim_with("db", json!({ "spec": { "accessModes": ["ReadWriteMany"] } }));
    source.bound();
    write(&world, &source, "precious");
    snapshots.take(&source, "by-hand").ready();
    let name = text(&items(world.cli(&format!("snapshot take db --class {} --wait -o json", world.name)))[0]["name"]);
    let restore = |rest: &str| world.cli(&format!("snapshot restore {rest}"));
    assert_fails(restore(&format!("{name} db")), "never writes over a volume");
    assert_fails(restore(&format!("{name} new --size 1Mi")), "at least that");
    assert_fails(restore("absent new"), "there is no snapshot absent");
    source.reclaim();
    assert_fails(restore("by-hand new"), "give --class");

    assert_eq!(restore(&format!("{name} db --wait")).unwrap(), "persistentvolumeclaim/db created\n");
    assert!(restore(&format!("{name} db")).unwrap().contains("unchanged"));
    let spec = API.get(&world.claims(), "db").unwrap()["spec"].take();
    assert_eq!((&spec["accessModes"], &spec["resources"]), (&json!(["ReadWriteMany"]), &sized("1Gi")["resources"]));
    assert_eq!(std::fs::read_to_string(world.root.join(text(&spec["volumeName"])).join("data")).unwrap(), "precious");
}
