//! The two guests, and the hosts that run in them.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};
use wharfinger_tests::{Api, Daemon, Guest, Host, allow_waits_of, eventually, run};

use crate::world::*;

pub const SECRETS: &str = "/api/v1/namespaces/wharfinger/secrets";
pub const TARGETS: &str = "/sys/kernel/config/target/iscsi";
pub const FOREIGN_EXPORT: &str = "exportfs -i -o ro,no_subtree_check,fsid=77 192.0.2.0/24:/srv/foreign";
pub const START_NFSD: &str = "rpc.nfsd -N3 -G10 -L10 4";
const CHAP_KEYS: [&str; 4] = ["username", "password", "username_in", "password_in"];

pub struct Rig {
    pub server: Guest,
    pub client: Guest,
    /// The server's host.
    pub host: Option<Daemon>,
    /// The client's host.
    grower: Daemon,
}

static RIG: LazyLock<Mutex<Rig>> = LazyLock::new(|| Mutex::new(Rig::start()));

/// A test's turn with the rig.
pub struct Turn(MutexGuard<'static, Rig>);

/// A test that fails may leave the rig in any state, so scripts/run_tests.py gives the next one a new process.
pub fn rig() -> Turn {
    allow_waits_of(Guest::PATIENCE);
    Turn(RIG.lock().unwrap_or_else(PoisonError::into_inner))
}

impl Deref for Turn {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.0
    }
}

impl DerefMut for Turn {
    fn deref_mut(&mut self) -> &mut Rig {
        &mut self.0
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.grower.show_log_on_panic();
        self.host.iter().for_each(Daemon::show_log_on_panic);
    }
}

pub fn config() -> Value {
    let lvm = json!({ "volumeGroups": ["vg-a", "vg-b"], "overcommit": 2 });
    let nfs = json!({ "clients": ["192.0.2.0/24", "fd00::/64"] });
    let limits = json!({ "concurrency": 4, "timeout": "5m" });
    let strict = json!({ "portal": "fd00::1", "initiators": ["iqn.2026-01.test.example:client"] });
    json!({
        "plugins": "/opt/plugins",
        // Each one keeps an emulated server busy for 4 s.
        "resync": "30s",
        "backoff": { "max": "3s" },
        "backends": {
            "block": { "plugin": "lvm-iscsi.wasm", "limits": limits, "grants": { "lvm": lvm, "filesystem": {}, "iscsi": {} } },
            "strict": {
                "plugin": "lvm-iscsi.wasm",
                "keepData": true,
                "limits": limits,
                "grants": { "lvm": { "volumeGroups": ["vg-a"], "maxSize": "64Mi" }, "filesystem": {}, "iscsi": strict },
            },
            "nfs": { "limits": limits, "grants": { "lvm": lvm, "filesystem": {}, "nfs": nfs } },
            "shared": { "limits": limits, "grants": { "dirs": { "root": "/srv/xfs/root", "quota": "xfs" }, "nfs": nfs } },
        },
    })
}

/// Its pid is in /run/<node>.pid, and its config in /etc/<node>.yaml.
pub fn start_host(guest: &Guest, node: &str, port: u16, config: &Value) -> Daemon {
    start_host_with_faults(guest, node, port, config, "")
}

pub fn start_host_with_faults(guest: &Guest, node: &str, port: u16, config: &Value, faults: &str) -> Daemon {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    wharfinger_tests::register_node(&PLANE.admin_kubeconfig(), node).unwrap();
    configure(guest, node, config);
    guest.sh(&format!("echo '{faults}' >/run/faults")).unwrap();
    let memory = Host::memory_limit_for(faults);
    let command = format!(
        "echo $$ >/run/{node}.pid; WHARFINGER_FAULTS=$(cat /run/faults) WHARFINGER_MEMORY_LIMIT={memory} \
         KUBECONFIG=/opt/kubeconfig exec /opt/wharfinger run --config /etc/{node}.yaml \
         --node {node} --listen 127.0.0.1:{port} --log-level trace"
    );
    guest.start(&command, &format!("{node}.{}.log", COUNT.fetch_add(1, Ordering::Relaxed))).unwrap()
}

