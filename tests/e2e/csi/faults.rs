use rustix::process::Signal;
use serde_json::{Value, json};
use wharfinger_csi::Code;
use wharfinger_tests::driver::{Driver, Fault};
use wharfinger_tests::{Host, eventually};

use super::rig::*;
use crate::world::*;

const CREATE: &str = "CreateVolume";

/// A host that inherits an intent waits out one time-out.
fn impatient(class: Value) -> (World, Driver) {
    let (mut world, driver) = forwarding(class);
    world.configure(json!({ "limits": { "timeout": "3s" } }));
    (world, driver)
}

fn leader_and_standby(world: &World) -> (Host, Host) {
    let first = world.host_on("first", json!({}));
    first.wait_until_it_reports("serving").unwrap();
    let second = world.host_on("second", json!({}));
    second.wait_until_it_reports("standing by").unwrap();
    (first, second)
}

#[test]
fn a_driver_that_is_absent_or_restarts_is_waited_for() {
    let (world, mut driver) = forwarding(json!({}));
    driver.stop();
    let _host = world.host();
    let first = world.claim("first");
    first.refused("start it, or correct `socket`");
    driver.start().unwrap();
    first.bound();

    driver.fail(CREATE, &[Fault::Hang]);
    let second = world.claim("second");
    wait_for_volume(&driver, &second);
    driver.stop();
    first.delete();
    wait_for_pv_warning(&first.volume, "VolumeFailedDelete", "cannot serve");
    driver.start().unwrap();

    second.bound();
    first.wait_until_pv_is_gone();
    wait_until_settled(&world, &driver, 1);
}

#[test]
fn a_create_with_an_unknown_outcome_gives_one_volume_and_no_rollback() {
    let (world, driver) = impatient(json!({}));
    let _host = world.host();
    let in_progress = [Code::Cancelled, Code::DeadlineExceeded, Code::Aborted, Code::Unavailable].map(Fault::FailAfter);
    driver.fail(CREATE, &[&[Fault::Hang], &in_progress[..], &[Fault::Refuse(Code::Internal)]].concat());
    let claim = world.claim("data");
    wait_for_volume(&driver, &claim);
    // The request must not change under the driver.
    API.delete(CLASSES, &world.name).unwrap();
    world.class(json!({ "parameters": { "tier": "other" } }));

    assert_eq!(handle(&claim), format!("id-{}-1", driver.state().name));

    wait_until_settled(&world, &driver, 1);
    assert_eq!(driver.count("DeleteVolume"), 0);
}

#[test]
fn a_lost_reply_to_the_pv_create_or_to_a_journal_write_gives_one_volume() {
    let (world, driver) = forwarding(json!({}));
    let proxy = world.proxy();
    let host = world.host_via(&proxy.kubeconfig);
    host.wait_until_it_reports("serving").unwrap();
    proxy.lose_reply("POST /api/v1/persistentvolumes", 1);
    proxy.lose_reply("PATCH /api/v1/namespaces/wharfinger/configmaps", 1);
    let claim = world.claim("data");
    claim.bound();
    wait_until_settled(&world, &driver, 1);
    assert_eq!((driver.count(CREATE), driver.count("DeleteVolume")), (1, 0));
    eventually("it reports success", || claim.events("ProvisioningSucceeded").len() == 1);
}

#[test]
fn nothing_is_sent_before_its_intent_is_stored() {
    let (world, driver) = forwarding(json!({}));
    let proxy = world.proxy();
    proxy.refuse("PATCH /api/v1/namespaces/wharfinger/configmaps", 500, usize::MAX);
    let _host = world.host_via(&proxy.kubeconfig);
    let claim = world.claim("data");
    claim.refused("cannot write the journal");
    assert_eq!(driver.count(CREATE), 0);
    proxy.stop_refusing();
    claim.bound();
}

#[test]
fn a_claim_that_is_deleted_during_an_unknown_outcome_is_replayed_and_deleted() {
    let (world, driver, _host) = running(json!({ "reclaimPolicy": "Retain" }));
    driver.fail(CREATE, &[Fault::FailAfter(Code::Unavailable)]);
    // This says nothing of what the first call did.
    driver.keep_failing(CREATE, Fault::Refuse(Code::Internal));
    let claim = world.claim("data");
    claim.refused("Internal");
    claim.delete();
    let tries = driver.count(CREATE);
    eventually("it is replayed", || driver.count(CREATE) > tries + 2);
    assert_eq!((intents(&world).len(), driver.state().volumes.len()), (1, 1));

    driver.fail("DeleteVolume", &[Fault::Refuse(Code::Internal), Fault::FailAfter(Code::Unavailable)]);
    driver.recover();

    wait_until_settled(&world, &driver, 0);
}

#[test]
fn a_final_failure_leaves_no_intent_and_is_tried_again() {
    let (world, driver, _host) = running(json!({}));
    driver.keep_failing(CREATE, Fault::Refuse(Code::InvalidArgument));
    let [gone, kept] = ["gone", "kept"].map(|name| world.claim(name));
    gone.refused("CreateVolume failed with InvalidArgument: refused by the test");
    gone.delete();
    driver.recover();
    kept.bound();
    eventually("only one volume is left", || driver.state().volumes.len() == 1 && intents(&world).is_empty());
}

