//! The `truenas` backend with its shipped templates, against the test server.

use std::fs;
use std::process::Command;

use serde_json::json;
use wharfinger_storage::model::text::sha256;
use wharfinger_tests::truenas::Fault;
use wharfinger_tests::{built, eventually, run, write_atomically};

use super::rig::*;
use crate::conformance::{assert_keeps_those_of_snapshots_too, plugin_test};
use crate::snapshots::rig::{Snapshots, make_driver, sized};
use crate::world::*;

#[test]
fn a_dataset_is_shared_grown_cloned_and_destroyed_in_one_session() {
    let (world, nas) = on_truenas(json!({ "parameters": { "compression": "zstd", "mode": "0770" } }));
    let host = tracing_host(&world);
    let claim = world.claim_with("data", json!({ "spec": sized("100Mi") }));
    let pv = claim.bound();
    assert_eq!(pv["spec"]["nfs"]["path"], format!("/mnt/{}", dataset(&claim)));
    assert_eq!(pv["spec"]["nodeAffinity"], json!(null));
    let made = nas.state().datasets[&dataset(&claim)].clone();
    assert_eq!((made.refquota, &*made.compression, made.mode.as_deref()), (Some(1 << 30), "ZSTD", Some("770")));
    assert_eq!(nas.state().shares[&1]["networks"], json!(["192.0.2.0/24"]));
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    assert_eq!(nas.state().datasets[&dataset(&claim)].refquota, Some(2 << 30));

    nas.state().datasets.get_mut(&dataset(&claim)).unwrap().data = "precious".into();
    // The first try leaves a snapshot of the source, which its clean-up must remove.
    nas.state().faults.push(("pool.snapshot.clone".into(), Fault::Error));
    let clone = world.clone_of(&claim, "clone", sized("3Gi"));
    clone.bound();
    let copy = nas.state().datasets[&dataset(&clone)].clone();
    assert_eq!((&*copy.data, copy.refquota), ("precious", Some(3 << 30)));

    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "It stays while it has a snapshot, a clone");
    clone.reclaim();
    claim.wait_until_pv_is_gone();
    wait_until_unmarked(&world);
    assert_eq!(left_on(&nas), [""; 0]);
    assert_eq!(nas.state().logins, 1);
    assert_shows_none_of(&["testOnly"], &world, &host);
}

#[test]
fn a_zvol_has_a_target_and_no_reused_id_takes_anothers_along() {
    let (mut world, nas) = on_truenas(json!({}));
    let chap = ["username", "password", "username_in", "password_in"]
        .map(|key| (format!("node.session.auth.{key}"), json!("x")));
    let secret = format!("{}-chap", world.name);
    API.create(SECRETS, &json!({ "metadata": { "name": secret }, "stringData": serde_json::Map::from_iter(chap) }))
        .unwrap();
    world.configure(json!({ "grants": { "publish": { "iscsi": { "chapSecret": secret } } } }));
    let _host = world.host();
    let claim = world.claim_with("data", json!({ "spec": { "volumeMode": "Block" } }));
    let source = claim.bound()["spec"]["iscsi"].clone();
    assert_eq!(source["iqn"], format!("iqn.2005-10.org.freenas.ctl:{}", claim.volume));
    assert_eq!((&source["targetPortal"], &source["secretRef"]["name"]), (&json!("192.0.2.5:3260"), &json!(secret)));
    claim.resize("2Gi");
    eventually("the PV has grown", || claim.pv()["spec"]["capacity"]["storage"] == "2Gi");
    assert_eq!(nas.state().datasets[&dataset(&claim)].volsize, Some(2 << 30));

    nas.state().call("iscsi.target.delete", json!([1])).unwrap();
    let theirs = nas.state().call("iscsi.target.create", json!([{ "name": "theirs" }])).unwrap();
    assert_eq!(theirs["id"], 1);
    claim.reclaim();
    wait_until_unmarked(&world);
    assert_eq!(left_on(&nas), [theirs.to_string()]);
    assert!(!API.get(SECRETS, &secret).unwrap().is_null());
}

#[test]
fn a_target_that_was_there_before_is_not_adopted() {
    let (world, nas) = on_truenas(json!({}));
    let claim = world.claim_with("data", json!({ "spec": { "volumeMode": "Block" } }));
    let theirs = nas.state().call("iscsi.target.create", json!([{ "name": claim.volume }])).unwrap();
    let _host = world.host();
    claim.refused("exists, and is not ours");
    assert_eq!(left_on(&nas), [theirs.to_string()]);
}

