//! How the host proves itself to a server, and whom it trusts.

use std::fs;

use base64::prelude::*;
use serde_json::{Value, json};
use wharfinger_tests::appliance::Appliance;
use wharfinger_tests::{Certificates, write_atomically};

use super::rig::*;
use crate::world::*;

const PASSWORD: &str = "canary\"pass word";

/// Has the plugin tell all that it can see of a request that the server echoes.
fn echo(world: &World, name: &str) -> String {
    let claim = world.claim_setting(name, "act", "api-echo");
    let seen = claim.refused("status 200");
    claim.delete();
    seen
}

fn with_password(login: Value) -> (World, Appliance) {
    let (mut world, appliance) = on_appliance("wayward", json!({ "parameters": { "claimParameters": "act" } }));
    let folder = world.folder.join("credential");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("username"), "admin\n").unwrap();
    fs::write(folder.join("password"), format!("{PASSWORD}\n")).unwrap();
    appliance.state().password = PASSWORD.into();
    let echo = json!({ "effect": "read", "get": "/v1/echo", "pick": { "all": "/headers" } });
    let credential = json!({ "file": null, "folder": "credential" });
    change_api(&mut world, merged(json!({ "credential": credential, "run": { "echo": echo } }), login));
    (world, appliance)
}

#[test]
fn basic_authentication_is_hidden_as_it_was_sent() {
    let (world, appliance) = with_password(json!({ "auth": "basic" }));
    let pair = BASE64_STANDARD.encode(format!("admin:{PASSWORD}"));
    appliance.state().proof = format!("authorization: Basic {pair}");
    let host = tracing_host(&world);
    assert!(echo(&world, "echo").contains("Basic ***"));
    assert_shows_none_of(&["canary", &pair], &world, &host);
}

#[test]
fn a_log_in_is_kept_and_repeated_when_it_expires_and_its_session_is_hidden() {
    let body = json!({ "user": "{username}", "password": "{password}" });
    let by_header = json!({ "session": { "field": "/session", "headers": { "X-Session": "{session}" } } });
    for (session, seen) in [(by_header, "x-session: ***"), (json!({ "body": { "cookie": true } }), "sid=***")] {
        let login = json!({ "post": "/v1/login", "body": body, "succeeded": { "field": "/ok", "is": true } });
        let (world, appliance) = with_password(json!({ "auth": "login", "login": merged(login, session) }));
        let host = tracing_host(&world);
        assert!(echo(&world, "first").contains(seen));
        assert_eq!(appliance.state().logins, 1);
        wait_until_unmarked(&world);
        appliance.state().proof = "expired".into();
        assert!(echo(&world, "second").contains(seen));
        assert_eq!(appliance.state().logins, 2);

        appliance.state().password = "canary0new".into();
        appliance.state().proof = "expired".into();
        host.wait_until_it_reports("refuses the credential").unwrap();
        write_atomically(&world.folder.join("credential/password"), "canary0new").unwrap();
        // Until then a claim is refused for the credential.
        host.wait_until_it_reports("serving").unwrap();
        assert!(echo(&world, "third").contains(seen));
        assert_shows_none_of(&["canary"], &world, &host);
    }
}

#[test]
fn a_changed_token_is_picked_up() {
    let (world, appliance) = on_appliance("lxd", json!({}));
    appliance.state().proof = "authorization: Bearer canary0new".into();
    let host = tracing_host(&world);
    let claim = world.claim("data");
    claim.refused("refuses the credential in");
    write_atomically(&world.folder.join("token"), "\u{feff}canary0new").unwrap();
    claim.bound();
    assert_shows_none_of(&["canary"], &world, &host);
}

#[test]
fn only_the_granted_server_is_trusted_and_it_gets_the_client_certificate() {
    let (mut world, _) = on_appliance("lxd", json!({}));
    let other = Certificates::make(&world.folder.join("other")).unwrap();
    let appliance = Appliance::start(&other, true).unwrap();
    let credential = json!({ "file": null, "folder": other.client_folder() });
    change_api(&mut world, json!({ "url": appliance.url(), "auth": "certificate", "credential": credential }));
    let host = world.host();
    let claim = world.claim("data");
    claim.refused("correct the grant's `ca`");
    change_api(&mut world, json!({ "ca": null, "fingerprint": "0".repeat(64) }));
    host.wait_until_it_reports(&format!("has the fingerprint {}", other.fingerprint())).unwrap();
    assert!(appliance.state().requests.is_empty());
    change_api(&mut world, json!({ "fingerprint": null, "ca": fs::read_to_string(other.ca_file()).unwrap() }));
    claim.bound();
}
