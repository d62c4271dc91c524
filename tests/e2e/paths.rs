use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::world::*;

#[test]
fn the_host_refuses_paths_that_leave_the_root() {
    let (world, _host) = World::running("wayward", json!({ "claimParameters": "pathPattern, act" }));
    let outside = world.folder.join("outside");
    fs::create_dir(&outside).unwrap();
    symlink(&outside, world.root.join("link")).unwrap();
    symlink("../outside/new", world.root.join("dangling")).unwrap();
    let absolute = outside.join("new").display().to_string();
    let cases = [
        ("", "is empty"),
        (".", "starts with a dot"),
        (&absolute, "is absolute"),
        ("../outside/new", "starts with a dot"),
        ("a/../../outside/new", "starts with a dot"),
        (".wharfinger/volumes/new", "starts with a dot"),
        ("link/new", "leads through a symlink"),
        ("link", "already lies at"),
        ("dangling", "already lies at"),
        ("${pvc.nme}", "is not a placeholder"),
    ];
    for (index, (path, words)) in cases.into_iter().enumerate() {
        world.claim_setting(&format!("c{index}"), "pathPattern", path).refused(words);
    }
    world.claim_setting("nul", "act", "path-with-nul").refused("control character");

    assert_eq!(names(&outside), [""; 0]);
    assert_eq!(names(&world.root), ["dangling", "link"]);
    assert_eq!(names(&world.root.join(".wharfinger/volumes")), [""; 0]);
}

#[test]
fn deleting_a_volume_removes_only_the_parents_that_it_leaves_empty() {
    let (world, _host) = World::running("local", json!({ "claimParameters": "pathPattern" }));
    let [first, second] =
        [("first", "a/x/1"), ("second", "a/y/2")].map(|(name, path)| world.claim_setting(name, "pathPattern", path));
    first.bound();
    second.bound();
    fs::write(world.root.join("a/y/2/data"), "precious").unwrap();

    first.reclaim();
    assert_eq!(names(&world.root.join("a")), ["y"]);
    assert_eq!(fs::read_to_string(world.root.join("a/y/2/data")).unwrap(), "precious");

    second.reclaim();
    world.wait_until_clean();
    assert!(world.root.is_dir());
}

#[test]
fn a_path_that_equals_holds_or_lies_in_another_volume_is_refused() {
    let (world, _host) = World::running("local", json!({ "claimParameters": "pathPattern" }));
    let first = world.claim_setting("first", "pathPattern", "team/db");
    first.bound();
    fs::write(world.root.join("team/db/data"), "precious").unwrap();

    for (name, path) in [("inside", "team/db/sub"), ("around", "team")] {
        let claim = world.claim_setting(name, "pathPattern", path);
        claim.refused("overlaps");
        claim.delete();
    }
    let same = world.claim_setting("same", "pathPattern", "team/db");
    same.refused(&format!("overlaps team/db, the directory of volume {}", first.volume));
    assert_eq!(names(&world.root.join("team/db")), ["data"]);

    first.reclaim();
    same.bound();
    assert_eq!(names(&world.root.join("team/db")), [""; 0]);
}

#[test]
fn of_many_claims_that_race_for_one_path_one_wins() {
    let world = World::new("local");
    world.class(json!({ "parameters": { "pathPattern": "${pvc.namespace}/one" } }));
    let claims: Vec<Claim> = (0..10).map(|index| world.claim(&format!("c{index}"))).collect();
    let _host = world.host();
    let is_decided = |claim: &Claim| !claim.pv().is_null() || !claim.events("ProvisioningFailed").is_empty();
    wharfinger_tests::eventually("each has its answer", || claims.iter().all(is_decided));
    wharfinger_tests::eventually("one has won", || claims.iter().any(|claim| !claim.pv().is_null()));
    assert_eq!(claims.iter().filter(|claim| !claim.pv().is_null()).count(), 1);
    assert!(world.root.join(&world.name).join("one").is_dir());
}

#[test]
fn an_existing_directory_is_never_adopted() {
    let (world, _host) = World::running("local", json!({ "pathPattern": "${pvc.name}" }));
    fs::create_dir(world.root.join("empty")).unwrap();
    let claim = world.claim("empty");
    claim.refused("something else already lies at empty");
    claim.delete();
    world.round_trip();
    assert_eq!(names(&world.root), ["empty"]);
}
