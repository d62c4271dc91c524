use serde_json::json;

use super::rig::*;
use crate::world::*;

#[test]
fn an_lv_is_imported_with_its_real_size_and_filesystem_unless_it_is_in_use_or_anothers() {
    let rig = rig();
    let world = world_of("block", json!({}));
    let awaiting = |name: &str, size: &str, mode: &str| {
        let spec = json!({ "accessModes": [mode], "resources": { "requests": { "storage": size } } });
        world.claim_with(
            name,
            json!({ "metadata": { "annotations": { "wharfinger.dev/import": "yes" } }, "spec": spec }),
        )
    };
    let (claim, greedy, shared) = (
        awaiting("data", "1Mi", "ReadWriteOnce"),
        awaiting("greedy", "1Gi", "ReadWriteOnce"),
        awaiting("shared", "1Mi", "ReadWriteMany"),
    );
    let before = rig.on_server(&format!(
        "lvcreate -qy -L 24M -n old vg-a >&2; lvcreate -qy -L 4M -n blank vg-a >&2; dd if=/dev/zero of=/dev/vg-a/blank bs=1M count=4
         mkfs.ext4 -q /dev/vg-a/old; mkdir -p /mnt/old; mount /dev/vg-a/old /mnt/old; {}; {}",
        fill("/mnt/old"),
        digest("/mnt/old")
    ));
    let import = |lv: &str, claim: &Claim| {
        rig.operate("server", &format!("import {lv} --claim {}/{} --yes", world.name, claim.name), "")
    };
    assert_fails(import("vg-a/old", &claim), "is in use");
    rig.on_server(
        "umount /mnt/old; echo \"UUID=$(blkid -o value -s UUID /dev/vg-a/old) /mnt/old ext4 defaults\" >>/etc/fstab",
    );
    assert_fails(import("vg-a/old", &claim), "has a line in /etc/fstab");
    rig.on_server("sed -i '\\|/mnt/old|d' /etc/fstab; lvchange -an vg-a/old");
    assert_fails(import("vg-a/blank", &claim), "holds no filesystem");
    assert_fails(import("vg-a/old", &greedy), "the LV has 24Mi");
    assert_fails(import("vg-a/old", &shared), "use ReadWriteOnce alone");
    assert_eq!(rig.on_server("lvs --noheadings -o lv_tags vg-a/old; lvremove -qy vg-a/blank >&2"), "");

    let line = format!("import /dev/vg-a/old --claim {}/data --yes", world.name);
    assert_fails(rig.operate("server", &line, &format!("{}=iscsi.serve#1:lost", claim.volume)), "can be run again");
    rig.operate("server", &line, "").unwrap();
    let spec = &claim.bound()["spec"];
    assert_eq!(
        json!([spec["capacity"]["storage"], spec["iscsi"]["fsType"], spec["persistentVolumeReclaimPolicy"]]),
        json!(["24Mi", "ext4", "Retain"])
    );
    assert_eq!(rig.on_client(&digest(&rig.mount(&claim))), before);
    rig.unmount(&claim);
    assert_fails(import(&format!("vg-a/{}", claim.volume), &greedy), &format!("of claim {}/data", world.name));
    claim.set_policy("Delete");
    rig.reclaim(&[&claim, &greedy, &shared]);
}

#[test]
fn an_imported_directory_comes_under_a_quota() {
    let rig = rig();
    let world = world_of("shared", json!({}));
    let spec = json!({ "resources": { "requests": { "storage": "4Mi" } } });
    let claim = world
        .claim_with("data", json!({ "metadata": { "annotations": { "wharfinger.dev/import": "" } }, "spec": spec }));
    let (path, line) = ("/srv/xfs/root/old", format!("import /srv/xfs/root/old --claim {}/data --yes", world.name));
    rig.on_server(&format!("mkdir -p {path} /mnt/old; {}; mkfifo /run/container", fill(path)));
    let container =
        format!("unshare --mount sh -c 'mount --bind {path} /mnt/old; echo >/run/container; cat /run/container'");
    rig.on_server(&format!("{container} >/dev/null 2>&1 & cat /run/container"));
    assert_fails(rig.operate("server", &line, ""), "has it open or mounted");
    rig.on_server("echo >/run/container");
    rig.operate("server", &line, "").unwrap();
    assert_eq!(claim.bound()["metadata"]["annotations"]["wharfinger.dev/size-enforced"], "true");
    assert!(rig.server.sh(&format!("head -c 3M /dev/zero >{path}/more")).is_err(), "the old files count");
    // As a share's might, its files now take up more than its claim says.
    let project = format!("$(lsattr -pd {path} | awk '{{ print $1 }}')");
    rig.on_server(&format!(
        "xfs_quota -x -c \"limit -p bhard=9m {project}\" /srv/xfs; head -c 4M /dev/zero >{path}/more; sync"
    ));
    let clone = world.clone_of(&claim, "clone", spec);
    clone.refused("the source's files take up");
    claim.set_policy("Delete");
    rig.reclaim(&[&clone, &claim]);
}
