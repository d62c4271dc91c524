//! `shared` on a NAS. A plain folder plays the mounted export, since the host never speaks NFS itself.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::process::Signal;
use serde_json::{Value, json};
use wharfinger_tests::{Host, eventually};

use crate::world::*;

fn nas(class: Value) -> World {
    let mut world = World::new("shared");
    let nfs = json!({ "server": format!("{}.example.com", world.name), "path": "/export/k8s" });
    world.configure(json!({ "grants": { "dirs": { "shares": true }, "nfs": nfs } }));
    world.class(class);
    world
}

fn leader(world: &World) -> Option<String> {
    let leases = API.list(LEASES, "").unwrap();
    let prefix = format!("wharfinger-{}-", world.name);
    let lease = leases.iter().find(|lease| text(&lease["metadata"]["name"]).starts_with(&prefix))?;
    Some(lease["spec"]["holderIdentity"].as_str()?.split('_').next()?.into())
}

fn leader_and_standby(world: &World) -> (Host, Host) {
    let first = world.host_on("first", json!({}));
    first.wait_until_it_reports("serving").unwrap();
    let second = world.host_on("second", json!({}));
    second.wait_until_it_reports("standing by").unwrap();
    assert_eq!(leader(world).unwrap(), "first");
    (first, second)
}