#[test]
fn a_disk_whose_size_the_probe_does_not_tell_is_neither_published_nor_resized() {
    let (world, nas) = on_truenas(json!({}));
    let host = world.host();
    let block = json!({ "spec": { "volumeMode": "Block" } });
    let old = world.claim_with("old", block.clone());
    old.bound();
    drop(host);
    world.free_lease();
    nas.state().datasets.get_mut(&dataset(&old)).unwrap().volsize = Some(8 << 30);
    let file = world.folder.join("plugins/truenas.yaml");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("/volsize/parsed", "/volumeSize")).unwrap();
    let _host = world.host();
    world.claim_with("new", block).refused("correct the probe's `size`");
    old.resize("2Gi");
    old.wait_for_warning("VolumeResizeFailed", "correct the probe's `size`");
    assert_eq!(nas.state().datasets[&dataset(&old)].volsize, Some(8 << 30));
}

#[test]
fn a_snapshot_is_restored_and_keeps_its_deleted_volume_unserved() {
    let (mut world, nas) = on_truenas(json!({}));
    make_driver(&mut world);
    let snapshots = Snapshots::with_class(&world, &world.provisioner());
    let _host = world.host();
    let source = world.claim("source");
    assert_eq!(source.bound()["spec"]["csi"]["volumeAttributes"]["export"], "nfs");
    nas.state().datasets.get_mut(&dataset(&source)).unwrap().data = "before".into();
    let snapshot = snapshots.take(&source, "first");
    snapshot.ready();
    nas.state().datasets.get_mut(&dataset(&source)).unwrap().data = "after".into();
    source.reclaim();
    assert!(nas.state().shares.is_empty());
    assert!(nas.state().datasets.contains_key(&dataset(&source)));

    let restored = snapshot.restore(&world, "restored", sized("2Gi"));
    restored.bound();
    let copy = nas.state().datasets[&dataset(&restored)].clone();
    assert_eq!((&*copy.data, copy.refquota), ("before", Some(2 << 30)));
    restored.reclaim();
    snapshot.delete();
    wait_until_unmarked(&world);
    assert_eq!(left_on(&nas), [""; 0]);
}

#[test]
fn a_zvol_of_a_driver_is_attached_with_its_targets_address_and_released() {
    const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
    let (mut world, _nas) = on_truenas(json!({}));
    make_driver(&mut world);
    let _host = world.host();
    let claim = world.claim_with("data", json!({ "spec": { "volumeMode": "Block" } }));
    claim.bound();
    let spec = json!({ "attacher": world.provisioner(), "nodeName": world.name, "source": { "persistentVolumeName": claim.volume } });
    API.create(ATTACHMENTS, &json!({ "metadata": { "name": world.name }, "spec": spec })).unwrap();
    let attachment = || API.get(ATTACHMENTS, &world.name).unwrap();
    eventually("it is attached", || attachment()["status"]["attached"] == true);
    // Nothing could fence its node, so a detach need not wait for the host.
    assert_eq!(attachment()["metadata"]["finalizers"], json!(null));
    let told = attachment()["status"]["attachmentMetadata"].take();
    assert_eq!((&told["portal"], text(&told["iqn"]).ends_with(&claim.volume)), (&json!("192.0.2.5:3260"), true));
    API.delete(ATTACHMENTS, &world.name).unwrap();
    eventually("it is released", || attachment().is_null());
    claim.reclaim();
}

#[test]
fn kept_and_retained_volumes_are_orphans_until_they_are_purged() {
    let (mut world, nas) = on_truenas(json!({}));
    world.configure(json!({ "keepData": true }));
    let _host = world.host();
    let [kept, retained] = ["kept", "retained"].map(|name| world.claim(name));
    kept.bound();
    kept.reclaim();
    retained.bound();
    retained.set_policy("Retain");
    retained.release();
    API.delete(PVS, &retained.volume).unwrap();
    retained.wait_until_pv_is_gone();
    eventually("its mark is kept", || mark(&world, &kept)["state"] == "kept");
    assert_eq!(nas.state().shares.len(), 1);
    assert!(nas.state().datasets.contains_key(&dataset(&kept)));

    let orphans = items(world.on_node("orphans -o json", ""));
    for (claim, reason) in [(&kept, "kept"), (&retained, "retained")] {
        assert!(orphans.iter().any(|row| row["place"] == claim.volume && row["reason"] == reason), "{orphans:?}");
        world.on_node(&format!("orphans purge {} --yes", claim.volume), "").unwrap();
    }
    wait_until_unmarked(&world);
    assert_eq!(left_on(&nas), [""; 0]);
}

