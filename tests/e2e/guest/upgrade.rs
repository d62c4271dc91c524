//! The upgrade of `nfs` and `lvm-iscsi`. The fixture is a whole disk, so that LVs, tags, UUIDs and filesystems are
//! the release's own to the byte. It comes up as after a reboot: nothing is active, mounted or exported.

use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use wharfinger_tests::{Daemon, eventually, run};

use super::rig::*;
use crate::upgrade::objects::{self, Claims};
use crate::upgrade::release::Release;
use crate::world::*;

const NODE: &str = "released";
const GROUP: &str = "vg-released";
const FOLDER: &str = "/srv/released";
const DISK: &str = "lvm-disk.tar.gz";

#[test]
fn released_lvs_are_restored_grown_and_reclaimed() {
    let rig = rig();
    for release in Release::all() {
        rig.on_server(&format!("modprobe loop; mkdir {FOLDER}"));
        for plugin in ["nfs", "lvm-iscsi"] {
            let encoded = run(Command::new("base64").arg(release.plugin(plugin))).unwrap();
            rig.on_server(&format!("base64 -d >{FOLDER}/{plugin}.wasm <<'EOF'\n{encoded}EOF"));
        }
        let world = release.world("nfs");
        if release.is_being_captured {
            capture(&rig, &release, &world);
        } else {
            replay(&rig, &release, &world);
        }
        rig.on_server(&format!("losetup -d $(losetup -nO NAME -j {FOLDER}/disk); rm -r {FOLDER}"));
    }
}

fn capture(rig: &Rig, release: &Release, world: &World) {
    rig.on_server(&format!(
        "truncate -s 64M {FOLDER}/disk; vgcreate -q {GROUP} $(losetup --find --show {FOLDER}/disk)"
    ));
    let config = released_config(&world.name);
    let host = ExtraHost::start(rig, &config);
    let disks = format!("{}-disks", world.name);
    world.class(json!({ "parameters": { "fsType": "ext4" } }));
    world.class(json!({ "metadata": { "name": disks }, "provisioner": format!("{disks}.wharfinger.dev") }));
    let files = sized(world, "files", "16Mi", json!({}));
    let disk = sized(world, "disk", "4Mi", json!({ "volumeMode": "Block", "storageClassName": disks }));
    let export = text(&files.bound()["spec"]["nfs"]["path"]);
    disk.bound();
    eventually("both are published", || host.daemon.log().matches(": provisioned ").count() == 2);
    rig.on_server(&format!(
        "printf precious >{export}/file; printf precious | dd of=/dev/{GROUP}/{} conv=fsync status=none",
        disk.volume
    ));

    let encoded = rig
        .on_server(&format!("fsfreeze -f {export}; tar -C {FOLDER} --sparse -cz disk | base64; fsfreeze -u {export}"));
    fs::write(world.folder.join("disk"), encoded).unwrap();
    let decoded = Command::new("base64").arg("-d").arg(world.folder.join("disk")).output().unwrap();
    assert!(decoded.status.success());
    release.write(DISK, &decoded.stdout);
    let rest = json!({
        "config": config,
        "secret": with_made_up_values(API.get(SECRETS, &secret_name(&disk)).unwrap()),
        "tags": rig.on_server(&tags()).lines().map(str::trim).collect::<Value>(),
        "identities": rig.on_server(&identities(&files, &disk)),
    });
    release.save("lvm", world, &merged(objects::capture(world), rest));
    rig.reclaim(&[&files, &disk]);
}

