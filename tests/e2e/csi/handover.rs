//! PVs that the sidecars made, and PVs that we leave to them.

use serde_json::{Value, json};
use wharfinger_csi::{CapacityRange, CreateVolume};
use wharfinger_tests::driver::{Driver, call};
use wharfinger_tests::eventually;

use super::retained::orphans;
use super::rig::*;
use crate::world::*;

/// A bound claim as an old external-provisioner left it: no finalizer, and no word of a Secret.
fn inherit(world: &World, driver: &Driver, name: &str, extra: Value) -> Claim {
    let mut claim = world.claim_with(name, json!({ "spec": { "volumeName": format!("{}-{name}", world.name) } }));
    claim.volume = format!("{}-{name}", world.name);
    let capacity_range = Some(CapacityRange { required_bytes: 1 << 30, limit_bytes: 0 });
    let made = call(&driver.socket, CreateVolume { name: claim.volume.clone(), capacity_range, ..Default::default() });
    let pv = json!({
        "metadata": { "annotations": { "pv.kubernetes.io/provisioned-by": world.provisioner() } },
        "spec": {
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": { "namespace": world.name, "name": name, "uid": claim.uid },
            "csi": { "driver": driver.state().name, "volumeHandle": made.unwrap().volume.unwrap().volume_id },
        },
    });
    add_pv(world, &claim.volume, merged(pv, extra));
    claim.bound();
    claim
}

#[test]
fn a_pv_of_the_sidecars_is_grown_and_deleted_with_its_classs_secret() {
    let parameters = json!({
        "csi.storage.k8s.io/provisioner-secret-name": "${pvc.name}",
        "csi.storage.k8s.io/provisioner-secret-namespace": "${pvc.namespace}",
    });
    let (world, driver) = forwarding(json!({ "parameters": parameters }));
    add_secret(&world, "old", "from the class");
    let [old, lost] = ["old", "lost"].map(|name| inherit(&world, &driver, name, json!({})));
    let _host = world.host();

    old.resize("2Gi");
    old.wait_for_capacity("2Gi");
    assert!(old.has_our_finalizer());
    old.reclaim();
    lost.reclaim();

    let secrets: Vec<_> = driver.state().deletes.iter().map(|delete| delete.secrets.get("key").cloned()).collect();
    assert_eq!(secrets, [Some("from the class".into()), None]);
    wait_until_settled(&world, &driver, 0);
}

#[test]
fn a_static_pv_is_grown_but_never_deleted() {
    let (world, driver) = forwarding(json!({}));
    driver.state().name = world.provisioner();
    let claim = inherit(&world, &driver, "static", json!({ "metadata": { "annotations": null } }));
    let _host = world.host();
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    assert!(!claim.has_our_finalizer());
    claim.delete();
    eventually("it is let go", || claim.pv()["status"]["phase"] != "Bound");
    world.round_trip();
    assert!(driver.state().volumes.contains_key(&claim.volume));
}

#[test]
fn a_static_pv_with_the_sidecars_finalizer_goes_as_its_policy_says() {
    let (world, driver) = forwarding(json!({}));
    driver.state().name = world.provisioner();
    let [deleted, retained] = ["Delete", "Retain"].map(|policy| {
        let metadata = json!({ "annotations": null, "finalizers": [FINALIZER] });
        let pv = json!({ "metadata": metadata, "spec": { "persistentVolumeReclaimPolicy": policy } });
        inherit(&world, &driver, &policy.to_lowercase(), pv)
    });
    let _host = world.host();

    deleted.reclaim();
    retained.delete();
    API.delete(PVS, &retained.volume).unwrap();
    retained.wait_until_pv_is_gone();

    assert_eq!(Vec::from_iter(driver.state().volumes.keys()), [&retained.volume]);
    assert_eq!(orphans(&world)[0]["name"], retained.volume);
}

#[test]
fn a_static_pvs_volume_is_an_orphan_though_its_name_is_used_again_or_it_never_had_a_claim() {
    let (world, driver) = forwarding(json!({}));
    driver.state().name = world.provisioner();
    let _host = world.host();
    let name = format!("{}-static", world.name);
    let add = |volume: &str| {
        let made = call(&driver.socket, CreateVolume { name: volume.into(), ..Default::default() }).unwrap();
        let id = made.volume.unwrap().volume_id;
        add_pv(&world, &name, json!({ "spec": { "csi": { "driver": world.provisioner(), "volumeHandle": id } } }));
        id
    };
    let old = add("old");
    eventually("its handle is on record", || json!(API.list(JOURNALS, "").unwrap()).to_string().contains(&name));
    API.delete(PVS, &name).unwrap();
    eventually("the PV is gone", || API.get(PVS, &name).unwrap().is_null());
    add("new");

    assert_eq!(Vec::from_iter(orphans(&world).iter().map(|orphan| text(&orphan["place"]))), [old]);
    world.on_node(&format!("orphans purge {name} --yes"), "").unwrap();

    assert_eq!(Vec::from_iter(driver.state().volumes.keys()), ["new"]);
    assert_eq!(orphans(&world), [Value::Null; 0]);
}

