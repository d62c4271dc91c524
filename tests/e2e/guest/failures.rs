use serde_json::json;
use wharfinger_tests::{eventually, run};

use super::rig::*;
use crate::world::*;

/// lvm changes nothing that it cannot first archive.
const READ_ONLY: &str = "backup { archive_dir = \"/proc/none\" }";
const NO_LOCKS: &str = "global { locking_dir = \"/proc/none\" }";
const NO_DISKS: &str = "devices { global_filter = [\"r|.*|\"] }";

fn set_lvm_conf(rig: &Rig, setting: &str) {
    rig.on_server(&format!("echo 'local {{}} {setting}' >/etc/lvm/new; mv /etc/lvm/new /etc/lvm/lvmlocal.conf"));
}

#[test]
fn while_lvm_fails_or_sees_no_group_the_finalizer_stays() {
    let rig = rig();
    let claim = block(&world_of("block", json!({})), "data", "4Mi");
    claim.bound();
    set_lvm_conf(&rig, NO_DISKS);
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "lvm shows no volume group");
    set_lvm_conf(&rig, NO_LOCKS);
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "exit status: 5");
    assert!(claim.has_our_finalizer());
    set_lvm_conf(&rig, "");
    rig.reclaim(&[&claim]);
    rig.wait_until_serving();
}

#[test]
fn doctor_names_each_lack_and_run_disables_only_the_backends_that_have_it() {
    let rig = rig();
    let doctor = |config: &str| rig.server.sh(&format!("/opt/wharfinger doctor --config {config} --node server"));
    let report = doctor("/etc/server.yaml").unwrap();
    for need in ["volume group vg-b", "iscsi_target_mod", "configfs", "nfsd", "project quotas", "mkfs.xfs"] {
        assert!(report.contains(&format!("ok       {need}")), "{report}");
    }
    let grants = json!({ "lvm": { "volumeGroups": ["vg-none"] }, "filesystem": {}, "iscsi": { "portal": "192.0.2.9" }, "nfs": { "clients": "::1" } });
    let backends =
        json!({ "disks": { "grants": grants }, "dirs": { "grants": { "dirs": { "root": "/srv", "quota": "xfs" } } } });
    configure(&rig.server, "lacking", &json!({ "backends": backends }));
    rig.on_server("rpc.nfsd 0");
    let hide = "unshare -m sh -c 'umount /sys/kernel/config; mount -t tmpfs none /sys/module; mount -t tmpfs none /lib/modules
                mount --bind /dev/null /usr/sbin/mkfs.xfs; /opt/wharfinger doctor --config /etc/lacking.yaml --node server; echo status $?'";
    let report = rig.on_server(hide);
    let fixes = [
        "put it at",
        "vgcreate",
        "install xfsprogs",
        "nfs-server",
        "mount -t configfs",
        "no module",
        "no address of this node",
        "prjquota",
        "status 1",
    ];
    assert!(fixes.iter().all(|fix| report.contains(fix)), "{report}");

    eventually("the host has noticed", || rig.http("readyz").contains("nfs: the kernel's NFS server is not running"));
    let files = sized(&world_of("nfs", json!({ "fsType": "ext4" })), "files", "16Mi", json!({}));
    files.refused("NFS server is not running");
    let disk = block(&world_of("block", json!({})), "disk", "4Mi");
    disk.bound();
    rig.on_server(START_NFSD);
    files.bound();
    rig.reclaim(&[&files, &disk]);
    rig.wait_until_serving();
}

#[test]
fn a_kill_halfway_leaves_nothing_once_the_claim_is_gone() {
    let mut rig = rig();
    // With no PV allowed, each volume stops short of one, with its target or export up.
    let [disks, files] = ["block", "nfs"].map(|backend| world_of(backend, json!({ "fsType": "ext4" })));
    let _ban = Ban::on(
        "persistentvolumes",
        "CREATE",
        &format!("object.spec.storageClassName in ['{}', '{}']", disks.name, files.name),
    );
    let claims = [&disks, &files].map(|world| sized(world, "data", "16Mi", json!({})));
    claims.iter().for_each(|claim| drop(claim.refused("cannot create the PV")));
    // This one's lvcreate waits for the group's lock, and so outlives the host.
    // LVM unlinks a lock file that nobody holds, which it may do between the open and the flock.
    rig.on_server(
        "lock=/run/lock/lvm/V_vg-a; until exec 9>>$lock; flock --shared 9; [ /proc/$$/fd/9 -ef $lock ]; do :; done
         sleep 1000 >/dev/null 2>&1 & echo $! >/run/locker.pid",
    );
    let begun = sized(&files, "begun", "16Mi", json!({}));
    let is_running = format!("pgrep -f 'lvcreate.*{}'", begun.volume);
    eventually("lvcreate waits", || rig.server.sh(&is_running).is_ok());
    rig.kill_host();
    assert_eq!(rig.on_server("grep -c OFDLCK /proc/locks"), "1", "lvcreate holds the volume's lock");
    rig.on_server(&format!("kill $(cat /run/locker.pid); until [ -e /dev/vg-a/{} ]; do sleep 0.1; done", begun.volume));
    claims.iter().chain([&begun]).for_each(Claim::delete);
    assert!(rig.inventory().contains(&format!("chap-{}", claims[0].volume)));

    rig.start_host();

    eventually("all is undone", || {
        let inventory = rig.inventory();
        claims.iter().chain([&begun]).all(|claim| !inventory.contains(&claim.volume))
    });
}