#[test]
fn a_failed_expansion_is_infeasible_or_goes_on_as_its_code_says() {
    let (world, driver, _host) = running(json!({}));
    let claim = world.claim("data");
    claim.bound();
    for (code, size, stage) in [
        (Code::Unavailable, "4Gi", "ControllerResizeInProgress"),
        (Code::OutOfRange, "4Gi", "ControllerResizeInfeasible"),
    ] {
        driver.keep_failing("ControllerExpandVolume", Fault::Refuse(code));
        claim.resize(size);
        claim.wait_for_warning("VolumeResizeFailed", &format!("{code:?}"));
        assert_eq!(claim.get()["status"]["allocatedResourceStatuses"]["storage"], stage);
    }
    claim.resize("2Gi");
    driver.recover();
    eventually("the resize has ended", || claim.get()["status"]["allocatedResourceStatuses"].is_null());
    assert_eq!(claim.get()["status"]["capacity"], claim.pv()["spec"]["capacity"]);
}

#[test]
fn the_next_host_finishes_or_undoes_the_intents_of_one_that_was_killed() {
    let (world, driver) = impatient(json!({}));
    world.class(json!({ "metadata": { "name": format!("{}-retain", world.name) }, "reclaimPolicy": "Retain" }));
    let (first, _second) = leader_and_standby(&world);
    driver.keep_failing(CREATE, Fault::Hang);
    let retained =
        world.claim_with("retained", json!({ "spec": { "storageClassName": format!("{}-retain", world.name) } }));
    let [kept, gone] = ["kept", "gone"].map(|name| world.claim(name));
    [&retained, &kept, &gone].into_iter().for_each(|claim| wait_for_volume(&driver, claim));
    drop(first);
    [&retained, &gone].into_iter().for_each(Claim::delete);
    driver.recover();

    kept.bound();

    eventually("all is settled", || intents(&world).iter().map(|intent| &intent["state"]).eq([&json!("kept")]));
    let state = driver.state();
    assert_eq!(intents(&world)[0]["place"]["handle"], state.volumes[&retained.volume].1.volume_id);
    assert_eq!(state.volumes.len(), 2);
    assert_eq!(state.deletes.len(), 2, "once at once, and once when the old holder's calls have run out");
}

#[test]
fn a_frozen_leader_finds_the_journal_taken_and_does_nothing() {
    let (world, driver) = impatient(json!({}));
    let (first, mut second) = leader_and_standby(&world);
    driver.fail(CREATE, &[Fault::Hang]);
    let gone = world.claim("gone");
    wait_for_volume(&driver, &gone);
    first.daemon.signal(Signal::STOP).unwrap();
    gone.delete();
    wait_until_settled(&world, &driver, 0);

    first.daemon.signal(Signal::CONT).unwrap();
    first.wait_until_it_reports("standing by").unwrap();
    world.round_trip();
    assert!(text(&journals(&world)[0]["metadata"]["annotations"]["wharfinger.dev/epoch"]).starts_with("second_"));

    second.daemon.signal(Signal::TERM).unwrap();
    assert!(second.daemon.exit_status().unwrap().success());
    world.round_trip();
    wait_until_settled(&world, &driver, 0);
}

#[test]
fn one_namespace_cannot_fill_the_journal() {
    let (world, driver, _host) = running(json!({ "parameters": { "padding": "x".repeat(8000) } }));
    let other = World::new("local");
    driver.keep_failing(CREATE, Fault::Refuse(Code::Aborted));
    let claims: Vec<Claim> = (0..16).map(|index| world.claim(&format!("c{index}"))).collect();
    let is_turned_away =
        |claim: &Claim| json!(claim.events("ProvisioningFailed")).to_string().contains("share of the journal is full");
    eventually("one is turned away", || claims.iter().any(is_turned_away));
    let neighbour = other.claim_with("data", json!({ "spec": { "storageClassName": world.name } }));
    neighbour.refused("Aborted");
    driver.recover();
    claims.iter().chain([&neighbour]).for_each(|claim| drop(claim.bound()));
    wait_until_settled(&world, &driver, 17);
}