pub fn configure(guest: &Guest, node: &str, config: &Value) {
    guest.sh(&format!("echo '{config}' >/etc/{node}.part; mv /etc/{node}.part /etc/{node}.yaml")).unwrap();
}

/// A world whose class is served by one of the server's backends.
pub fn world_of(backend: &str, parameters: Value) -> World {
    let world = World::new("local");
    world.class(json!({ "provisioner": format!("{backend}.wharfinger.dev"), "parameters": parameters }));
    world
}

pub fn sized(world: &World, name: &str, size: &str, spec: Value) -> Claim {
    world.claim_with(name, json!({ "spec": merged(json!({ "resources": { "requests": { "storage": size } } }), spec) }))
}

pub fn block(world: &World, name: &str, size: &str) -> Claim {
    sized(world, name, size, json!({ "volumeMode": "Block" }))
}

pub fn iqn(claim: &Claim) -> String {
    text(&claim.bound()["spec"]["iscsi"]["iqn"])
}

pub fn secret_name(claim: &Claim) -> String {
    text(&claim.bound()["spec"]["iscsi"]["secretRef"]["name"])
}

/// The four values of the Secret that the PV names.
pub fn chap(claim: &Claim) -> Vec<String> {
    let template =
        CHAP_KEYS.map(|key| format!("{{{{index .data \"node.session.auth.{key}\" | base64decode}}}} ")).concat();
    let mut get =
        PLANE.kubectl(&["get", "secret", "--namespace=wharfinger", &secret_name(claim), "--template", &template]);
    run(&mut get).unwrap().split_whitespace().map(String::from).collect()
}

