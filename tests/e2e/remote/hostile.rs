//! A plugin that tries to get more of a server than its own volume.

use serde_json::{Value, json};
use wharfinger_tests::appliance::{Appliance, Fault};
use wharfinger_tests::eventually;

use super::rig::*;
use crate::world::*;

fn with_lax_templates() -> (World, Appliance) {
    let (mut world, appliance) = on_appliance("wayward", json!({ "parameters": { "claimParameters": "act,with" } }));
    appliance.state().add_share(json!({ "name": "victim", "bytes": 1, "owner": "theirs" }));
    let taking_any =
        |template: Value| merged(json!({ "effect": "create", "values": { "any": { "pattern": ".*" } } }), template);
    let run = json!({
        "path": taking_any(json!({ "put": "/v1/echo/{id}/{any}", "pick": { "all": "/target" } })),
        "query": taking_any(json!({ "put": "/v1/echo/{id}", "query": { "tag": "{any}" }, "pick": { "all": "/target" } })),
        "json": taking_any(json!({ "put": "/v1/echo", "body": { "id": "{id}", "tag": "{any}" }, "pick": { "all": "/body" } })),
        "headers": { "effect": "read", "get": "/v1/echo", "pick": { "all": "" } },
        "unpicked": { "effect": "read", "get": "/v1/pages" },
    });
    change_api(&mut world, json!({ "run": run }));
    (world, appliance)
}

fn try_act(world: &World, name: &str, act: &str, with: &str) -> Claim {
    let annotations = json!({ "wharfinger.dev/act": format!("api-{act}"), "wharfinger.dev/with": with });
    world.claim_with(name, json!({ "metadata": { "annotations": annotations } }))
}

#[test]
fn no_value_path_json_or_id_reaches_another_share_and_no_reply_shows_the_credential() {
    let (world, appliance) = with_lax_templates();
    let host = tracing_host(&world);
    let cases = [
        ("path", "volume=victim", "unknown value \"volume\""),
        ("path", "id=1", "unknown value \"id\""),
        ("grow", "id=1", "unknown value \"id\""),
        ("grow", "label=theirs", "unknown value \"label\""),
        ("path", "any=../../shares/1", "and no `..`"),
        ("path", "any=.", "would be a dot"),
        ("path", "any=%2e%2e/1?id=1#", "/v1/echo/OWN/%252e%252e%2F1%3Fid%3D1%23 |"),
        ("path", "any={id}", "/v1/echo/OWN/%7Bid%7D |"),
        ("query", "any=a&id=1", "/v1/echo/OWN?tag=a%26id%3D1 |"),
        ("json", r#"any=","id":1,"x":""#, r#"{"id":OWN,"tag":"\",\"id\":1,\"x\":\""} |"#),
        ("destroy", "", "only in delete, not in provision"),
        ("probe", "", "unknown request \"probe\""),
        ("headers", "", "Bearer ***"),
        ("unpicked", "", "status 200: |"),
        ("unmade", "", "has not been made"),
        ("iscsi", "", "is not granted this"),
    ];
    for (index, (act, with, words)) in cases.into_iter().enumerate() {
        let claim = try_act(&world, &format!("c{index}"), act, with);
        let said = claim.refused("").split_whitespace().collect::<Vec<_>>().join(" ");
        // The victim has the ID 1. The last try for an earlier claim may still have another.
        let mut own_ids = 2..=index + 2;
        assert!(own_ids.any(|id| said.contains(&words.replace("OWN", &id.to_string()))), "{act} {with}: {said}");
        claim.delete();
        wait_until_unmarked(&world);
    }
    appliance.state().faults.push(("GET /v1/echo".into(), Fault::Status(500)));
    try_act(&world, "failing", "headers", "").refused("Bearer ***");
    assert_shows_none_of(&["canary"], &world, &host);
    assert!(host.daemon.log().contains(r#"command="query" values="any=a&id=1" outcome="ok""#));
    let state = appliance.state();
    assert!(state.requests.iter().all(|line| !line.contains("/shares/1")), "{:?}", state.requests);
    assert_eq!(state.share_named("victim").unwrap()["bytes"], 1);
}

/// The plugin has no way to give a source any text. Suppose that it could have the server store some.
#[test]
fn what_a_server_says_cannot_name_another_server_or_a_credential_in_a_source() {
    let (mut world, appliance) = with_lax_templates();
    world.configure(json!({ "grants": { "api": { "probe": { "capture": { "path": "/note" } } } } }));
    let host = tracing_host(&world);
    let cases = [
        ("evil.example.com:/export", "is not an absolute path"),
        ("/export,addr=192.0.2.66", "is not an absolute path"),
        ("/", "is not an absolute path"),
        ("/export/../victim", "no number or single word"),
        (&format!("/export/{}", Appliance::TOKEN), "has the credential at /note"),
    ];
    for (index, (note, words)) in cases.into_iter().enumerate() {
        let claim = try_act(&world, &format!("c{index}"), "serve", "");
        eventually("its share has the note", || {
            let mut state = appliance.state();
            let own = state.shares.values_mut().find(|share| share["name"] == claim.volume);
            own.map(|share| share["note"] = json!(note)).is_some()
        });
        claim.refused(words);
        claim.delete();
        eventually("it is undone", || {
            appliance.state().shares.values_mut().for_each(|share| share["note"] = json!("/export/fine"));
            marks(&world).is_empty()
        });
    }
    assert_shows_none_of(&["canary"], &world, &host);
}

#[test]
fn a_plugin_that_calls_a_lost_delete_done_loses_no_mark() {
    let (mut world, appliance) = with_lax_templates();
    change_api(&mut world, json!({ "run": { "destroy": { "timeout": "3s" } } }));
    let _host = world.host();
    let claim = try_act(&world, "data", "careless", "");
    claim.bound();
    appliance.state().faults.push(("DELETE".into(), Fault::Status(504)));
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "may still take effect");
    claim.wait_until_pv_is_gone();
    assert_eq!(appliance.state().share_named(&claim.volume), None);
}
