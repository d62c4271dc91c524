//! What the driver is sent, and what the PV says.

use serde_json::{Value, json};
use wharfinger_csi::{Map, controller, node};
use wharfinger_tests::driver::Driver;
use wharfinger_tests::eventually;

use super::rig::*;
use crate::world::*;

fn map(value: Value) -> Map {
    serde_json::from_value(value).unwrap()
}

/// Each capability's mode, and its filesystem or `block`.
fn capabilities(driver: &Driver, claim: &Claim) -> Vec<(i32, String)> {
    claim.bound();
    let all = driver.state().volumes[&claim.volume].0.volume_capabilities.clone();
    assert!(all.iter().all(|found| found.block.is_some() != found.mount.is_some()));
    all.into_iter()
        .map(|found| (found.access_mode.unwrap(), found.mount.map_or("block".into(), |mount| mount.fs_type)))
        .collect()
}

fn with_modes(world: &World, name: &str, modes: Value, mode: &str) -> Claim {
    world.claim_with(name, json!({ "spec": { "accessModes": modes, "volumeMode": mode } }))
}

#[test]
fn each_access_mode_is_a_capability_and_no_filesystem_is_invented() {
    let (world, mut driver, _host) = running(json!({ "parameters": { "nodes": "the driver's own", "tier": "Gold" } }));
    let many = with_modes(&world, "many", json!(["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany"]), "Filesystem");
    assert_eq!(capabilities(&driver, &many), [(1, "".into()), (3, "".into()), (5, "".into())]);
    assert_eq!(many.pv()["spec"]["csi"]["fsType"], Value::Null);
    assert_eq!(driver.state().creates[0].parameters, map(json!({ "nodes": "the driver's own", "tier": "Gold" })));
    assert_eq!(
        capabilities(&driver, &with_modes(&world, "raw", json!(["ReadWriteOncePod"]), "Block")),
        [(1, "block".into())]
    );
    assert_eq!(driver.count("ControllerGetCapabilities"), 1);

    driver.state().capabilities.push(controller::SINGLE_NODE_MULTI_WRITER);
    restart(&mut driver);
    assert_eq!(
        capabilities(&driver, &with_modes(&world, "pod", json!(["ReadWriteOncePod"]), "Block")),
        [(6, "block".into())]
    );
    assert_eq!(capabilities(&driver, &world.claim("once")), [(7, "".into())]);
}

#[test]
fn the_filesystem_comes_from_either_spelling_or_the_default() {
    let (mut world, driver) = forwarding(json!({ "mountOptions": ["noatime"] }));
    world.configure(
        json!({ "defaults": { "wharfinger.dev/defaultFsType": "ext4", "wharfinger.dev/publishReadOnly": true } }),
    );
    let _host = world.host();
    let claim_of = |name: &str, parameters: Value| {
        let class = format!("{}-{name}", world.name);
        world.class(json!({ "metadata": { "name": class }, "parameters": parameters }));
        world.claim_with(name, json!({ "spec": { "storageClassName": class } }))
    };
    let new = claim_of("new", json!({ "csi.storage.k8s.io/fstype": "xfs" }));
    assert_eq!(capabilities(&driver, &new), [(1, "xfs".into())]);
    assert_eq!(driver.state().creates[0].parameters, Map::new());
    assert_eq!(claim_of("old", json!({ "fsType": "btrfs" })).bound()["spec"]["csi"]["fsType"], "btrfs");
    assert_eq!(driver.state().creates[1].parameters, map(json!({ "fsType": "btrfs" })));
    let source = with_modes(&world, "default", json!(["ReadOnlyMany"]), "Filesystem").bound()["spec"]["csi"].take();
    assert_eq!((&source["fsType"], &source["readOnly"]), (&json!("ext4"), &json!(true)));
    assert_eq!(driver.state().creates[2].volume_capabilities[0].mount.as_ref().unwrap().mount_flags, ["noatime"]);
    assert_eq!(
        with_modes(&world, "raw", json!(["ReadWriteOnce"]), "Block").bound()["spec"]["csi"]["fsType"],
        Value::Null
    );

    claim_of("both", json!({ "fstype": "xfs", "csi.storage.k8s.io/fstype": "xfs" }))
        .refused("names a filesystem twice");
    claim_of("typo", json!({ "csi.storage.k8s.io/fs-type": "xfs" })).refused("its prefix is reserved");
    wait_until_settled(&world, &driver, 4);
    assert_eq!(driver.count("CreateVolume"), 4);
}

#[test]
fn a_volume_may_have_a_short_name_and_is_never_handed_to_a_second_claim() {
    let (mut world, driver) = forwarding(json!({ "parameters": { "wharfinger.dev/extraCreateMetadata": "True" } }));
    world.configure(json!({ "grants": { "csi": { "volumeNamePrefix": "k8s", "volumeNameUIDLength": 10 } } }));
    let [mut claim, second] = ["data", "second"].map(|name| world.claim(name));
    let short = |claim: &Claim| format!("k8s-{:.10}", claim.uid.replace('-', ""));
    add_pv(
        &world,
        &short(&second),
        json!({ "spec": { "storageClassName": "other", "csi": { "driver": "other", "volumeHandle": "x" } } }),
    );
    let _host = world.host();
    claim.volume = short(&claim);

    let identity =
        text(&claim.bound()["spec"]["csi"]["volumeAttributes"]["storage.kubernetes.io/csiProvisionerIdentity"]);

    assert!(identity.ends_with(&driver.state().name), "{identity}");
    let metadata = json!({
        "csi.storage.k8s.io/pv/name": claim.volume,
        "csi.storage.k8s.io/pvc/name": "data",
        "csi.storage.k8s.io/pvc/namespace": world.name,
    });
    assert_eq!(driver.state().volumes[&claim.volume].0.parameters, map(metadata));
    second.refused("raise volumeNameUIDLength");
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    claim.reclaim();
    wait_until_settled(&world, &driver, 0);
}