/// Logs in as kubelet would, and returns the device.
pub fn login_with(guest: &Guest, claim: &Claim, chap: &[String]) -> anyhow::Result<String> {
    let (portal, iqn) = (text(&claim.bound()["spec"]["iscsi"]["targetPortal"]), iqn(claim));
    let settings = CHAP_KEYS.iter().zip(chap).map(|(key, value)| format!(" -n node.session.auth.{key} -v {value}"));
    guest.sh(&format!(
        "node='iscsiadm -m node -T {iqn} -p {portal}'; set -f
         $node -o new >/dev/null
         $node -o update -n node.session.timeo.replacement_timeout -v 900 -n node.session.auth.authmethod -v CHAP {}
         $node --login >/dev/null; set +f
         until [ -e /dev/disk/by-path/*{iqn}-lun-0 ]; do sleep 0.2; done
         readlink -f /dev/disk/by-path/*{iqn}-lun-0",
        settings.collect::<String>()
    ))
}

pub fn logout(guest: &Guest, iqn: &str) {
    guest.sh(&format!("iscsiadm -m node -T {iqn} --logout; iscsiadm -m node -T {iqn} -o delete")).unwrap();
}

/// Mounts the PV as kubelet would, and returns where.
pub fn mount_on(guest: &Guest, claim: &Claim) -> String {
    let (spec, path) = (&claim.bound()["spec"], format!("/mnt/{}", claim.volume));
    let source = match &spec["nfs"] {
        Value::Null => {
            let chap = if spec["iscsi"]["secretRef"].is_null() { Vec::new() } else { chap(claim) };
            format!("-t {} {}", text(&spec["iscsi"]["fsType"]), login_with(guest, claim, &chap).unwrap())
        }
        nfs => format!("-t nfs4 -o timeo=50,actimeo=0 '{}:{}'", text(&nfs["server"]), text(&nfs["path"])),
    };
    guest.sh(&format!("mkdir -p {path}; mount {source} {path}")).unwrap();
    path
}

pub fn unmount_on(guest: &Guest, claim: &Claim) {
    guest.sh(&format!("umount /mnt/{}", claim.volume)).unwrap();
    if !claim.pv()["spec"]["iscsi"].is_null() {
        logout(guest, &iqn(claim));
    }
}

/// The size of a filesystem, in MiB.
pub fn size_on(guest: &Guest, path: &str) -> u64 {
    guest.sh(&format!("df -BM --output=size {path} | tr -dc 0-9")).unwrap().parse().unwrap()
}

/// A page of the host that listens on port 9808. Empty if there is no answer.
pub fn http_on(guest: &Guest, path: &str) -> String {
    guest.sh(&format!("busybox wget -qO- http://127.0.0.1:9808/{path}")).unwrap_or_default()
}

pub fn start_initiator(guest: &Guest, name: &str) {
    guest.sh(&format!("modprobe -a iscsi_tcp sd_mod; echo InitiatorName=iqn.2026-01.test.example:{name} >/etc/iscsi/initiatorname.iscsi; iscsid")).unwrap();
}

pub fn add_server(api: &Api) {
    let addresses =
        json!([{ "type": "Hostname", "address": "server" }, { "type": "InternalIP", "address": "192.0.2.1" }]);
    api.create("/api/v1/nodes", &json!({ "metadata": { "name": "server" }, "status": { "addresses": addresses } }))
        .unwrap();
}

/// A script that puts files with this owner and mode into a folder.
pub fn fill(path: &str) -> String {
    format!(
        "head -c 2M /dev/urandom >{path}/data; ln -s /etc {path}/link; chown 12:34 {path} {path}/data; chmod 2750 {path}"
    )
}

/// A script that prints what [`fill`] made.
pub fn digest(path: &str) -> String {
    format!("cd {path}; sha256sum data; readlink link; stat -c '%u %g %a' . data; cd /")
}

impl Rig {
    fn start() -> Self {
        let [mut server, mut client] = Guest::pair(&PLANE, &[2048, 2048, 132, 512]).unwrap();
        add_server(&API);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                client.boot().unwrap();
                start_initiator(&client, "client");
                client.sh("modprobe -a nfsv4 xfs").unwrap();
            });
            server.boot().unwrap();
            let disks = "vgcreate -q vg-a /dev/vdc /dev/vdd; vgcreate -q vg-b /dev/vde
                         lvcreate -qy -L 8M -n foreign vg-a; echo theirs | dd of=/dev/vg-a/foreign conv=fsync status=none
                         mkfs.xfs -q /dev/vdf; mkdir -p /srv/xfs /srv/foreign";
            server.sh(disks).unwrap();
        });
        let grower = start_host(&client, "client", 9808, &json!({ "growAttached": true, "backends": {} }));
        let mut rig = Self { server, client, host: None, grower };
        // As targetcli does by default, the foreign target takes the port on every address.
        rig.start_services("0.0.0.0");
        rig.start_host();
        rig
    }

    /// What a node does at boot, and a target and an export that are not ours.
    pub fn start_services(&self, foreign_portal: &str) {
        self.on_server(&format!(
            "mount -o prjquota /dev/vdf /srv/xfs; mkdir -p /srv/xfs/root /run/rpc_pipefs
             modprobe -a nfsd target_core_iblock iscsi_target_mod
             mount -t nfsd nfsd /proc/fs/nfsd; mount -t rpc_pipefs pipefs /run/rpc_pipefs
             exportfs -r; {FOREIGN_EXPORT}; rpcbind; rpc.mountd -N3; nfsdcld; {START_NFSD}
             lvchange -ay vg-a/foreign
             store=/sys/kernel/config/target/core/iblock_0/foreign group={TARGETS}/iqn.2026-01.test.example:foreign/tpgt_1
             mkdir -p $store $group/lun/lun_0 $group/np/{foreign_portal}:3260
             printf udev_path=/dev/vg-a/foreign >$store/control; printf 1 >$store/enable
             ln -s $store $group/lun/lun_0/disk; printf 1 >$group/enable"
        ));
    }

    pub fn start_host(&mut self) {
        self.host = Some(start_host(&self.server, "server", 9808, &config()));
        self.wait_until_serving();
    }

    pub fn wait_until_serving(&self) {
        eventually("all backends serve", || self.http("readyz").matches(": serving").count() == 4);
    }

    pub fn kill_host(&mut self) {
        self.on_server("kill -9 $(cat /run/server.pid)");
        self.host.take().unwrap().exit_status().unwrap();
    }

    pub fn log(&self) -> String {
        self.host.as_ref().map(Daemon::log).unwrap_or_default()
    }

    pub fn http(&self, path: &str) -> String {
        http_on(&self.server, path)
    }

    #[track_caller]
    pub fn on_server(&self, script: &str) -> String {
        self.server.sh(script).unwrap()
    }

    #[track_caller]
    pub fn on_client(&self, script: &str) -> String {
        self.client.sh(script).unwrap()
    }

    /// Runs one of the operator's commands on the server, for the host with this config. The error holds its output.
    pub fn operate(&self, config: &str, line: &str, faults: &str) -> Result<String, String> {
        let command = format!("WHARFINGER_FAULTS='{faults}' KUBECONFIG=/opt/kubeconfig /opt/wharfinger {line}");
        self.server
            .sh(&format!("{command} --config /etc/{config}.yaml --node server"))
            .map_err(|error| format!("{error:#}"))
    }

    pub fn login(&self, claim: &Claim) -> String {
        login_with(&self.client, claim, &chap(claim)).unwrap()
    }

    /// Mounts the PV on the client as kubelet would, and returns where.
    pub fn mount(&self, claim: &Claim) -> String {
        mount_on(&self.client, claim)
    }

    pub fn unmount(&self, claim: &Claim) {
        unmount_on(&self.client, claim);
    }

    /// The size of a filesystem on the client, in MiB.
    pub fn size_of(&self, path: &str) -> u64 {
        size_on(&self.client, path)
    }

    /// Every LV, target, export, mount and Secret.
    pub fn inventory(&self) -> String {
        let secrets = API
            .list(SECRETS, "")
            .unwrap()
            .iter()
            .map(|secret| text(&secret["metadata"]["name"]) + "\n")
            .collect::<String>();
        secrets
            + &self.on_server(&format!(
                "lvs -o lv_full_name; set +e
                 ls -d {TARGETS}/* /sys/kernel/config/target/core/*/*/ /var/lib/wharfinger/mounts/* /srv/xfs/root/* \
                       /var/lib/wharfinger-node/targets/*
                 cat /var/lib/nfs/etab /etc/exports.d/* /proc/mounts /etc/fstab; true"
            ))
    }

    /// Deletes the claims, and checks that nothing of theirs is left, and all that is foreign is.
    #[track_caller]
    pub fn reclaim(&self, claims: &[&Claim]) {
        claims.iter().filter(|claim| !claim.get().is_null()).for_each(|claim| claim.delete());
        // There is no telling which goes first, so any progress counts.
        let left = || claims.iter().filter(|claim| !claim.pv().is_null()).count();
        while let before @ 1.. = left() {
            eventually("another PV is gone", || left() < before);
        }
        let inventory = self.inventory();
        for claim in claims {
            assert!(!inventory.contains(&claim.volume), "{} is left in:\n{inventory}", claim.name);
        }
        assert!(inventory.contains("/srv/foreign\t192.0.2.0/24(ro"), "{inventory}");
        let foreign =
            format!("head -c 6 /dev/vg-a/foreign; cat {TARGETS}/iqn.2026-01.test.example:foreign/tpgt_1/enable");
        assert_eq!(self.on_server(&foreign), "theirs1");
    }
}

/// A second host of the server's node, so that the client can reach what it serves.
pub struct Beside<'a>(&'a Guest, Daemon);

impl<'a> Beside<'a> {
    pub fn start(rig: &'a Rig, backends: &str) -> Self {
        Self::start_in(rig, backends, "/opt/kubeconfig")
    }

    pub fn start_in(rig: &'a Rig, backends: &str, kubeconfig: &str) -> Self {
        Self::start_on(&rig.server, &format!("plugins: /opt/plugins\nresync: 5s\n{backends}"), kubeconfig, 0)
    }

    /// In any guest that is the node `server`. Its whole config is put into /etc/beside.yaml.
    pub fn start_on(guest: &'a Guest, config: &str, kubeconfig: &str, port: u16) -> Self {
        guest.sh(&format!("cat >/etc/beside.yaml <<'EOF'\n{config}\nEOF")).unwrap();
        let command = &format!(
            "echo $$ >/run/beside.pid; KUBECONFIG={kubeconfig} exec /opt/wharfinger run \
                       --config /etc/beside.yaml --node server --listen 127.0.0.1:{port} --log-level debug"
        );
        Self(guest, guest.start(command, "beside.log").unwrap())
    }

    pub fn log(&self) -> String {
        self.1.log()
    }
}

impl Drop for Beside<'_> {
    fn drop(&mut self) {
        self.1.show_log_on_panic();
        let _ = (self.0.sh("kill $(cat /run/beside.pid)"), self.1.exit_status());
    }
}
