//! The chart's pods, and the pods that use what they make.

use std::fs;

use serde_json::json;
use wharfinger_tests::{built, eventually, repository, run};

use super::images::BUSYBOX;
use super::node::*;
use super::writer::Writer;
use crate::world::*;

#[test]
fn a_pod_writes_to_each_kind_of_volume_and_each_is_measured() {
    let node = node_with_chart(json!({ "config": { "resync": "30s" } }));
    let world = World::new("local");
    let filesystems = ["local", "shared", "nfs", "lvm-iscsi", "lvm-local", "rawfile"];
    let writer =
        Writer::start(&world, &[&filesystems[..], &["lvm-iscsi-block", "lvm-local-block", "rawfile-block"]].concat());
    writer.writes_on(&node);
    // NFS reports space in whole transfers, which may be a MiB each.
    for name in filesystems {
        writer.exec(&node, &format!("dd if=/dev/zero of=/mnt/{name}/ballast bs=1M count=4 conv=fsync status=none"));
    }

    let by_kubelet = |name: &str| node.kubelet_stat("capacity", name);
    for claim in &writer.claims {
        eventually(&format!("kubelet measures {}", claim.name), || by_kubelet(&claim.name).is_some());
        // Of a directory with no quota, it gives the size of the disk.
        let is_own_size = !["local", "shared"].contains(&claim.name.as_str());
        assert_eq!(by_kubelet(&claim.name).unwrap() <= f64::from(300 << 20), is_own_size, "{}", claim.name);
        let used = || node.kubelet_stat("used", &claim.name);
        if claim.name.ends_with("-block") {
            assert_eq!(used(), Some(0.0), "{}", claim.name);
        } else {
            eventually(&format!("kubelet counts what is in {}", claim.name), || used() >= Some(f64::from(3 << 20)));
        }
    }
    for name in ["nfs", "lvm-local", "rawfile"] {
        let labels = [&writer.claim(name).volume, name, &world.name, "filesystem"];
        eventually(&format!("the host measures {name}"), || {
            let metrics = node.host_metrics();
            let [used, size] = ["volume_used_bytes", "volume_size_bytes"].map(|gauge| sample(&metrics, gauge, &labels));
            Some(0.0) < used && used < size && size <= by_kubelet(name)
        });
    }
    assert_eq!(writer.pod()["status"]["containerStatuses"][0]["restartCount"], 0);
}

#[test]
fn the_chart_is_installed_upgraded_and_removed_while_volumes_grow_and_pods_write() {
    let node = Node::start(&[built("plugins")]);
    node.sh(
        "mkdir /srv/nas /srv/plugins; cp /opt/plugins/rawfile.wasm /srv/plugins; cp /opt/plugins/local.wasm /srv/plugins/dropped.wasm
         exportfs -i -o rw,no_root_squash,no_subtree_check,fsid=77 192.0.2.0/24:/srv/nas
         mkfs.xfs -q /dev/vde; mount -o prjquota,X-mount.mkdir /dev/vde /srv/xfs; mkdir /srv/xfs/local /srv/xfs/shared",
    );

    // As in the README.
    run(PLANE.helm("install").arg("--create-namespace")).unwrap();
    let example = fs::read_to_string(repository().join("deploy/examples/pod.yaml")).unwrap();
    fs::write(PLANE.file("pod.yaml"), example.replace("busybox:1", BUSYBOX)).unwrap();
    kubectl(&format!("apply -f {}", PLANE.file("pod.yaml").display()));
    eventually("the pod has written", || node.log_of("hello").contains("UTC"));
    assert_eq!(node.sh("ls /var/lib/wharfinger/volumes/pvc-*"), "hello");
    let unprivileged = host_pod("");
    kubectl("delete -f deploy/examples/pod.yaml");
    eventually("it is reclaimed", || API.list(PVS, "").unwrap().is_empty());

    kubectl(&format!(
        "create -n wharfinger configmap more --from-file=mapped.wasm={}",
        built("plugins/local.wasm").display()
    ));
    let own_root = |name: &str| json!({ "grants": { "dirs": { "root": format!("/var/lib/wharfinger/{name}") } } });
    let nas = json!({ "server": "192.0.2.1", "path": "/srv/nas" });
    let quota = |root: &str| json!({ "root": format!("/srv/xfs/{root}"), "quota": "xfs" });
    let exported = json!({ "dirs": quota("shared"), "nfs": { "clients": ["192.0.2.0/24"] } });
    let with_quotas = json!({
        "backends": { "shared": { "grants": exported }, "limited": { "plugin": "local.wasm", "grants": { "dirs": quota("local") } } },
        "storageClasses": { "limited": {} },
    });
    let more = json!({
        "backends": { "dropped": own_root("dropped"), "mapped": own_root("mapped"), "imaged": own_root("imaged") },
        "deployments": { "nas": {
            "backends": { "nas": { "plugin": "shared.wasm", "grants": { "dirs": { "root": "/nas" }, "nfs": nas } } },
            "volumes": [{ "name": "nas", "nfs": nas }],
            "volumeMounts": [{ "name": "nas", "mountPath": "/nas" }],
        } },
        "storageClasses": { "nas": {} },
        "extraPlugins": { "hostPath": "/srv/plugins", "configMap": "more", "image": BUSYBOX },
    });
    helm("upgrade", &merged(merged(values(), with_quotas), more));
    let first = host_pod(&unprivileged);
    let world = World::new("local");
    let status = || items(Ok(node.in_host_pod("status -o json -n wharfinger")));
    eventually("every backend serves", || status().iter().filter(|row| row["health"] == "serving").count() == 11);
    assert!(node.in_host_pod("doctor").contains("ok       volume group vg-kube"));

    let writer = Writer::start(&world, &["local", "shared", "nfs", "lvm-iscsi", "nas", "limited"]);
    writer.writes_on(&node);
    for name in ["limited", "shared"] {
        eventually(&format!("kubelet measures {name} by its quota"), || {
            node.kubelet_stat("capacity", name) == Some(f64::from(32 << 20))
        });
    }
    assert!(writer.size_of(&node, "lvm-iscsi") <= 300);
    world.cli("claim expand lvm-iscsi --size 512Mi --wait").unwrap();
    eventually("the pod sees the room", || writer.size_of(&node, "lvm-iscsi") > 400);

    kubectl(&format!("delete pod -n wharfinger {first}"));
    let second = host_pod(&first);
    writer.writes_on(&node);
    assert_eq!(writer.pod()["status"]["containerStatuses"][0]["restartCount"], 0);
    assert!(!node.sh("dmesg").contains("I/O error"));

    writer.delete_pod();
    let (claims, kept) = (&writer.claims, writer.claim("nfs"));
    kept.set_policy("Retain");
    claims.iter().for_each(Claim::delete);
    API.delete(PVS, &kept.volume).unwrap();
    claims.iter().for_each(Claim::wait_until_pv_is_gone);
    assert!(node.in_host_pod("orphans").contains(&kept.volume));
    node.in_host_pod(&format!("orphans purge {} --yes", kept.volume));
    node.wait_until_clean();
    assert!(!json!(API.list("/api/v1/namespaces/wharfinger/secrets", "").unwrap()).to_string().contains("chap-"));
    assert!(!node.log_of(&second).contains("forbidden"));
    eprintln!(
        "The hosts' peak memory: {}",
        node.sh("for pid in $(pgrep -x wharfinger); do grep VmHWM /proc/$pid/status; done")
    );

    run(&mut PLANE.helm("uninstall")).unwrap();
    eventually("the hosts are gone", || API.list(HOST_PODS, "").unwrap().is_empty());
}
