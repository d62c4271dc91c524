use serde_json::json;
use wharfinger_tests::eventually;

use super::rig::*;
use crate::world::*;

/// Leaves old data and an old signature on the group's next free extents.
pub fn soil(rig: &Rig, arguments: &str, group: &str) {
    rig.on_server(&format!(
        "lvcreate -qy -n dirt {arguments} {group}; size=$(blockdev --getsize64 /dev/{group}/dirt)
         head -c $size < <(yes secret) >/dev/{group}/dirt; mkfs.ext4 -qF -E nodiscard /dev/{group}/dirt 2M
         lvremove -qy {group}/dirt"
    ));
}

/// All of the device that is not zeros.
fn contents(rig: &Rig, device: &str) -> String {
    rig.on_client(&format!("dd if={device} bs=1M iflag=direct status=none | tr -d '\\0' | cut -c-100 | sed -n 1,3p"))
}

#[test]
fn a_block_volume_reads_as_zeros_when_made_and_when_grown() {
    let rig = rig();
    for (parameters, dirt, group) in [
        (json!({ "volumeGroup": "vg-b" }), "-L 32M", "vg-b"),
        (json!({ "mirror": "true" }), "-L 48M --type raid1 -m1 --nosync", "vg-a"),
    ] {
        soil(&rig, dirt, group);
        let claim = block(&world_of("block", parameters), "data", "8Mi");
        let device = rig.login(&claim);
        assert_eq!(contents(&rig, &device), "");
        rig.on_client(&format!("printf mine | dd of={device} bs=1 seek=8388604 conv=fsync status=none"));

        claim.resize("20Mi");
        claim.wait_for_capacity("20Mi");

        assert_eq!(rig.on_client(&format!("blockdev --getsize64 {device}")), (20 << 20).to_string());
        assert_eq!(contents(&rig, &device), "mine");
        assert_eq!(rig.on_server(&format!("lvs --noheadings -o vg_name -S 'name=~{}'", claim.volume)), group);
        logout(&rig.client, &iqn(&claim));
        rig.reclaim(&[&claim]);
    }
}

#[test]
fn a_grant_can_turn_zeroing_and_chap_off() {
    let rig = rig();
    let lax = json!({ "grants": { "lvm": { "volumeGroups": "vg-b", "zero": false }, "iscsi": { "chap": false } } });
    let reloads = || rig.log().matches("reloaded the config").count();
    let before = reloads();
    configure(&rig.server, "server", &merged(config(), json!({ "backends": { "block": lax } })));
    eventually("the config is reloaded", || reloads() > before);
    soil(&rig, "-L 8M", "vg-b");

    let claim = block(&world_of("block", json!({})), "data", "8Mi");

    assert!(claim.bound()["spec"]["iscsi"]["secretRef"].is_null());
    let device = login_with(&rig.client, &claim, &[]).unwrap();
    assert_eq!(rig.on_client(&format!("grep -a -m1 -o secret {device}")), "secret");
    logout(&rig.client, &iqn(&claim));
    configure(&rig.server, "server", &config());
    rig.reclaim(&[&claim]);
}

#[test]
fn sizes_keep_to_extents_limits_and_grants() {
    let rig = rig();
    let world = world_of("block", json!({ "claimParameters": "volumeGroup,thinPool,mirror" }));
    let rounded = sized(&world, "rounded", "1073741825", json!({}));
    assert_eq!(rounded.bound()["spec"]["capacity"]["storage"], "1028Mi");
    let capped = sized(&world, "capped", "10Mi", json!({ "resources": { "limits": { "storage": "100Mi" } } }));
    capped.refused("needs 300Mi, which is more than the claim's limit");
    let ungranted = world.claim_setting("ungranted", "volumeGroup", "--help");
    ungranted.refused("lvm: { volumeGroups: [vg-a, vg-b, \"--help\"] }");
    let no_pool = world.claim_setting("no-pool", "thinPool", "foreign");
    no_pool.refused("has no thin pool \"foreign\"");
    let huge = sized(&world, "huge", "100Gi", json!({}));
    huge.refused("no host can take the claim. server: volume group vg-a has no room for 100Gi");
    assert_eq!(huge.events("ProvisioningFailed").len(), 1);
    rig.reclaim(&[&rounded, &capped, &ungranted, &no_pool, &huge]);
}

#[test]
fn a_resize_beyond_the_group_warns_and_succeeds_once_lowered() {
    let rig = rig();
    let claim = sized(&world_of("nfs", json!({ "volumeGroup": "vg-b", "fsType": "ext4" })), "data", "16Mi", json!({}));
    claim.bound();
    claim.resize("1Gi");
    claim.wait_for_warning("VolumeResizeFailed", "volume group vg-b has no room for 1Gi");
    assert_eq!(claim.pv()["spec"]["capacity"]["storage"], "16Mi");
    assert_eq!(claim.get()["status"]["capacity"]["storage"], "16Mi");
    claim.resize("32Mi");
    claim.wait_for_capacity("32Mi");
    rig.reclaim(&[&claim]);
}

