//! A backend with `csiDriver`, as the cluster sees it. `mounting` has what kubelet sees.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{built, eventually, wait_for};

use crate::csi::rig::STORAGE;
use crate::scheduler::require_capacity;
use crate::snapshots::rig::make_driver;
use crate::world::*;

pub const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";

/// As Kubernetes would for a pod on that node. Returns the attachment's name.
pub fn attach(claim: &Claim, node: &str) -> String {
    let (name, driver) = (format!("{}-{node}", claim.volume), claim.bound()["spec"]["csi"]["driver"].take());
    let spec = json!({ "attacher": driver, "nodeName": node, "source": { "persistentVolumeName": claim.volume } });
    API.create(ATTACHMENTS, &json!({ "metadata": { "name": name }, "spec": spec })).unwrap();
    name
}

/// Returns what its node is told.
#[track_caller]
pub fn attached(name: &str) -> Value {
    let status =
        || Some(API.get(ATTACHMENTS, name).unwrap()["status"].take()).filter(|status| status["attached"] == true);
    wait_for("it is attached", status).unwrap()["attachmentMetadata"].take()
}

#[track_caller]
pub fn detach(name: &str) {
    API.delete(ATTACHMENTS, name).unwrap();
    eventually("it is detached", || API.get(ATTACHMENTS, name).unwrap().is_null());
}

fn without_source(mut pv: Value) -> Value {
    let annotations = pv["metadata"]["annotations"].take();
    let spec = merged(pv["spec"].take(), json!({ "local": null, "nfs": null, "csi": null }));
    json!([spec, annotations, pv["metadata"]["labels"], pv["metadata"]["finalizers"]])
}

#[test]
fn a_new_volume_gets_a_pv_with_no_address_and_lives_as_any_other() {
    let mut world = World::shared();
    make_driver(&mut world);
    world.class(json!({}));
    let _host = world.host();
    let claim = world.claim_with_data("data");
    let (spec, store) = (claim.pv()["spec"].take(), text(&world.mark(&claim)["store"]));
    let handle = format!("{}@{store}", claim.volume);
    assert_eq!(
        spec["csi"],
        json!({ "driver": world.provisioner(), "volumeHandle": handle, "volumeAttributes": { "export": "nfs" } })
    );
    assert!(!spec.to_string().contains("example.com") && world.mark(&claim)["admitted"].is_null());
    assert!(world.cli("claims").unwrap().contains(&format!("example.com:/export/{}", claim.volume)));
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    let clone = world.clone_of(&claim, "clone", json!({ "resources": { "requests": { "storage": "2Gi" } } }));
    assert!(clone.bound()["spec"]["csi"].is_object() && world.has_data(&clone));

    // With no CSIDriver, Kubernetes attaches every volume.
    let attachment = attach(&claim, "any");
    attached(&attachment);
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "still attached to node any");
    let twin = format!("{}-twin", world.name);
    add_pv(&world, &twin, json!({ "spec": { "storageClassName": "none", "csi": spec["csi"] } }));
    detach(&attachment);
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", &twin);
    assert!(world.has_data(&claim));
    API.delete(PVS, &twin).unwrap();
    claim.wait_until_pv_is_gone();
    clone.reclaim();
    world.wait_until_clean();
}

#[test]
fn a_new_server_address_changes_only_the_pvs_record() {
    let mut world = World::shared();
    make_driver(&mut world);
    world.class(json!({}));
    let _host = world.host();
    let claim = world.claim_with_data("data");
    let uid = claim.pv()["metadata"]["uid"].take();
    let pod = add_pod(&claim, json!({ "no": "node" }));
    world.configure(json!({ "grants": { "nfs": { "server": format!("new-{}.example.com", world.name) } } }));
    wait_for_pv_warning(&claim.volume, "VolumeRelocated", "--new-address");
    // It would go on writing to the old server.
    assert_fails(world.on_node("recover --new-address --yes", ""), "uses its claim: stop it");
    API.delete(&format!("/api/v1/namespaces/{}/pods", world.name), "data").unwrap();
    eventually("the pod is gone", || pod().is_null());
    world.on_node("recover --new-address --yes", "").unwrap();
    let metadata = claim.pv()["metadata"].take();
    assert!(metadata["uid"] == uid && text(&metadata["annotations"]["wharfinger.dev/record"]).contains("new-"));
}

#[test]
fn an_attachment_that_has_outlived_its_pv_can_go_though_the_store_is_lost() {
    let mut world = World::new("local");
    make_driver(&mut world);
    world.configure(json!({ "grants": { "dirs": { "root": world.folder.join("lost") } } }));
    let source = json!({ "persistentVolumeName": format!("{}-gone", world.name) });
    let spec = json!({ "attacher": world.provisioner(), "nodeName": "any", "source": source });
    let metadata = json!({ "name": world.name, "finalizers": ["wharfinger.dev/fence"] });
    API.create(ATTACHMENTS, &json!({ "metadata": metadata, "spec": spec })).unwrap();
    API.delete(ATTACHMENTS, &world.name).unwrap();
    let _host = world.host();
    eventually("it is detached", || API.get(ATTACHMENTS, &world.name).unwrap().is_null());
}

#[test]
fn an_import_gets_a_csi_pv() {
    let mut world = World::new("local");
    make_driver(&mut world);
    world.class(json!({}));
    let _host = world.host();
    let old = world.root.join("old");
    fs::create_dir(&old).unwrap();
    let claim = world.claim_setting("data", "import", "yes");
    world.on_node(&format!("import {} --claim {}/data --yes", old.display(), world.name), "").unwrap();
    assert_eq!(claim.bound()["spec"]["csi"]["driver"], world.provisioner());
}