#[test]
fn a_private_volume_is_a_directory_below_the_export() {
    let zones = json!([{ "matchLabelExpressions": [{ "key": "zone", "values": ["a"] }] }]);
    let parameters = json!({ "pathPattern": "${pvc.namespace}/${pvc.name}" });
    let world = nas(json!({ "mountOptions": ["nfsvers=4.1"], "parameters": parameters, "allowedTopologies": zones }));
    let _host = world.host();
    let claim = world.claim_with("data", json!({ "spec": { "accessModes": ["ReadWriteMany"] } }));

    let spec = &claim.bound()["spec"];
    let path = format!("/export/k8s/{}/data", world.name);
    assert_eq!(spec["nfs"], json!({ "server": format!("{}.example.com", world.name), "path": path }));
    assert_eq!(spec["mountOptions"], json!(["nfsvers=4.1"]));
    assert_eq!(spec["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["key"], "zone");
    assert!(world.root.join(&world.name).join("data").is_dir());
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    claim.reclaim();
    world.wait_until_clean();
}

#[test]
fn a_share_serves_many_claims_and_is_never_removed_or_re_owned() {
    let world = nas(json!({ "parameters": { "claimParameters": "path", "mode": "0775" } }));
    let old = world.root.join("old");
    fs::create_dir(&old).unwrap();
    fs::set_permissions(&old, fs::Permissions::from_mode(0o750)).unwrap();
    let _host = world.host();
    let claims = [("a", "media/films"), ("b", "media/films"), ("c", "old")]
        .map(|(name, path)| world.claim_setting(name, "path", path));
    let paths = claims.each_ref().map(|claim| text(&claim.bound()["spec"]["nfs"]["path"]));
    assert_eq!(paths, ["/export/k8s/media/films", "/export/k8s/media/films", "/export/k8s/old"]);
    fs::write(world.root.join("media/films/data"), "precious").unwrap();
    claims[0].resize("2Gi");
    claims[0].wait_for_capacity("2Gi");

    claims.iter().for_each(Claim::reclaim);

    eventually("the marks are gone", || names(&world.root.join(".wharfinger/volumes")).is_empty());
    assert_eq!(names(&world.root.join("media/films")), ["data"]);
    let modes = [world.root.join("media/films"), old].map(|path| fs::metadata(path).unwrap().mode() & 0o7777);
    assert_eq!(modes, [0o775, 0o750]);
}

#[test]
fn shares_and_private_volumes_never_overlap() {
    let world = nas(json!({ "parameters": { "claimParameters": "path,pathPattern" } }));
    let _host = world.host();
    world.claim_setting("private", "pathPattern", "team/db").bound();
    world.claim_setting("share", "path", "pub/media").bound();
    let cases = [
        ("path", "team/db"),
        ("path", "team"),
        ("path", "team/db/sub"),
        ("path", "pub/media/sub"),
        ("pathPattern", "pub/media"),
        ("pathPattern", "pub"),
        ("pathPattern", "pub/media/sub"),
    ];
    for (index, (parameter, path)) in cases.into_iter().enumerate() {
        world.claim_setting(&format!("c{index}"), parameter, path).refused("overlaps");
    }
}

#[test]
fn a_missing_grant_is_refused_with_the_yaml_that_grants_it() {
    let (mut world, _host) = World::running("shared", json!({ "path": "media" }));
    let claim = world.claim("data");
    claim.refused(&format!("under backends.{}.grants: nfs: {{ server:", world.name));
    world.configure(json!({ "grants": { "nfs": { "server": "[fd00::1]", "path": format!("/{}", world.name) } } }));
    claim.refused("shares: true");
    assert!(is_clean(&world.root));
    world.configure(json!({ "grants": { "dirs": { "shares": true } } }));
    assert_eq!(claim.bound()["spec"]["nfs"]["server"], "fd00::1");
}

#[test]
fn the_lease_passes_on_sigterm_and_the_next_host_reclaims() {
    let world = nas(json!({}));
    let (mut first, second) = leader_and_standby(&world);
    let claim = world.claim_with_data("data");
    assert!(!second.daemon.log().contains(&claim.volume));

    first.daemon.signal(Signal::TERM).unwrap();
    assert!(first.daemon.exit_status().unwrap().success());

    assert_ne!(leader(&world).as_deref(), Some("first"));
    claim.reclaim();
    world.wait_until_clean();
}

#[test]
fn a_frozen_leader_loses_the_lease_and_does_nothing_on_waking() {
    let world = nas(json!({}));
    let (first, _second) = leader_and_standby(&world);
    first.daemon.signal(Signal::STOP).unwrap();
    let claim = world.claim_with_data("data");
    assert_eq!(world.mark(&claim)["host"], "second");
    let next = world.claim("next");

    first.daemon.signal(Signal::CONT).unwrap();
    first.wait_until_it_reports("standing by").unwrap();

    next.bound();
    assert_eq!(world.mark(&next)["host"], "second");
    assert!(world.has_data(&claim));
}

#[test]
fn a_host_without_the_mount_leaves_the_lease_to_one_that_has_it() {
    let world = nas(json!({}));
    let _broken = world.host_on("broken", json!({ "grants": { "dirs": { "root": world.folder.join("absent") } } }));
    let claim = world.claim("data");
    claim.refused("does not exist");
    let _sound = world.host_on("sound", json!({}));
    claim.bound();
}

#[test]
fn a_standby_on_a_bare_mount_point_steps_aside_once_a_pv_names_the_real_store() {
    let world = nas(json!({}));
    let leader = world.host_on("first", json!({}));
    leader.wait_until_it_reports("serving").unwrap();
    let bare = world.folder.join("bare");
    fs::create_dir(&bare).unwrap();
    let unmounted = world.host_on("second", json!({ "grants": { "dirs": { "root": bare } } }));
    unmounted.wait_until_it_reports("standing by").unwrap();
    world.claim("data").bound();
    unmounted.wait_until_it_reports("mount it again").unwrap();
}

#[test]
fn two_hosts_on_one_root_make_one_volume_per_claim_even_with_no_lease() {
    let world = nas(json!({}));
    // Under one node name, each takes every claim for its own.
    let hosts = [(); 2].map(|()| world.host_on("twin", json!({ "scope": "node" })));
    hosts.iter().for_each(|host| host.wait_until_it_reports("serving").unwrap());
    let claims: Vec<Claim> = (0..20).map(|index| world.claim(&format!("c{index}"))).collect();
    for claim in &claims {
        claim.bound();
        fs::write(world.root.join(&claim.volume).join("data"), "precious").unwrap();
    }
    world.round_trip();

    assert_eq!(names(&world.root).len(), 20);
    assert!(claims.iter().all(|claim| world.has_data(claim)));
    claims.iter().for_each(Claim::reclaim);
    world.wait_until_clean();
}

#[test]
fn nested_shares_may_overlap_each_other_but_never_a_private_volume() {
    let mut world = nas(json!({ "parameters": { "claimParameters": "path,pathPattern" } }));
    world.configure(json!({ "grants": { "dirs": { "shares": "nested" } } }));
    let _host = world.host();
    for (index, path) in ["media/films", "media", "media/music/old"].into_iter().enumerate() {
        world.claim_setting(&format!("share{index}"), "path", path).bound();
        assert!(world.root.join(path).is_dir());
    }
    world.claim_setting("private", "pathPattern", "team/db").bound();
    world.claim_setting("inside", "pathPattern", "media/new").refused("overlaps the share media");
    world.claim_setting("around", "path", "team").refused("overlaps");
}
