//! Objects that are as large, or as odd, as the API server allows.

use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Map, Value, json};
use wharfinger_tests::{built, eventually, in_own_process, peak_kib};

use crate::csi::rig::{self, STORAGE};
use crate::import::inherited;
use crate::world::*;

/// Later than the host's clock library can count.
const END_OF_TIME: &str = "9999-12-31T23:59:59Z";

/// Keys of three letters, with no values.
fn keys(count: usize) -> Map<String, Value> {
    let letters: Vec<char> = ('a'..='z').chain('A'..='Z').collect();
    let key = |index: usize| [index / 52 / 52, index / 52 % 52, index % 52].map(|at| letters[at]).iter().collect();
    (0..count).map(|index| (key(index), json!(""))).collect()
}

fn annotated(annotations: impl Into<Value>) -> Value {
    json!({ "metadata": { "annotations": annotations.into() } })
}

fn peak_mib_of_listing_claims() -> u64 {
    let mut command = Command::new(built("wharfinger"));
    command.args(["claims", "-A"]).env("KUBECONFIG", PLANE.admin_kubeconfig()).stdout(Stdio::null());
    let (mut child, mut peak) = (command.spawn().unwrap(), 0);
    while let Ok(so_far) = peak_kib(child.id()) {
        peak = so_far >> 10;
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(child.wait().unwrap().success());
    peak
}

/// The API server takes many seconds to note who wrote each of so many keys, unless told to note nothing.
fn inflated(world: &World, name: &str, metadata: Value) -> Claim {
    let claim = world.claim(name);
    claim.patch(json!({ "metadata": { "managedFields": [{}] } }));
    claim.patch(json!({ "metadata": metadata }));
    claim
}

/// Alone, since every host reads every claim.
#[test]
fn huge_claims_are_served_and_cost_little_memory() {
    in_own_process(serve_huge_claims);
}

fn serve_huge_claims() {
    let (copies, most_mib) = if std::env::var_os("WHARFINGER_TEST_EVERY_POINT").is_some() { (70, 48) } else { (5, 24) };
    let (world, host) = World::running("local", json!({}));
    world.round_trip();
    let usual = [host.peak_memory().unwrap(), peak_mib_of_listing_claims()];
    drop(host);

    // JSON spends six bytes on each of these.
    let owner = json!({ "apiVersion": "example.com/v1", "kind": "Thing", "uid": "1", "name": "<".repeat(400_000) });
    let finalizers: Vec<String> = (0..3000).map(|index| format!("example.com/{index}")).collect();
    let mut claims = vec![
        world.claim_with("labels", json!({ "metadata": { "labels": keys(3000) } })),
        inflated(&world, "owner", json!({ "ownerReferences": [owner] })),
        inflated(&world, "finalizers", json!({ "finalizers": finalizers })),
        world.claim_with("modes", json!({ "spec": { "accessModes": vec!["ReadWriteOnce"; 20_000] } })),
    ];
    claims.extend(
        (0..copies).map(|index| inflated(&world, &format!("c{index}"), json!({ "annotations": keys(60_000) }))),
    );
    let selector = json!({ "matchExpressions": vec![json!({ "key": "a", "operator": "Exists" }); 10_000] });
    let picky = world.claim_with("picky", json!({ "spec": { "selector": selector } }));

    let host = world.host();
    picky.refused("remove the claim's selector");
    eventually("all are Bound", || claims.iter().all(|claim| claim.pv()["status"]["phase"] == "Bound"));
    let grown = claims.last().unwrap();
    grown.bound();
    grown.resize("2Gi");
    grown.wait_for_capacity("2Gi");

    let peaks = [host.peak_memory().unwrap(), peak_mib_of_listing_claims()];
    println!("the host and a command peak at {peaks:?} MiB, and at {usual:?} MiB without these claims");
    assert!(peaks.iter().zip(usual).all(|(peak, usual)| *peak < usual + most_mib));
    assert_eq!(claims[3].pv()["spec"]["accessModes"], json!(["ReadWriteOnce"]));
}

#[test]
fn a_claim_past_a_cap_is_told_which_and_is_served_once_it_is_mended() {
    let (world, _host) = World::running("local", json!({}));
    let ours: Map<String, Value> = (0..100).map(|index| (format!("wharfinger.dev/{index}"), json!("x"))).collect();
    let many = world.claim_with("many", annotated(ours.clone()));
    let long = world.claim_setting("long", "node", &"x".repeat(100_000));
    let source = json!({ "dataSource": { "kind": "PersistentVolumeClaim", "name": "x".repeat(100_000) } });
    let clone = world.claim_with("clone", json!({ "spec": source }));

    many.refused("under wharfinger.dev/: leave at most 64 keys, of 16Ki in all");
    long.refused("under wharfinger.dev/: leave at most 64 keys, of 16Ki in all");
    clone.refused("is no valid name");

    many.patch(annotated(ours.into_iter().map(|(key, _)| (key, Value::Null)).collect::<Map<_, _>>()));
    many.bound();
}

#[test]
fn an_annotation_that_may_be_needed_is_never_dropped_in_silence() {
    let mut world = World::new("local");
    world.configure(json!({ "aliases": { "zz.example.com/server": "wharfinger.dev/node" } }));
    world.class(json!({}));
    let _host = world.host();
    let elsewhere = merged(annotated(keys(200)), annotated(json!({ "zz.example.com/server": world.name })));
    world.claim_with("aliased", elsewhere).refused("leave at most 128 keys");

    let (world, _driver, _host) = rig::running(json!({ "parameters": {
        "csi.storage.k8s.io/secret-name": "${pvc.annotations['zz.example.com/key']}",
        "csi.storage.k8s.io/secret-namespace": "${pvc.namespace}",
    } }));
    rig::add_secret(&world, "key", "value");
    let keyed = annotated(json!({ "zz.example.com/key": "key" }));
    world.claim_with("many", merged(annotated(keys(200)), keyed.clone())).refused("leave at most 128 keys");
    world.claim_with("few", merged(annotated(keys(100)), keyed)).bound();
}

#[test]
fn a_huge_secret_is_refused_and_never_sent() {
    let (world, driver, _host) = rig::running(json!({ "parameters": {
        "csi.storage.k8s.io/secret-name": "${pvc.name}",
        "csi.storage.k8s.io/secret-namespace": "${pvc.namespace}",
    } }));
    rig::add_secret(&world, "long", &"x".repeat(300_000));
    let secrets = format!("/api/v1/namespaces/{}/secrets", world.name);
    API.create(&secrets, &json!({ "metadata": { "name": "many" }, "data": keys(1000) })).unwrap();
    for name in ["long", "many"] {
        world.claim(name).refused("leave at most 256 keys, of 256Ki in all");
    }
    assert_eq!(driver.count("CreateVolume"), 0);
}

#[test]
fn no_timestamp_or_quantity_stops_a_list_or_a_watch() {
    let (world, driver) = rig::forwarding(json!({}));
    let host = world.host();
    let claim = world.claim("data");
    claim.bound();
    drop(host);

    let conditions = json!([
        { "type": "Late", "status": "True", "lastTransitionTime": END_OF_TIME },
        { "type": "Early", "status": "True", "lastTransitionTime": "0000-01-01T00:00:00Z" },
    ]);
    API.patch(&world.claims(), "data/status", &json!({ "status": { "conditions": conditions } })).unwrap();
    let fields = json!({ "f:metadata": { "f:labels": { "f:absent": {} } } });
    let managed = json!({ "metadata": { "managedFields": [{
        "manager": "odd", "operation": "Update", "apiVersion": "v1", "time": END_OF_TIME,
        "fieldsType": "FieldsV1", "fieldsV1": fields,
    }] } });
    assert!(API.patch(PVS, &claim.volume, &managed).unwrap().to_string().contains(END_OF_TIME));
    assert!(API.patch(&world.claims(), "data", &managed).unwrap().to_string().contains(END_OF_TIME));
    let attachments = format!("{STORAGE}/volumeattachments");
    let spec = json!({ "attacher": "other", "nodeName": "worker", "source": { "persistentVolumeName": "other" } });
    API.create(&attachments, &json!({ "metadata": { "name": world.name }, "spec": spec })).unwrap();
    let failed = json!({ "status": { "attached": false, "attachError": { "time": END_OF_TIME } } });
    API.patch(&attachments, &format!("{}/status", world.name), &failed).unwrap();
    let vast = world.claim_with("vast", json!({ "spec": { "resources": { "requests": { "storage": "1e300" } } } }));

    let _host = world.host();
    vast.refused("too large");
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    let conditions = claim.get()["status"]["conditions"].take();
    assert_eq!([&conditions[0]["type"], &conditions[1]["type"]], ["Late", "Early"]);
    assert_eq!(items(world.cli("claims -o json")).len(), 2);
    claim.reclaim();
    assert_eq!(driver.count("DeleteVolume"), 1);
    API.delete(&attachments, &world.name).unwrap();
}

#[test]
fn a_tenants_odd_event_lease_or_pod_stops_no_command() {
    let (world, _host) = World::running("local", json!({}));
    let source = |volume: &str| json!({ "spec": { "hostPath": { "path": world.root.join(volume) } } });
    let claim = inherited(&world, "data", "example.com/old", &[], source);
    std::fs::create_dir(world.root.join(&claim.volume)).unwrap();
    let add = |group: &str, plural: &str, object: Value| {
        let collection = format!("{group}/namespaces/{}/{plural}", world.name);
        API.create(&collection, &merged(json!({ "metadata": { "name": "odd" } }), object)).unwrap();
        move || drop(API.delete(&collection, "odd").unwrap())
    };

    let about = json!({ "kind": "PersistentVolumeClaim", "namespace": world.name, "name": "data", "uid": claim.uid });
    let (message, last) = ("x".repeat(500_000), END_OF_TIME);
    let event = json!({ "involvedObject": about, "reason": "Odd", "message": message, "lastTimestamp": last });
    let remove_event = add("/api/v1", "events", event);
    let labels = json!({ "wharfinger.dev/provisioner": "odd" });
    let lease = json!({ "metadata": { "labels": labels }, "spec": { "renewTime": "9999-12-31T23:59:59.000000Z" } });
    let remove_lease = add("/apis/coordination.k8s.io/v1", "leases", lease);
    let mut volumes = Vec::from_iter((0..1100).map(|index| json!({ "name": format!("v{index}"), "emptyDir": {} })));
    volumes.push(json!({ "name": "last", "persistentVolumeClaim": { "claimName": "data" } }));
    let containers = json!([{ "name": "app", "image": "never-pulled" }]);
    let spec = json!({ "nodeSelector": { "never": "scheduled" }, "containers": containers, "volumes": volumes });
    let remove_pod = add("/api/v1", "pods", json!({ "spec": spec }));

    let status = world.cli("claim status data");
    let import = format!("import {}/{} --claim {}/data", world.root.display(), claim.volume, world.name);
    let import = world.on_node(&import, "yes\n");
    remove_event();
    remove_lease();
    remove_pod();

    let status = status.unwrap();
    assert!(status.contains("Odd: xxx") && status.len() < 2000 && !status.contains("Not known"), "{status:.2000}");
    assert_fails(import, &format!("pod {}/odd uses claim", world.name));
}
