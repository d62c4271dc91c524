//! Who may log in to the target of a `csi` PV.

use serde_json::json;
use wharfinger_tests::eventually;

use super::restore::remove_target;
use super::rig::*;
use crate::drivers::{ATTACHMENTS, attach, attached, detach};
use crate::world::*;

#[test]
fn a_target_lets_in_only_its_attachment_through_a_conversion_a_loss_and_a_new_address() {
    let rig = rig();
    let config = |portal: &str| {
        format!(
            "kubeletRoot: none\nbackends: {{ fenced: {{ plugin: lvm-iscsi.wasm, csiDriver: true, grants: {{ \
             lvm: {{ volumeGroups: vg-a }}, filesystem: {{}}, iscsi: {{ portal: '{portal}', chap: false }} }} }} }}"
        )
    };
    let host = Beside::start(&rig, &config("192.0.2.1"));
    let world = world_of("fenced", json!({}));
    let claim = block(&world, "data", "8Mi");
    let attachment = attach(&claim, "client");
    let told = attached(&attachment);
    let (iqn, own) = (text(&told["iqn"]), text(&told["initiator"]));
    let log_in = |portal: &str, initiator: &str| {
        rig.client.sh(&format!(
            "node() {{ iscsiadm -m node -T {iqn} -p '{portal}:3260,1' $@; }}
             node -o new; sed -i '$a iface.initiatorname = {initiator}' /etc/iscsi/nodes/{iqn}/*/*
             node --login || {{ node -o delete; exit 1; }}"
        ))
    };
    // `None` until the target is up: the host closes an open target by making its portal group anew.
    let admitted = || {
        rig.server
            .sh(&format!("cd {TARGETS}/{iqn}/tpgt_1; grep -q 1 enable; cat attrib/generate_node_acls; ls acls"))
            .ok()
    };
    assert!(log_in("192.0.2.1", "iqn.2026-01.test.example:client").is_err());
    log_in("192.0.2.1", &own).unwrap();
    logout(&rig.client, &iqn);

    let acl = format!("{TARGETS}/{iqn}/tpgt_1/acls/{own}");
    rig.on_server(&format!("find {acl}/lun_0 -type l -delete; rmdir {acl}/lun_0 {acl}; {}", remove_target(&iqn)));
    eventually("the target is back", || admitted().is_some());
    assert_eq!(admitted().unwrap(), format!("0\n{own}"));

    // With no host, the old node cannot be shut out, so the attachment stays.
    drop(host);
    API.delete(ATTACHMENTS, &attachment).unwrap();
    assert_fails(world.cli("claim convert data --back --yes"), "no Wharfinger host serves");
    assert!(!API.get(ATTACHMENTS, &attachment).unwrap().is_null());
    let _host = Beside::start(&rig, &config("fd00::1"));
    wait_for_hosts_of("fenced.wharfinger.dev", 1);
    eventually("it is detached", || API.get(ATTACHMENTS, &attachment).unwrap().is_null());
    assert_eq!(admitted().unwrap(), "0");
    let told = attached(&attach(&claim, "client"));
    assert!(told["portal"] == "[fd00::1]:3260" && log_in("[fd00::1]", &own).is_err());
    log_in("[fd00::1]", &text(&told["initiator"])).unwrap();
    logout(&rig.client, &iqn);
    assert_fails(world.cli("claim convert data --back --yes"), "node client still has the volume");
    detach(&attachment);

    world.cli("claim convert data --back --yes").unwrap();
    eventually("any initiator is let in", || admitted().as_deref() == Some("1"));
    log_in("192.0.2.1", "iqn.2026-01.test.example:client").unwrap();
    claim.bound();
    let tell_in_use =
        |names| API.patch("/api/v1/nodes", "client/status", &json!({ "status": { "volumesInUse": names } }));
    tell_in_use(json!([format!("kubernetes.io/iscsi/192.0.2.1:3260:{iqn}:0")])).unwrap();
    assert_fails(world.cli("claim convert data --yes"), "node client still has the volume");
    tell_in_use(json!([])).unwrap();
    world.cli("claim convert data --yes").unwrap();
    wait_for_pv_warning(&claim.volume, "VolumeUnhealthy", "while a node is logged in");
    logout(&rig.client, &iqn);
    eventually("nobody is let in", || admitted().as_deref() == Some("0"));
    rig.reclaim(&[&claim]);
}