#[test]
fn its_room_and_health_are_shown_and_heeded() {
    let (world, nas) = on_truenas(json!({}));
    let host = world.host();
    world.claim_with("huge", json!({ "spec": sized("2Ti") })).refused("the volume needs 2Ti, and the store has");
    assert_eq!(left_on(&nas), [""; 0]);
    let size = sample(&host.http("/metrics").unwrap(), "pool_size_bytes", &[&world.name]);
    assert!(size.is_some_and(|bytes| bytes > (60u64 << 30) as f64), "{size:?}");
    let row = || {
        let mut status = Command::new(built("wharfinger"));
        let all = items(
            run(status.args(["status", "-o", "json"]).env("KUBECONFIG", PLANE.admin_kubeconfig()))
                .map_err(|error| error.to_string()),
        );
        all.into_iter().find(|row| row["backend"] == world.name).unwrap_or_default()
    };
    eventually("status has its room", || row()["roomBytes"].as_u64() > Some(60 << 30));

    nas.state().pool_status = "FAULTED".into();
    eventually("status has its health", || row().to_string().contains("the pool is FAULTED"));
    assert_eq!(sample(&host.http("/metrics").unwrap(), "backend_ready", &[&world.name]), Some(0.0));
    assert_fails(world.on_node("doctor", ""), "the pool is FAULTED");
    let claim = world.claim("data");
    claim.refused("the pool is FAULTED");
    nas.state().pool_status = "DEGRADED".into();
    claim.bound();
    claim.resize("2Ti");
    claim.wait_for_warning("VolumeResizeFailed", "in all");
}

#[test]
fn a_changed_secret_and_a_changed_file_of_templates_are_picked_up() {
    let (mut world, nas) = on_truenas(json!({}));
    let file = world.folder.join("plugins/truenas.yaml");
    let shipped = fs::read_to_string(&file).unwrap();
    fs::remove_file(&file).unwrap();
    let host = tracing_host(&world);
    let first = world.claim("first");
    first.refused("cannot read");
    write_atomically(&file, &shipped).unwrap();
    first.bound();

    nas.state().api_key = "2-canary".into();
    host.wait_until_it_reports("refuses the credential in Secret").unwrap();
    API.patch(SECRETS, &world.name, &json!({ "stringData": { "token": "2-canary\n", "unused": "k8s" } })).unwrap();
    world.claim("second").bound();

    let pin = |world: &mut World, text: &str| change_api(world, json!({ "templates": { "sha256": sha256(text) } }));
    let squashing = shipped.replace("maproot_user: root", "maproot_user: nobody");
    pin(&mut world, &squashing);
    host.wait_until_it_reports("read it, and then pin that").unwrap();
    let third = world.claim("third");
    third.refused("read it, and then pin that");
    write_atomically(&file, &squashing).unwrap();
    third.bound();

    write_atomically(&file, "version: 1").unwrap();
    wait_for_log(&host, &sha256("version: 1"));
    world.claim("fourth").bound();
    assert_eq!([3, 4].map(|id| nas.state().shares[&id]["maproot_user"].clone()), ["nobody"; 2]);
    assert_shows_none_of(&["canary", "testOnly"], &world, &host);
}

#[test]
fn it_keeps_every_rule() {
    let (mut world, nas) = on_truenas(json!({}));
    let config = world.config_file().display().to_string();
    assert_fails(plugin_test("truenas", &["--config", &config]), "give it the credential as a `file` or a `folder`");
    let folder = world.folder.join("credential");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("username"), "wharfinger").unwrap();
    fs::write(folder.join("token"), &nas.state().api_key).unwrap();
    change_api(&mut world, json!({ "credential": { "secret": null, "folder": folder } }));
    assert_keeps_those_of_snapshots_too(&plugin_test("truenas", &["--config", &config]).unwrap());
    assert_eq!(left_on(&nas), [""; 0]);
    assert!(!world.folder.join("config.test-marks").exists());
}
