use serde_json::json;
use wharfinger_tests::eventually;

use super::rig::*;
use crate::world::*;

fn wwid(rig: &Rig, claim: &Claim) -> String {
    // Asks the target, not the kernel's copy.
    rig.on_client(&format!("/lib/udev/scsi_id --whitelisted --device /dev/disk/by-path/*{}-lun-0", iqn(claim)))
}

pub fn remove_target(iqn: &str) -> String {
    format!(
        "cd {TARGETS}; group={iqn}/tpgt_1; printf 0 >$group/enable; rm $group/lun/lun_0/disk
         rmdir $group/np/* $group/lun/lun_0 $group {iqn} ../core/*/{}",
        iqn.split_once(':').unwrap().1
    )
}

#[test]
fn clients_carry_on_with_no_remount_after_the_server_is_killed_and_booted() {
    let mut rig = rig();
    let ext4 = json!({ "fsType": "ext4" });
    let (disks, files) = (world_of("block", ext4.clone()), world_of("nfs", ext4));
    let small = |world: &World, name| sized(world, name, "32Mi", json!({}));
    let claims = [
        small(&disks, "first"),
        small(&disks, "second"),
        small(&files, "early"),
        small(&world_of("shared", json!({})), "dir"),
    ];
    let late = small(&files, "late");
    let late_export = text(&late.bound()["spec"]["nfs"]["path"]);
    let paths = claims.each_ref().map(|claim| rig.mount(claim)).join(" ");
    let checksums = format!("echo 3 >/proc/sys/vm/drop_caches; for path in {paths}; do sha256sum $path/old; done");
    rig.on_client(&format!("for path in {paths}; do head -c 2M /dev/urandom >$path/old; done; sync"));
    let early = format!("vg-a/{}", claims[2].volume);
    let look = |rig: &Rig| {
        let fsids = rig.on_server("grep -o '^[^(]*\\|fsid=[0-9a-f]*' /var/lib/nfs/etab | paste - - | sort");
        (rig.on_client(&checksums), wwid(rig, &claims[0]), wwid(rig, &claims[1]), fsids)
    };
    let number = |rig: &Rig| rig.on_server(&format!("stat -Lc %t:%T /dev/{early}; sync"));
    let (before, old_number) = (look(&rig), number(&rig));
    assert_ne!(before.1, before.2);

    rig.server.kill();
    rig.on_client(&format!(
        "for path in {paths}; do
           (cp $path/old $path/new && sync $path/new && cmp $path/old $path/new; echo $? >>/run/written) >/dev/null 2>&1 &
         done"
    ));
    rig.server.boot().unwrap();
    // Of our LVs, only one comes up by itself. Those that do not must not stop the boot.
    rig.on_server(&format!("lvchange -ay {early}; udevadm settle; mount -a"));
    assert_ne!(number(&rig), old_number);
    rig.start_services("192.0.2.1");
    let mount_late =
        format!("mkdir -p /mnt/late; timeout 10 mount -t nfs4 -o retry=0 192.0.2.1:{late_export} /mnt/late");
    assert!(rig.client.sh(&mount_late).is_err(), "a bare mount point is not served");
    rig.start_host();

    eventually("the writers are done", || {
        rig.client.sh("cat /run/written").is_ok_and(|done| done.lines().count() == 4)
    });
    assert_eq!(rig.on_client("cat /run/written"), "0\n0\n0\n0");
    assert_eq!(look(&rig), before);
    eventually("the late volume is mounted", || rig.server.sh(&format!("mountpoint {late_export}")).is_ok());
    claims.iter().for_each(|claim| rig.unmount(claim));
    rig.reclaim(&claims.iter().chain([&late]).collect::<Vec<_>>());
}

#[test]
fn drift_is_repaired_at_the_next_resync() {
    let rig = rig();
    let disk = block(&world_of("block", json!({})), "disk", "4Mi");
    let files = sized(&world_of("nfs", json!({ "fsType": "ext4" })), "files", "16Mi", json!({}));
    let (target, secret, export) = (iqn(&disk), chap(&disk), text(&files.bound()["spec"]["nfs"]["path"]));
    let is_exported = format!("grep -q {export} /var/lib/nfs/etab");
    rig.on_server(&format!("exportfs -ra; {is_exported}; {FOREIGN_EXPORT}"));

    API.delete(SECRETS, &secret_name(&disk)).unwrap();
    eventually("the Secret is back", || !API.get(SECRETS, &secret_name(&disk)).unwrap().is_null());
    assert_eq!(chap(&disk), secret, "so that attached nodes can log in again");

    rig.on_server(&format!(
        "{}; rm /etc/exports.d/*; exportfs -ra; {FOREIGN_EXPORT}; umount {export}",
        remove_target(&target)
    ));
    let is_back = format!("{is_exported}; mountpoint {export}; grep -q 1 {TARGETS}/{target}/tpgt_1/enable");
    eventually("all is back", || rig.server.sh(&is_back).is_ok());
    login_with(&rig.client, &disk, &secret).unwrap();
    logout(&rig.client, &target);
    rig.reclaim(&[&disk, &files]);
}

