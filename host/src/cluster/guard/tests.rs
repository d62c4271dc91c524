use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::{Value, json};
use wharfinger_storage::config::Config;
use wharfinger_storage::model::mark::{Mark, State};

use super::Footprint;
use crate::cluster::objects::{Mounter, Node, Pv, new_pv};

const ROOT_ON_NAS: &str = "{ dirs: { root: /mnt/nas }, nfs: { server: nas.example.com, path: /export/k8s } }";

fn fixture(name: &str) -> Mark {
    let file = format!("{}/../tests/fixtures/{name}.json", env!("CARGO_MANIFEST_DIR"));
    Mark { state: State::Published, ..serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap() }
}

fn reaches(mark: &Mark, grants: &str, is_node_bound: bool, pv: PersistentVolume) -> bool {
    let config = Config::parse(format!("backends: {{ b: {{ grants: {grants} }} }}").as_bytes(), "config".as_ref());
    let node = Node::unregistered("node-1");
    Footprint::of(mark, &config.unwrap().backends[0].grants, is_node_bound.then_some(&node))
        .is_reached_by(&(&Pv::from(pv)).into())
}

fn by_hand(spec: &Value) -> PersistentVolume {
    serde_json::from_value(json!({ "metadata": { "name": "other" }, "spec": spec })).unwrap()
}

fn local_on(node: &str, path: &str) -> Value {
    let expression = json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [node] });
    json!({ "local": { "path": path }, "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [expression] }] } } })
}

#[test]
fn a_directory_is_reached_by_its_path_however_that_is_spelled() {
    let mark = fixture("mark-v1");
    let nfs = |server: &str, path: &str| json!({ "nfs": { "server": server, "path": path } });
    let csi = |attributes| json!({ "csi": { "driver": "nfs.csi.k8s.io", "volumeHandle": "h", "volumeAttributes": attributes } });
    let table = [
        (nfs("nas.example.com", "/export/k8s/shop/data"), true),
        (nfs("192.0.2.7", "/export//k8s/./shop/x/../data/"), true),
        (nfs("nas", "/export/k8s/shop/data/inside"), true),
        (nfs("nas", "/export/k8s/shop"), true),
        (nfs("nas", "/export/k8s"), false),
        (nfs("nas", "/export/k8s/shop/data2"), false),
        (json!({ "hostPath": { "path": "/mnt/nas/shop/data" } }), true),
        (json!({ "hostPath": { "path": "/" } }), false),
        (local_on("node-2", "/mnt/nas/shop/data"), true),
        (csi(json!({ "server": "nas", "share": "/export/k8s", "subDir": "shop/data" })), true),
        (csi(json!({ "server": "nas", "share": "/export/k8s/shop/data" })), true),
        (csi(json!({ "server": "nas", "share": "/other", "subDir": "shop/data" })), false),
        (csi(json!({ "volume": format!("pool/{}", mark.volume) })), true),
    ];
    for (spec, is_reached) in table {
        assert_eq!(reaches(&mark, ROOT_ON_NAS, false, by_hand(&spec)), is_reached, "{spec}");
    }
}

#[test]
fn the_same_path_on_another_node_is_other_storage() {
    let mark = fixture("mark-v1");
    for (node, is_reached) in [("node-1", true), ("node-2", false)] {
        let pv = by_hand(&local_on(node, "/srv/shop/data"));
        assert_eq!(reaches(&mark, "{ dirs: { root: /srv } }", true, pv), is_reached, "{node}");
    }
}

#[test]
fn an_lv_is_reached_by_its_target_its_export_or_its_device() {
    let (iscsi, nfs) = (fixture("mark-v1-iscsi"), fixture("mark-v1-nfs"));
    let spec_of =
        |mark| json!(new_pv(mark, &Node::unregistered("node-1"), "here", true, Mounter::Kubelet).unwrap().spec);
    let table = [
        (&iscsi, spec_of(&iscsi), true),
        (&nfs, spec_of(&nfs), true),
        (
            &iscsi,
            json!({ "iscsi": { "iqn": "iqn.2026-01.com.example:other", "lun": 0, "targetPortal": "192.0.2.7" } }),
            false,
        ),
        (&iscsi, local_on("node-1", &format!("/dev/mapper/vg-{}", iscsi.volume.replace('-', "--"))), true),
        (&iscsi, local_on("node-2", &format!("/dev/vg/{}", iscsi.volume)), false),
        (&iscsi, json!({ "hostPath": { "path": "/dev" } }), false),
    ];
    for (mark, spec, is_reached) in table {
        assert_eq!(reaches(mark, "{}", true, by_hand(&spec)), is_reached, "{spec}");
    }
}

#[test]
fn a_pv_of_ours_reaches_a_directory_only_in_the_same_store_or_on_the_same_server() {
    let mark = fixture("mark-v1");
    let other = |store: &str, server: &str| {
        let text = json!(mark).to_string().replace(&mark.store, store).replace("nas.example.com", server);
        let other = Mark { volume: "pvc-other".into(), ..serde_json::from_str(&text).unwrap() };
        reaches(
            &mark,
            ROOT_ON_NAS,
            false,
            new_pv(&other, &Node::unregistered("node-1"), "here", false, Mounter::Kubelet).unwrap(),
        )
    };
    assert!(other(&mark.store, "moved.example.com"));
    assert!(other("another-store", "nas.example.com"));
    assert!(!other("another-store", "second-nas.example.com"));
}

#[test]
fn a_rival_from_a_cloned_node_is_told_from_a_pv_that_another_node_made_for_this_mark() {
    let mut mark = fixture("mark-v1");
    mark.offer.as_mut().unwrap().source =
        serde_json::from_value(json!({ "local": { "path": "/srv/shop/data" } })).unwrap();
    let rival = Mark { created: "2026-12-01T09:30:00.000001Z".into(), host: "node-2".into(), ..mark.clone() };
    for (source, is_reached) in [(&mark, true), (&rival, false)] {
        let pv = new_pv(source, &Node::unregistered("node-2"), "there", true, Mounter::Kubelet).unwrap();
        assert_eq!(reaches(&mark, "{ dirs: { root: /srv } }", true, pv), is_reached);
    }
}
