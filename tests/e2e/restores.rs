//! The cluster or a root goes back in time, and the other does not.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{Host, Revisions, eventually, in_own_process, run};

use crate::world::*;

/// Gives a Released PV to a new claim.
fn rebind(world: &World, old: &Claim, name: &str) -> Claim {
    let claim = json!({ "name": name, "uid": null, "resourceVersion": null });
    old.patch_pv(json!({ "spec": { "claimRef": claim } }));
    let new = world.claim_with(name, json!({ "spec": { "volumeName": old.volume } })).bound_to(&old.volume);
    eventually("the mark follows", || world.mark(old)["reboundTo"] == format!("{}/{name}", world.name));
    new
}

fn retain_and_remove(claim: &Claim) {
    claim.set_policy("Retain");
    claim.delete();
    API.delete(PVS, &claim.volume).unwrap();
    claim.wait_until_pv_is_gone();
}

/// Follows docs/recovery.md.
fn restore_etcd(revisions: Revisions, is_host_stopped: bool) {
    let (world, host) = World::running("local", json!({}));
    let [rescued, withdrawn, moved, retired, steady] =
        ["rescued", "withdrawn", "moved", "retired", "steady"].map(|name| world.claim_with_data(name));
    let [grown, deleted] = ["grown", "deleted"].map(|name| world.claim_with_data(name));
    retain_and_remove(&retired);
    world.round_trip();
    drop(host);
    rescued.release();
    withdrawn.release();
    let backup = PLANE.back_up().unwrap();

    [&rescued, &withdrawn, &moved].iter().for_each(|claim| claim.set_policy("Retain"));
    let host = world.host();
    eventually("the host has seen the order withdrawn", || !withdrawn.has_our_finalizer());
    rebind(&world, &rescued, "heir");
    moved.release();
    rebind(&world, &moved, "successor");
    grown.resize("2Gi");
    grown.wait_for_capacity("2Gi");
    deleted.reclaim();
    let remade = world.claim_with_data("deleted");
    let late = world.claim_with_data("late");
    world.wait_for_state(&late, "published");

    let host = Some(host).filter(|_| !is_host_stopped);
    PLANE.restore(&backup, revisions).unwrap();
    let _host = host.unwrap_or_else(|| world.host());
    let [late_again, heir] = ["late", "heir"].map(|name| world.claim(name));
    for claim in [&late_again, &heir] {
        claim.refused("run `wharfinger recover` there");
    }
    wait_for_pv_warning(&rescued.volume, "VolumeFailedDelete", "another claim than the volume's last");
    wait_for_pv_warning(&withdrawn.volume, "VolumeFailedDelete", "has since been set to Retain");
    wait_for_pv_warning(&moved.volume, "VolumeUnhealthy", "has gone to claim");
    wait_for_pv_warning(&deleted.volume, "VolumeUnhealthy", "storage and its mark are gone");
    assert!(!world.root.join(&deleted.volume).exists());
    grown.wait_for_capacity("1Gi");
    grown.resize("2Gi");
    grown.wait_for_capacity("2Gi");
    assert_fails(world.on_node("recover", "no\n"), "bound to a claim that had it earlier");
    // As a deployment that is applied again would.
    moved.release();
    wait_for_pv_warning(&moved.volume, "VolumeFailedDelete", "is not current");
    assert_eq!(world.claim("retired").bound()["metadata"]["deletionTimestamp"], Value::Null);

    // Any write gives the PV a later version.
    withdrawn.patch_pv(json!({ "metadata": { "labels": { "audited": "true" } } }));

    assert!(world.on_node("recover --yes", "").unwrap().contains("Recovered 3 volumes"));
    deleted.reclaim();
    let remade_again = world.claim("deleted");
    remade_again.refused("run `wharfinger recover` there");
    assert!(world.on_node("recover --yes", "").unwrap().contains("Recovered 1 volumes"));
    assert!(world.has_data(&remade_again.bound_to(&remade.volume)));
    assert!(world.on_node("recover", "").unwrap().contains("Recovered 0 volumes"));
    let successor = world.claim("successor").bound_to(&moved.volume);
    let [late, heir] = [late_again.bound_to(&late.volume), heir.bound_to(&rescued.volume)];
    for claim in [&late, &heir, &successor, &withdrawn, &retired, &steady, &grown] {
        assert!(world.has_data(claim), "{}", claim.name);
    }

    for claim in [&heir, &steady] {
        claim.set_policy("Delete");
        eventually("it has the finalizer", || claim.has_our_finalizer());
        claim.reclaim();
        assert!(!world.root.join(&claim.volume).exists());
    }
}

#[test]
fn etcd_is_restored_while_the_host_is_stopped() {
    in_own_process(|| restore_etcd(Revisions::Bumped, true));
}

#[test]
fn etcd_is_restored_under_a_running_host() {
    in_own_process(|| restore_etcd(Revisions::GoBack, false));
}

