//! The upgrade of a backend that forwards to a CSI driver. The driver keeps no data, so a volume's id stands for it.

use serde_json::{Value, json};
use wharfinger_csi::{CapacityRange, CreateVolume, Mount, Volume, VolumeCapability};
use wharfinger_tests::driver::Driver;
use wharfinger_tests::eventually;

use super::objects::{self, Claims, list};
use super::release::Release;
use super::scene;
use crate::csi::rig;
use crate::world::*;

pub fn capture_or_replay(release: &Release, mut world: World) {
    let mut driver = Driver::new(&world.folder.join("csi.sock"), "released.csi.example.com");
    driver.start().unwrap();
    if release.is_being_captured {
        let capture = capture(&mut world, &driver);
        release.save("csi-forward", &world, &capture);
    } else {
        let capture = release.load("csi-forward", &world);
        replay(world, &driver, &capture);
    }
}

fn capture(world: &mut World, driver: &Driver) -> Value {
    // An inherited intent is undone for good only once the time-out has passed.
    let grants = json!({ "dirs": null, "csi": { "socket": driver.socket } });
    world.configure(json!({ "grants": grants, "limits": { "timeout": "5s" } }));
    let parameters = json!({ "tier": "gold", "csi.storage.k8s.io/fstype": "xfs" });
    world.class(json!({ "parameters": parameters, "mountOptions": ["noatime"] }));
    let host = world.host();
    world.claim("data").bound();
    scene::stop_in_the_middle_of_work(world, host);
    let journal = objects::portable(rig::journals(world).remove(0));
    let volumes: Value = driver.state().volumes.values().map(volume_to_json).collect();
    merged(objects::capture(world), json!({ "config": world.config, "journal": journal, "driver": volumes }))
}

fn replay(mut world: World, driver: &Driver, capture: &Value) {
    let mut claims = Claims::create(&world, capture);
    let capture = &claims.put_uids_into(capture);
    claims.create_pvs(capture);
    API.create(rig::JOURNALS, &capture["journal"]).unwrap();
    for (request, volume) in list(&capture["driver"]).iter().map(volume_from_json) {
        let mut state = driver.state();
        // The driver numbers its ids by these.
        state.creates.push(request.clone());
        state.volumes.insert(request.name.clone(), (request, volume));
    }
    assert_eq!((rig::intents(&world).len(), driver.state().volumes.len()), (2, 4));
    world.config = capture["config"].clone();
    world.configure(json!({}));
    let [data, unfinished] = ["data", "unfinished"].map(|name| claims.take(name));
    let stored = |claim: &Claim| driver.state().volumes[&claim.volume].1.clone();
    let ids = [&data, &unfinished].map(|claim| stored(claim).volume_id);

    let _host = world.host();

    // The driver hands the unfinished volume over only for the very request that made it.
    assert_eq!([&data, &unfinished].map(rig::handle), ids);
    let new = world.claim("new");
    new.bound();
    let released = objects::volume_of(capture, "released");
    eventually("the released PV is gone", || API.get(PVS, &released).unwrap().is_null());
    rig::wait_until_settled(&world, driver, 3);

    data.resize("2Gi");
    data.wait_for_capacity("2Gi");
    assert_eq!(stored(&data).capacity_bytes, 2 << 30);
    assert_eq!([&data, &unfinished].map(|claim| stored(claim).volume_id), ids);

    for claim in [&data, &unfinished, &new] {
        claim.reclaim();
    }
    rig::wait_until_settled(&world, driver, 0);
    assert_eq!(rig::journals(&world).len(), 1, "the host began a journal of its own");
}

fn volume_to_json(entry: &(CreateVolume, Volume)) -> Value {
    let (request, volume) = entry;
    let capability = &request.volume_capabilities[0];
    let mount = capability.mount.as_ref().unwrap();
    let json = json!({
        "name": request.name,
        "parameters": request.parameters,
        "accessMode": capability.access_mode,
        "fsType": mount.fs_type,
        "mountFlags": mount.mount_flags,
        "id": volume.volume_id,
        "bytes": volume.capacity_bytes,
        "context": volume.volume_context,
    });
    assert!(volume_from_json(&json) == *entry, "{json} leaves something out");
    json
}

fn volume_from_json(json: &Value) -> (CreateVolume, Volume) {
    let bytes = json["bytes"].as_i64().unwrap();
    let mount_flags = list(&json["mountFlags"]).iter().map(text).collect();
    let capability = VolumeCapability {
        block: None,
        mount: Some(Mount { fs_type: text(&json["fsType"]), mount_flags }),
        access_mode: serde_json::from_value(json["accessMode"].clone()).unwrap(),
    };
    let request = CreateVolume {
        name: text(&json["name"]),
        capacity_range: Some(CapacityRange { required_bytes: bytes, limit_bytes: 0 }),
        volume_capabilities: vec![capability],
        parameters: serde_json::from_value(json["parameters"].clone()).unwrap(),
        ..Default::default()
    };
    let volume = Volume {
        capacity_bytes: bytes,
        volume_id: text(&json["id"]),
        volume_context: serde_json::from_value(json["context"].clone()).unwrap(),
        ..Default::default()
    };
    (request, volume)
}