/// Has the real API server refuse some writes, for as long as this lives.
struct Ban(String);

impl Ban {
    const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
    const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

    fn on(resource: &str, operation: &str, condition: &str) -> Self {
        let name = format!("{resource}-{}", operation.to_lowercase());
        // ConfigMaps are banned too, to show when the ban is in force.
        let rule = |operation, resource| json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource] });
        let expression =
            format!("request.resource.resource == 'configmaps' ? request.name != '{name}' : !({condition})");
        let rules = json!({ "resourceRules": [rule(operation, resource), rule("CREATE", "configmaps")] });
        let policy =
            json!({ "matchConstraints": rules, "validations": [{ "expression": expression, "message": "banned" }] });
        API.create(Self::POLICIES, &json!({ "metadata": { "name": name }, "spec": policy })).unwrap();
        let binding = json!({ "policyName": name, "validationActions": ["Deny"] });
        API.create(Self::BINDINGS, &json!({ "metadata": { "name": name }, "spec": binding })).unwrap();
        eventually("the ban is in force", || {
            run(&mut PLANE.kubectl(&["create", "configmap", &name, "--dry-run=server"])).is_err()
        });
        Self(name)
    }
}

impl Drop for Ban {
    fn drop(&mut self) {
        let _ = (API.delete(Self::BINDINGS, &self.0), API.delete(Self::POLICIES, &self.0));
    }
}

#[test]
fn a_secret_reaches_no_log_event_pv_metric_or_argv_whatever_fails() {
    let rig = rig();
    let claim = block(&world_of("block", json!({})), "data", "4Mi");
    let (secret, target, generated) = (secret_name(&claim), iqn(&claim), chap(&claim));
    let set_password = |password: &str| {
        API.patch(SECRETS, &secret, &json!({ "stringData": { "node.session.auth.password": password } })).unwrap();
    };
    let canary = "canary-canary-canary";
    set_password(canary);
    eventually("the target has it", || {
        rig.server.sh(&format!("cat {TARGETS}/{target}/tpgt_1/auth/password")).is_ok_and(|found| found == canary)
    });

    let ban = Ban::on("secrets", "CREATE", "true");
    API.delete(SECRETS, &secret).unwrap();
    wait_for_pv_warning(&claim.volume, "VolumeUnhealthy", "cannot create the CHAP Secret");
    drop(ban);
    eventually("the Secret is back", || !API.get(SECRETS, &secret).unwrap().is_null());
    // The kernel would cut this short.
    set_password(&canary.repeat(300));
    wait_for_pv_warning(&claim.volume, "VolumeUnhealthy", "four values of 1 to 255 bytes");
    set_password(canary);
    set_lvm_conf(&rig, READ_ONLY);
    claim.resize("8Mi");
    claim.wait_for_warning("VolumeResizeFailed", "exit status: 5");
    let mut seen = format!("{}{}", claim.pv(), rig.http("metrics"));
    let ban = Ban::on("secrets", "DELETE", "true");
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "cannot delete the CHAP Secret");
    drop(ban);
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "exit status: 5");
    set_lvm_conf(&rig, "");
    rig.reclaim(&[&claim]);

    // At trace level the log holds every argv.
    assert!(rig.log().contains(&format!("running lvm lvremove vg-a/{}", claim.volume)));
    seen += &format!("{}{:?}", rig.log(), API.list("/api/v1/events", "").unwrap());
    assert!(generated.iter().map(String::as_str).chain(["canary"]).all(|secret| !seen.contains(secret)));
}
