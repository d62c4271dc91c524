//! What `make test-cluster` runs: the release's tarball, image and chart, under a real kubelet in a guest.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{Daemon, Guest, built, eventually, repository, run, wait_for};

use crate::world::*;

const HOST_PODS: &str = "/api/v1/namespaces/wharfinger/pods";

/// An image of busybox, whose /plugins holds `imaged.wasm`.
fn busybox_image(name: &str) -> PathBuf {
    let folder = PLANE.file(&name.replace('/', "-"));
    fs::create_dir_all(folder.join("root/bin")).unwrap();
    fs::create_dir(folder.join("root/plugins")).unwrap();
    fs::copy(Guest::image("node").unwrap().join("busybox"), folder.join("root/bin/busybox")).unwrap();
    fs::copy(built("plugins/local.wasm"), folder.join("root/plugins/imaged.wasm")).unwrap();
    for tool in ["sh", "cat", "cp", "date", "sleep"] {
        std::os::unix::fs::symlink("busybox", folder.join("root/bin").join(tool)).unwrap();
    }
    let recipe = "FROM scratch\nCOPY root /\nENV PATH=/bin\nENTRYPOINT [\"sleep\", \"1000000\"]\n";
    fs::write(folder.join("Containerfile"), recipe).unwrap();
    let archive = folder.with_extension("tar");
    let mut build = Command::new(repository().join("scripts/build-image"));
    run(build.arg(folder.join("Containerfile")).arg(&folder).arg(format!("{name}:1")).arg(&archive)).unwrap();
    archive
}

fn start_node() -> Guest {
    let kubelet = run(Command::new("sh").args(["-c", "command -v kubelet"])).unwrap();
    let files = [
        kubelet.trim().into(),
        repository().join("dist/image.tar"),
        repository().join("tests/guest/start-node"),
        built("plugins"),
        busybox_image("localhost/pause"),
        busybox_image("localhost/busybox"),
    ];
    let mut node = Guest::node(&PLANE, &files, &[2048]).unwrap();
    node.boot().unwrap();
    node.sh(&format!(
        "vgcreate -q vg-kube /dev/vdc; modprobe -a nfsd nfsv4 iscsi_tcp sd_mod
         mkdir -p /run/rpc_pipefs /srv/shared /srv/nas /srv/plugins; cp /opt/plugins/local.wasm /srv/plugins/dropped.wasm
         mount -t nfsd nfsd /proc/fs/nfsd; mount -t rpc_pipefs pipefs /run/rpc_pipefs
         exportfs -i -o rw,no_root_squash,no_subtree_check,fsid=77 192.0.2.0/24:/srv/nas
         rpcbind; rpc.mountd -N3; nfsdcld; rpc.nfsd -N3 -G10 -L10 4
         echo InitiatorName=iqn.2026-01.test.example:server >/etc/iscsi/initiatorname.iscsi; iscsid
         /opt/start-node {}",
        PLANE.port
    ))
    .unwrap();
    node
}

fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// Waits for a ready pod of the DaemonSet that is not `old`, and returns its name.
fn host_pod(old: &str) -> String {
    let is_it = |pod: &Value| {
        let metadata = &pod["metadata"];
        metadata["labels"]["app.kubernetes.io/component"] == "wharfinger" && metadata["name"] != old && is_ready(pod)
    };
    let found = wait_for("the host's pod is ready", || API.list(HOST_PODS, "").unwrap().into_iter().find(is_it));
    text(&found.unwrap()["metadata"]["name"])
}

fn kubectl(line: &str) {
    run(PLANE.kubectl(&line.split(' ').collect::<Vec<_>>()).current_dir(repository())).unwrap();
}

fn log_of(node: &Guest, pod: &str) -> String {
    node.sh(&format!("cat /var/log/pods/*_{pod}_*/*/*.log")).unwrap_or_default()
}

/// As `kubectl exec` would.
fn in_host_pod(node: &Guest, line: &str) -> String {
    let filter = r#"'labels."io.kubernetes.container.name"==wharfinger,labels."io.kubernetes.pod.name"==POD'"#;
    let container = format!("$(ctr -n k8s.io containers ls -q {})", filter.replace("POD", &host_pod("")));
    node.sh(&format!("ctr -n k8s.io tasks exec --exec-id $RANDOM {container} wharfinger {line}")).unwrap()
}

struct Diagnosis<'a>(&'a Guest);