#[test]
fn every_secret_goes_where_it_belongs_even_once_the_class_is_gone() {
    let mut parameters = json!({
        "csiProvisionerSecretName": "${pvc.annotations['example.com/key']}",
        "csiProvisionerSecretNamespace": "${pvc.namespace}",
        "csi.storage.k8s.io/secret-name": "default",
        "csi.storage.k8s.io/secret-namespace": "${pv.name}",
    });
    for purpose in ["controller-expand", "controller-modify", "node-stage", "node-publish", "node-expand"] {
        parameters[format!("csi.storage.k8s.io/{purpose}-secret-name")] = json!(format!("${{pvc.name}}-{purpose}"));
        parameters[format!("csi.storage.k8s.io/{purpose}-secret-namespace")] = json!("${pvc.namespace}");
    }
    let (world, driver, _host) = running(json!({ "parameters": parameters }));
    let claim = world.claim("data");
    claim.refused("an annotation that the claim has");
    claim.patch(json!({ "metadata": { "annotations": { "example.com/key": "blue" } } }));
    claim.refused("/blue does not exist: create it");
    assert_eq!((driver.count("CreateVolume"), intents(&world)), (0, vec![]));
    add_secret(&world, "blue", "to create");
    add_secret(&world, "data-controller-expand", "to grow");

    let pv = claim.bound();

    let (source, annotations) = (&pv["spec"]["csi"], &pv["metadata"]["annotations"]);
    assert_eq!(source["controllerPublishSecretRef"], json!({ "namespace": claim.volume, "name": "default" }));
    for (field, purpose) in
        [("nodeStage", "node-stage"), ("nodePublish", "node-publish"), ("nodeExpand", "node-expand")]
    {
        assert_eq!(
            source[format!("{field}SecretRef")],
            json!({ "namespace": world.name, "name": format!("data-{purpose}") })
        );
    }
    assert_eq!(annotations["volume.kubernetes.io/provisioner-deletion-secret-name"], "blue");
    assert_eq!(annotations["volume.kubernetes.io/controller-modify-secret-name"], "data-controller-modify");
    assert!(driver.state().creates[0].parameters.keys().all(|key| !key.starts_with("csi.storage.k8s.io/")));
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    API.delete(CLASSES, &world.name).unwrap();
    claim.reclaim();
    let state = driver.state();
    let sent = [&state.creates[0].secrets, &state.expands[0].secrets, &state.deletes[0].secrets];
    assert_eq!(sent.map(|secrets| secrets["key"].clone()), ["to create", "to grow", "to create"]);
}

#[test]
fn an_attributes_class_is_passed_on_if_it_is_the_drivers() {
    let (world, driver, _host) = running(json!({}));
    let claim = world.claim_with("data", json!({ "spec": { "volumeAttributesClassName": world.name } }));
    claim.refused("has no VolumeAttributesClass");
    let class = json!({ "metadata": { "name": world.name }, "driverName": driver.state().name, "parameters": { "iops": "500" } });
    API.create(&format!("{STORAGE}/volumeattributesclasses"), &class).unwrap();
    assert_eq!(claim.bound()["spec"]["volumeAttributesClassName"], world.name);
    assert_eq!(driver.state().creates[0].mutable_parameters, map(json!({ "iops": "500" })));
}

#[test]
fn the_nodes_part_of_an_expansion_is_left_to_kubelet() {
    let (world, mut driver, _host) = running(json!({ "parameters": { "fstype": "xfs" } }));
    driver.state().needs_node_step = true;
    let [both, node_only, neither] = ["both", "node-only", "neither"].map(|name| world.claim(name));
    [&both, &node_only, &neither].iter().for_each(|claim| drop(claim.bound()));
    let grow = |claim: &Claim| {
        claim.resize("2Gi");
        eventually("kubelet is due", || {
            claim.get()["status"]["allocatedResourceStatuses"]["storage"] == "NodeResizePending"
        });
        let status = &claim.get()["status"];
        assert_eq!(
            (&status["conditions"][0]["type"], &status["capacity"]["storage"]),
            (&json!("FileSystemResizePending"), &json!("1Gi"))
        );
        assert_eq!(claim.pv()["spec"]["capacity"]["storage"], "2Gi");
    };
    grow(&both);
    assert_eq!(driver.state().expands[0].volume_capability.clone().unwrap().mount.unwrap().fs_type, "xfs");

    driver.state().capabilities.retain(|capability| *capability != controller::EXPAND_VOLUME);
    driver.state().node_capabilities.push(node::EXPAND_VOLUME);
    restart(&mut driver);
    grow(&node_only);

    driver.state().node_capabilities.clear();
    restart(&mut driver);
    neither.resize("2Gi");
    neither.wait_for_warning("VolumeResizeFailed", "cannot grow a volume");
    assert_eq!(driver.count("ControllerExpandVolume"), 1);
}
