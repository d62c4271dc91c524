//! A plugin that misbehaves fails its own call, and nothing else.

use serde_json::{Value, json};
use wharfinger_tests::{Host, eventually};

use crate::world::*;

fn start() -> (World, Host) {
    World::running("wayward", json!({ "claimParameters": "act" }))
}

/// Each act is refused in these words. Other claims bind meanwhile, and nothing is left afterwards.
fn contains(world: &World, cases: &[(&str, &str)]) {
    let claims: Vec<Claim> = cases.iter().map(|(act, _)| world.claim_setting(act, "act", act)).collect();
    for (claim, (_, words)) in claims.iter().zip(cases) {
        assert!(claim.refused(words).len() <= 1024);
    }
    world.round_trip();
    claims.iter().for_each(Claim::delete);
    world.wait_until_clean();
}

#[test]
fn a_loop_and_a_sleep_end_at_the_deadline() {
    let mut world = World::new("wayward");
    world.configure(json!({ "limits": { "timeout": "2s" } }));
    world.class(json!({ "parameters": { "claimParameters": "act" } }));
    let _host = world.host();
    contains(&world, &[("loop", "past its deadline of 2s"), ("sleep", "past its deadline of 2s")]);
}

#[test]
fn traps_and_greed_fail_the_call() {
    let (world, host) = start();
    contains(
        &world,
        &[
            ("trap", "failed in provision: it panicked at tests/plugin/src/lib.rs"),
            ("grab-memory", "more than 64Mi of memory"),
            ("hoard-handles", "failed in provision"),
            ("huge-error", "xxx..."),
            ("huge-notes", "at most 4096 bytes"),
        ],
    );
    assert!(host.daemon.log().contains("as requested"), "the panic's text reaches the log");
}

#[test]
fn a_plugin_gets_only_what_its_call_and_its_grants_allow() {
    let (world, host) = start();
    contains(
        &world,
        &[
            ("remove-in-provision", "only in delete, not in provision"),
            ("second-directory", "may have only one"),
            ("use-nfs", "is not granted this"),
            ("use-lvm", "grants: lvm: { volumeGroups"),
            ("run-anything", "grants: commands: {"),
            ("no-source", "gave no source"),
            ("stale-source", "good only in the call that was given it"),
            ("too-small", "gave a size of 1073741823, where the claim needs 1Gi"),
            ("snoop", "0 variables, 0 folders, socket: false"),
        ],
    );
    wait_for_log(&host, "hello from stdout");
}

#[test]
fn a_plugin_cannot_leave_its_root_or_reach_another_volume() {
    let mut world = World::new("wayward");
    world.configure(json!({ "grants": { "dirs": { "shares": true } } }));
    world.class(json!({ "parameters": { "claimParameters": "act,with" } }));
    let _host = world.host();
    let victim = world.claim_with_data("victim");
    std::os::unix::fs::symlink(&world.folder, world.root.join("link")).unwrap();
    let cases = [
        ("create", "../escaped".into(), "starts with a dot"),
        ("create", world.folder.join("escaped").display().to_string(), "is absolute"),
        ("create", "link/escaped".into(), "leads through a symlink"),
        ("create", ".wharfinger/volumes".into(), "starts with a dot"),
        ("create", victim.volume.clone(), "overlaps"),
        ("create", format!("{}/inside", victim.volume), "overlaps"),
        ("open-share", victim.volume.clone(), "overlaps"),
        ("open-share", format!("{}/inside", victim.volume), "overlaps"),
    ];
    for (index, (act, with, words)) in cases.into_iter().enumerate() {
        let annotations = json!({ "wharfinger.dev/act": act, "wharfinger.dev/with": with });
        world.claim_with(&format!("c{index}"), json!({ "metadata": { "annotations": annotations } })).refused(words);
    }
    world.round_trip();
    assert_eq!(names(&world.root.join(&victim.volume)), ["data"]);
    assert!(world.has_data(&victim) && !world.folder.join("escaped").exists());
}

#[test]
fn a_plugin_with_no_grant_can_do_nothing() {
    let mut world = World::new("wayward");
    world.configure(json!({ "grants": null }));
    world.class(json!({}));
    let _host = world.host();
    world.claim("data").refused("grants: dirs: { root:");
}

#[test]
fn a_flood_of_log_lines_is_capped() {
    let (world, host) = start();
    world.claim_setting("data", "act", "flood-log").bound();
    let log = host.daemon.log();
    assert_eq!(log.matches("plugin says: flood").count(), 200);
    assert!(log.contains("dropped the plugin's output"));
}

#[test]
fn expand_cannot_destroy() {
    let (world, _host) = World::running("wayward", json!({ "act": "remove-in-expand" }));
    let claim = world.claim_with_data("data");
    claim.resize("2Gi");
    claim.wait_for_warning("VolumeResizeFailed", "only in delete, not in expand");
    assert!(world.has_data(&claim));
}

#[test]
fn a_delete_that_leaves_the_storage_keeps_the_finalizer() {
    let (world, _host) = World::running("wayward", json!({ "act": "delete-nothing" }));
    let claim = world.claim_with_data("data");
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "left the storage in place");
    assert!(claim.has_our_finalizer());
}

#[test]
fn notes_carry_over_between_fresh_instances_and_pending_is_no_failure() {
    let (world, _host) = World::running("wayward", json!({ "act": "count-calls" }));
    let claim = world.claim_with_data("data");
    assert_eq!(world.mark(&claim)["notes"], "xxx");
    eventually("it says that it is at work", || claim.events("Provisioning").len() == 1);
    assert_eq!(claim.events("ProvisioningFailed"), [Value::Null; 0]);
}

#[test]
fn a_plugin_cannot_serve_what_another_tenant_puts_at_the_path_of_its_unfinished_clone() {
    let (world, _host) =
        World::running("wayward", json!({ "act": "open-after-copy", "claimParameters": "pathPattern" }));
    let source = world.claim_with_data("source");
    let spec = json!({ "dataSource": { "kind": "PersistentVolumeClaim", "name": source.name } });
    let clone = world.claim_with(
        "clone",
        json!({ "metadata": { "annotations": { "wharfinger.dev/pathPattern": "prize" } }, "spec": spec }),
    );
    clone.refused("not in its place yet");
    world.claim_setting("victim", "pathPattern", "prize").bound();
    clone.patch(json!({ "metadata": { "annotations": { "wharfinger.dev/fresh": "true" } } }));
    world.round_trip();
    assert!(clone.pv().is_null());
}