impl Drop for Diagnosis<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", run(&mut PLANE.kubectl(&["get", "-A", "pods,pvc,events"])).unwrap_or_default());
            eprintln!("{}", self.0.sh("tail -n 15 /var/log/kubelet.log /var/log/pods/*/*/*.log").unwrap_or_default());
        }
    }
}

fn values() -> Value {
    let (lvm, nfs) = (json!({ "volumeGroups": ["vg-kube"] }), json!({ "clients": ["192.0.2.0/24"] }));
    let limits = json!({ "timeout": "5m" });
    let own_root = |name: &str| json!({ "grants": { "dirs": { "root": format!("/var/lib/wharfinger/{name}") } } });
    let nas = json!({ "server": "192.0.2.1", "path": "/srv/nas" });
    let ext4 = json!({ "parameters": { "fsType": "ext4" } });
    json!({
        "backends": {
            "shared": { "grants": { "dirs": { "root": "/srv/shared" }, "nfs": nfs } },
            "nfs": { "limits": limits, "grants": { "lvm": lvm, "filesystem": {}, "nfs": nfs } },
            "lvm-iscsi": { "limits": limits, "grants": { "lvm": lvm, "filesystem": {}, "iscsi": {} } },
            "dropped": own_root("dropped"),
            "mapped": own_root("mapped"),
            "imaged": own_root("imaged"),
        },
        "deployments": { "nas": {
            "backends": { "nas": { "plugin": "shared.wasm", "grants": { "dirs": { "root": "/nas" }, "nfs": nas } } },
            "volumes": [{ "name": "nas", "nfs": nas }],
            "volumeMounts": [{ "name": "nas", "mountPath": "/nas" }],
        } },
        "storageClasses": { "shared": {}, "nfs": ext4, "lvm-iscsi": ext4, "nas": {} },
        "extraPlugins": { "hostPath": "/srv/plugins", "configMap": "more", "image": "localhost/busybox:1" },
    })
}