#[test]
fn a_thin_pool_gives_back_discards_and_refuses_when_overcommitted_or_nearly_full() {
    let rig = rig();
    rig.on_server("lvcreate -qy --thin -L 16M vg-a/pool");
    let world = world_of("block", json!({ "thinPool": "pool" }));
    let first = block(&world, "first", "24Mi");
    let device = rig.login(&first);
    eventually("the pool's metadata and the volume are measured", || {
        let metrics = rig.http("metrics");
        let [used, size] =
            ["used", "size"].map(|what| sample(&metrics, &format!("pool_metadata_{what}_bytes"), &["vg-a/pool"]));
        let allocated = sample(&metrics, "volume_size_bytes", &["first", &world.name, "allocated"]);
        Some(0.0) < used && used < size && allocated == Some(f64::from(24 << 20))
    });
    let over = block(&world, "over", "12Mi");
    over.refused("would pass its overcommit ratio of 2");
    over.delete();

    rig.on_client(&format!("head -c 15M < <(yes) | dd of={device} bs=1M iflag=fullblock conv=fsync status=none"));
    let second = block(&world, "second", "4Mi");
    second.refused("90% or more of its data or metadata");

    rig.on_client(&format!("blkdiscard {device}"));
    eventually("the pool is empty", || rig.on_server("lvs --noheadings -o data_percent vg-a/pool") == "0.00");
    second.bound();
    first.resize("28Mi");
    first.wait_for_capacity("28Mi");
    logout(&rig.client, &iqn(&first));
    rig.reclaim(&[&first, &second, &over]);
    rig.on_server("lvremove -qy vg-a/pool");
}

#[test]
fn a_tenants_group_of_the_same_name_is_never_taken_for_ours() {
    let mut rig = rig();
    let world = world_of("block", json!({}));
    let tenant = block(&world, "tenant", "16Mi");
    tenant.bound();
    // The tenant even copies its volume's mark onto an LV of its own.
    let tags = rig.on_server(&format!("lvs --noheadings -o lv_tags vg-a/{}", tenant.volume));
    let (device, target) = (rig.login(&tenant), iqn(&tenant));
    let tags = tags.replace(',', " --addtag ");
    rig.on_client(&format!(
        "vgcreate -q vg-a {device}; lvcreate -qy -an -Zn -L 4M -n {} --addtag {tags} vg-a",
        tenant.volume
    ));
    logout(&rig.client, &target);
    // Its pod moves to the server, whose lvm now sees both groups.
    start_initiator(&rig.server, "server");
    let device = login_with(&rig.server, &tenant, &chap(&tenant)).unwrap();
    assert_eq!(rig.on_server("vgs --noheadings -o vg_name | grep -c vg-a"), "2");
    rig.kill_host();
    rig.start_host();

    let next = block(&world, "next", "4Mi");
    next.bound();
    next.reclaim();

    assert_eq!(rig.on_server(&format!("ls /sys/class/block/{}/holders", &device[5..])), "");
    logout(&rig.server, &target);
    rig.reclaim(&[&tenant, &next]);
}

#[test]
fn claims_go_to_the_host_that_has_room_and_a_full_root_can_be_freed() {
    let rig = rig();
    let world = World::new("local");
    world.class(json!({}));
    let hosts = [("small", 8, 9001), ("large", 512, 9002)].map(|(node, size, port)| {
        rig.on_client(&format!("mkdir /srv/{node}; mount -t tmpfs -o size={size}M {node} /srv/{node}"));
        let backend = json!({ "plugin": "local.wasm", "grants": { "dirs": { "root": format!("/srv/{node}") } } });
        start_host(&rig.client, node, port, &json!({ "plugins": "/opt/plugins", "backends": { &world.name: backend } }))
    });
    world.wait_for_hosts(2);
    for index in 0..8 {
        let pv = sized(&world, &format!("c{index}"), "16Mi", json!({})).bound();
        assert!(text(&pv["spec"]["local"]["path"]).starts_with("/srv/large/"));
    }
    let greedy = world.claim_setting("greedy", "node", "small");
    greedy.bound();
    let fill =
        format!("cat /dev/zero >/srv/small/{}/data || true; df --output=avail /srv/small | tr -dc 0-9", greedy.volume);
    eventually("its mark is settled", || !greedy.events("ProvisioningSucceeded").is_empty());
    assert_eq!(rig.on_client(&fill), "0");
    greedy.reclaim();
    rig.on_client("kill $(cat /run/small.pid /run/large.pid)");
    hosts.into_iter().for_each(|mut host| assert!(host.exit_status().unwrap().success()));
}

#[test]
fn a_filesystem_that_other_nodes_mount_gets_no_late_feature_whatever_the_servers_defaults() {
    let rig = rig();
    // The defaults of e2fsprogs 1.47 and of xfsprogs 6.5.
    rig.on_server(
        r#"sed -i.old 's/features = has_journal/&,orphan_file,metadata_csum_seed/' /etc/mke2fs.conf
           echo '#!/bin/sh
                 case $* in *nrext64*) ;; *) set -- -i nrext64=1 "$@" ;; esac
                 exec /usr/sbin/mkfs.xfs "$@"' >/usr/local/sbin/mkfs.xfs; chmod +x /usr/local/sbin/mkfs.xfs"#,
    );
    let claim_of =
        |backend: &str, kind: &str| sized(&world_of(backend, json!({ "fsType": kind })), "data", "16Mi", json!({}));
    let claims = [claim_of("block", "ext4"), claim_of("block", "xfs"), claim_of("nfs", "ext4"), claim_of("nfs", "xfs")];

    let has_late_features = claims.each_ref().map(|claim| {
        claim.bound();
        let features = rig.on_server(&format!("dumpe2fs -h /dev/vg-a/{0} || xfs_info /dev/vg-a/{0}", claim.volume));
        features.contains("orphan_file") || features.contains("nrext64=1")
    });

    rig.on_server("mv /etc/mke2fs.conf.old /etc/mke2fs.conf; rm /usr/local/sbin/mkfs.xfs");
    assert_eq!(has_late_features, [false, false, true, true]);
    rig.reclaim(&claims.each_ref());
}
