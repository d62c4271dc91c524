//! A host that systemd runs, set up as docs/systemd.md says.

use std::fs;
use std::process::Command;

use serde_json::json;
use wharfinger_tests::{built, repository, run};

use super::images::is_release;
use super::node::*;
use super::reboots::boot_without_api;
use super::writer::Writer;
use crate::guest::rig::{TARGETS, iqn};
use crate::world::*;

/// The manual's block of this language that holds these words.
fn block_with(language: &str, words: &str) -> String {
    let manual = fs::read_to_string(repository().join("docs/systemd.md")).unwrap();
    let start = format!("```{language}\n");
    let mut blocks = manual.split(&start).skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.find(|block| block.contains(words)).unwrap().into()
}

#[test]
fn a_service_with_the_manuals_rights_outlives_targetctl_a_dead_api_server_and_late_disks() {
    let admin = PLANE.file("admin");
    fs::create_dir(&admin).unwrap();
    std::os::unix::fs::symlink(repository().join("deploy"), admin.join("deploy")).unwrap();
    fs::write(admin.join("config.yaml"), block_with("yaml", "backends:")).unwrap();
    let mut grant = Command::new("sh");
    grant.args(["-ec", &block_with("sh", "helm template")]).current_dir(&admin);
    run(grant.env("KUBECONFIG", PLANE.admin_kubeconfig())).unwrap();
    let [program, plugins] = match is_release() {
        true => ["dist/bin/wharfinger", "dist/plugins"].map(|file| repository().join(file)),
        false => ["wharfinger", "plugins"].map(built),
    };
    let unit = repository().join("deploy/systemd/wharfinger.service");
    let mut node = Node::start(&[program, plugins, unit, admin.join("config.yaml"), admin.join("host.kubeconfig")]);
    node.sh(&format!(
        "install -Dt /usr/local/bin /opt/wharfinger; install -Dt /usr/local/lib/wharfinger/plugins /opt/plugins/*
         install -Dm644 -t /usr/local/lib/systemd/system /opt/wharfinger.service; cd /opt\n{}",
        block_with("sh", "systemctl enable")
    ));
    let world = World::new("local");
    for name in ["lvm-iscsi", "nfs", "lvm-local"] {
        let provisioner = format!("{name}.wharfinger.dev");
        world.class(
            json!({ "metadata": { "name": name }, "provisioner": provisioner, "parameters": { "fsType": "ext4" } }),
        );
    }
    let writer = Writer::start(&world, &["lvm-iscsi", "nfs", "lvm-local"]);
    writer.writes_on(&node);

    // No resync comes to its aid.
    node.sh("echo 'resync: 1h' >>/etc/wharfinger/config.yaml; systemctl restart wharfinger");
    node.eventually("it serves", "[ $(busybox wget -qO- http://127.0.0.1:9808/readyz | grep -c serving) = 3 ]");
    writer.writes_on(&node);
    let is_served = format!("grep 1 {TARGETS}/{}/tpgt_1/enable", iqn(writer.claim("lvm-iscsi")));
    node.sh("systemctl restart rtslib-fb-targetctl");
    node.eventually("the target is back", &is_served);
    let synced = writer.writes_on(&node);
    assert_eq!(writer.pod()["status"]["containerStatuses"][0]["restartCount"], 0);
    assert!(!node.sh("journalctl -u wharfinger").contains("forbidden"));

    node.guest.shut_down_for_reboot().unwrap();
    boot_without_api(&mut node, &writer);
    node.guest.connect_api().unwrap();
    writer.finds(&node, synced);

    // With no host either, the node itself mounts an LV that comes after systemd has given up on it.
    let export = text(&writer.claim("nfs").pv()["spec"]["nfs"]["path"]);
    node.sh("systemctl disable wharfinger; vgchange --setautoactivation n vg-kube");
    node.guest.shut_down_for_reboot().unwrap();
    node.guest.boot_without_api().unwrap();
    node.eventually("the NFS server has started", "systemctl is-active nfs-server");
    node.sh(&format!("if mountpoint {export}; then false; fi; vgchange -ay vg-kube"));
    node.eventually("the volume is mounted", &format!("ls {export}/rounds"));
}