#[test]
fn a_growth_that_kubelet_finds_infeasible_is_checked_again_and_handed_back() {
    let (world, driver) = forwarding(json!({}));
    driver.state().needs_node_step = true;
    let _host = world.host();
    let claim = world.claim("data");
    claim.bound();
    let stage = || claim.get()["status"]["allocatedResourceStatuses"]["storage"].take();
    claim.resize("3Gi");
    eventually("it is the node's turn", || stage() == "NodeResizePending");
    // The volume has grown already, so a lower request changes nothing.
    claim.resize("2Gi");

    let conditions = json!([
        { "type": "FileSystemResizePending", "status": "True" },
        { "type": "NodeResizeError", "status": "True", "message": "from kubelet" },
    ]);
    let status =
        json!({ "allocatedResourceStatuses": { "storage": "NodeResizeInfeasible" }, "conditions": conditions });
    API.patch(&world.claims(), "data/status", &json!({ "status": status })).unwrap();

    eventually("it is the node's turn again", || stage() == "NodeResizePending");
    let status = claim.get()["status"].take();
    assert_eq!(status["allocatedResources"]["storage"], "3Gi");
    assert!(status["conditions"].to_string().contains("from kubelet"), "{status}");
    let sizes: Vec<i64> =
        driver.state().expands.iter().map(|call| call.capacity_range.as_ref().unwrap().required_bytes).collect();
    assert_eq!(sizes, [3 << 30, 3 << 30]);
}

#[test]
fn a_pv_of_any_provisioner_with_the_same_handle_keeps_the_volume() {
    let (world, driver, _host) = running(json!({}));
    for (name, annotations) in
        [("static", json!(null)), ("foreign", json!({ "pv.kubernetes.io/provisioned-by": "other" }))]
    {
        let (claim, twin) = (world.claim(name), format!("{}-{name}", world.name));
        let csi = json!({ "volumeHandle": handle(&claim), "driver": driver.state().name });
        let spec = json!({ "csi": csi, "storageClassName": "by-hand" });
        add_pv(&world, &twin, json!({ "metadata": { "annotations": annotations }, "spec": spec }));
        claim.delete();
        wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", &twin);
        assert!(driver.state().volumes.contains_key(&claim.volume));

        API.delete(PVS, &twin).unwrap();
        claim.wait_until_pv_is_gone();
        wait_until_settled(&world, &driver, 0);
    }
}

#[test]
fn a_pv_that_names_another_driver_or_another_pvs_volume_deletes_nothing() {
    let (world, driver, _host) = running(json!({}));
    let victim = world.claim("victim");
    let twin = inherit(&world, &driver, "twin", json!({ "spec": { "csi": { "volumeHandle": handle(&victim) } } }));
    let stranger =
        inherit(&world, &driver, "stranger", json!({ "spec": { "csi": { "driver": "other.example.com" } } }));
    [&twin, &stranger].into_iter().for_each(Claim::delete);
    wait_for_pv_warning(&twin.volume, "VolumeFailedDelete", &format!("the PV {} names the same volume", victim.volume));
    wait_for_pv_warning(&stranger.volume, "VolumeFailedDelete", "it is no volume of driver");
    assert_eq!(driver.count("DeleteVolume"), 0);
}

#[test]
fn our_pv_has_all_that_the_sidecars_read_and_nothing_else() {
    let (world, _driver, _host) = running(json!({}));
    let claim = world.claim("data");
    let metadata = claim.bound()["metadata"].take();
    let annotations = json!({
        "pv.kubernetes.io/provisioned-by": world.provisioner(),
        "volume.kubernetes.io/provisioner-deletion-secret-name": "",
        "volume.kubernetes.io/provisioner-deletion-secret-namespace": "",
    });
    assert_eq!(metadata["annotations"], annotations);
    assert_eq!(metadata["finalizers"], json!([FINALIZER, "kubernetes.io/pv-protection"]));
    assert_eq!(claim.pv()["spec"]["csi"]["volumeAttributes"]["pool"], "main");
}

#[test]
fn a_retained_volume_outlives_its_pv_and_its_finalizer_outlives_its_intent() {
    let (world, driver, _host) = running(json!({ "reclaimPolicy": "Retain" }));
    let claim = world.claim("data");
    claim.bound();
    eventually("the finalizer is off", || !claim.has_our_finalizer());
    assert_eq!(intents(&world), [Value::Null; 0]);
    claim.delete();
    API.delete(PVS, &claim.volume).unwrap();
    claim.wait_until_pv_is_gone();
    world.round_trip();
    wait_until_settled(&world, &driver, 1);
}

#[test]
fn a_delete_waits_until_the_volume_is_detached() {
    let (world, driver, _host) = running(json!({}));
    let claim = world.claim("data");
    let source = json!({ "persistentVolumeName": claim.volume });
    let spec = json!({ "attacher": driver.state().name, "nodeName": "worker", "source": source });
    let attachments = format!("{STORAGE}/volumeattachments");
    API.create(&attachments, &json!({ "metadata": { "name": world.name }, "spec": spec })).unwrap();
    claim.bound();
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "still attached to node worker");
    assert_eq!((driver.count("DeleteVolume"), &claim.pv()["metadata"]["deletionTimestamp"]), (0, &Value::Null));
    API.delete(&attachments, &world.name).unwrap();
    claim.wait_until_pv_is_gone();
    wait_until_settled(&world, &driver, 0);
}
