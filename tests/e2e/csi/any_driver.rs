//! These speak only CSI, so WHARFINGER_TEST_CSI_SOCKET can point them at another driver.

use std::path::PathBuf;

use serde_json::{Value, json};
use wharfinger_csi::{GetPluginInfo, NodeGetInfo, Volume};
use wharfinger_tests::driver::{Driver, ListVolumes, call};
use wharfinger_tests::{Host, eventually};

use super::rig::*;
use crate::scheduler::require_capacity;
use crate::world::*;

struct Setup {
    world: World,
    socket: PathBuf,
    driver: String,
    segment: Value,
    _running: (Host, Option<Driver>),
}

fn setup(class: Value) -> Setup {
    let other = std::env::var_os("WHARFINGER_TEST_CSI_SOCKET").map(PathBuf::from);
    let world = world_at(other.as_deref());
    let socket = other.clone().unwrap_or_else(|| world.folder.join("csi.sock"));
    let own = other.is_none().then(|| {
        let mut driver = Driver::new(&socket, &format!("{}.csi.example.com", world.name));
        (driver.state().segment) = Some([("example.com/rack".into(), "r1".into())].into());
        driver.start().unwrap();
        driver
    });
    let driver = call(&socket, GetPluginInfo {}).unwrap().name;
    let segment = json!(call(&socket, NodeGetInfo {}).unwrap().accessible_topology.unwrap_or_default().segments);
    register(&world.name, &driver, segment.clone(), json!({ "world": world.name }));
    world.class(class);
    Setup { _running: (world.host(), own), world, socket, driver, segment }
}

impl Setup {
    fn volume(&self, handle: &str) -> Option<Volume> {
        let entries = call(&self.socket, ListVolumes {}).unwrap().entries;
        entries.into_iter().filter_map(|entry| entry.volume).find(|volume| volume.volume_id == handle)
    }

    fn reclaim(&self, claim: &Claim) {
        let handle = handle(claim);
        assert!(self.volume(&handle).is_some());
        claim.reclaim();
        assert_eq!(self.volume(&handle), None);
    }
}

#[test]
fn a_volume_is_created_grown_and_deleted() {
    let setup = setup(json!({ "parameters": { "csi.storage.k8s.io/fstype": "ext4" }, "mountOptions": ["noatime"] }));
    let claim = setup.world.claim("data");
    let (pv, handle) = (claim.bound(), handle(&claim));
    assert_eq!((&pv["spec"]["csi"]["driver"], &pv["spec"]["csi"]["fsType"]), (&json!(setup.driver), &json!("ext4")));
    assert_eq!(setup.volume(&handle).unwrap().capacity_bytes, 1 << 30);
    let rules = pv["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"].as_array().cloned();
    let affinity: Value = rules.iter().flatten().map(|rule| (text(&rule["key"]), rule["values"][0].clone())).collect();
    assert_eq!(affinity, setup.segment);

    claim.resize("2Gi");
    eventually("the PV has grown", || claim.pv()["spec"]["capacity"]["storage"] == "2Gi");
    assert_eq!(setup.volume(&handle).unwrap().capacity_bytes, 2 << 30);

    setup.reclaim(&claim);
    eventually("the journal is empty", || intents(&setup.world).is_empty());
}

#[test]
fn a_claim_is_cloned_and_a_snapshot_restored() {
    let setup = setup(json!({}));
    let source = setup.world.claim("source");
    add_snapshot(&setup.world, &setup.socket, &source, "nightly");
    let clone = setup.world.claim_with("clone", copy_of("PersistentVolumeClaim", "source"));
    let restored = setup.world.claim_with("restored", copy_of("VolumeSnapshot", "nightly"));
    assert_ne!(handle(&clone), handle(&restored));
    [&clone, &restored, &source].into_iter().for_each(|claim| setup.reclaim(claim));
}

#[test]
fn a_pod_is_scheduled_by_the_capacity_that_is_published() {
    let setup = setup(json!({ "volumeBindingMode": "WaitForFirstConsumer", "parameters": { "kind": "fast" } }));
    let claim = setup.world.claim("data");
    // The scheduler looks for the CSIDriver under the provisioner's name.
    require_capacity(&setup.world.provisioner());
    let registration = json!({ "metadata": { "name": setup.driver }, "spec": { "storageCapacity": true } });
    API.create(&format!("{STORAGE}/csidrivers"), &registration).unwrap();
    let pod = add_pod(&claim, json!({ "world": setup.world.name }));

    claim.bound();

    eventually("the pod is scheduled", || pod()["spec"]["nodeName"] == setup.world.name);
    let published = || {
        let all = API.list(&format!("{STORAGE}/namespaces/wharfinger/csistoragecapacities"), "").unwrap();
        all.into_iter().find(|capacity| capacity["storageClassName"] == setup.world.name)
    };
    assert_eq!(published().unwrap()["metadata"]["labels"]["csi.storage.k8s.io/drivername"], setup.driver);
    API.delete(&format!("{STORAGE}/csidrivers"), &setup.driver).unwrap();
    eventually("the capacity is withdrawn", || published().is_none());
}
