//! The promises, for a share on an appliance that speaks HTTP.

use std::time::{Duration, Instant};

use serde_json::json;
use wharfinger_tests::appliance::Fault;
use wharfinger_tests::eventually;

use super::rig::*;
use crate::conformance::plugin_test;
use crate::world::*;

#[test]
fn an_id_is_looked_up_again_so_a_share_that_has_since_got_it_is_spared() {
    let (world, appliance) = on_appliance("lxd", json!({}));
    let _host = world.host();
    let claim = world.claim("data");
    let path = claim.bound()["spec"]["nfs"]["path"].clone();
    assert_eq!(appliance.state().shares[&1]["path"], path);
    {
        let mut state = appliance.state();
        let mut ours = state.shares.remove(&1).unwrap();
        state.add_share(json!({ "name": "theirs", "bytes": 1 }));
        ours["id"] = json!(2);
        state.shares.insert(2, ours);
    }
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    assert_eq!(appliance.state().shares[&2]["bytes"], 2u64 << 30);
    claim.reclaim();
    wait_until_unmarked(&world);
    assert_eq!(
        json!(appliance.state().shares.values().map(|share| (&share["name"], &share["bytes"])).collect::<Vec<_>>()),
        json!([["theirs", 1]])
    );
}

#[test]
fn what_has_another_label_or_was_there_before_is_left_alone() {
    let (world, appliance) = on_appliance("lxd", json!({}));
    let [taken, swapped] = ["taken", "swapped"].map(|name| world.claim(name));
    appliance.state().add_share(json!({ "name": taken.volume }));
    let _host = world.host();
    taken.refused("exists, and is not ours");
    taken.delete();
    swapped.bound();
    let label = appliance.state().shares.get_mut(&2).unwrap()["owner"].take();
    swapped.delete();
    wait_for_pv_warning(&swapped.volume, "VolumeFailedDelete", &format!("its label is not {}", text(&label)));
    assert_eq!(appliance.state().shares.len(), 2);
    appliance.state().shares.get_mut(&2).unwrap()["owner"] = label;
    swapped.wait_until_pv_is_gone();
    assert_eq!(Vec::from_iter(appliance.state().shares.keys()), [&1]);
}

#[test]
fn only_the_probes_own_words_in_the_volumes_own_pool_mean_absent() {
    let (mut world, appliance) = on_appliance("lxd", json!({}));
    let host = world.host();
    let claim = world.claim("data");
    claim.bound();
    appliance.state().pool = "second".into();
    let share = appliance.state().shares.remove(&1).unwrap();
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "bring");
    let paged =
        |path: &str| json!({ "get": path, "query": { "name": null, "from": "{page}" }, "list": { "next": "/next" } });
    let probes = [
        (paged("/v1/unknown"), "failed with status 404"),
        (paged("/v1/endless"), "more than 100 pages"),
        (paged("/v1/huge"), "larger than 1 MiB"),
        (paged("/v1/pools/main"), "has no list"),
    ];
    appliance.state().shares.insert(9, share);
    drop(host);
    world.free_lease();
    appliance.state().pool = "first".into();
    change_api(&mut world, json!({ "probe": probes[0].0 }));
    let host = world.host();
    for (probe, words) in probes {
        change_api(&mut world, json!({ "probe": probe }));
        wait_for_log(&host, words);
    }
    assert!(claim.has_our_finalizer() && !mark(&world, &claim).is_null());

    // It is on the last of several pages.
    (0..5).for_each(|index| drop(appliance.state().add_share(json!({ "name": format!("other-{index}") }))));
    appliance.state().shares.get_mut(&9).unwrap()["id"] = json!(9);
    change_api(&mut world, json!({ "probe": paged("/v1/pages") }));
    claim.wait_until_pv_is_gone();
    assert_eq!(Vec::from_iter(appliance.state().shares.keys().copied()), [1, 2, 3, 4, 5]);
}

#[test]
fn a_lost_reply_undoes_nothing_and_makes_nothing_twice_and_a_refusal_has_the_servers_words() {
    let (mut world, appliance) = on_appliance("lxd", json!({}));
    change_api(&mut world, json!({ "run": { "create": { "timeout": "3s" } } }));
    let _host = world.host();
    for (index, (fault, words)) in [
        (Fault::LoseReply, "got no answer"),
        (Fault::Status(504), "the status is 504"),
        (Fault::Status(307), "no redirect is followed"),
        (Fault::Status(507), "failed with status 507: as the test asked"),
    ]
    .into_iter()
    .enumerate()
    {
        appliance.state().faults.push(("POST /v1/shares".into(), fault));
        let claim = world.claim(&format!("c{index}"));
        claim.wait_for_warning("ProvisioningFailed", words);
        claim.bound();
        assert_eq!(appliance.state().shares.len(), index + 1);
    }
    let requests = appliance.state().requests.join("\n");
    assert!(!requests.contains("DELETE") && !requests.contains("elsewhere"), "{requests}");
}