#[test]
fn pods_write_to_every_backend_while_a_volume_grows_and_the_host_is_replaced() {
    let node = start_node();
    let _diagnosis = Diagnosis(&node);
    eventually("the node is ready", || is_ready(&API.get("/api/v1/nodes", "server").unwrap()));

    // As in the README.
    run(PLANE.helm("install").arg("--create-namespace")).unwrap();
    let example = fs::read_to_string(repository().join("deploy/examples/pod.yaml")).unwrap();
    fs::write(PLANE.file("pod.yaml"), example.replace("busybox:1", "localhost/busybox:1")).unwrap();
    kubectl(&format!("apply -f {}", PLANE.file("pod.yaml").display()));
    eventually("the pod has written", || log_of(&node, "hello").contains("UTC"));
    assert_eq!(node.sh("ls /var/lib/wharfinger/volumes/pvc-*").unwrap(), "hello");
    let unprivileged = host_pod("");
    kubectl("delete -f deploy/examples/pod.yaml");
    eventually("it is reclaimed", || API.list(PVS, "").unwrap().is_empty());

    kubectl(&format!(
        "create -n wharfinger configmap more --from-file=mapped.wasm={}",
        built("plugins/local.wasm").display()
    ));
    fs::write(PLANE.file("values.json"), values().to_string()).unwrap();
    run(PLANE.helm("upgrade").arg("--values").arg(PLANE.file("values.json"))).unwrap();
    let first = host_pod(&unprivileged);
    let world = World::new("local");
    let status = || items(Ok(in_host_pod(&node, "status -o json -n wharfinger")));
    eventually("every backend serves", || status().iter().filter(|row| row["health"] == "serving").count() == 8);
    assert!(in_host_pod(&node, "doctor").contains("ok       volume group vg-kube"));

    let classes = ["local", "shared", "nfs", "lvm-iscsi", "nas"];
    let small = json!({ "requests": { "storage": "32Mi" } });
    let claims = classes
        .map(|class| world.claim_with(class, json!({ "spec": { "storageClassName": class, "resources": small } })));
    let script = "set -e; i=0; while :; do i=$((i + 1)); for volume in /mnt/*; do
                    echo $i | busybox dd of=$volume/count conv=fsync status=none; [ $(busybox cat $volume/count) = $i ]; done
                  echo round $i $(busybox df -m /mnt/lvm-iscsi | busybox awk 'END { print $(NF - 4) }') MiB; sleep 2; done";
    let mounts = classes.map(|class| json!({ "name": class, "mountPath": format!("/mnt/{class}") }));
    let spec = json!({
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "securityContext": { "runAsUser": 1000, "fsGroup": 1000 },
        "containers": [{ "name": "writer", "image": "localhost/busybox:1", "command": ["sh", "-c", script], "volumeMounts": mounts }],
        "volumes": classes.map(|class| json!({ "name": class, "persistentVolumeClaim": { "claimName": class } })),
    });
    let pods = format!("/api/v1/namespaces/{}/pods", world.name);
    wait_for("the pod is made", || API.create(&pods, &json!({ "metadata": { "name": "writer" }, "spec": spec })).ok())
        .unwrap();
    claims.iter().for_each(|claim| drop(claim.bound()));
    // Its round, and the size of its iSCSI filesystem.
    let progress = || -> Option<(u64, u64)> {
        let log = log_of(&node, "writer");
        let mut words = log.rsplit_once("round ")?.1.split(' ').map(str::parse);
        Some((words.next()?.ok()?, words.next()?.ok()?))
    };
    assert!(wait_for("the pod writes", progress).unwrap().1 <= 32);

    world.cli("claim expand lvm-iscsi --size 128Mi --wait").unwrap();
    eventually("the pod sees the room", || progress().is_some_and(|(_, size)| size > 100));

    kubectl(&format!("delete pod -n wharfinger {first}"));
    let second = host_pod(&first);
    let (before, _) = progress().unwrap();
    eventually("the pod writes on", || progress().is_some_and(|(round, _)| round > before + 2));
    assert_eq!(API.get(&pods, "writer").unwrap()["status"]["phase"], "Running");
    assert!(!node.sh("dmesg").unwrap().contains("I/O error"));

    kubectl(&format!("delete pod -n {} writer", world.name));
    claims[2].set_policy("Retain");
    claims.iter().for_each(Claim::delete);
    API.delete(PVS, &claims[2].volume).unwrap();
    claims.iter().for_each(Claim::wait_until_pv_is_gone);
    assert!(in_host_pod(&node, "orphans").contains(&claims[2].volume));
    in_host_pod(&node, &format!("orphans purge {} --yes", claims[2].volume));
    let left = "lvs; cat /proc/mounts /etc/fstab /var/lib/nfs/etab; ls -R /sys/kernel/config/target/iscsi /srv /var/lib/wharfinger";
    eventually("nothing is left", || !node.sh(left).unwrap().contains("pvc-"));
    assert!(!json!(API.list("/api/v1/namespaces/wharfinger/secrets", "").unwrap()).to_string().contains("chap-"));
    assert!(!log_of(&node, &second).contains("forbidden"));
    eprintln!(
        "The hosts' peak memory: {}",
        node.sh("for pid in $(pgrep -x wharfinger); do grep VmHWM /proc/$pid/status; done").unwrap()
    );

    run(&mut PLANE.helm("uninstall")).unwrap();
    eventually("the hosts are gone", || API.list(HOST_PODS, "").unwrap().is_empty());
}

#[test]
fn the_tarball_and_make_install_serve_a_claim_outside_the_checkout() {
    let release = format!("wharfinger-{}-linux-{}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let unpack = |folder: &Path| {
        run(Command::new("tar")
            .arg("-xf")
            .arg(repository().join(format!("dist/{release}.tar.gz")))
            .arg("-C")
            .arg(folder))
        .unwrap();
        folder.join(&release)
    };
    let install = |folder: &Path| {
        run(Command::new("make")
            .arg("install")
            .arg(format!("PREFIX={}/my prefix", folder.display()))
            .current_dir(repository()))
        .unwrap();
        folder.join("my prefix")
    };
    add_node("here", json!({}));
    for put in [&unpack as &dyn Fn(&Path) -> PathBuf, &install] {
        let mut world = World::new("local");
        world.config.as_object_mut().unwrap().remove("plugins");
        world.configure(json!({ "plugin": "local.wasm" }));
        let mut command = Command::new(put(&world.folder).join("bin/wharfinger"));
        command.args(["run", "--node=here", "--listen=127.0.0.1:0", "--config=config.yaml"]).current_dir(&world.folder);
        command.env_clear().env("KUBECONFIG", PLANE.admin_kubeconfig());
        let _host = Daemon::start(command, &world.folder.join("log")).unwrap();
        world.round_trip();
    }
}
