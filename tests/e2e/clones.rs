//! Clones of directories. A guest has those of LVs.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, XattrFlags, lgetxattr, linkat, mknodat, setxattr, statat};
use serde_json::{Value, json};
use wharfinger_tests::{Host, eventually, peak_kib};

use crate::world::*;

/// One of each thing that a copy could get wrong.
pub fn fill(top: &Path, outside: &Path) {
    fs::create_dir_all(top.join("sub/deeper")).unwrap();
    fs::write(top.join("sub/file"), "precious").unwrap();
    fs::hard_link(top.join("sub/file"), top.join("twin")).unwrap();
    symlink(outside, top.join("way-out")).unwrap();
    symlink("nowhere", top.join("sub/dangling")).unwrap();
    mknodat(CWD, top.join("pipe"), FileType::Fifo, Mode::RUSR, 0).unwrap();
    let sparse = File::create(top.join("sparse")).unwrap();
    sparse.write_all_at(b"island", 1 << 20).and_then(|()| sparse.set_len(3 << 20)).unwrap();
    for name in ["", "sub", "sub/file"] {
        setxattr(top.join(name), "user.note", b"kept", XattrFlags::empty()).unwrap();
    }
    if rustix::process::geteuid().is_root() {
        ["", "sub/file", "way-out"].iter().for_each(|name| lchown(top.join(name), Some(1234), Some(5678)).unwrap());
    }
    for (name, mode) in [("", 0o2750), ("sub/file", 0o4751), ("sub/deeper", 0o500)] {
        fs::set_permissions(top.join(name), Permissions::from_mode(mode)).unwrap();
    }
}

/// All that a copy keeps, a line for each entry.
pub fn listing(top: &Path) -> Vec<String> {
    let found = fs::symlink_metadata(top).unwrap();
    let mut note = [0; 8];
    let _ = lgetxattr(top, "user.note", &mut note);
    let mut lines =
        vec![format!("{:o} {}:{} {:?} {note:?}", found.mode(), found.uid(), found.gid(), found.modified().unwrap())];
    if found.is_dir() {
        names(top)
            .iter()
            .for_each(|name| lines.extend(listing(&top.join(name)).iter().map(|line| format!("{name}/{line}"))));
    } else if found.is_file() {
        let bytes = fs::read(top).unwrap();
        let data: Vec<_> = bytes.iter().enumerate().filter(|(_, byte)| **byte != 0).collect();
        lines.push(format!("{} links, {} bytes: {data:?}", found.nlink(), bytes.len()));
    } else {
        lines.push(format!("{:?}", fs::read_link(top).ok()));
    }
    lines
}

fn filled(world: &World, name: &str) -> Claim {
    let claim = world.claim(name);
    claim.bound();
    fill(&world.root.join(&claim.volume), &world.folder.join("plugins"));
    claim
}

#[test]
fn a_clone_matches_its_source_may_be_larger_and_then_diverges() {
    let (world, _host) = World::running("local", json!({ "mode": "0777" }));
    let source = filled(&world, "source");
    let before = listing(&world.root.join(&source.volume));
    let clone = world.clone_of(&source, "clone", json!({ "resources": { "requests": { "storage": "2Gi" } } }));
    assert_eq!(clone.bound()["spec"]["capacity"]["storage"], "2Gi");
    let copy = world.root.join(&clone.volume);
    assert_eq!(listing(&copy), before);
    assert!(fs::metadata(copy.join("sparse")).unwrap().blocks() * 512 < 1 << 20);

    fs::write(copy.join("twin"), "changed").unwrap();
    assert_eq!(fs::read_to_string(copy.join("sub/file")).unwrap(), "changed");
    assert_eq!(listing(&world.root.join(&source.volume)), before);
    eventually("the source is free", || !source.is_protected());
    source.reclaim();
    assert_eq!(fs::read_to_string(copy.join("twin")).unwrap(), "changed");
    clone.reclaim();
    world.wait_until_clean();
}

#[test]
fn a_kill_at_any_step_gives_a_whole_clone_or_none_and_the_source_outlives_the_copy() {
    let (mut world, host) = World::running("local", json!({}));
    // Each struck copy keeps its turn.
    world.configure(json!({ "limits": { "concurrency": 64 } }));
    let source = filled(&world, "source");
    let before = listing(&world.root.join(&source.volume));
    drop(host);
    let points = [
        "mark-Making#1:after",
        "copy-a-piece#5:after",
        "mark-Making#2:before",
        "copy-the-origin#1:after",
        "dirs.create#2:after",
    ];
    let clones = |kind: &str| -> Vec<Claim> {
        (0..points.len()).map(|index| world.clone_of(&source, &format!("{kind}{index}"), json!({}))).collect()
    };
    let (kept, deleted) = (clones("kept"), clones("deleted"));
    let faults = kept
        .iter()
        .chain(&deleted)
        .zip(points.iter().cycle())
        .map(|(claim, point)| format!("{}={point}", claim.volume));
    let faults = faults.collect::<Vec<_>>().join(",");
    let host = Host::start_with_faults(&PLANE.host_kubeconfig(), &world.config_file(), &world.name, &[], Some(&faults))
        .unwrap();
    eventually("all are struck", || host.daemon.log().matches("struck pvc-").count() == points.len() * 2);
    drop(host);
    let half = world.root.join(format!(".wharfinger/volumes/{}/dock/data", kept[1].volume));
    assert!((2..before.len()).contains(&listing(&half).len()));
    assert!(kept.iter().all(|claim| claim.pv().is_null()));
    deleted.iter().for_each(Claim::delete);
    API.delete(&world.claims(), &source.name).unwrap();
    assert!(source.is_protected());

    let _host = world.host();
    for claim in &kept {
        claim.bound();
        assert_eq!(listing(&world.root.join(&claim.volume)), before, "{}", claim.name);
    }
    source.wait_until_pv_is_gone();
    kept.iter().for_each(Claim::reclaim);
    world.wait_until_clean();
}