#[test]
fn an_intent_of_another_cluster_or_a_later_release_is_left_alone() {
    let (world, driver, host) = running(json!({}));
    world.round_trip();
    wait_until_settled(&world, &driver, 0);
    drop(host);
    let journal: Value = serde_json::from_str(include_str!("../../fixtures/journal-v1.json")).unwrap();
    let sample: Value =
        serde_json::from_str(&text(journal["data"].as_object().unwrap().values().next().unwrap())).unwrap();
    let foreign = merged(sample, json!({ "provisioner": world.provisioner(), "store": driver.state().name }));
    let later = world.claim("later");
    let data = json!({ text(&foreign["volume"]): foreign.to_string(), &later.volume: r#"{"version":2}"# });
    API.patch(JOURNALS, &text(&journals(&world)[0]["metadata"]["name"]), &json!({ "data": data })).unwrap();
    let host = world.host();
    later.refused("upgrade the host");
    wait_for_log(&host, "its mark names cluster");
    world.round_trip();
    eventually("only they are left", || journals(&world)[0]["data"] == data);
    assert_eq!(driver.count(CREATE), 2);
}

#[test]
fn a_secret_reaches_no_log_event_pv_metric_or_journal_whatever_fails() {
    let (world, driver) = forwarding(json!({
        "parameters": { "csi.storage.k8s.io/secret-name": "key", "csi.storage.k8s.io/secret-namespace": "${pvc.namespace}" },
    }));
    add_secret(&world, "key", "canary \"one\"\ncanary-two\n");
    let host =
        Host::start(&PLANE.host_kubeconfig(), &world.config_file(), &world.name, &["--log-level=trace"]).unwrap();
    driver.keep_failing(CREATE, Fault::Refuse(Code::Unavailable));
    let claim = world.claim("data");
    claim.refused("***");
    let mut seen = format!("{:?}", journals(&world));
    driver.recover();
    claim.bound();
    ["ControllerExpandVolume", "DeleteVolume"]
        .into_iter()
        .for_each(|method| driver.keep_failing(method, Fault::Refuse(Code::Internal)));
    claim.resize("2Gi");
    claim.wait_for_warning("VolumeResizeFailed", "***");
    seen += &format!("{}{}", claim.get(), claim.pv());
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "***");
    assert!(claim.has_our_finalizer());

    seen += &format!(
        "{}{}{:?}",
        host.daemon.log(),
        host.http("/metrics").unwrap(),
        API.list("/api/v1/events", "").unwrap()
    );
    assert!(!seen.contains("canary"));
}

#[test]
fn an_intent_whose_secret_is_gone_waits_with_a_warning_and_frees_its_source() {
    let parameters = json!({ "csi.storage.k8s.io/secret-name": "${pvc.name}", "csi.storage.k8s.io/secret-namespace": "${pvc.namespace}" });
    let (world, driver, _host) = running(json!({ "parameters": parameters }));
    ["source", "clone"].into_iter().for_each(|name| add_secret(&world, name, "value"));
    let source = world.claim("source");
    source.bound();
    driver.fail(CREATE, &[Fault::FailAfter(Code::Unavailable)]);
    driver.keep_failing(CREATE, Fault::Refuse(Code::InvalidArgument));
    let clone = world.claim_with("clone", copy_of("PersistentVolumeClaim", "source"));
    clone.refused("InvalidArgument");
    API.delete(&format!("/api/v1/namespaces/{}/secrets", world.name), "clone").unwrap();
    clone.delete();
    wait_for_warning(
        "wharfinger",
        "reason=VolumeFailedDelete",
        &format!("{}: the Secret {}/clone", clone.volume, world.name),
    );
    source.reclaim();
    assert_eq!(intents(&world).len(), 1);
    driver.recover();
    wait_until_settled(&world, &driver, 0);
}

#[test]
fn a_volume_that_a_host_of_another_scope_has_published_is_not_undone() {
    let (world, driver, _host) = running(json!({}));
    driver.fail(CREATE, &[Fault::FailAfter(Code::Unavailable)]);
    driver.keep_failing(CREATE, Fault::Refuse(Code::Aborted));
    let claim = world.claim("data");
    wait_for_volume(&driver, &claim);
    let csi = json!({ "driver": driver.state().name.clone() });
    let csi = merged(csi, json!({ "volumeHandle": driver.state().volumes[&claim.volume].1.volume_id }));
    let spec = json!({ "csi": csi, "claimRef": { "namespace": world.name, "name": "data", "uid": claim.uid } });
    add_pv(
        &world,
        &claim.volume,
        json!({ "metadata": { "annotations": { "wharfinger.dev/node": "other" } }, "spec": spec }),
    );
    claim.bound();
    driver.recover();
    wait_until_settled(&world, &driver, 1);
}

#[test]
fn an_undo_leaves_a_volume_that_a_pv_of_another_provisioner_names() {
    let (world, driver) = forwarding(json!({}));
    let proxy = world.proxy();
    proxy.refuse("POST /api/v1/persistentvolumes", 500, usize::MAX);
    let _host = world.host_via(&proxy.kubeconfig);
    let claim = world.claim("data");
    claim.refused("cannot create the PV");
    // The host learns of this PV only if it asks.
    proxy.lag("persistentvolumes?", std::time::Instant::now());
    let id = driver.state().volumes[&claim.volume].1.volume_id.clone();
    let metadata = json!({ "annotations": { "pv.kubernetes.io/provisioned-by": "other" } });
    let spec = json!({ "csi": { "driver": driver.state().name, "volumeHandle": id }, "storageClassName": "by-hand" });
    add_pv(&world, &world.name, json!({ "metadata": metadata, "spec": spec }));

    claim.delete();

    wait_until_settled(&world, &driver, 1);
    assert_eq!(driver.count("DeleteVolume"), 0);
}
