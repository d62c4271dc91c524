//! The backend `zfs` on real ZFS, as docs/zfs.md grants it. The one guest is its own NFS and iSCSI client.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};
use wharfinger_tests::{Guest, allow_waits_of, eventually, repository};

use super::local::device;
use super::rig::*;
use crate::conformance::assert_keeps_those_of_snapshots_too;
use crate::snapshots::rig::{self as snapshot_rig, Snapshots};
use crate::world::*;

const POOL_MEBIBYTES: u64 = 1024;
const MOUNT_ROOT: &str = "/var/lib/wharfinger/zfs";

static GUEST: LazyLock<Mutex<Guest>> = LazyLock::new(|| {
    let mut guest = Guest::single("zfs", &PLANE, &[POOL_MEBIBYTES]).unwrap();
    add_server(&API);
    guest.boot().unwrap();
    start_initiator(&guest, "server");
    let services = format!(
        "modprobe -a zfs nfsd nfsv4 target_core_iblock iscsi_target_mod
         zpool create tank /dev/vdc; zfs create tank/k8s
         mkdir -p /run/rpc_pipefs; mount -t nfsd nfsd /proc/fs/nfsd; mount -t rpc_pipefs pipefs /run/rpc_pipefs
         exportfs -r; rpcbind; rpc.mountd -N3; nfsdcld; {START_NFSD}"
    );
    guest.sh(&services).unwrap();
    Mutex::new(guest)
});

