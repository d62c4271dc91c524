//! Snapshots of thin and thick LVs.

use serde_json::{Value, json};
use wharfinger_tests::eventually;

use super::rig::*;
use crate::snapshots::rig::{self as snapshot_rig, Snapshot, Snapshots};
use crate::world::*;

const DRIVER: &str = "lvm-local.wharfinger.dev";

/// Replaces the server's host by one with the backend `lvm-local`, which is a CSI driver.
fn restart_as_driver(rig: &mut Rig, faults: &str) {
    let grants = json!({ "lvm": { "volumeGroups": ["vg-a", "vg-b"] } });
    let backend = merged(super::local::backend(), json!({ "csiDriver": true, "grants": grants }));
    // With no resync, each run of lvm is for a volume or a snapshot.
    let config = merged(config(), json!({ "kubeletRoot": "none", "resync": "24h", "backends": null }));
    let config = merged(config, json!({ "backends": { "lvm-local": backend } }));
    if rig.host.is_some() {
        rig.kill_host();
    }
    rig.host = Some(start_host_with_faults(&rig.server, "server", 9808, &config, faults));
}

fn start(rig: &mut Rig, parameters: Value) -> (World, Snapshots) {
    let world = world_of("lvm-local", parameters);
    let snapshots = Snapshots::with_class(&world, DRIVER);
    restart_as_driver(rig, "");
    (world, snapshots)
}

fn finish(rig: &mut Rig, claims: &[&Claim]) {
    rig.reclaim(claims);
    assert!(!rig.inventory().contains("snap-"));
    rig.kill_host();
    rig.start_host();
}

/// Returns the digest of what it wrote.
fn scribble(rig: &Rig, group: &str, claim: &Claim, mebibytes: u64) -> String {
    claim.bound();
    let device = format!("/dev/{group}/{}", claim.volume);
    rig.on_server(&format!(
        "dd if=/dev/urandom of={device} bs=1M count={mebibytes} iflag=fullblock conv=fsync status=none"
    ));
    digest_of(rig, group, claim, mebibytes)
}

fn digest_of(rig: &Rig, group: &str, claim: &Claim, mebibytes: u64) -> String {
    claim.bound();
    rig.on_server(&format!("head -c {mebibytes}M /dev/{group}/{} | md5sum", claim.volume))
}

fn restore(snapshot: &Snapshot, world: &World, name: &str, size: &str) -> Claim {
    snapshot.restore(world, name, merged(snapshot_rig::sized(size), json!({ "volumeMode": "Block" })))
}

#[test]
fn a_thin_snapshot_takes_the_same_few_calls_among_more_volumes_and_is_restored_thin_or_thick() {
    let mut rig = rig();
    rig.on_server("lvcreate -qy --type thin-pool -L 40M -n few vg-a");
    let (world, snapshots) = start(&mut rig, json!({ "thinPool": "few" }));
    let source = block(&world, "source", "8Mi");
    let digest = scribble(&rig, "vg-a", &source, 8);
    let take = |name: &str| {
        let snapshot = snapshots.take(&source, name);
        snapshot.ready();
        let (log, stored) = (rig.log(), snapshot.stored_name());
        let own =
            log.lines().filter(|line| line.contains(&stored)).take_while(|line| !line.contains("took the snapshot"));
        (own.filter(|line| line.contains("running lvm")).count(), snapshot)
    };
    let (calls, first) = take("first");
    let more = ["a", "b", "c", "d"].map(|name| block(&world, name, "4Mi"));
    more.iter().for_each(|claim| drop(claim.bound()));
    let (calls_among_more, second) = take("second");
    // Callers that ask at once share a report, so there may be fewer.
    assert!([calls, calls_among_more].iter().all(|count| (1..=4).contains(count)), "{calls} and {calls_among_more}");
    second.delete();

    let last = block(&world, "last", "8Mi");
    last.bound();
    let refused = snapshots.take(&last, "refused");
    refused.fails("would pass its overcommit ratio");
    refused.delete();
    last.reclaim();

    scribble(&rig, "vg-a", &source, 8);
    source.reclaim();
    let thick = world_of("lvm-local", json!({}));
    let spec = json!({ "volumeMode": "Block", "storageClassName": thick.name });
    let restores = [
        restore(&first, &world, "thin", "12Mi"),
        first.restore(&world, "thick", merged(snapshot_rig::sized("12Mi"), spec)),
    ];
    for restored in &restores {
        assert_eq!(digest_of(&rig, "vg-a", restored, 8), digest);
        rig.on_server(&format!("tail -c 4M /dev/vg-a/{} | cmp - <(head -c 4M /dev/zero)", restored.volume));
    }
    first.delete();
    assert_eq!(digest_of(&rig, "vg-a", &restores[0], 8), digest);
    finish(&mut rig, &more.iter().chain(&restores).collect::<Vec<_>>());
    rig.on_server("lvremove -qy vg-a/few");
}

#[test]
fn a_thick_snapshot_holds_the_moment_of_its_cut_or_fails_for_good_and_its_source_is_never_harmed() {
    let mut rig = rig();
    // It has room for 128 MiB.
    let (world, snapshots) = start(&mut rig, json!({ "volumeGroup": "vg-b" }));
    let source = block(&world, "source", "56Mi");
    let at_cut = scribble(&rig, "vg-b", &source, 8);
    let stop_after_the_cut = |rig: &mut Rig, name: &str| {
        rig.kill_host();
        let snapshot = snapshots.take(&source, name);
        restart_as_driver(rig, &format!("{}=copy-the-origin#1:before", snapshot.stored_name()));
        eventually("the copy is struck", || rig.log().contains("struck snap-"));
        let status = snapshot.content()["status"].take();
        assert!(status["creationTime"].is_u64() && status["readyToUse"] == false, "{status}");
        (snapshot, status["creationTime"].clone())
    };

    let (whole, cut) = stop_after_the_cut(&mut rig, "whole");
    scribble(&rig, "vg-b", &source, 8);
    restart_as_driver(&mut rig, "");
    whole.ready();
    assert_eq!(whole.content()["status"]["creationTime"], cut);
    let no_room = snapshots.take(&source, "no-room");
    no_room.fails("volume group vg-b has no room for 56Mi");
    no_room.delete();
    let elsewhere = world_of("lvm-local", json!({}));
    let spec = json!({ "volumeMode": "Block", "storageClassName": elsewhere.name });
    let restored = whole.restore(&world, "restored", merged(snapshot_rig::sized("56Mi"), spec));
    assert_eq!(digest_of(&rig, "vg-a", &restored, 8), at_cut);
    whole.delete();

    let (spoilt, _) = stop_after_the_cut(&mut rig, "spoilt");
    let latest = scribble(&rig, "vg-b", &source, 24);
    restart_as_driver(&mut rig, "");
    spoilt.fails("spoilt its snapshot");
    // Another host would have had room to take it again.
    restart_as_driver(&mut rig, "");
    block(&world, "later", "4Mi").bound();
    spoilt.fails("spoilt its snapshot");
    assert!(!rig.inventory().contains("snap-"));
    assert_eq!(digest_of(&rig, "vg-b", &source, 24), latest);
    spoilt.delete();
    API.delete(&world.claims(), "later").unwrap();
    eventually("only the source is left", || rig.on_server("lvs --noheadings vg-b").lines().count() == 1);
    finish(&mut rig, &[&source, &restored]);
}