fn replay(rig: &Rig, release: &Release, world: &World) {
    let capture = &release.load("lvm", world);
    let encoded = run(Command::new("base64").arg(release.file(DISK))).unwrap();
    rig.on_server(&format!("base64 -d <<'EOF' | tar -C {FOLDER} -xz\n{encoded}EOF\nlosetup --find {FOLDER}/disk"));
    API.create(SECRETS, &capture["secret"]).unwrap();
    let mut claims = Claims::create(world, capture);
    claims.create_pvs(capture);
    let [files, disk] = ["files", "disk"].map(|name| claims.take(name).bound_to(&objects::volume_of(capture, name)));
    let secret = chap(&disk);

    let _host = ExtraHost::start(rig, &capture["config"]);

    let is_served =
        format!("grep -q {} /var/lib/nfs/etab; grep -q 1 {TARGETS}/{}/tpgt_1/enable", files.volume, iqn(&disk));
    eventually("both are served", || rig.server.sh(&is_served).is_ok());
    assert_eq!(rig.on_server(&identities(&files, &disk)), capture["identities"]);
    // These claims are new to the disk, so each mark follows its own. Nothing else in it may change.
    let mut expected = marks_in(objects::list(&capture["tags"]).iter().map(|line| line.as_str().unwrap()));
    for claim in [&files, &disk] {
        expected[&claim.volume]["request"]["claim"]["uid"] = json!(claim.uid);
    }
    eventually("the marks have followed", || marks_in(rig.on_server(&tags()).lines()) == expected);
    let path = rig.mount(&files);
    let size = rig.size_of(&path);

    files.resize("32Mi");
    disk.resize("8Mi");
    files.wait_for_capacity("32Mi");
    eventually("the disk has grown", || disk.pv()["spec"]["capacity"]["storage"] == "8Mi");
    assert!(rig.size_of(&path) > size);
    assert_eq!(rig.on_client(&format!("cat {path}/file")), "precious");
    let device = login_with(&rig.client, &disk, &secret).unwrap();
    let found = rig.on_client(&format!("head -c 8 {device}; echo; blockdev --getsize64 {device}"));
    assert_eq!(found, format!("precious\n{}", 8 << 20));

    rig.unmount(&files);
    logout(&rig.client, &iqn(&disk));
    rig.reclaim(&[&files, &disk]);
}

/// The node is not registered, so the grants give its address.
fn released_config(name: &str) -> Value {
    let lvm = json!({ "volumeGroups": [GROUP] });
    let limits = json!({ "timeout": "5m" });
    let nfs = json!({ "server": "192.0.2.1", "clients": ["192.0.2.0/24"] });
    let iscsi = json!({ "portal": "192.0.2.1" });
    json!({
        "plugins": FOLDER,
        "clusterID": "released",
        "backoff": { "max": "3s" },
        "backends": {
            name: { "plugin": "nfs.wasm", "limits": limits, "grants": { "lvm": lvm, "filesystem": {}, "nfs": nfs } },
            format!("{name}-disks"): {
                "plugin": "lvm-iscsi.wasm",
                "limits": limits,
                "grants": { "lvm": lvm, "filesystem": {}, "iscsi": iscsi },
            },
        },
    })
}

/// A script that prints each LV's name and tags.
fn tags() -> String {
    format!("lvs --noheadings --separator ' ' -o lv_name,lv_tags {GROUP}")
}

/// By LV, from the lines that [`tags`] prints.
fn marks_in<'a>(lines: impl Iterator<Item = &'a str>) -> Value {
    let decode = |line: &'a str| {
        let (name, tags) = line.trim().split_once(' ').unwrap();
        let mut pieces: Vec<_> = tags.split(',').map(|tag| tag.strip_prefix("wharfinger.dev/mark/").unwrap()).collect();
        pieces.sort();
        let encoded: String = pieces.iter().map(|piece| piece.split_once('/').unwrap().1).collect();
        (name, serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(encoded).unwrap()).unwrap())
    };
    lines.map(decode).collect()
}

/// A script that prints the fsid and the serial, by which clients know the volumes.
fn identities(files: &Claim, disk: &Claim) -> String {
    format!(
        "grep {} /var/lib/nfs/etab | grep -o 'fsid=[0-9a-f]*'
         cat /sys/kernel/config/target/core/*/{}-*/wwn/vpd_unit_serial",
        files.volume, disk.volume
    )
}

fn with_made_up_values(secret: Value) -> Value {
    let mut values = json!({});
    for (index, key) in secret["data"].as_object().unwrap().keys().enumerate() {
        values[key] = json!(format!("made-up-example-{index}"));
    }
    merged(objects::portable(secret), json!({ "data": null, "stringData": values }))
}

/// A second host in the server, as a node of its own.
struct ExtraHost<'a> {
    rig: &'a Rig,
    daemon: Daemon,
}

impl<'a> ExtraHost<'a> {
    fn start(rig: &'a Rig, config: &Value) -> Self {
        Self { rig, daemon: start_host(&rig.server, NODE, 0, config) }
    }
}

impl Drop for ExtraHost<'_> {
    fn drop(&mut self) {
        self.daemon.show_log_on_panic();
        let _ = self.rig.server.sh(&format!("kill $(cat /run/{NODE}.pid)"));
        let _ = self.daemon.exit_status();
    }
}
