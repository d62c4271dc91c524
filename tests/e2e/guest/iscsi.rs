use std::collections::BTreeSet;

use serde_json::json;
use wharfinger_tests::eventually;

use super::restore::remove_target;
use super::rig::*;
use crate::world::*;

#[test]
fn a_volume_is_guarded_by_mutual_chap_grows_while_mounted_and_waits_for_logout() {
    let rig = rig();
    let world = world_of("block", json!({}));
    let claim = sized(&world, "data", "10Mi", json!({}));
    let pv = claim.bound();
    assert_eq!(pv["spec"]["capacity"]["storage"], "300Mi", "the least that XFS takes");
    assert_eq!(pv["spec"]["iscsi"]["targetPortal"], "192.0.2.1:3260");
    assert_eq!(pv["metadata"]["annotations"]["wharfinger.dev/size-enforced"], "true");
    let target = iqn(&claim);
    assert!(rig.on_client("iscsiadm -m discovery -t sendtargets -p 192.0.2.1 -o nonpersistent").contains(&target));
    for password in [1, 3] {
        let mut wrong = chap(&claim);
        wrong[password] = "wrong-wrong-wrong".into();
        let error = login_with(&rig.client, &claim, &wrong).unwrap_err();
        assert!(format!("{error:#}").contains("Could not login"), "{error:#}");
    }

    // While no pod uses it, only the LV grows.
    claim.resize("400Mi");
    eventually("it waits for a node", || claim.get()["status"]["conditions"][0]["type"] == "FileSystemResizePending");
    assert_eq!(claim.pv()["spec"]["capacity"]["storage"], "400Mi");
    assert_eq!(claim.get()["status"]["capacity"]["storage"], "300Mi");
    let blocks = rig.on_server(&format!("xfs_db -r -c sb -c 'print dblocks' /dev/vg-a/{}", claim.volume));
    assert_eq!(blocks, format!("dblocks = {}", 300 * 256));
    let path = rig.mount(&claim);
    claim.wait_for_capacity("400Mi");

    let sum = rig.on_client(&format!("head -c 4M /dev/urandom | tee {path}/data | sha256sum; sync"));
    let before = rig.size_of(&path);
    claim.resize("600Mi");
    claim.wait_for_capacity("600Mi");
    assert_eq!(rig.size_of(&path), before + 200);
    assert!(claim.get()["status"]["conditions"].is_null());

    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "still logged in");
    assert_eq!(rig.on_client(&format!("echo 3 >/proc/sys/vm/drop_caches; sha256sum <{path}/data; umount {path}")), sum);
    logout(&rig.client, &target);
    rig.reclaim(&[&claim]);
}

#[test]
fn ext4_on_a_mirror_is_rounded_to_extents_and_grows() {
    let rig = rig();
    let world = world_of("block", json!({ "fsType": "EXT4", "mirror": "True" }));
    let claim = sized(&world, "data", "20971521", json!({}));
    assert_eq!(claim.bound()["spec"]["capacity"]["storage"], "24Mi");
    assert_eq!(rig.on_server(&format!("lvs --noheadings -o segtype vg-a/{}", claim.volume)), "raid1");
    let path = rig.mount(&claim);
    claim.resize("64Mi");
    claim.wait_for_capacity("64Mi");
    assert!(rig.size_of(&path) > 50);
    rig.on_client(&format!("head -c 30M /dev/zero >{path}/data"));
    rig.unmount(&claim);
    rig.reclaim(&[&claim]);
}

#[test]
fn a_filesystem_is_never_read_write_many_and_read_only_many_cannot_be_written() {
    let rig = rig();
    let world = world_of("block", json!({ "fsType": "ext4" }));
    let writers = sized(&world, "writers", "16Mi", json!({ "accessModes": ["ReadWriteMany"] }));
    writers.refused("use ReadWriteOnce alone, or an NFS class");
    let mixed = sized(&world, "mixed", "16Mi", json!({ "accessModes": ["ReadWriteOnce", "ReadOnlyMany"] }));
    mixed.refused("use ReadWriteOnce alone, or an NFS class");
    let readers = sized(&world, "readers", "16Mi", json!({ "accessModes": ["ReadOnlyMany"] }));
    assert_eq!(readers.bound()["spec"]["iscsi"]["readOnly"], true);
    let path = rig.mount(&readers);
    assert!(format!("{:#}", rig.client.sh(&format!("touch {path}/file")).unwrap_err()).contains("Read-only"));
    readers.resize("32Mi");
    readers.wait_for_warning("VolumeResizeFailed", "none can grow it");
    rig.unmount(&readers);
    rig.reclaim(&[&writers, &mixed, &readers]);
}