#[test]
fn what_targetcli_or_a_cut_short_expansion_leaves_is_taken_care_of() {
    let rig = rig();
    let claim = block(&world_of("block", json!({})), "data", "4Mi");
    let (target, volume) = (iqn(&claim), &claim.volume);
    // targetcli restores a backstore under a number of its own. The pause keeps the host from repairing it first.
    let backstore = format!("/sys/kernel/config/target/core/iblock_1/{}", target.split_once(':').unwrap().1);
    rig.on_server(&format!(
        "kill -STOP $(cat /run/server.pid); trap 'kill -CONT $(cat /run/server.pid)' EXIT
         ({}); mkdir -p {backstore}; printf udev_path=/dev/vg-a/{volume} >{backstore}/control; printf 1 >{backstore}/enable",
        remove_target(&target)
    ));
    rig.on_server(&format!("lvcreate -qy -L 4M -n {volume}-spare --addtag wharfinger.dev/spare vg-a"));

    eventually("the spare LV is gone", || !rig.on_server("lvs").contains("-spare"));
    rig.login(&claim);
    logout(&rig.client, &target);
    rig.reclaim(&[&claim]);
}

#[test]
fn a_volume_that_is_gone_or_broken_is_reported_and_never_made_or_formatted_again() {
    let mut rig = rig();
    let files = world_of("nfs", json!({ "fsType": "ext4" }));
    let gone = block(&world_of("block", json!({})), "gone", "4Mi");
    let [broken, covered, sound, lost] =
        ["broken", "covered", "sound", "lost"].map(|name| sized(&files, name, "16Mi", json!({})));
    let [broken_path, covered_path, sound_path, lost_path] =
        [&broken, &covered, &sound, &lost].map(|claim| text(&claim.bound()["spec"]["nfs"]["path"]));
    let target = iqn(&gone);
    rig.kill_host();
    let checksum = format!("sha256sum /dev/vg-a/{}", broken.volume);
    let before = rig.on_server(&format!(
        "({}); exportfs -f; umount {broken_path} {covered_path} {sound_path} {lost_path}; lvremove -qy vg-a/{} vg-a/{} >&2
         echo precious >{covered_path}/stray; wipefs -qa /dev/vg-a/{}; {checksum}",
        remove_target(&target),
        gone.volume,
        lost.volume,
        broken.volume
    ));

    rig.start_host();

    wait_for_pv_warning(&gone.volume, "VolumeUnhealthy", "are gone");
    wait_for_pv_warning(&broken.volume, "VolumeUnhealthy", "`mount ");
    wait_for_pv_warning(&covered.volume, "VolumeUnhealthy", "is not empty");
    let metrics = rig.http("metrics");
    assert!(metrics.contains("wharfinger_unhealthy_volumes{backend=\"block\",reason=\"missing\"} 1"), "{metrics}");
    assert!(metrics.contains("wharfinger_unhealthy_volumes{backend=\"nfs\",reason=\"unserved\"} 2"), "{metrics}");
    assert!(sample(&metrics, "volume_used_bytes", &[&sound.volume]).unwrap() > 0.0);
    assert!(sample(&metrics, "pool_free_bytes", &["vg-a"]) < sample(&metrics, "pool_size_bytes", &["vg-a"]));
    assert_eq!(rig.on_server(&format!("mountpoint -q {sound_path}; {checksum}")), before);
    assert!(!rig.on_server("lvs").contains(&gone.volume));

    rig.on_server(&format!("rm {covered_path}/stray"));
    eventually("the mended volume counts as healthy", || {
        rig.http("metrics").contains("\"nfs\",reason=\"unserved\"} 1")
    });
    rig.reclaim(&[&gone, &broken, &covered, &sound, &lost]);
    eventually("none is unhealthy", || {
        rig.http("metrics")
            .lines()
            .filter(|line| line.starts_with("wharfinger_unhealthy"))
            .map(|line| line.ends_with(" 0"))
            .eq([true; 8])
    });
}

#[test]
fn with_no_cluster_a_target_gets_the_nodes_copy_of_its_secret_or_stays_down_until_a_host_takes_over() {
    let mut rig = rig();
    let world = world_of("block", json!({}));
    let [stale, uncopied] = ["stale", "uncopied"].map(|name| block(&world, name, "4Mi"));
    for claim in [&stale, &uncopied] {
        eventually("it is published", || !claim.events("ProvisioningSucceeded").is_empty());
    }
    rig.kill_host();
    // targetctl may restore a password that has since been changed.
    rig.on_server(&format!(
        "printf an-old-password >{TARGETS}/{}/tpgt_1/auth/password; rm /var/lib/wharfinger-node/targets/{}.json; {}",
        iqn(&stale),
        iqn(&uncopied),
        remove_target(&iqn(&uncopied))
    ));

    let command = "/opt/wharfinger run --offline --config /etc/server.yaml --node server";
    let mut stand_in = rig.server.start(command, "offline.log").unwrap();

    stand_in
        .wait_for("it says what is left", |it| it.log().contains("no copy of its CHAP Secret").then_some(()))
        .unwrap();
    assert!(!rig.on_server(&format!("ls {TARGETS}")).contains(&uncopied.volume));
    rig.login(&stale);
    logout(&rig.client, &iqn(&stale));
    rig.start_host();
    assert!(stand_in.exit_status().unwrap().success());
    eventually("the other is back", || {
        rig.server.sh(&format!("grep 1 {TARGETS}/{}/tpgt_1/enable", iqn(&uncopied))).is_ok()
    });
    rig.reclaim(&[&stale, &uncopied]);
}