/// Follows docs/recovery.md.
#[test]
fn a_root_is_restored_to_before_volumes_were_made_deleted_and_rebound() {
    let (world, host) = World::running("local", json!({}));
    let [deleted, moved] = ["deleted", "moved"].map(|name| world.claim_with_data(name));
    [&deleted, &moved].iter().for_each(|claim| world.wait_for_state(claim, "published"));
    let backup = world.folder.join("backup");
    run(Command::new("cp").arg("-a").args([&world.root, &backup])).unwrap();
    deleted.reclaim();
    moved.set_policy("Retain");
    moved.release();
    let heir = rebind(&world, &moved, "heir");
    let late = world.claim_with_data("late");
    drop(host);
    fs::remove_dir_all(&world.root).unwrap();
    fs::rename(backup, &world.root).unwrap();

    let _host = world.host();
    wait_for_pv_warning(&late.volume, "VolumeUnhealthy", "storage and its mark are gone");
    assert!(!world.root.join(&late.volume).exists());
    late.reclaim();

    let orphans = items(world.on_node("orphans -o json", ""));
    assert_eq!(Vec::from_iter(orphans.iter().map(|orphan| text(&orphan["name"]))), [&*deleted.volume]);
    let again = world.claim("deleted");
    again.refused("run `wharfinger recover` there");
    world.on_node(&format!("recover --yes --use {}", deleted.volume), "").unwrap();
    assert!(world.has_data(&again.bound_to(&deleted.volume)));

    eventually("the mark follows again", || world.mark(&heir)["reboundTo"] == format!("{}/heir", world.name));
    heir.set_policy("Delete");
    eventually("it has the finalizer", || heir.has_our_finalizer());
    heir.reclaim();
    assert!(!world.root.join(&heir.volume).exists());
}

/// As a restore to before the claim does, with no host to see it.
fn forget(claim: &Claim) {
    claim.delete();
    remove_pv(claim);
}

fn remove_pv(claim: &Claim) {
    claim.patch_pv(json!({ "metadata": { "finalizers": null } }));
    API.delete(PVS, &claim.volume).unwrap();
    claim.wait_until_pv_is_gone();
}

#[test]
fn a_volume_that_was_used_before_its_mark_said_published_is_not_undone() {
    let world = World::new("local");
    world.class(json!({}));
    let claim = world.claim("db");
    let faults = format!("{}=create-the-PV#1:after", claim.volume);
    let host = Host::start_with_faults(&PLANE.host_kubeconfig(), &world.config_file(), &world.name, &[], Some(&faults))
        .unwrap();
    wait_for_log(&host, "struck ");
    drop(host);
    claim.bound();
    fs::write(world.root.join(&claim.volume).join("data"), "precious").unwrap();
    forget(&claim);

    let again = world.claim("db");
    let _host = world.host();
    again.refused("wharfinger recover");
    world.wait_for_state(&claim, "published");
    assert!(world.has_data(&claim));
}

#[test]
fn a_pv_that_a_host_saw_go_holds_no_claim_back() {
    let (world, host) = World::running("local", json!({}));
    let [forced, retained] = ["forced", "retained"].map(|name| world.claim_with_data(name));
    retained.set_policy("Retain");
    eventually("the finalizer is off", || !retained.has_our_finalizer());
    API.delete(PVS, &forced.volume).unwrap();
    forced.patch_pv(json!({ "metadata": { "finalizers": null } }));
    forced.delete();
    world.round_trip();
    drop(host);
    retained.delete();
    API.delete(PVS, &retained.volume).unwrap();
    retained.wait_until_pv_is_gone();

    let _host = world.host();
    for old in [forced, retained] {
        world.claim(&old.name).bound();
        assert!(world.has_data(&old));
    }
}

#[test]
fn a_retained_volume_holds_no_claim_back_once_its_root_has_moved() {
    let (mut world, host) = World::running("local", json!({}));
    retain_and_remove(&world.claim_with_data("db"));
    world.round_trip();
    drop(host);
    let moved = world.folder.join("moved");
    fs::rename(&world.root, &moved).unwrap();
    world.configure(json!({ "grants": { "dirs": { "root": moved } } }));

    let _host = world.host();
    world.claim("db").bound();
}

/// As a tool that restores single objects does.
fn put_back(backup: &Value) {
    API.create(PVS, &merged(backup.clone(), json!({ "metadata": { "uid": null, "resourceVersion": null } }))).unwrap();
}

#[test]
fn an_old_order_is_not_taken_after_a_rescue_or_a_recovery_that_no_claim_has_used_yet() {
    let (world, host) = World::running("local", json!({}));
    let claims = ["rescued", "recovered"].map(|name| world.claim_with_data(name));
    claims.iter().for_each(|claim| world.wait_for_state(claim, "published"));
    drop(host);
    claims.iter().for_each(Claim::release);
    let backups = claims.each_ref().map(Claim::pv);
    let [rescued, recovered] = &claims;
    rescued.set_policy("Retain");
    rescued.patch_pv(json!({ "spec": { "claimRef": null } }));
    recovered.set_policy("Retain");
    remove_pv(recovered);
    let host = world.host();
    eventually("the host has seen the rescue", || !rescued.has_our_finalizer());
    drop(host);
    world.on_node(&format!("recover --yes --use {}", recovered.volume), "").unwrap();
    claims.iter().for_each(remove_pv);
    backups.iter().for_each(put_back);

    let _host = world.host();
    for claim in &claims {
        wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "is not current");
        assert!(world.has_data(claim));
    }
}

#[test]
fn a_retained_volumes_pv_that_is_restored_alone_is_no_order() {
    let (world, _host) = World::running("local", json!({}));
    let claim = world.claim_with_data("db");
    let backup = claim.pv();
    claim.set_policy("Retain");
    claim.release();
    world.round_trip();
    API.delete(PVS, &claim.volume).unwrap();
    claim.wait_until_pv_is_gone();

    put_back(&backup);
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "is not current");
    assert!(world.has_data(&claim));

    // The way that the Warning names.
    API.delete(PVS, &claim.volume).unwrap();
    claim.wait_until_pv_is_gone();
    world.on_node(&format!("orphans purge {} --yes", claim.volume), "").unwrap();
    world.wait_until_clean();
}
