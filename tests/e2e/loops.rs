//! The example `rawfile`, on this machine's own loop devices.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{built, eventually, repository, run};

use crate::conformance::{assert_breaks_only, assert_keeps_every_rule, assert_tries_all_but, plugin_test};
use crate::templates::pooled;
use crate::world::*;

/// As the manual has it.
pub fn rawfile_backend() -> Value {
    let manual = fs::read_to_string(repository().join("docs/command-templates.md")).unwrap();
    let mut blocks = manual.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let config: Value = serde_saphyr::from_str(blocks.find(|block| block.contains("rawfile:")).unwrap()).unwrap();
    config["backends"]["rawfile"].clone()
}

/// The folder of the files.
pub struct Pool {
    folder: PathBuf,
}

impl Pool {
    pub fn new() -> (World, Self) {
        let mut world = World::new("rawfile");
        let folder = world.folder.join("raw");
        fs::create_dir(&folder).unwrap();
        let backend = rawfile_backend().to_string().replace("/srv/raw", folder.to_str().unwrap());
        // The filesystem that the tests run on may have no UUID.
        let own = json!({ "dirs": null, "commands": { "state": world.root, "store": ["stat", "-c%i", folder] } });
        world.configure(serde_json::from_str(&backend).unwrap());
        world.configure(json!({ "grants": own }));
        world.class(json!({}));
        (world, Self { folder })
    }

    pub fn sh(&self, script: &str) -> String {
        run(Command::new("sh").args(["-ec", script]).current_dir(&self.folder)).unwrap().trim().into()
    }

    fn attached(&self) -> String {
        self.sh(&format!("losetup -nO NAME,BACK-FILE | grep -F {}/ | cut -d' ' -f1", self.folder.display()))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for device in self.attached().lines() {
            let _ = run(Command::new("losetup").args(["-d", device]));
        }
    }
}

fn claim(world: &World, name: &str, mode: &str) -> (Claim, String) {
    let spec = json!({ "volumeMode": mode, "resources": { "requests": { "storage": "32Mi" } } });
    let claim = world.claim_with(name, json!({ "spec": spec }));
    let path = text(&claim.bound()["spec"]["local"]["path"]);
    (claim, path)
}

#[test]
fn a_sparse_file_is_served_in_both_modes_grown_and_destroyed() {
    let (world, pool) = Pool::new();
    let _host = world.host();
    let ((files, formatted), (block, device)) = (claim(&world, "files", "Filesystem"), claim(&world, "block", "Block"));
    assert_eq!(
        [&files, &block].map(|claim| claim.pv()["spec"]["local"]["fsType"].clone()),
        [json!("auto"), Value::Null]
    );
    assert!(block.pv()["spec"]["nodeAffinity"].to_string().contains(&world.name));
    assert_eq!(pool.sh(&format!("blkid -po value -s TYPE {formatted}; stat -c %b {}", block.volume)), "ext4\n0");

    block.resize("64Mi");
    files.resize("64Mi");
    block.wait_for_capacity("64Mi");
    eventually("the rest is kubelet's", || {
        files.get()["status"]["conditions"].to_string().contains("Waiting for kubelet")
    });
    assert_eq!(pool.sh(&format!("blockdev --getsize64 {device} {formatted}")), format!("{0}\n{0}", 64 << 20));
    let small = json!({ "spec": { "resources": { "requests": { "storage": "1Mi" } } } });
    world.claim_with("small", small).refused("ext4 needs 16Mi");

    // As kubelet maps a Block volume.
    let mapped = pool
        .sh(&format!("mkdir volumeDevices; cp -aL {device} volumeDevices/pod; losetup -f --show volumeDevices/pod"));
    block.delete();
    wait_for_pv_warning(&block.volume, "VolumeFailedDelete", "still mapped for a pod");
    pool.sh(&format!("losetup -d {mapped}; rm -r volumeDevices"));
    block.wait_until_pv_is_gone();
    files.reclaim();
    world.wait_until_clean();
    assert_eq!(pool.sh("ls"), "");
    eventually("no device is left", || pool.attached().is_empty());
    assert!(fs::symlink_metadata(device).is_err());
}

#[test]
fn a_volumes_path_follows_its_file_when_loop_devices_change_hands() {
    let (world, pool) = Pool::new();
    let host = world.host();
    let [(first, first_path), (second, second_path)] = ["first", "second"].map(|name| claim(&world, name, "Block"));
    world.wait_for_state(&second, "published");
    pool.sh(&format!("echo second | dd of={second_path} conv=fsync status=none"));
    drop(host);
    // As if its device had been detached by hand, and had then gone to the second volume.
    pool.sh(&format!("losetup -d {first_path}; ln -sfn $(readlink {second_path}) {first_path}; rm {second_path}"));
    let attached = pool.sh(&format!("losetup -nO NAME -j {}", second.volume));
    first.release();

    let _host = world.host();

    first.wait_until_pv_is_gone();
    eventually("the second one's link is right", || {
        fs::read_link(&second_path).is_ok_and(|device| device.as_os_str() == attached.as_str())
    });
    assert_eq!(pool.sh(&format!("head -c 6 {second_path}; ls")), format!("second{}", second.volume));
    second.reclaim();
}