#[test]
fn a_volume_that_is_gone_is_warned_of_and_never_made_again() {
    let (world, appliance) = on_appliance("lxd", json!({}));
    let _host = world.host();
    let claim = world.claim("data");
    claim.bound();
    appliance.state().shares.clear();
    wait_for_pv_warning(&claim.volume, "VolumeUnhealthy", "is gone from its server");
    claim.reclaim();
    wait_until_unmarked(&world);
    assert!(appliance.state().shares.is_empty());
}

#[test]
fn a_share_is_kept_while_another_pv_leads_to_it_and_never_shrinks() {
    let (world, appliance) = on_appliance("lxd", json!({}));
    let _host = world.host();
    let claim = world.claim("data");
    let source = claim.bound()["spec"]["nfs"].clone();
    appliance.state().shares.get_mut(&1).unwrap()["bytes"] = json!(8u64 << 30);
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    assert_eq!(appliance.state().shares[&1]["bytes"], 8u64 << 30);

    let other = format!("{}-by-hand", world.name);
    add_pv(&world, &other, json!({ "spec": { "storageClassName": "", "nfs": source } }));
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", &other);
    assert_eq!(appliance.state().shares.len(), 1);
    API.delete(PVS, &other).unwrap();
    claim.wait_until_pv_is_gone();
    assert!(appliance.state().shares.is_empty());
}

fn copy_by_job(world: &mut World, timeout: &str) {
    let body = json!({ "name": "{volume}", "bytes": "{bytes}", "owner": "{label}", "from": "{originId}" });
    let clone = json!({ "effect": "create", "post": "/v1/copies", "body": body, "job": "/job", "timeout": timeout });
    let jobs = json!({
        "get": "/v1/jobs/{job}",
        "state": "/state",
        "running": "running",
        "succeeded": "done",
        "failed": "failed",
        "message": "/why",
    });
    change_api(world, json!({ "jobs": jobs, "run": { "clone": clone } }));
}

#[test]
fn a_job_that_outlasts_its_deadline_is_waited_for_until_the_server_says_that_it_has_ended_or_is_gone() {
    let (mut world, appliance) = on_appliance("lxd", json!({}));
    copy_by_job(&mut world, "2s");
    let host = world.host();
    let source = world.claim("source");
    source.bound();
    let clone = world.clone_of(&source, "clone", json!({}));
    clone.wait_for_warning("ProvisioningFailed", "was not seen to end");
    let given_up = Instant::now();
    eventually("`settle` has passed", || given_up.elapsed() > Duration::from_secs(3));
    appliance.state().faults = [503, 500, 429].map(|status| ("GET /v1/jobs".into(), Fault::Status(status))).into();
    wait_for_log(&host, "failed with status 429");
    appliance.state().jobs[0].1 = "paused";
    wait_for_log(&host, "add that to the grant's `jobs`");
    assert_eq!(appliance.state().jobs.len(), 1);

    clone.delete();
    appliance.state().jobs.clear();
    eventually("it is undone", || mark(&world, &clone).is_null());
}

#[test]
fn a_probe_that_misses_what_was_just_made_leaks_nothing() {
    let (mut world, appliance) = on_appliance("lxd", json!({}));
    (0..3).for_each(|index| drop(appliance.state().add_share(json!({ "name": format!("other-{index}") }))));
    let paged = json!({ "get": "/v1/pages", "query": { "name": null, "from": "{page}" }, "list": { "next": "/nxt" } });
    change_api(&mut world, json!({ "probe": paged }));
    let _host = world.host();
    let claim = world.claim("data");
    claim.refused("`create` succeeded, but the probe does not find what it made");
    claim.delete();
    eventually("it has begun to undo", || mark(&world, &claim)["state"] == "undoing");
    assert_eq!(appliance.state().shares.len(), 4);
    change_api(&mut world, json!({ "probe": { "list": { "next": "/next" } } }));
    wait_until_unmarked(&world);
    assert_eq!(appliance.state().shares.len(), 3);
}