#[test]
fn a_clone_is_made_on_its_sources_node() {
    let (world, _host) = World::running("local", json!({}));
    let (_other, other_root) = world.host_with_own_root(&format!("{}-other", world.name));
    world.wait_for_hosts(2);
    let source = world.claim_setting("source", "node", &world.name);
    source.bound();
    fs::write(world.root.join(&source.volume).join("data"), "precious").unwrap();
    let clones: Vec<Claim> = (0..8).map(|index| world.clone_of(&source, &format!("c{index}"), json!({}))).collect();
    assert!(clones.iter().all(|clone| clone.bound() != Value::Null && world.has_data(clone)));
    assert!(is_clean(&other_root));
    let elsewhere = json!({
        "metadata": { "annotations": { "wharfinger.dev/node": format!("{}-other", world.name) } },
        "spec": { "dataSource": { "kind": "PersistentVolumeClaim", "name": "source" } },
    });
    world.claim_with("elsewhere", elsewhere).refused("on its source's node");
}

#[test]
fn what_cannot_be_copied_gives_a_warning_and_never_an_empty_volume() {
    let mut world = World::shared();
    world.configure(json!({ "grants": { "dirs": { "shares": true } } }));
    world.class(json!({}));
    let shares = format!("{}-shares", world.name);
    world.class(json!({ "metadata": { "name": shares }, "parameters": { "path": "media" } }));
    let _host = world.host();
    let source = world.claim_with_data("source");
    let name = format!("{}-foreign", world.name);
    add_pv(&world, &name, json!({ "spec": { "hostPath": { "path": world.root.join(&source.volume) } } }));
    let foreign = world.claim_with("foreign", json!({ "spec": { "volumeName": name } })).bound_to(&name);

    world.clone_of(&foreign, "a", json!({})).refused("is another backend's");
    world
        .clone_of(&source, "b", json!({ "resources": { "requests": { "storage": "1Mi" } } }))
        .refused("ask for at least that");
    world.clone_of(&source, "c", json!({ "storageClassName": shares })).refused("a share cannot be filled");
    fs::create_dir_all(world.root.join(&source.volume).join("d/".repeat(250))).unwrap();
    world.clone_of(&source, "d", json!({})).refused("directories deep");
    assert_eq!(names(&world.root), [source.volume]);
}

#[test]
fn copies_leave_workers_for_other_claims_and_one_that_no_longer_fits_is_undone() {
    let (mut world, host) = World::running("local", json!({}));
    let source = filled(&world, "source");
    drop(host);
    world.configure(json!({ "limits": { "concurrency": 2 } }));
    let clones = ["a", "b", "c"].map(|name| world.clone_of(&source, name, json!({})));
    let faults = clones.each_ref().map(|claim| format!("{}=copy-a-piece#2:after", claim.volume)).join(",");
    let host = Host::start_with_faults(&PLANE.host_kubeconfig(), &world.config_file(), &world.name, &[], Some(&faults))
        .unwrap();
    wait_for_log(&host, "struck pvc-");
    clones.iter().for_each(|claim| world.wait_for_state(claim, "making"));
    world.round_trip();
    drop(host);

    source.resize("2Gi");
    let _host = world.host();
    clones.iter().for_each(|claim| drop(claim.refused("has 2Gi: ask for at least that")));
    eventually("all are undone", || clones.iter().all(|claim| world.mark(claim).is_null()));
}

#[test]
fn a_clone_of_many_deep_hard_links_takes_no_memory_for_each() {
    let count = if std::env::var_os("WHARFINGER_TEST_EVERY_POINT").is_some() { 150_000 } else { 15_000 };
    let (world, host) = World::running("local", json!({}));
    let source = world.claim_with_data("source");
    let deep = format!("{}/", "d".repeat(250)).repeat(15);
    let open_deepest = |claim: &Claim| File::open(world.root.join(&claim.volume).join(&deep)).unwrap();
    fs::create_dir_all(world.root.join(&source.volume).join(&deep)).unwrap();
    let directory = open_deepest(&source);
    for index in 0..count {
        mknodat(&directory, format!("a{index}"), FileType::RegularFile, Mode::RUSR, 0).unwrap();
        linkat(&directory, format!("a{index}"), &directory, format!("b{index}"), AtFlags::empty()).unwrap();
    }
    let before = peak_kib(host.daemon.id()).unwrap();

    let clone = world.clone_of(&source, "clone", json!({}));
    clone.bound();

    let growth = peak_kib(host.daemon.id()).unwrap().saturating_sub(before) << 10;
    assert!(growth < 16 << 20, "the host's peak grew by {growth} bytes");
    let copy = open_deepest(&clone);
    for index in 0..count {
        let [a, b] = ["a", "b"].map(|name| statat(&copy, format!("{name}{index}"), AtFlags::empty()).unwrap());
        assert_eq!((a.st_ino, a.st_nlink), (b.st_ino, 2));
    }
}
