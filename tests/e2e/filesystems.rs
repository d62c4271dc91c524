//! Roots on small filesystems of their own, and other things that only root may do.

mod capabilities;
mod moves;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{XattrFlags, setxattr};
use serde_json::json;
use wharfinger_tests::{Host, eventually, run};

use crate::health::{is_ready, wait_for_status};
use crate::roots::{assert_restores_exactly, assert_survives_copies, sh};
use crate::templates::pooled;
use crate::world::*;

const EXT4: &str = "truncate -s 32M disk; mkfs.ext4 -q -m0 -N 512 -b 4096 disk";
const EXT4_WITH_MANY_INODES: &str = "truncate -s 64M disk; mkfs.ext4 -q -m0 -N 16384 -b 4096 disk";
/// The least that mkfs.xfs takes.
const XFS: &str = "truncate -s 300M disk; mkfs.xfs -q -m reflink=0 disk";
const XFS_WITH_REFLINKS: &str = "truncate -s 300M disk; mkfs.xfs -q -m reflink=1 disk";

struct Mounted(PathBuf);

impl Mounted {
    /// `make` puts a filesystem into the file `disk`.
    fn as_root_of(world: &World, make: &str) -> Self {
        sh(&world.folder, &format!("{make}; mount -o loop disk root"));
        let _ = fs::remove_dir(world.root.join("lost+found"));
        Self(world.root.clone())
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = run(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}

/// To be dropped before the host, which cannot end while one of its threads waits for the filesystem.
struct Frozen<'a>(&'a Mounted);

impl<'a> Frozen<'a> {
    fn new(mounted: &'a Mounted) -> Self {
        run(Command::new("fsfreeze").arg("--freeze").arg(&mounted.0)).unwrap();
        Self(mounted)
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        let _ = run(Command::new("fsfreeze").arg("--unfreeze").arg(&self.0.0));
    }
}

fn world_on(make: &str, parameters: serde_json::Value) -> (World, Mounted, Host) {
    let world = World::new("local");
    let mounted = Mounted::as_root_of(&world, make);
    world.class(json!({ "parameters": parameters }));
    let host = world.host();
    (world, mounted, host)
}

/// Takes every block and every inode, as a pod that writes for ever does.
fn fill_up(directory: &Path) {
    let first = names(directory).len();
    let mut files = (first..).map(|number| directory.join(format!("file{number}")));
    // XFS gives back what it had set aside only when it runs out.
    for bytes in [1 << 20, 4096, 0, 4096, 0] {
        let contents = vec![1; bytes];
        while fs::write(files.next().unwrap(), &contents).is_ok() {}
        rustix::fs::syncfs(fs::File::open(directory).unwrap()).unwrap();
    }
}

#[test]
fn volumes_are_deleted_archived_and_purged_though_a_pod_takes_all_room_that_comes_free() {
    for make in [EXT4, XFS] {
        let (world, _mounted, _host) = world_on(make, json!({ "claimParameters": "onDelete" }));
        let [small, hog, retained, orphan] =
            ["small", "hog", "retained", "orphan"].map(|name| world.claim_with_data(name));
        let archived = world.claim_setting("archived", "onDelete", "archive");
        for claim in [&small, &hog, &retained, &orphan, &archived] {
            world.wait_for_state(claim, "published");
        }
        let directory = world.root.join(&hog.volume);
        fs::create_dir_all(directory.join("d/".repeat(40))).unwrap();
        // Whatever room the host has kept in reserve is gone after the first delete.
        let take_all_room = || {
            eventually("the pod has all the room", || {
                let _ = fs::remove_file(world.root.join(".wharfinger/ballast"));
                fill_up(&directory);
                !fs::metadata(world.root.join(".wharfinger/ballast")).is_ok_and(|ballast| ballast.len() > 0)
            });
        };

        let wait_until_forgotten = |claim: &Claim| {
            let records = world.root.join(".wharfinger/volumes");
            eventually("its record is gone", || !names(&records).contains(&claim.volume));
        };

        for claim in [&small, &archived] {
            take_all_room();
            claim.reclaim();
            wait_until_forgotten(claim);
        }
        take_all_room();
        for claim in [&retained, &orphan] {
            claim.set_policy("Retain");
            claim.release();
        }
        API.delete(PVS, &orphan.volume).unwrap();
        orphan.wait_until_pv_is_gone();
        retained.set_policy("Delete");
        wait_until_forgotten(&retained);
        for claim in [&archived, &orphan] {
            take_all_room();
            eventually("it is purged", || world.on_node(&format!("orphans purge {} --yes", claim.volume), "").is_ok());
        }
        take_all_room();
        hog.reclaim();

        world.wait_until_clean();
        assert_eq!(names(&world.root.join(".wharfinger/archive")), [""; 0]);
    }
}

#[test]
fn a_clone_that_cannot_fit_is_refused_before_anything_is_copied() {
    let big_file = "head -c 150M /dev/zero >big";
    let sources = [(XFS, big_file), (EXT4, "seq 300 | xargs touch"), (EXT4_WITH_MANY_INODES, "seq 7500 | xargs mkdir")];
    for (make, contents) in sources {
        let (world, _mounted, _host) = world_on(make, json!({}));
        let source = world.claim_with_data("source");
        sh(&world.root.join(&source.volume), contents);
        let clone = world.clone_of(&source, "clone", json!({}));
        let message = clone.refused("");
        assert!(message.contains("has no room for a copy of the source"), "{message}");
    }
    let (world, _mounted, _host) = world_on(XFS_WITH_REFLINKS, json!({}));
    let source = world.claim_with_data("source");
    sh(&world.root.join(&source.volume), big_file);
    let clone = world.clone_of(&source, "clone", json!({}));
    clone.bound();
    assert!(world.has_data(&clone));
}

#[test]
fn a_copy_that_takes_more_than_was_measured_stops_before_the_root_is_full() {
    let (world, _mounted, _host) = world_on(XFS, json!({}));
    let source = world.claim_with_data("source");
    // The host does not measure a directory's attributes.
    for index in 0..2400 {
        let directory = world.root.join(&source.volume).join(index.to_string());
        fs::create_dir(&directory).unwrap();
        setxattr(&directory, "user.note", &[1; 60_000], XattrFlags::empty()).unwrap();
    }

    let clone = world.clone_of(&source, "clone", json!({}));

    let message = clone.refused("");
    assert!(message.contains("the root is nearly full"), "{message}");
    clone.delete();
    source.reclaim();
    world.wait_until_clean();
}

/// Those that wait for a filesystem to thaw.
fn frozen_threads(host: &Host) -> usize {
    let threads = fs::read_dir(format!("/proc/{}/task", host.daemon.id())).unwrap().flatten();
    let waits = threads.filter_map(|thread| fs::read_to_string(thread.path().join("wchan")).ok());
    waits.filter(|wait| wait.contains("percpu_rwsem")).count()
}

#[test]
fn a_frozen_root_is_unhealthy_and_holds_one_thread_and_new_claims_go_elsewhere() {
    let (world, mounted, host) = world_on(EXT4, json!({}));
    // Of the same size, since claims are spread by room.
    let other = World::new("local");
    let _other_mounted = Mounted::as_root_of(&other, EXT4);
    let _sound = world.host_on(&other.name, json!({ "grants": { "dirs": { "root": other.root } } }));
    world.wait_for_hosts(2);
    host.wait_until_it_reports("serving").unwrap();

    let frozen = Frozen::new(&mounted);
    let claims: Vec<Claim> = (0..16).map(|index| world.claim(&format!("c{index}"))).collect();

    host.wait_until_it_reports("takes no writes").unwrap();
    claims.iter().for_each(|claim| drop(claim.bound()));
    assert_eq!(names(&other.root).len(), claims.len());
    assert!((1..=2).contains(&frozen_threads(&host)), "{} threads wait", frozen_threads(&host));
    drop(frozen);
    host.wait_until_it_reports("serving").unwrap();
    world.claim_setting("later", "node", &world.name).bound();
}

#[test]
fn an_idle_host_does_not_wait_for_a_resync_to_say_that_its_root_is_frozen() {
    let mut world = World::new("local");
    world.config["resync"] = json!("1h");
    world.configure(json!({}));
    let mounted = Mounted::as_root_of(&world, EXT4);
    let host =
        Host::start(&PLANE.host_kubeconfig(), &world.config_file(), &world.name, &["--log-level=debug"]).unwrap();
    wait_for_log(&host, "resynced");
    wait_for_status(&world, &world.name, "serving");

    let frozen = Frozen::new(&mounted);

    wait_for_status(&world, &world.name, "takes no writes");
    assert!(!is_ready(&world, &host));
    drop(frozen);
    wait_for_status(&world, &world.name, "serving");
}

#[test]
fn a_root_whose_records_take_no_writes_is_unhealthy() {
    let (world, _mounted, host) = world_on(EXT4, json!({}));
    world.round_trip();
    for (harm, cure) in [
        ("chattr +i root/.wharfinger/volumes", "chattr -i root/.wharfinger/volumes"),
        ("until mount -o remount,ro root; do sleep 0.1; done", "mount -o remount,rw root"),
    ] {
        sh(&world.folder, harm);
        host.wait_until_it_reports("takes no writes").unwrap();
        sh(&world.folder, cure);
        host.wait_until_it_reports("serving").unwrap();
    }
}

#[test]
fn a_volume_and_an_archive_stay_whole_while_something_is_mounted_inside() {
    let (world, _host) = World::running("local", json!({ "claimParameters": "onDelete" }));
    let theirs = world.folder.join("theirs");
    sh(&world.folder, "mkdir theirs; echo theirs >theirs/file");
    let mount_in = |directory: &Path| {
        sh(directory, &format!("echo precious >data; mkdir 'a b'; mount --bind {} 'a b'", theirs.display()));
        Mounted(directory.join("a b"))
    };
    let claim = world.claim_setting("data", "onDelete", "archive");
    claim.bound();
    let directory = world.root.join(&claim.volume);
    let mounted = mount_in(&directory);
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", &format!("mounted at {}/a b", directory.display()));
    assert_eq!(names(&directory), ["a b", "data"]);
    drop(mounted);
    fs::remove_dir(directory.join("a b")).unwrap();
    claim.wait_until_pv_is_gone();
    eventually("its mark is gone", || world.mark(&claim).is_null());

    let archive = world.root.join(format!(".wharfinger/archive/{}/data", claim.volume));
    let mounted = mount_in(&archive);
    let purge = || world.on_node(&format!("orphans purge {} --yes", claim.volume), "");
    assert_fails(purge(), "something is mounted at");
    assert_eq!(names(&archive), ["a b", "data"]);
    drop(mounted);
    purge().unwrap();
    assert!(!archive.exists() && theirs.join("file").exists());
}

#[test]
fn no_destroy_command_runs_while_something_is_mounted_inside_its_directory() {
    let (world, pool) = pooled("btrfs", json!({}), json!({}));
    let _host = world.host();
    let claim = world.claim("data");
    claim.bound();
    let inside = pool.join(&claim.volume).join("inside");
    sh(&world.folder, &format!("mkdir theirs {0}; touch theirs/file; mount --bind theirs {0}", inside.display()));
    let mounted = Mounted(inside.clone());

    claim.delete();

    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", &format!("mounted at {}", inside.display()));
    drop(mounted);
    claim.wait_until_pv_is_gone();
    assert_eq!(names(&pool), ["id"]);
    assert_eq!(names(&world.folder.join("theirs")), ["file"]);
}

#[test]
fn a_root_survives_rsync_zip_and_cp_whatever_they_drop() {
    assert_survives_copies(&[
        "rsync --recursive --prune-empty-dirs old/ root",
        "rsync --archive --munge-links old/ root",
        // These two pass over a symlink that leads nowhere, and say so.
        "(cd old; zip -qrD ../backup.zip .); unzip -q backup.zip -d root",
        "cp -rL old/. root || true",
        "cp -al old/. root",
    ]);
}

#[test]
fn the_manuals_rsync_command_restores_a_volume_as_it_was() {
    let rsync = "rsync -aHAXS --numeric-ids --modify-window=-1";
    assert_restores_exactly(&format!("{rsync} old/ backup; {rsync} backup/ root"));
}

#[test]
fn an_immutable_file_that_stops_a_delete_or_a_purge_is_named_where_it_now_lies() {
    let (world, _mounted, _host) = world_on(EXT4, json!({ "claimParameters": "onDelete" }));
    let deleted = world.claim_setting("deleted", "onDelete", "delete");
    let archived = world.claim_setting("archived", "onDelete", "archive");
    for claim in [&deleted, &archived] {
        claim.bound();
        sh(&world.root.join(&claim.volume), "mkdir db; touch db/pinned; chattr +i db/pinned");
        claim.delete();
    }

    let stuck = world.root.join(format!(".wharfinger/volumes/{}/trash/data/db/pinned", deleted.volume));
    wait_for_pv_warning(&deleted.volume, "VolumeFailedDelete", &format!("{stuck:?} stays"));
    wait_for_pv_warning(&deleted.volume, "VolumeFailedDelete", "chattr -ia");
    sh(&world.folder, &format!("chattr -ia {stuck:?}"));
    deleted.wait_until_pv_is_gone();

    archived.wait_until_pv_is_gone();
    eventually("its mark is gone", || world.mark(&archived).is_null());
    let stuck = world.root.join(format!(".wharfinger/archive/{}/data/db/pinned", archived.volume));
    let purge = || world.on_node(&format!("orphans purge {} --yes", archived.volume), "");
    assert_fails(purge(), &format!("{stuck:?} stays"));
    sh(&world.folder, &format!("chattr -ia {stuck:?}"));
    purge().unwrap();
}
