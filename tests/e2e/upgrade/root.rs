//! The upgrade of a backend whose volumes are directories. Each lies at `team/<claim>`.

use std::fs;

use serde_json::{Value, json};
use wharfinger_tests::eventually;

use super::objects::{self, Claims};
use super::release::Release;
use super::{scene, tree};
use crate::world::*;

pub fn capture_or_replay(release: &Release, plugin: &str, world: World) {
    if release.is_being_captured {
        release.save(plugin, &world, &capture(&world));
    } else {
        let capture = release.load(plugin, &world);
        replay(world, &capture);
    }
}

fn capture(world: &World) -> Value {
    let parameters = json!({ "pathPattern": "team/${pvc.name}", "mode": "2770", "claimParameters": "onDelete" });
    world.class(json!({ "parameters": parameters }));
    let host = world.host();
    let data = world.claim("data");
    let to_archive = world.claim_setting("to-archive", "onDelete", "archive");
    let archived = world.claim_setting("archived", "onDelete", "archive");
    for claim in [&data, &to_archive, &archived] {
        claim.bound();
        fs::write(world.root.join("team").join(&claim.name).join("file"), &claim.name).unwrap();
    }
    archived.reclaim();
    eventually("its mark is gone", || world.mark(&archived).is_null());
    scene::stop_in_the_middle_of_work(world, host);
    merged(objects::capture(world), json!({ "config": world.config, "root": tree::read(&world.root) }))
}

fn replay(mut world: World, capture: &Value) {
    let mut claims = Claims::create(&world, capture);
    let capture = &claims.put_uids_into(capture);
    claims.create_pvs(capture);
    tree::write(&world.root, &capture["root"]);
    assert_eq!(tree::read(&world.root), capture["root"]);
    assert_eq!(names(&world.root.join("team")), ["abandoned", "data", "released", "to-archive", "unfinished"]);
    world.config = capture["config"].clone();
    world.configure(json!({}));
    let [data, to_archive, unfinished] = ["data", "to-archive", "unfinished"].map(|name| claims.take(name));

    let _host = world.host();

    let new = world.claim("new");
    let live = [&data, &new, &to_archive, &unfinished];
    for claim in live {
        // Both releases must find the same PVs when they ask which store to expect.
        let labels = &objects::pv_of(capture, "data")["metadata"]["labels"];
        assert_eq!(&claim.bound()["metadata"]["labels"], labels, "on the PV of {}", claim.name);
    }
    let released = objects::volume_of(capture, "released");
    eventually("the released PV is gone", || API.get(PVS, &released).unwrap().is_null());
    eventually("only the live volumes have marks", || names(&world.root.join(".wharfinger/volumes")).len() == 4);
    assert_eq!(names(&world.root.join("team")), live.map(|claim| claim.name.clone()));
    for path in [".wharfinger/id", &format!(".wharfinger/volumes/{}/mark.json", data.volume), "team/data"] {
        assert_eq!(tree::describe(&world.root.join(path)), capture["root"][path], "{path} has changed");
    }

    data.resize("2Gi");
    data.wait_for_capacity("2Gi");
    assert_eq!(world.mark(&data)["offer"]["bytes"], 2u64 << 30);
    let quota = capture["root"]["team/data"]["quota"].as_u64().map(|_| 2 << 30);
    assert_eq!(tree::describe(&world.root.join("team/data"))["quota"].as_u64(), quota);
    assert_eq!(fs::read_to_string(world.root.join("team/data/file")).unwrap(), "data");

    for claim in live {
        claim.reclaim();
    }
    world.wait_until_clean();
    assert_eq!(archived_files(&world), ["archived", "to-archive"]);
}

/// What the file holds in each archive that `wharfinger orphans` lists.
fn archived_files(world: &World) -> Vec<String> {
    let orphans = items(world.on_node("orphans -o json", ""));
    let mut files: Vec<String> =
        orphans.iter().map(|orphan| fs::read_to_string(text(&orphan["place"]) + "/file").unwrap()).collect();
    files.sort();
    files
}
