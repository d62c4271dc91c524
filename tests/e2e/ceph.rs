//! `cephfs` on a real Ceph.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::process::Signal;
use serde_json::{Value, json};
use wharfinger_tests::{Ceph, eventually};

use crate::clones::{fill, listing};
use crate::conformance::{assert_keeps_every_rule, assert_tries_all_but, plugin_test};
use crate::import::{follow_recipe, inherited};
use crate::sweep::{Local, effects, sweep};
use crate::upgrade::release::Release;
use crate::upgrade::root::capture_or_replay;
use crate::world::*;

const QUOTA: &str = "ceph.quota.max_bytes";

fn on_ceph(ceph: &mut Ceph, parameters: Value) -> World {
    let mut world = World::new("cephfs");
    grant_root(ceph, &mut world);
    world.class(json!({ "parameters": parameters }));
    world
}

/// The root is `/k8s` in the CephFS.
fn grant_root(ceph: &mut Ceph, world: &mut World) {
    world.root = ceph.mount("/").unwrap().join("k8s");
    fs::create_dir(&world.root).unwrap();
    let csi = json!({
        "driver": "cephfs.csi.ceph.com",
        "volumeHandle": "{volume}",
        "volumeAttributes": { "clusterID": "test", "fsName": "cephfs", "staticVolume": "true", "rootPath": "/k8s/{path}" },
        "nodeStageSecretRef": { "namespace": "ceph-csi", "name": "user" },
    });
    world
        .configure(json!({ "grants": { "dirs": { "root": world.root, "quota": "ceph" }, "publish": { "csi": csi } } }));
}

fn small(world: &World, name: &str) -> Claim {
    let resources = json!({ "requests": { "storage": "8Mi" } });
    world.claim_with(name, json!({ "spec": { "accessModes": ["ReadWriteMany"], "resources": resources } }))
}

fn quota(directory: &Path) -> u64 {
    let mut value = [0; 32];
    let length = getxattr(directory, QUOTA, &mut value).unwrap();
    str::from_utf8(&value[..length]).unwrap().parse().unwrap()
}

fn write(file: &Path, mebibytes: usize) -> io::Result<()> {
    let mut file = File::create(file)?;
    (0..mebibytes).try_for_each(|_| file.write_all(&[7; 1 << 20]).and_then(|()| file.sync_all()))
}

#[test]
fn a_directory_that_is_restored_without_its_quota_gets_it_back() {
    let mut ceph = Ceph::start().unwrap();
    let world = on_ceph(&mut ceph, json!({}));
    let _host = world.host();
    let claim = small(&world, "data");
    world.wait_for_state(&claim, "published");
    let directory = world.root.join(&claim.volume);
    crate::roots::sh(&world.root, &format!("cp -a {0} copy; mv -T copy {0}", claim.volume));
    eventually("it has a quota", || getxattr(&directory, QUOTA, &mut [0; 32]).is_ok() && quota(&directory) == 8 << 20);
}

#[test]
fn a_quota_stops_a_writer_until_the_claim_grows_whatever_the_drivers_resizer_writes() {
    let mut ceph = Ceph::start().unwrap();
    let world = on_ceph(
        &mut ceph,
        json!({ "pathPattern": "${pvc.namespace}/${pvc.name}", "uid": "1000", "gid": "2000", "mode": "2770" }),
    );
    let mut host = world.host();
    let claim = small(&world, "data");
    let pv = claim.bound();
    let source = &pv["spec"]["csi"];
    assert_eq!(
        (&source["volumeHandle"], &source["volumeAttributes"]["staticVolume"]),
        (&json!(claim.volume), &json!("true"))
    );
    assert_eq!(pv["metadata"]["annotations"]["wharfinger.dev/size-enforced"], "true");
    let pod = ceph.mount(&text(&source["volumeAttributes"]["rootPath"])).unwrap();
    let top = fs::metadata(&pod).unwrap();
    assert_eq!((top.uid(), top.gid(), top.mode() & 0o7777), (1000, 2000, 0o2770));
    assert_eq!(write(&pod.join("file"), 24).unwrap_err().kind(), io::ErrorKind::QuotaExceeded);

    // Another host, with a mount of its own, takes over.
    let next = world.host_on("next", json!({ "grants": { "dirs": { "root": ceph.mount("/k8s").unwrap() } } }));
    next.wait_until_it_reports("standing by").unwrap();
    host.daemon.signal(Signal::TERM).unwrap();
    host.daemon.exit_status().unwrap();
    claim.resize("64Mi");
    claim.wait_for_capacity("64Mi");
    eventually("the pod can write", || write(&pod.join("file"), 24).is_ok());

    // ceph-csi cannot read the handle, and its resizer says so late.
    let set_status = |status: Value| API.patch(&world.claims(), "data/status", &json!({ "status": status })).unwrap();
    let failure = json!([{ "type": "ControllerResizeError", "status": "True", "message": "invalid volume id" }]);
    for stage in [json!("ControllerResizeInfeasible"), Value::Null] {
        set_status(json!({ "conditions": failure, "allocatedResourceStatuses": { "storage": stage } }));
        eventually("the status is mended", || {
            let status = &claim.get()["status"];
            status["conditions"].is_null() && status["allocatedResourceStatuses"].is_null()
        });
    }
    // Or it takes the expansion for done, while no host runs.
    drop(next);
    claim.resize("128Mi");
    claim.patch_pv(json!({ "spec": { "capacity": { "storage": "128Mi" } } }));
    set_status(json!({ "capacity": { "storage": "128Mi" } }));
    let host = world.host();
    eventually("the quota follows", || quota(&world.root.join(&world.name).join("data")) == 128 << 20);

    eventually("its use is shown", || {
        sample(&host.http("/metrics").unwrap(), "volume_used_bytes", &[&claim.volume]) > Some(1e6)
    });

    fs::create_dir_all(pod.join("d/".repeat(40))).unwrap();
    claim.reclaim();
    world.wait_until_clean();
}

