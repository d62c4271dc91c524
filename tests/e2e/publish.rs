//! The `publish` grant, and `cephfs` where there is no Ceph.

use serde_json::json;

use crate::world::*;

fn publishing(plugin: &str, class: serde_json::Value) -> World {
    let mut world = World::new(plugin);
    let nfs = json!({ "server": "nas.example.com", "path": "/export/{path}", "readOnly": false });
    world.configure(json!({ "grants": { "publish": { "nfs": nfs } } }));
    world.class(class);
    world
}

#[test]
fn the_operators_source_is_filled_in_with_nothing_but_a_plain_path() {
    let world = publishing("wayward", json!({ "parameters": { "act": "publish", "claimParameters": "pathPattern" } }));
    let _host = world.host();
    let claim = world.claim_setting("data", "pathPattern", "team/data");
    assert_eq!(claim.bound()["spec"]["nfs"], json!({ "server": "nas.example.com", "path": "/export/team/data" }));
    for (index, path) in ["a,rw", "a b", "{volume}", "-o"].into_iter().enumerate() {
        let claim = world.claim_setting(&format!("c{index}"), "pathPattern", path);
        claim.refused("goes to a driver");
        claim.delete();
    }
    claim.reclaim();
    world.wait_until_clean();
}

#[test]
fn cephfs_does_nothing_on_a_root_that_is_no_cephfs() {
    let mut world = publishing("cephfs", json!({}));
    world.configure(json!({ "grants": { "dirs": { "quota": "ceph" } } }));
    let _host = world.host();
    let claim = world.claim("data");
    claim.refused("which is not a CephFS");
    assert_eq!(std::fs::read_dir(&world.root).unwrap().count(), 0);

    world.configure(json!({ "grants": { "dirs": { "quota": "none" } } }));
    claim.refused("add `quota: ceph`");
    assert!(is_clean(&world.root));
}
