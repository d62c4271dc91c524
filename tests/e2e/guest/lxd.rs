//! The example `lxd` against a real LXD, which shares its guest with the host.

use std::fs;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};
use wharfinger_tests::{Certificates, Daemon, Guest, allow_waits_of, eventually};

use super::rig::*;
use crate::conformance::assert_keeps_those_of_snapshots_too;
use crate::remote::rig::marks_of;
use crate::snapshots::rig::{self as snapshot_rig, Snapshots};
use crate::world::*;

const ADDRESS: &str = "127.0.0.1:8443";
const POOL: &str = "/var/lib/lxd/storage-pools/k8s";
const VOLUMES: &str = "/1.0/storage-pools/k8s/volumes/custom";
/// A link to the folder `trusted` or `stranger` beside it, so that a certificate and its key change together.
const CREDENTIAL: &str = "/etc/clients/current";

struct Lxd {
    guest: Guest,
    /// Of the server's certificate.
    fingerprint: String,
    _daemon: Daemon,
}

static LXD: LazyLock<Mutex<Lxd>> = LazyLock::new(|| Mutex::new(Lxd::start()));

impl Lxd {
    fn take_turn() -> MutexGuard<'static, Self> {
        allow_waits_of(Guest::PATIENCE);
        LXD.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start() -> Self {
        // Before the boot, so that they are valid by a clock that is a little behind.
        let clients = ["trusted", "stranger"].map(|name| (name, Certificates::make(&PLANE.file(name)).unwrap()));
        let mut guest = Guest::single("lxd", &PLANE, &[1024]).unwrap();
        add_server(&API);
        guest.boot().unwrap();
        for (name, certificates) in &clients {
            let [certificate, key] =
                ["tls.crt", "tls.key"].map(|file| fs::read_to_string(certificates.client_folder().join(file)).unwrap());
            let script = format!(
                "mkdir -p /etc/clients/{name}; cd /etc/clients/{name}
                 printf %s '{certificate}' >tls.crt; printf %s '{key}' >tls.key"
            );
            guest.sh(&script).unwrap();
        }

        guest.sh("modprobe btrfs; mount -t cgroup2 cgroup2 /sys/fs/cgroup").unwrap();
        let mut daemon = guest.start("PATH=/usr/sbin:/usr/bin exec lxd", "lxd.log").unwrap();
        daemon.wait_for("LXD is ready", |_| guest.sh("lxd waitready --timeout 30").ok()).unwrap();
        let setup = format!(
            "lxc storage create k8s btrfs source=/dev/vdc user.id=$(cat /proc/sys/kernel/random/uuid)
             lxc config set core.https_address {ADDRESS}
             lxc config trust add /etc/clients/trusted/tls.crt; ln -s trusted {CREDENTIAL}"
        );
        guest.sh(&setup).unwrap();
        let fingerprint =
            guest.sh("grep -v CERTIFICATE /var/lib/lxd/server.crt | base64 -d | sha256sum | cut -c1-64").unwrap();
        Self { guest, fingerprint, _daemon: daemon }
    }

    fn start_host(&self, extra: Value) -> Beside<'_> {
        let api = json!({
            "url": format!("https://{ADDRESS}"),
            "fingerprint": self.fingerprint,
            "credential": { "folder": CREDENTIAL },
            "templates": { "file": "lxd.yaml", "variables": { "pool": "k8s" } },
        });
        let publish = json!({ "nfs": { "server": "192.0.2.1", "path": format!("{POOL}/custom/default_{{name}}") } });
        let config = json!({
            "plugins": "/opt/plugins",
            "resync": "10s",
            "backoff": { "max": "3s" },
            "backends": { "lxd": { "limits": { "timeout": "5m" }, "grants": { "api": api, "publish": publish } } },
        });
        let host = Beside::start_on(&self.guest, &merged(config, extra).to_string(), "/opt/kubeconfig", 9808);
        eventually("the backend serves", || http_on(&self.guest, "readyz").contains("lxd: serving"));
        host
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.guest.sh(script).unwrap()
    }

    fn query(&self, path: &str) -> Value {
        serde_json::from_str(&self.sh(&format!("lxc query {path}"))).unwrap()
    }

    /// Checks the volume's size in LXD's config, and that its label there is the one in its own mark.
    #[track_caller]
    fn assert_size_and_label(&self, claim: &Claim, mebibytes: u64) {
        let config = self.query(&format!("{VOLUMES}/{}", claim.volume))["config"].take();
        assert_eq!(config["size"], format!("{}B", mebibytes << 20));
        let mark =
            marks_of("lxd").into_iter().find(|mark| mark["volume"] == claim.volume).expect("the volume has a mark");
        assert_eq!(text(&config["user.wharfinger"]), text(&mark["made"]["identity"]));
    }

    #[track_caller]
    fn wait_until_clean(&self) {
        eventually("no mark is left", || marks_of("lxd").is_empty());
        assert_eq!(self.query(VOLUMES), json!([]));
        assert_eq!(self.sh(&format!("find {POOL} -mindepth 2")), "");
    }
}

