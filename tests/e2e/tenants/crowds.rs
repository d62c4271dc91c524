//! More claims than a host keeps in mind.

use serde_json::json;
use wharfinger_tests::{in_own_process, run};

use crate::world::*;

#[test]
#[ignore = "takes minutes, so it is left to `make test-all`"]
fn a_claim_beyond_a_namespaces_limit_is_told_and_is_served_once_there_is_room() {
    in_own_process(|| {
        let (world, host) = World::running("local", json!({}));
        world.round_trip();
        let usual = host.peak_memory().unwrap();
        let idle = format!("{}-idle", world.name);
        world.class(json!({ "metadata": { "name": idle }, "volumeBindingMode": "WaitForFirstConsumer" }));
        let annotations =
            json!({ "volume.kubernetes.io/storage-provisioner": world.provisioner(), "note": "x".repeat(1500) });
        for index in 0..5000 {
            let metadata = json!({ "annotations": annotations, "labels": { "half": (index % 2).to_string() } });
            world.claim_with(
                &format!("c{index}"),
                json!({ "metadata": metadata, "spec": { "storageClassName": idle } }),
            );
        }

        let provisioner = json!({ "volume.kubernetes.io/storage-provisioner": world.provisioner() });
        let late = world.claim_with("late", json!({ "metadata": { "annotations": provisioner } }));
        late.refused("a host takes 5000 of one namespace");
        World::new("local").claim_with("data", json!({ "spec": { "storageClassName": world.name } })).bound();
        assert!(late.pv().is_null());
        println!("the peak is {} MiB, and {usual} MiB without them", host.peak_memory().unwrap());

        run(&mut PLANE.kubectl(&["delete", "--raw", &format!("{}?labelSelector=half%3D0", world.claims())])).unwrap();
        late.bound();
    });
}
