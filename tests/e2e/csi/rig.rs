//! A world whose backend forwards to a driver.

use std::path::Path;

use serde_json::{Value, json};
use wharfinger_tests::driver::{self, CreateSnapshot, Driver};
use wharfinger_tests::snapshot_controller::{define_snapshots, snapshots_in};
use wharfinger_tests::{Host, eventually};

use crate::world::*;

pub const STORAGE: &str = "/apis/storage.k8s.io/v1";
pub const JOURNALS: &str = "/api/v1/namespaces/wharfinger/configmaps";
pub use wharfinger_tests::snapshot_controller::CONTENTS;

pub fn world_at(socket: Option<&Path>) -> World {
    let mut world = World::new("csi-forward");
    let socket = socket.map_or_else(|| world.folder.join("csi.sock"), Path::to_path_buf);
    world.configure(json!({ "grants": { "dirs": null, "csi": { "socket": socket } } }));
    world
}

/// The driver's name is not the provisioner's.
pub fn forwarding(class: Value) -> (World, Driver) {
    let world = world_at(None);
    world.class(class);
    let mut driver = Driver::new(&world.folder.join("csi.sock"), &format!("{}.csi.example.com", world.name));
    driver.start().unwrap();
    (world, driver)
}

pub fn running(class: Value) -> (World, Driver, Host) {
    let (world, driver) = forwarding(class);
    let host = world.host();
    (world, driver, host)
}

/// Returns once the host has asked for the driver's capabilities again. Until then it may act on the old ones.
#[track_caller]
pub fn restart(driver: &mut Driver) {
    driver.stop();
    let before = driver.count("ControllerGetCapabilities");
    driver.start().unwrap();
    eventually("the host has met the driver again", || driver.count("ControllerGetCapabilities") > before);
}

pub fn handle(claim: &Claim) -> String {
    text(&claim.bound()["spec"]["csi"]["volumeHandle"])
}

pub fn journals(world: &World) -> Vec<Value> {
    let mut all = API.list(JOURNALS, "").unwrap();
    all.retain(|found| text(&found["metadata"]["name"]).starts_with(&format!("wharfinger-journal-{}-", world.name)));
    all
}

pub fn intents(world: &World) -> Vec<Value> {
    let entries = journals(world).into_iter().filter_map(|journal| journal["data"].as_object().cloned()).flatten();
    entries.map(|(_, json)| serde_json::from_str(&text(&json)).unwrap()).collect()
}

#[track_caller]
pub fn wait_until_settled(world: &World, driver: &Driver, volumes: usize) {
    eventually("the journal is empty", || intents(world).is_empty());
    assert_eq!(driver.state().volumes.len(), volumes);
}

#[track_caller]
pub fn wait_for_volume(driver: &Driver, claim: &Claim) {
    eventually("the driver has the volume", || driver.state().volumes.contains_key(&claim.volume));
}

pub fn add_secret(world: &World, name: &str, value: &str) {
    let secret = json!({ "metadata": { "name": name }, "stringData": { "key": value } });
    API.create(&format!("/api/v1/namespaces/{}/secrets", world.name), &secret).unwrap();
}

/// A node on which the driver is registered, as kubelet would register it.
pub fn register(node: &str, driver: &str, segment: Value, other_labels: Value) {
    let keys: Vec<&String> = segment.as_object().unwrap().keys().collect();
    add_node(node, merged(other_labels, segment.clone()));
    let drivers = json!([{ "name": driver, "nodeID": node, "topologyKeys": keys }]);
    API.create(
        &format!("{STORAGE}/csinodes"),
        &json!({ "metadata": { "name": node }, "spec": { "drivers": drivers } }),
    )
    .unwrap();
}

pub fn copy_of(kind: &str, name: &str) -> Value {
    let group = (kind == "VolumeSnapshot").then_some("snapshot.storage.k8s.io");
    json!({ "spec": { "dataSource": { "apiGroup": group, "kind": kind, "name": name } } })
}

pub fn snapshots(world: &World) -> String {
    snapshots_in(&world.name)
}

/// Takes a snapshot, and records it as the snapshot controller would. Its content is `<world>-<name>`.
pub fn add_snapshot(world: &World, socket: &Path, source: &Claim, name: &str) -> String {
    define_snapshots(&API).unwrap();
    let content = format!("{}-{name}", world.name);
    let request = CreateSnapshot { source_volume_id: handle(source), name: format!("{name}-{}", source.uid) };
    let id = driver::call(socket, request).unwrap().snapshot.unwrap().snapshot_id;
    let create = |collection: &str, kind: &str, name: &str, rest: Value| {
        let object = json!({ "apiVersion": "snapshot.storage.k8s.io/v1", "kind": kind, "metadata": { "name": name } });
        let object = merged(object, rest);
        API.create(collection, &object).unwrap();
        API.patch(collection, &format!("{name}/status"), &json!({ "status": object["status"] })).unwrap()
    };
    let status = json!({ "boundVolumeSnapshotContentName": content, "readyToUse": true, "restoreSize": "1Gi" });
    let snapshot = create(&snapshots(world), "VolumeSnapshot", name, json!({ "status": status }));
    let spec = json!({
        "driver": source.pv()["spec"]["csi"]["driver"],
        "sourceVolumeMode": "Filesystem",
        "volumeSnapshotRef": { "namespace": world.name, "name": name, "uid": snapshot["metadata"]["uid"] },
    });
    create(CONTENTS, "VolumeSnapshotContent", &content, json!({ "spec": spec, "status": { "snapshotHandle": id } }));
    id
}