/// A test's turn with the guest.
struct Zfs(MutexGuard<'static, Guest>);

impl Zfs {
    fn take_turn() -> Self {
        allow_waits_of(Guest::PATIENCE);
        Self(GUEST.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn start_host(&self, config: &Value) -> Beside<'_> {
        let host = Beside::start_on(&self.0, &config.to_string(), "/opt/kubeconfig", 9808);
        eventually("both backends serve", || http_on(&self.0, "readyz").matches(": serving").count() == 2);
        host
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.0.sh(script).unwrap()
    }

    /// One on each line.
    fn properties(&self, claim: &Claim, names: &str) -> String {
        self.sh(&format!("zfs get -Hpo value {names} {}", dataset(claim)))
    }

    /// Every dataset, zvol and snapshot.
    fn list(&self) -> String {
        self.sh("zfs list -Hr -t all -o name tank/k8s")
    }

    fn assert_plugin_test_passes(&self, backend: &str) {
        configure(&self.0, "test", &config_of_drivers());
        let test = "/opt/wharfinger plugin test /opt/plugins/zfs.wasm --config /etc/test.yaml";
        assert_keeps_those_of_snapshots_too(&self.sh(&format!("{test} --backend {backend}")));
        self.wait_until_clean();
    }

    #[track_caller]
    fn wait_until_clean(&self) {
        eventually("the pool is empty", || self.list() == "tank/k8s");
        let traces = format!(
            "set +e; exec 2>/dev/null
             ls -d {MOUNT_ROOT}/* /var/lib/wharfinger/state/.wharfinger/volumes/* /dev/zvol/tank/k8s/*
             ls -d {TARGETS}/iqn.* /sys/kernel/config/target/core/iblock_*/*/ /var/lib/wharfinger-node/targets/*
             grep -h pvc- /var/lib/nfs/etab /etc/exports.d/* /proc/mounts; true"
        );
        eventually("no mount point, mark, device, target or export is left", || self.sh(&traces).is_empty());
    }
}

fn config_of_manual() -> Value {
    let manual = std::fs::read_to_string(repository().join("docs/zfs.md")).unwrap();
    let block = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let slow = json!({ "limits": { "timeout": "5m" } });
    let for_guest = json!({
        "plugins": "/opt/plugins",
        "resync": "15s",
        "backoff": { "max": "3s" },
        "growAttached": true,
        "backends": { "zfs": slow, "zvol": slow },
    });
    merged(serde_saphyr::from_str::<Value>(block).unwrap(), for_guest)
}

fn config_of_drivers() -> Value {
    let driver = json!({ "csiDriver": true });
    merged(config_of_manual(), json!({ "kubeletRoot": "none", "backends": { "zfs": driver, "zvol": driver } }))
}

fn dataset(claim: &Claim) -> String {
    format!("tank/k8s/{}", claim.volume)
}

fn directory(claim: &Claim) -> String {
    claim.bound();
    format!("{MOUNT_ROOT}/{}/data", claim.volume)
}

#[test]
fn a_dataset_is_held_to_its_quota_and_outlasts_an_export_of_its_pool_and_an_operators_snapshot() {
    let zfs = Zfs::take_turn();
    let _host = zfs.start_host(&config_of_manual());
    let room = |name: &str| sample(&http_on(&zfs.0, "metrics"), name, &["zfs"]).map(|bytes| bytes as u64 >> 20);
    for name in ["pool_size_bytes", "pool_free_bytes"] {
        eventually(&format!("{name} is the pool's"), || {
            room(name).is_some_and(|mebibytes| (POOL_MEBIBYTES / 2..POOL_MEBIBYTES).contains(&mebibytes))
        });
    }
    let world = world_of("zfs", json!({}));
    let huge = sized(&world, "huge", "2Gi", json!({}));
    huge.refused("the volume needs 2Gi, and the store has");
    huge.delete();

    let shared = sized(&world_of("zfs", json!({ "serve": "nfs", "compression": "zstd" })), "shared", "8Mi", json!({}));
    let path = mount_on(&zfs.0, &shared);
    assert_eq!(zfs.properties(&shared, "refquota,compression"), format!("{}\nzstd", 8 << 20));
    // After refused writes from its cache, Linux's client may never close the file, and nfsd then holds the dataset.
    let write = format!("dd if=/dev/urandom of={path}/file bs=1M count=20 iflag=fullblock oflag=direct conv=fsync");
    assert_fails(zfs.0.sh(&write).map_err(|error| format!("{error:#}")), "quota exceeded");
    shared.resize("64Mi");
    shared.wait_for_capacity("64Mi");
    assert_eq!(zfs.sh(&format!("{write}; stat -c %s {}/file", directory(&shared))), (20 << 20).to_string());
    unmount_on(&zfs.0, &shared);
    shared.reclaim();

    let [kept, deleted] = ["kept", "deleted"].map(|name| sized(&world, name, "8Mi", json!({})));
    let path = directory(&kept);
    assert_eq!(kept.pv()["spec"]["local"]["path"], path);
    deleted.bound();
    let before = zfs.sh(&format!("{}; {}", fill(&path), digest(&path)));
    // A command of the host's may hold the pool for a moment.
    eventually("the pool is exported", || zfs.0.sh("zpool export tank").is_ok());
    deleted.delete();
    wait_for_pv_warning(&deleted.volume, "VolumeFailedDelete", "the pool is not there");
    assert!(deleted.has_our_finalizer());
    assert!(zfs.0.sh(&format!("test -e {path}")).is_err(), "a pod could start on the bare mount point");
    zfs.sh("zpool import -N -d /dev/vdc1 tank");
    deleted.wait_until_pv_is_gone();
    eventually("the dataset is mounted again", || zfs.properties(&kept, "mounted") == "yes");
    assert_eq!(zfs.list(), format!("tank/k8s\n{}", dataset(&kept)));

    zfs.sh(&format!("zfs snapshot {}@backup", dataset(&kept)));
    kept.delete();
    wait_for_pv_warning(&kept.volume, "VolumeFailedDelete", "that is not Wharfinger's");
    assert_eq!(zfs.sh(&digest(&path)), before);
    zfs.sh(&format!("zfs destroy {}@backup", dataset(&kept)));
    kept.wait_until_pv_is_gone();
    zfs.wait_until_clean();
}

#[test]
fn with_no_cluster_a_dataset_is_mounted_and_exported_again_by_the_nodes_copy_of_its_templates() {
    let zfs = Zfs::take_turn();
    let host = zfs.start_host(&config_of_manual());
    let claim = sized(&world_of("zfs", json!({ "serve": "nfs" })), "shared", "8Mi", json!({}));
    zfs.sh(&format!("echo precious >{}/file", directory(&claim)));
    eventually("it is published", || !claim.events("ProvisioningSucceeded").is_empty());
    drop(host);
    zfs.sh("exportfs -ua; exportfs -f; mkdir -p /etc/boot-templates; cp /opt/plugins/zfs-*.yaml /etc/boot-templates");
    eventually("the dataset is unmounted", || zfs.0.sh(&format!("zfs unmount {}", dataset(&claim))).is_ok());
    configure(&zfs.0, "boot", &merged(config_of_manual(), json!({ "plugins": "/gone" })));

    let command = "/opt/wharfinger run --offline --config /etc/boot.yaml --node server";
    let mut stand_in = zfs.0.start(command, "offline.log").unwrap();

    stand_in.wait_for("it serves", |it| it.log().contains("served from their marks count=1").then_some(())).unwrap();
    assert_eq!(zfs.sh(&format!("cat {}/file", mount_on(&zfs.0, &claim))), "precious");
    unmount_on(&zfs.0, &claim);
    assert!(stand_in.log().contains(r#"call="host" command="activate" outcome="ok""#));
    let _host = zfs.start_host(&config_of_manual());
    assert!(stand_in.exit_status().unwrap().success());
    zfs.sh("rm -r /etc/boot-templates");
    claim.reclaim();
    zfs.wait_until_clean();
}

#[test]
fn a_clone_and_a_restore_outlive_their_source_which_stays_only_for_its_snapshot() {
    let zfs = Zfs::take_turn();
    let world = world_of("zfs", json!({}));
    let snapshots = Snapshots::with_class(&world, "zfs.wharfinger.dev");
    let host = zfs.start_host(&config_of_drivers());
    let source = sized(&world, "source", "16Mi", json!({}));
    let path = directory(&source);
    let before = zfs.sh(&format!("{}; {}", fill(&path), digest(&path)));

    let clone = world.clone_of(&source, "clone", snapshot_rig::sized("24Mi"));
    clone.bound();
    let listed = zfs.list();
    assert!(!listed.contains('@'), "{listed}");
    let snapshot = snapshots.take(&source, "first");
    snapshot.ready();
    zfs.sh(&format!("echo later >{path}/data"));
    source.reclaim();
    let listed = zfs.list();
    assert!(listed.contains(&format!("{}@{}", dataset(&source), snapshot.stored_name())), "{listed}");

    let restored = snapshot.restore(&world, "restored", snapshot_rig::sized("32Mi"));
    restored.bound();
    snapshot.delete();
    eventually("the source has gone after its snapshot", || !zfs.list().contains(&source.volume));
    let listed = zfs.list();
    assert!(!listed.contains('@'), "{listed}");
    for (copy, mebibytes) in [(&clone, 24), (&restored, 32)] {
        assert_eq!(zfs.sh(&digest(&directory(copy))), before);
        assert_eq!(zfs.properties(copy, "origin,refquota"), format!("-\n{}", mebibytes << 20));
        copy.reclaim();
    }
    drop(host);
    zfs.assert_plugin_test_passes("zfs");
}

#[test]
fn a_zvol_is_a_local_device_or_a_filesystem_over_iscsi_and_is_grown_and_cloned() {
    let zfs = Zfs::take_turn();
    let host = zfs.start_host(&config_of_manual());
    let raw = block(&world_of("zvol", json!({})), "raw", "8Mi");
    let disk = device(&raw);
    zfs.sh(&format!("printf precious | dd of={disk} conv=fsync status=none"));
    raw.resize("16Mi");
    raw.wait_for_capacity("16Mi");
    assert_eq!(zfs.sh(&format!("blockdev --getsize64 {disk}; head -c 8 {disk}")), format!("{}\nprecious", 16 << 20));
    raw.reclaim();

    let world = world_of("zvol", json!({ "serve": "iscsi" }));
    let source = sized(&world, "source", "32Mi", json!({}));
    let path = mount_on(&zfs.0, &source);
    let before = zfs.sh(&format!("{}; sync -f {path}; {}", fill(&path), digest(&path)));
    source.resize("64Mi");
    source.wait_for_capacity("64Mi");
    assert!(size_on(&zfs.0, &path) > 32);

    let clone = world.clone_of(&source, "clone", snapshot_rig::sized("96Mi"));
    let copy = mount_on(&zfs.0, &clone);
    assert!(size_on(&zfs.0, &copy) > 64);
    let uuid = |path: &str| zfs.sh(&format!("blkid -p -s UUID -o value $(findmnt -no SOURCE {path})"));
    assert_ne!(uuid(&copy), uuid(&path));
    unmount_on(&zfs.0, &source);
    source.reclaim();
    assert_eq!(zfs.list(), format!("tank/k8s\n{}", dataset(&clone)));
    assert_eq!(zfs.sh(&digest(&copy)), before);
    unmount_on(&zfs.0, &clone);
    clone.reclaim();
    assert_eq!(API.list(SECRETS, "").unwrap().len(), 0);
    drop(host);
    zfs.assert_plugin_test_passes("zvol");
}