#[test]
fn a_growth_that_the_probe_does_not_show_is_not_reported() {
    let (mut world, _appliance) = on_appliance("lxd", json!({}));
    change_api(&mut world, json!({ "run": { "grow": { "patch": "/v1/echo/{id}" } } }));
    let _host = world.host();
    let claim = world.claim("data");
    claim.bound();
    claim.resize("2Gi");
    claim.wait_for_warning("VolumeResizeFailed", "the probe gives a size of 1Gi, where the volume is to have 2Gi");
    assert_eq!(claim.pv()["spec"]["capacity"]["storage"], "1Gi");
}

#[test]
fn plugin_test_shows_the_log_that_its_errors_point_at() {
    let (mut world, appliance) = on_appliance("lxd", json!({}));
    change_api(&mut world, json!({ "message": null }));
    appliance.state().faults.push(("POST /v1/shares".into(), Fault::Status(422)));
    let error = plugin_test("lxd", &["--config", &world.config_file().display().to_string()]).unwrap_err();
    assert!(error.contains("as the test asked") && !error.contains("canary"), "{error}");
}

#[test]
fn a_clean_up_spares_what_has_another_label() {
    let (mut world, appliance) = on_appliance("lxd", json!({}));
    let create = json!({ "timeout": "2s", "cleanup": { "delete": "/v1/shares/{id}" } });
    change_api(&mut world, json!({ "settle": "10m", "run": { "create": create } }));
    appliance.state().faults.push(("POST /v1/shares".into(), Fault::Status(504)));
    let host = world.host();
    let claim = world.claim("data");
    claim.refused("the status is 504");
    drop(host);
    world.free_lease();
    appliance.state().add_share(json!({ "name": claim.volume, "owner": "theirs" }));
    change_api(&mut world, json!({ "settle": "1s" }));
    let host = world.host();
    wait_for_log(&host, "its label is not");
    assert_eq!(appliance.state().shares[&1]["owner"], "theirs");
}

#[test]
fn no_volume_is_made_in_a_pool_that_has_come_since_the_last_health_check() {
    let (mut world, appliance) = on_appliance("lxd", json!({}));
    world.config["resync"] = json!("1h");
    world.configure(json!({}));
    let _host = world.host();
    world.claim("first").bound();
    appliance.state().pool = "second".into();
    world.claim("second").refused("another pool is there");
    assert_eq!(appliance.state().shares.len(), 1);
}

#[test]
fn a_damaged_mark_is_named_by_doctor_and_its_volume_is_left_alone() {
    let (world, appliance) = on_appliance("lxd", json!({}));
    // So that no other test's host meets this mark.
    appliance.state().pool = world.name.clone();
    let _host = world.host();
    let claim = world.claim("data");
    claim.bound();
    eventually("it is published", || mark(&world, &claim)["state"] == "published");
    let damaged = json!({ "metadata": { "annotations": { "wharfinger.dev/mark": r#"{"version":1}"# } } });
    API.patch(LEASES, &lease_name(&mark(&world, &claim)), &damaged).unwrap();
    assert_fails(world.on_node("doctor", ""), &format!("the mark of {} is damaged", claim.volume));
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "is damaged");
    assert_eq!(appliance.state().shares.len(), 1);
}

#[test]
fn a_long_clone_is_pending_and_the_next_host_waits_for_its_job() {
    let (mut world, appliance) = on_appliance("lxd", json!({}));
    copy_by_job(&mut world, "1h");
    let host = world.host();
    let source = world.claim("source");
    source.bound();
    let clone = world.clone_of(&source, "clone", json!({}));
    let wait_for_job = |number: usize| {
        eventually("the mark has the job", || mark(&world, &clone)["started"]["job"] == number);
    };
    wait_for_job(0);
    appliance.state().finish_jobs("failed");
    clone.refused("a disk has failed");

    wait_for_job(1);
    drop(host);
    world.free_lease();
    let _host = world.host();
    eventually("it says what it waits for", || {
        json!(clone.events("Provisioning")).to_string().contains("Waiting for the job")
    });
    assert_eq!(appliance.state().jobs.len(), 2);
    // Nobody saw that copy end well, so it is made again.
    appliance.state().finish_jobs("done");
    wait_for_job(2);
    appliance.state().finish_jobs("done");
    clone.bound();
    assert_eq!(appliance.state().share_named(&clone.volume).unwrap()["from"], 1);
    assert_eq!(appliance.state().shares.len(), 2);
}