#[test]
fn with_no_api_server_a_volume_comes_back_as_after_a_boot() {
    let (world, pool) = Pool::new();
    let proxy = world.proxy();
    let host = world.host_via(&proxy.kubeconfig);
    let (claim, path) = claim(&world, "data", "Block");
    world.wait_for_state(&claim, "published");
    drop(host);
    pool.sh(&format!("echo precious | dd of={path} conv=fsync status=none; losetup -d {path}; rm -f {path}"));
    proxy.set_down(true);

    let host = world.host_via(&proxy.kubeconfig);

    wait_for_log(&host, "the volumes are served from their marks");
    assert_eq!(pool.sh(&format!("head -c 8 {path}")), "precious");
    proxy.set_down(false);
    claim.reclaim();
}

#[test]
fn rawfile_keeps_every_rule() {
    let (world, pool) = Pool::new();
    let report = plugin_test("rawfile", &["--config", world.config_file().to_str().unwrap()]).unwrap();
    assert_keeps_every_rule(&report);
    assert_tries_all_but(&report, &["a clone has"]);
    assert_eq!(pool.sh("ls"), "");
    eventually("no device is left", || pool.attached().is_empty());
}

/// Each volume is a directory in an ext4 of its own, which lies in a file. `scripts` replace those of the same name.
fn test_mounted_files(scripts: Value) -> (Pool, Result<String, String>) {
    let (mut world, folder) = pooled("btrfs", json!({}), json!({}));
    let sound = json!({
        "create": "truncate -s 16M $1.img; mkfs.ext4 -q $1.img; mkdir $1; mount -o loop $1.img $1; mkdir $2",
        "limit": "[ $(stat -c%s $1.img) -ge $3 ] && exit; umount $1; truncate -s $3 $1.img; resize2fs -f $1.img; mount -o loop $1.img $1",
        "destroy": "if mountpoint -q $1; then umount $1; fi; rm -rf $1 $1.img",
        "activate": "mount -o loop $1.img $1",
    });
    let (scripts, mount) = (merged(sound, scripts), folder.join("{volume}"));
    let argv = |name: &str| json!(["sh", "-ec", scripts[name], "sh", mount, "{path}"]);
    let mut limit = argv("limit");
    limit.as_array_mut().unwrap().push(json!("{bytes}"));
    world.configure(json!({ "grants": { "commands": {
        "directory": mount.join("{volume}"),
        "probe": { "argv": ["stat", mount.with_extension("img")] },
        "activate": scripts.get("activate").map(|_| argv("activate")),
        "run": { "create": { "argv": argv("create") }, "limit": { "argv": limit }, "destroy": { "argv": argv("destroy") } },
    } } }));
    (Pool { folder }, plugin_test("btrfs", &["--config", world.config_file().to_str().unwrap()]))
}

#[test]
fn plugin_test_finds_what_a_template_leaves_undone_on_a_mount_of_its_own() {
    let (pool, report) = test_mounted_files(json!({}));
    assert_tries_all_but(&report.unwrap(), &["a clone has"]);
    assert_eq!(pool.sh("ls"), "id");

    let (_pool, report) = test_mounted_files(json!({ "limit": "true" }));
    assert_breaks_only(report, "really has its size", "the plugin gave 32Mi, but the volume holds");
    let (_pool, report) = test_mounted_files(json!({ "activate": null }));
    assert_breaks_only(report, "after a reboot", "the grant's `activate`");

    let (pool, report) = test_mounted_files(json!({ "destroy": "rm $1.img" }));
    let attached = pool.attached();
    pool.sh("umount pvc-*");
    assert_breaks_only(report.clone(), "no mount, loop device", &format!("a mount at {}/pvc-", pool.folder.display()));
    assert_fails(report, &format!("the loop device {attached}, on"));
}

#[test]
fn a_device_that_is_smaller_than_its_plugin_says_is_refused() {
    let (world, pool) = Pool::new();
    let mut plugin = fs::read(built("plugins/wayward.wasm")).unwrap();
    let at = plugin.windows(14).position(|bytes| bytes == b"volume mode: F").unwrap();
    plugin[at + 13] = b'B';
    fs::write(world.plugin_file(), plugin).unwrap();
    let mut test = Command::new(built("wharfinger"));
    test.args(["plugin", "test", "--param=act=grow-only-new"])
        .arg(world.plugin_file())
        .arg("--config")
        .arg(world.config_file());
    let report = run(&mut test).unwrap_err().to_string();
    assert!(
        report.contains("BROKEN     provision, cut short") && report.contains("the device has a size of 0"),
        "{report}"
    );
    assert_eq!(pool.sh("ls"), "");
}
