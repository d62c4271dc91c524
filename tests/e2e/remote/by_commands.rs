//! `commands` with no path on the node. A folder stands for the server, and sh for its client.

use std::fs;

use serde_json::json;

use super::rig::*;
use crate::world::*;

#[test]
fn a_tool_with_a_credential_gives_a_pv_what_it_has_captured() {
    let mut world = World::new("wayward");
    let server = world.folder.join("server");
    fs::create_dir(&server).unwrap();
    API.create(SECRETS, &json!({ "metadata": { "name": world.name }, "stringData": { "token": "canary" } })).unwrap();
    let client = |script: &str, argument: &str| {
        json!([
            "sh",
            "-ec",
            format!("[ $(printf %s $KEY | wc -c) = 6 ]; cd {}; {script}", server.display()),
            "sh",
            argument
        ])
    };
    let commands = json!({
        "credential": { "secret": world.name, "env": { "KEY": "token" } },
        "store": client("echo pool", "-"),
        "probe": { "argv": client("cat $1", "{volume}"), "absent": "No such file", "capture": { "share": "/share", "file": "/file" } },
        "run": {
            "create": { "effect": "create", "argv": client(r#"printf '{ "share": "/export/%s", "file": "%s" }' $$ $1 >$1"#, "{volume}") },
            "destroy": { "effect": "destroy", "argv": client("rm $1", "{file}") },
        },
    });
    let csi =
        json!({ "driver": "nas.example.com", "volumeHandle": "{volume}", "volumeAttributes": { "share": "{share}" } });
    let publish = json!({ "nfs": { "server": "nas.example.com", "path": "{share}" }, "csi": csi });
    world.configure(json!({ "grants": { "dirs": null, "commands": commands, "publish": publish } }));
    world.class(json!({ "parameters": { "claimParameters": "act" } }));
    let host = tracing_host(&world);

    for (kind, pointer) in [("nfs", "/spec/nfs/path"), ("csi", "/spec/csi/volumeAttributes/share")] {
        let claim = world.claim_setting(kind, "act", &format!("remote-{kind}"));
        let path = text(claim.bound().pointer(pointer).unwrap());
        assert!(fs::read_to_string(server.join(&claim.volume)).unwrap().contains(&format!("\"{path}\"")), "{path}");
        assert_eq!(mark(&world, &claim)["place"], json!({ "remote": claim.volume }));
        claim.reclaim();
    }
    wait_until_unmarked(&world);
    assert_eq!(names(&server), [""; 0]);
    assert_shows_none_of(&["canary"], &world, &host);
}
