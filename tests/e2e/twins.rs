//! Nothing is destroyed while another PV leads to it.

use std::fs;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};
use wharfinger_tests::{Host, eventually, run};

use crate::world::*;

/// As a backup tool restores a PV under another name.
pub fn add_twin(pv: &Value, name: &str) {
    let metadata = json!({ "name": name, "uid": null, "resourceVersion": null, "managedFields": null });
    let spec = json!({ "claimRef": null, "storageClassName": "restored", "persistentVolumeReclaimPolicy": "Retain" });
    API.create(PVS, &merged(pv.clone(), json!({ "metadata": metadata, "spec": spec, "status": null }))).unwrap();
}

fn remove_pv(name: &str) {
    API.delete(PVS, name).unwrap();
    eventually("the PV is gone", || API.get(PVS, name).unwrap().is_null());
}

#[test]
fn a_volume_stays_while_a_restored_copy_of_its_pv_is_there() {
    let (world, _host) = World::running("local", json!({}));
    let (claim, twin) = (world.claim_with_data("data"), format!("{}-twin", world.name));
    add_twin(&claim.pv(), &twin);
    let spec = json!({ "spec": { "storageClassName": "restored", "volumeName": twin } });
    let restored = world.claim_with("restored", spec).bound_to(&twin);

    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", &format!("the PV {twin} "));
    assert!(world.has_data(&claim));
    assert_eq!(claim.pv()["metadata"]["deletionTimestamp"], Value::Null);

    restored.delete();
    remove_pv(&twin);
    claim.wait_until_pv_is_gone();
    world.wait_until_clean();
}

#[test]
fn a_hand_written_pv_keeps_a_volume_from_the_archive_and_costs_no_list() {
    let world = World::shared();
    world.class(json!({ "parameters": { "pathPattern": "${pvc.namespace}/${pvc.name}", "onDelete": "archive" } }));
    let proxy = world.proxy();
    let _host = world.host_via(&proxy.kubeconfig);
    let [inside, by_nfs, free] = ["inside", "by-nfs", "free"].map(|name| world.claim(name));
    [&inside, &by_nfs, &free].iter().for_each(|claim| drop(claim.bound()));
    let folder = world.root.join(&world.name);
    let sources = [
        json!({ "hostPath": { "path": folder.join("inside/logs") } }),
        json!({ "nfs": { "server": "192.0.2.1", "path": format!("/export/{}/by-nfs/", world.name) } }),
        json!({ "hostPath": { "path": world.root } }),
    ];
    for (number, source) in sources.into_iter().enumerate() {
        add_pv(
            &world,
            &format!("{}-{number}", world.name),
            json!({ "spec": merged(source, json!({ "storageClassName": "" })) }),
        );
    }
    // A shared store is confirmed once, by a list of the PVs with its label.
    let is_whole_list = |line: &&String| !line.contains("watch=") && !line.contains("labelSelector=wharfinger");
    let lists = || proxy.requests(&format!("GET {PVS}?")).iter().filter(is_whole_list).count();
    let before = lists();
    assert_ne!(before, 0);

    for (number, claim) in [&inside, &by_nfs].into_iter().enumerate() {
        claim.delete();
        wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", &format!("the PV {}-{number} ", world.name));
    }
    free.reclaim();
    assert_eq!(names(&folder), ["by-nfs", "inside"]);
    assert_eq!(lists(), before);
}

#[test]
fn a_twin_that_the_watch_has_not_brought_yet_is_waited_for() {
    let world = World::new("local");
    world.class(json!({}));
    let proxy = world.proxy();
    let _host = world.host_via(&proxy.kubeconfig);
    let (claim, twin) = (world.claim_with_data("data"), format!("{}-twin", world.name));
    let delete = format!("DELETE {PVS}/{}", claim.volume);
    proxy.refuse(&delete, 500, usize::MAX);
    claim.delete();
    eventually("the host tries to delete the PV", || !proxy.requests(&delete).is_empty());
    proxy.lag("persistentvolumes", Instant::now());
    add_twin(&claim.pv(), &twin);

    proxy.stop_refusing();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "lead");
    assert!(world.has_data(&claim));
}

#[test]
fn storage_that_a_bound_pv_leads_to_is_no_orphan_after_its_root_is_restored() {
    let (world, host) = World::running("local", json!({ "pathPattern": "${pvc.namespace}/${pvc.name}" }));
    let first = world.claim("db");
    first.bound();
    world.wait_for_state(&first, "published");
    let backup = world.folder.join("backup");
    run(Command::new("cp").arg("-a").args([&world.root, &backup])).unwrap();
    first.reclaim();
    world.wait_until_clean();
    world.claim("db").bound();
    drop(host);
    fs::remove_dir_all(&world.root).unwrap();
    fs::rename(backup, &world.root).unwrap();

    assert_eq!(items(world.on_node("orphans -o json", "")), [Value::Null; 0]);
    assert_fails(world.on_node(&format!("orphans purge {} --yes", first.volume), ""), "is no orphan");
    assert_eq!(names(&world.root.join(&world.name)), ["db"]);
}

#[test]
fn a_pv_that_another_node_made_from_the_same_mark_is_no_lost_race() {
    let world = World::new("local");
    world.class(json!({}));
    let claim = world.claim_setting("data", "node", &world.name);
    let strike = |node: &str, when: &str| {
        let faults = format!("{}=create-the-PV#1:{when}", claim.volume);
        let host =
            Host::start_with_faults(&PLANE.host_kubeconfig(), &world.config_file(), node, &[], Some(&faults)).unwrap();
        wait_for_log(&host, "struck ");
    };
    strike(&world.name, "before");
    strike(&format!("{}-other", world.name), "after");
    claim.bound();
    fs::write(world.root.join(&claim.volume).join("data"), "precious").unwrap();

    let _host = world.host();
    eventually("the offer is settled", || world.mark(&claim)["state"] != "offered");
    assert_eq!(world.mark(&claim)["state"], "published");
    assert!(world.has_data(&claim));
}

#[test]
fn a_pv_under_retain_can_go_though_its_mark_cannot_be_read() {
    let (world, host) = World::running("local", json!({}));
    let claim = world.claim_with_data("data");
    world.wait_for_state(&claim, "published");
    drop(host);
    fs::write(world.root.join(format!(".wharfinger/volumes/{}/mark.json", claim.volume)), "{").unwrap();
    claim.set_policy("Retain");
    claim.delete();
    API.delete(PVS, &claim.volume).unwrap();

    let _host = world.host();
    claim.wait_until_pv_is_gone();
    assert!(world.has_data(&claim));
}