#[test]
fn a_claim_is_converted_in_place_and_back_once_no_pod_uses_it() {
    let (mut world, _host) = World::running("local", json!({}));
    let claim = world.claim_with_data("data");
    claim.patch_pv(json!({ "metadata": { "labels": { "team": "a" } }, "spec": { "mountOptions": ["noatime"] } }));
    let before = claim.pv();
    world.wait_for_hosts(1);
    assert_fails(world.cli("claim convert data --yes"), "set `csiDriver: true`");
    make_driver(&mut world);
    let pod = add_pod(&claim, json!({ "no": "node" }));
    eventually("only the pod is in the way", || {
        world.cli("claim convert data --yes").is_err_and(|error| error.contains("uses the claim: stop it"))
    });
    API.delete(&format!("/api/v1/namespaces/{}/pods", world.name), "data").unwrap();
    eventually("the pod is gone", || pod().is_null());
    assert_fails(world.cli("claim convert data"), "nothing was changed");
    assert_eq!(claim.pv()["metadata"]["uid"], before["metadata"]["uid"]);

    assert_eq!(world.cli("claim convert data --yes").unwrap(), "persistentvolumeclaim/data converted\n");
    assert!(world.cli("claim convert data").unwrap().contains("unchanged"));
    let converted = claim.bound();
    assert!(converted["spec"]["local"].is_null() && converted["spec"]["csi"]["driver"] == world.provisioner());
    assert_eq!(without_source(converted), without_source(before.clone()));

    world.configure(json!({ "csiDriver": false }));
    wait_for_pv_warning(&claim.volume, "VolumeUnhealthy", "claim convert --back");
    world.cli("claim convert data --back --yes").unwrap();
    assert_eq!(claim.bound()["spec"], before["spec"]);
    assert!(world.has_data(&claim));
    claim.reclaim();
    world.wait_until_clean();
}

#[test]
fn a_conversion_that_is_cut_short_anywhere_is_finished_by_another_and_loses_nothing() {
    let (mut world, _host) = World::running("local", json!({}));
    let effects =
        ["save-the-next-PV#1", "delete-the-PV#1", "update-the-PV#1", "create-the-PV#1", "discard-the-saved-PV#1"];
    let claims: Vec<Claim> = (0..=effects.len()).map(|index| world.claim_with_data(&format!("data-{index}"))).collect();
    make_driver(&mut world);
    eventually("the host is a driver", || {
        world.cli(&format!("claim convert {} --yes", claims[effects.len()].name)).is_ok()
    });
    for (claim, effect) in claims.iter().zip(effects) {
        let mut convert = Command::new(built("wharfinger"));
        convert.args(["claim", "convert", &claim.name, "--yes", "-n", &world.name]);
        convert
            .env("KUBECONFIG", PLANE.admin_kubeconfig())
            .env("WHARFINGER_FAULTS", format!("{}={effect}:lost", claim.volume));
        assert!(wharfinger_tests::run(&mut convert).unwrap_err().to_string().contains("run this again"), "{effect}");
        world.round_trip();
        world.cli(&format!("claim convert {} --yes", claim.name)).unwrap();
    }
    for claim in &claims {
        assert!(claim.bound()["spec"]["csi"].is_object() && claim.has_our_finalizer() && world.has_data(claim));
        assert!(!json!(API.list(LEASES, "").unwrap()).to_string().contains(&claim.volume));
    }
}

#[test]
fn the_scheduler_goes_by_the_room_that_each_host_publishes() {
    let mut world = World::new("local");
    make_driver(&mut world);
    world.class(json!({ "volumeBindingMode": "WaitForFirstConsumer" }));
    require_capacity(&world.provisioner());
    let (labels, broken) = (json!({ "world": world.name }), format!("{}-broken", world.name));
    for node in [&world.name, &broken] {
        add_node(node, merged(labels.clone(), json!({ "kubernetes.io/hostname": node })));
    }
    let _hosts = [
        world.host(),
        world.host_on(&broken, json!({ "grants": { "dirs": { "root": world.folder.join("absent") } } })),
    ];
    let published = || {
        let mut all = API.list(&format!("{STORAGE}/namespaces/wharfinger/csistoragecapacities"), "").unwrap();
        all.retain(|capacity| capacity["storageClassName"] == world.name);
        all
    };
    eventually("both have published", || published().len() == 2);
    for capacity in published() {
        let node = text(&capacity["nodeTopology"]["matchLabels"]["kubernetes.io/hostname"]);
        assert_eq!(
            (capacity["capacity"] == "0", &capacity["metadata"]["ownerReferences"][0]["name"]),
            (node == broken, &json!(node))
        );
    }

    let huge = world.claim_with("huge", json!({ "spec": { "resources": { "requests": { "storage": "1Pi" } } } }));
    let pod = add_pod(&huge, labels.clone());
    eventually("no node has room", || pod()["status"].to_string().contains("did not have enough free storage"));
    let small = world.claim_with("small", json!({ "spec": { "resources": { "requests": { "storage": "1Mi" } } } }));
    let pod = add_pod(&small, labels);
    eventually("the pod has the node with room", || pod()["spec"]["nodeName"] == world.name);
    API.delete(CLASSES, &world.name).unwrap();
    eventually("nothing is published", || published().is_empty());
}