#[test]
fn every_volume_has_an_iqn_and_a_serial_that_were_never_used_before_and_all_are_restored_at_once() {
    let count = std::env::var("WHARFINGER_TEST_VOLUMES").ok().and_then(|text| text.parse().ok()).unwrap_or(50);
    let mut rig = rig();
    let world = world_of("block", json!({}));
    // The part of the serial that makes the WWID.
    let serials = |rig: &Rig, claims: &[Claim]| {
        let files = claims.iter().map(|claim| format!(" */{}-*/wwn/vpd_unit_serial", claim.volume));
        rig.on_server(&format!("cd /sys/kernel/config/target/core; cat {} | cut -c29-53", files.collect::<String>()))
    };
    let first = [block(&world, "c0", "4Mi")];
    let (mut iqns, mut seen) = (BTreeSet::from([iqn(&first[0])]), serials(&rig, &first));
    rig.reclaim(&[&first[0]]);

    let claims: Vec<Claim> = (0..count).map(|index| block(&world, &format!("c{index}"), "4Mi")).collect();
    let unbound =
        || API.list(&world.claims(), "").unwrap().iter().filter(|claim| claim["status"]["phase"] != "Bound").count();
    while let before @ 1.. = unbound() {
        eventually("another claim is Bound", || unbound() < before);
    }

    iqns.extend(claims.iter().map(iqn));
    seen = format!("{seen}\n{}", serials(&rig, &claims));
    assert_eq!((iqns.len(), seen.lines().collect::<BTreeSet<_>>().len()), (count + 1, count + 1));

    // As after a reboot.
    rig.kill_host();
    rig.on_server(&claims.iter().map(|claim| remove_target(&iqn(claim)) + "\n").collect::<String>());
    rig.on_server(&format!(
        "lvchange -an {}",
        claims.iter().map(|claim| format!("vg-a/{} ", claim.volume)).collect::<String>()
    ));
    let mut alone = merged(config(), json!({ "resync": "1h" }));
    alone["backends"] = json!({ "block": alone["backends"]["block"] });
    rig.host = Some(start_host(&rig.server, "server", 9808, &alone));
    let targets = format!("cat {TARGETS}/*wharfinger*/tpgt_1/enable | grep -c 1");
    eventually("all targets are back", || rig.server.sh(&targets).is_ok_and(|found| found == count.to_string()));
    let calls = rig.log().matches("running lvm ").count();
    eprintln!("Restoring {count} volumes took {calls} lvm calls.");
    assert!(calls <= 12);
    configure(&rig.server, "server", &config());
    rig.wait_until_serving();
    rig.reclaim(&claims.iter().collect::<Vec<_>>());
}

#[test]
fn an_ipv6_portal_admits_only_listed_initiators_and_keep_data_keeps_the_lv() {
    let rig = rig();
    let world = world_of("strict", json!({}));
    block(&world, "large", "68Mi").refused("more than the grant's maxSize");
    let claim = block(&world, "data", "4Mi");
    assert_eq!(claim.bound()["spec"]["iscsi"]["targetPortal"], "[fd00::1]:3260");
    let (target, device) = (iqn(&claim), rig.login(&claim));
    rig.on_client(&format!("echo precious | dd of={device} conv=fsync status=none"));
    logout(&rig.client, &target);

    let other = json!({ "grants": { "iscsi": { "initiators": ["iqn.2026-01.test.example:other"] } } });
    configure(&rig.server, "server", &merged(config(), json!({ "backends": { "strict": other } })));
    eventually("the list has changed", || {
        rig.server.sh(&format!("ls {TARGETS}/{target}/tpgt_1/acls")).is_ok_and(|names| names.ends_with("other"))
    });
    assert!(login_with(&rig.client, &claim, &chap(&claim)).is_err());
    configure(&rig.server, "server", &config());

    claim.reclaim();
    let left: Vec<String> =
        rig.inventory().lines().filter(|line| line.contains(&claim.volume)).map(|line| line.trim().into()).collect();
    assert_eq!(left, [format!("vg-a/{}", claim.volume)]);
    assert_eq!(rig.on_server(&format!("head -c 8 /dev/vg-a/{}", claim.volume)), "precious");
    API.delete(&world.claims(), "large").unwrap();

    let orphans = |rest: &str| {
        rig.on_server(&format!(
            "KUBECONFIG=/opt/kubeconfig /opt/wharfinger orphans {rest} --config /etc/server.yaml --node server"
        ))
    };
    eventually("it is an orphan", || orphans("").contains(&format!("vg-a/{}", claim.volume)));
    orphans(&format!("purge {} --yes", claim.volume));
    rig.reclaim(&[&claim]);
}

#[test]
fn a_secret_that_is_edited_under_a_login_is_applied_with_a_warning_to_restart_the_pod() {
    let rig = rig();
    let claim = block(&world_of("block", json!({})), "data", "4Mi");
    let (old, target) = (chap(&claim), iqn(&claim));
    rig.login(&claim);

    let edit = json!({ "stringData": { "node.session.auth.password": "an-edited-password" } });
    API.patch(SECRETS, &secret_name(&claim), &edit).unwrap();

    claim.wait_for_warning("CHAPSecretChanged", "restart its pod");
    for file in
        [format!("{TARGETS}/{target}/tpgt_1/auth/password"), format!("/var/lib/wharfinger-node/targets/{target}.json")]
    {
        eventually("it is applied", || rig.server.sh(&format!("grep an-edited-password {file}")).is_ok());
    }
    logout(&rig.client, &target);
    assert!(login_with(&rig.client, &claim, &old).is_err());
    rig.login(&claim);
    logout(&rig.client, &target);
    rig.reclaim(&[&claim]);
}