fn directory(claim: &Claim) -> String {
    claim.bound();
    format!("{POOL}/custom/default_{}", claim.volume)
}

#[test]
fn a_volume_waits_for_a_trusted_certificate_grows_and_stays_for_an_operators_snapshot() {
    let lxd = Lxd::take_turn();
    let _host = lxd.start_host(json!({}));
    lxd.sh(&format!("ln -sfn stranger {CREDENTIAL}"));
    let claim = sized(&world_of("lxd", json!({})), "data", "16Mi", json!({}));
    claim.refused("not authorized");
    assert_eq!(lxd.query(VOLUMES), json!([]));
    lxd.sh(&format!("ln -sfn trusted {CREDENTIAL}"));

    let path = directory(&claim);
    assert_eq!(claim.pv()["spec"]["nfs"], json!({ "server": "192.0.2.1", "path": path }));
    let before = lxd.sh(&format!("{}; {}", fill(&path), digest(&path)));
    lxd.assert_size_and_label(&claim, 16);
    claim.resize("64Mi");
    claim.wait_for_capacity("64Mi");
    lxd.assert_size_and_label(&claim, 64);

    lxd.sh(&format!("lxc storage volume snapshot k8s {} snap-backup", claim.volume));
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "snap-backup: delete that");
    assert_eq!(lxd.sh(&digest(&path)), before);
    lxd.sh(&format!("lxc storage volume delete k8s {}/snap-backup", claim.volume));
    claim.wait_until_pv_is_gone();
    lxd.wait_until_clean();
}

#[test]
fn a_clone_and_a_restore_have_the_data_and_their_own_size_and_label_and_plugin_test_passes() {
    let lxd = Lxd::take_turn();
    let world = world_of("lxd", json!({}));
    let snapshots = Snapshots::with_class(&world, "lxd.wharfinger.dev");
    let host = lxd.start_host(json!({ "kubeletRoot": "none", "backends": { "lxd": { "csiDriver": true } } }));
    let source = sized(&world, "source", "16Mi", json!({}));
    let path = directory(&source);
    let before = lxd.sh(&format!("{}; {}", fill(&path), contents(&path)));

    let clone = world.clone_of(&source, "clone", snapshot_rig::sized("24Mi"));
    clone.bound();
    let snapshot = snapshots.take(&source, "first");
    snapshot.ready();
    lxd.sh(&format!("echo later >{path}/data"));
    source.reclaim();
    let of_source = format!("{VOLUMES}/{}/snapshots", source.volume);
    assert_eq!(lxd.query(&of_source), json!([format!("{of_source}/{}", snapshot.stored_name())]));

    let restored = snapshot.restore(&world, "restored", snapshot_rig::sized("32Mi"));
    restored.bound();
    snapshot.delete();
    eventually("the source has gone after its snapshot", || !lxd.query(VOLUMES).to_string().contains(&source.volume));
    for (copy, mebibytes) in [(&clone, 24), (&restored, 32)] {
        assert_eq!(lxd.sh(&contents(&directory(copy))), before);
        lxd.assert_size_and_label(copy, mebibytes);
        copy.reclaim();
    }
    lxd.wait_until_clean();

    drop(host);
    let report = lxd.sh("/opt/wharfinger plugin test /opt/plugins/lxd.wasm --config /etc/beside.yaml");
    assert_keeps_those_of_snapshots_too(&report);
    lxd.wait_until_clean();
}

/// Like [`digest`], but without the folder's own mode, which LXD sets on each copy.
fn contents(path: &str) -> String {
    format!("cd {path}; sha256sum data; readlink link; stat -c '%u %g %a' data")
}