#[test]
fn what_ceph_refuses_gives_no_pv_or_keeps_the_data() {
    let mut ceph = Ceph::start().unwrap();
    let world = on_ceph(&mut ceph, json!({ "pathPattern": "${pvc.name}/volume", "claimParameters": "onDelete" }));
    let _host = world.host();
    let set_quota =
        |directory: &Path, bytes: &str| setxattr(directory, QUOTA, bytes.as_bytes(), XattrFlags::empty()).unwrap();

    let archived = world.claim_setting("archived", "onDelete", "archive");
    archived.bound();
    let (file, archive) = (world.root.join("archived/volume/data"), world.root.join(".wharfinger"));
    write(&file, 8).unwrap();
    set_quota(&archive, "4194304");
    archived.delete();
    wait_for_pv_warning(&archived.volume, "VolumeFailedDelete", "if a quota or a mount lies");
    assert_eq!(fs::metadata(&file).unwrap().len(), 8 << 20);
    set_quota(&archive, "0");
    archived.wait_until_pv_is_gone();
    assert_eq!(fs::metadata(archive.join("archive").join(&archived.volume).join("data/data")).unwrap().len(), 8 << 20);

    let pinned = small(&world, "pinned");
    pinned.bound();
    fs::create_dir(world.root.join("pinned/volume/.snap/nightly")).unwrap();
    pinned.delete();
    wait_for_pv_warning(&pinned.volume, "VolumeFailedDelete", "remove any snapshots");
    fs::remove_dir(archive.join("volumes").join(&pinned.volume).join("trash/data/.snap/nightly")).unwrap();
    pinned.wait_until_pv_is_gone();
    world.wait_until_clean();
}

#[test]
fn the_plugin_keeps_every_rule() {
    let mut ceph = Ceph::start().unwrap();
    let world = on_ceph(&mut ceph, json!({}));
    let report = plugin_test("cephfs", &["--config", world.config_file().to_str().unwrap()]).unwrap();
    assert_keeps_every_rule(&report);
    assert_tries_all_but(&report, &[]);
    assert!(is_clean(&world.root));
}

#[test]
fn cephfs_loses_and_leaks_nothing_at_any_point() {
    let mut ceph = Ceph::start().unwrap();
    sweep(&mut Local::new(on_ceph(&mut ceph, json!({})), None), &effects::CEPHFS);
}

#[test]
fn a_released_cephfs_root_is_restored_grown_and_reclaimed_after_an_upgrade() {
    for release in Release::all() {
        let mut ceph = Ceph::start().unwrap();
        let mut world = release.world("cephfs");
        grant_root(&mut ceph, &mut world);
        capture_or_replay(&release, "cephfs", world);
    }
}

#[test]
fn a_user_that_may_not_set_quotas_gives_no_pv() {
    let mut ceph = Ceph::start().unwrap();
    let mut world = on_ceph(&mut ceph, json!({}));
    world.root = ceph.mount_as("plain", "/k8s").unwrap();
    world.configure(json!({ "grants": { "dirs": { "root": world.root } } }));
    let _host = world.host();
    let claim = small(&world, "data");
    claim.refused("allow rwp");
    claim.delete();
    world.wait_until_clean();
}

#[test]
fn the_recipe_for_rook_cephfs_provisioner_gives_a_quota_and_the_volume_can_be_cloned() {
    let mut ceph = Ceph::start().unwrap();
    let mut world = on_ceph(&mut ceph, json!({}));
    world.root.pop();
    let publish = json!({ "csi": { "volumeAttributes": { "rootPath": "/{path}" } } });
    world.configure(json!({ "grants": { "dirs": { "root": world.root }, "publish": publish } }));
    let _host = world.host();
    let source = |volume: &str| {
        let options = json!({ "clusterNamespace": "rook-ceph", "fsName": "cephfs", "path": format!("/{volume}") });
        json!({ "metadata": { "annotations": null, "finalizers": null }, "spec": { "flexVolume": { "driver": "ceph.rook.io/rook", "options": options } } })
    };
    let claim = inherited(&world, "db", "nect.com/rook-cephfs", &["nect.com/rook-cephfs-provisioner"], source);
    let path = world.root.join(&claim.volume);
    fill(&path, &world.folder);
    let before = listing(&path);
    follow_recipe(&world, "rook-cephfs-provisioner", "/mnt/cephfs", &claim).unwrap();
    assert!(!claim.get()["metadata"]["finalizers"].to_string().contains("nect.com"));

    let clone = world.clone_of(&claim, "clone", json!({ "resources": { "requests": { "storage": "2Gi" } } }));
    for (claim, bytes) in [(&claim, 1 << 30), (&clone, 2 << 30)] {
        let pod = ceph.mount(&text(&claim.bound()["spec"]["csi"]["volumeAttributes"]["rootPath"])).unwrap();
        assert_eq!((listing(&pod), quota(&world.root.join(&claim.volume))), (before.clone(), bytes));
    }
}
