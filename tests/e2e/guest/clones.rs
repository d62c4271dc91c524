use serde_json::{Value, json};
use wharfinger_tests::eventually;

use super::rig::*;
use crate::world::*;

fn of_size(size: &str) -> Value {
    json!({ "resources": { "requests": { "storage": size } } })
}

/// Mounts the clone beside its source, which is mounted at `path`, and returns the size of its filesystem.
fn assert_matches_then_diverges(rig: &Rig, path: &str, clone: &Claim) -> u64 {
    let (copy, before) = (rig.mount(clone), rig.on_client(&digest(path)));
    assert_eq!(rig.on_client(&digest(&copy)), before);
    rig.on_client(&format!(
        "echo changed >{copy}/data; echo new >{path}/later; sync; echo 3 >/proc/sys/vm/drop_caches"
    ));
    assert_eq!(rig.on_client(&format!("{}; cat {copy}/data; ! ls {copy}/later", digest(path))), before + "\nchanged");
    let size = rig.size_of(&copy);
    rig.unmount(clone);
    size
}

#[test]
fn each_kind_of_clone_matches_its_source_and_then_diverges_though_the_host_is_killed_in_the_copy() {
    let mut rig = rig();
    rig.on_server("lvcreate -qy --type thin-pool -L 400M -n copies vg-a");
    let kinds = [
        (world_of("block", json!({ "thinPool": "copies" })), "300Mi", "400Mi", "lvm.create#1:after"),
        (world_of("nfs", json!({ "fsType": "ext4" })), "32Mi", "64Mi", "copy-a-piece#3:after"),
        (world_of("shared", json!({})), "4Mi", "8Mi", "copy-a-piece#2:after"),
    ];
    let sources = kinds.each_ref().map(|(world, size, ..)| sized(world, "source", size, json!({})));
    let paths = sources.each_ref().map(|source| rig.mount(source));
    paths.iter().for_each(|path| drop(rig.on_client(&format!("{}; sync", fill(path)))));

    rig.kill_host();
    let clones: Vec<Claim> = kinds
        .iter()
        .zip(&sources)
        .map(|((world, _, size, _), source)| world.clone_of(source, "clone", of_size(size)))
        .collect();
    let abandoned = kinds[1].0.clone_of(&sources[1], "abandoned", of_size("32Mi"));
    let points = clones.iter().zip(&kinds).chain([(&abandoned, &kinds[1])]);
    let faults: Vec<String> = points.map(|(clone, (.., point))| format!("{}={point}", clone.volume)).collect();
    // Each struck copy keeps its turn, and copies get a quarter of the workers.
    let config = merged(config(), json!({ "backends": { "nfs": { "limits": { "concurrency": 8 } } } }));
    rig.host = Some(start_host_with_faults(&rig.server, "server", 9808, &config, &faults.join(",")));
    eventually("all are struck", || rig.log().matches("struck pvc-").count() == 4);
    rig.kill_host();
    assert!(clones.iter().all(|clone| clone.pv().is_null()) && sources.iter().all(Claim::is_protected));
    // The thick copy goes on from its snapshot, which this comes too late for.
    rig.on_client(&format!("echo new >{}/later; sync", paths[1]));
    abandoned.delete();
    rig.start_host();

    for ((path, clone), more) in paths.iter().zip(&clones).zip([90, 25, 4]) {
        assert!(assert_matches_then_diverges(&rig, path, clone) >= rig.size_of(path) + more);
    }
    let thin = format!("lvs --noheadings -o origin vg-a/{}", clones[0].volume);
    assert_eq!(rig.on_server(&thin), sources[0].volume);
    eventually("no snapshot is left", || !rig.inventory().contains("-spare"));
    sources.iter().for_each(|source| rig.unmount(source));
    rig.reclaim(&sources.iter().chain(&clones).chain([&abandoned]).collect::<Vec<_>>());
    rig.on_server("lvremove -qy vg-a/copies");
}

#[test]
fn a_larger_block_clone_in_another_group_has_its_source_and_then_zeros() {
    let rig = rig();
    let world = world_of("block", json!({ "claimParameters": "volumeGroup" }));
    let source = block(&world, "source", "8Mi");
    source.bound();
    rig.on_server(&format!(
        "dd if=/dev/urandom of=/dev/vg-a/{} bs=1M count=8 iflag=fullblock conv=fsync status=none
         lvcreate -qy -L 32M -n dirt vg-b
         dd if=/dev/urandom of=/dev/vg-b/dirt bs=1M count=32 iflag=fullblock conv=fsync status=none
         lvremove -qy vg-b/dirt",
        source.volume
    ));
    world.clone_of(&source, "filesystem", json!({})).refused("has volumeMode Block");
    API.delete(&world.claims(), "filesystem").unwrap();
    let spec = merged(
        of_size("16Mi"),
        json!({ "volumeMode": "Block", "dataSource": { "kind": "PersistentVolumeClaim", "name": "source" } }),
    );
    let clone = world.claim_with(
        "clone",
        json!({ "metadata": { "annotations": { "wharfinger.dev/volumeGroup": "vg-b" } }, "spec": spec }),
    );
    clone.bound();
    rig.on_server(&format!(
        "cat /dev/vg-a/{} <(head -c 8M /dev/zero) | cmp - /dev/vg-b/{}",
        source.volume, clone.volume
    ));
    rig.reclaim(&[&source, &clone]);
}
