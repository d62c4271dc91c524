use serde_json::json;
use wharfinger_tests::eventually;

use super::rig::*;
use crate::world::*;

#[test]
fn a_volume_is_written_over_nfs_grows_while_mounted_and_waits_while_busy() {
    let rig = rig();
    let world = world_of("nfs", json!({ "uid": "1234", "gid": "5678", "mode": "2770" }));
    let claim = sized(&world, "data", "300Mi", json!({ "accessModes": ["ReadWriteMany"] }));
    let export = text(&claim.bound()["spec"]["nfs"]["path"]);
    let path = rig.mount(&claim);
    assert_eq!(rig.on_client(&format!("stat -c '%u %g %a' {path}; echo precious >{path}/data")), "1234 5678 2770");
    let lines = rig.on_server(&format!("grep -h {export} /etc/exports.d/*"));
    assert_eq!(lines.matches(&format!("mountpoint={export})")).count(), 2, "{lines}");
    assert!(!lines.contains('*'));

    let before = rig.size_of(&path);
    claim.resize("400Mi");
    claim.wait_for_capacity("400Mi");
    assert_eq!(rig.size_of(&path), before + 100);
    rig.unmount(&claim);

    rig.on_server(&format!("cd {export}; sleep 1000 >/dev/null 2>&1 & echo $! >/run/user.pid"));
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "is busy");
    assert_eq!(rig.on_server(&format!("cat {export}/data; kill $(cat /run/user.pid)")), "precious");
    rig.reclaim(&[&claim]);
}

#[test]
fn a_changed_client_list_applies_to_existing_volumes() {
    let rig = rig();
    let claim = sized(&world_of("nfs", json!({ "fsType": "ext4" })), "data", "16Mi", json!({}));
    let export = text(&claim.bound()["spec"]["nfs"]["path"]);
    let mount = |server: &str| {
        rig.client.sh(&format!("mkdir -p /mnt/try; mount -t nfs4 -o retry=0 {server}:{export} /mnt/try"))
    };
    let grant = json!({ "grants": { "nfs": { "clients": "fd00::2", "rootSquash": true } } });
    configure(&rig.server, "server", &merged(config(), json!({ "backends": { "nfs": grant } })));

    let clients = || rig.on_server(&format!("grep -o '^{export}[^(]*' /var/lib/nfs/etab | cut -f2 || true"));
    eventually("only the new client is left", || clients() == "fd00::2/128");
    assert!(mount("192.0.2.1").is_err());
    mount("[fd00::1]").unwrap();
    assert_eq!(rig.on_client("touch /mnt/try/file; stat -c %u /mnt/try/file; umount /mnt/try"), "65534");

    configure(&rig.server, "server", &config());
    rig.reclaim(&[&claim]);
}

#[test]
fn shared_exports_its_root_and_a_quota_stops_a_writer_until_it_grows() {
    let rig = rig();
    let world = world_of("shared", json!({ "pathPattern": "a b/${pvc.name}" }));
    let (claim, other) = (sized(&world, "data", "4Mi", json!({})), sized(&world, "other", "4Mi", json!({})));
    assert_eq!(claim.bound()["metadata"]["annotations"]["wharfinger.dev/size-enforced"], "true");
    let (path, other_path) = (rig.mount(&claim), rig.mount(&other));
    // After refused writes from its cache, Linux's client may never close the file.
    let write = |path: &str, size: u8| {
        rig.client.sh(&format!("dd if=/dev/zero of={path}/data bs=1M count={size} oflag=direct conv=fsync"))
    };
    let error = format!("{:#}", write(&path, 6).unwrap_err());
    assert!(error.contains("No space left") || error.contains("quota exceeded"), "{error}");
    write(&other_path, 3).unwrap();

    claim.resize("8Mi");
    claim.wait_for_capacity("8Mi");
    write(&path, 6).unwrap();

    rig.unmount(&claim);
    rig.unmount(&other);
    rig.reclaim(&[&claim, &other]);
    eventually("the root's export is gone", || !rig.inventory().contains("/srv/xfs/root"));
    assert_eq!(rig.on_server("xfs_quota -x -c 'report -p -N -b' /srv/xfs | awk '$4 != 0'"), "");
}

#[test]
fn deleting_a_directory_stops_at_a_mount_inside_it() {
    let rig = rig();
    let claim = sized(&world_of("shared", json!({})), "data", "4Mi", json!({}));
    let inner = text(&claim.bound()["spec"]["nfs"]["path"]) + "/inner";
    rig.on_server(&format!(
        "mkdir /srv/xfs/theirs {inner}; echo precious >/srv/xfs/theirs/data; mount --bind /srv/xfs/theirs {inner}"
    ));
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", &format!("something is mounted at {inner}:"));
    rig.on_server(&format!("umount {inner}"));
    rig.reclaim(&[&claim]);
    assert_eq!(rig.on_server("cat /srv/xfs/theirs/data"), "precious");
}
