//! A backend with `signedBy`.

use super::*;

#[test]
fn only_what_a_trusted_key_has_signed_is_compiled_and_the_last_good_version_serves_on() {
    let (mut world, registry) = pulling(Guard::Tls);
    let [ours, _, next] = ["ours", "theirs", "next"].map(|name| registry.make_key(name).unwrap());
    world.configure(json!({ "signedBy": ours }));
    let first = push(&registry, "local");
    let host = world.host();
    let claim = world.claim("data");
    claim.refused("is not signed");
    assert!(!has_compiled(&host, "local"));
    registry.sign_in_old_format("ours", &first).unwrap();
    claim.bound();

    let second = push(&registry, "wayward");
    let signature_of = |reference: &str| reference.replace("oci://", "").replace(":1@sha256:", ":sha256-") + ".sig";
    let refusal = format!("{} has no signature by a key that is trusted", second.rsplit('@').next().unwrap());
    // A stranger's signature, ours for another artifact, and a statement of ours that approves nothing.
    registry.cosign(&["sign"], "theirs", &second).unwrap();
    run(registry.tool("oras").args(["copy", &signature_of(&first), &signature_of(&second)])).unwrap();
    fs::write(registry.folder.join("scan.json"), "{}").unwrap();
    registry.cosign(&["attest", "--type=https://example.com/scan", "--predicate=scan.json"], "ours", &second).unwrap();
    assert_fails(plugin(&registry, &["inspect", &second, "--signed-by=ours.pub"]), &refusal);
    wait_for_log(&host, &refusal);

    let blob = registry.blob(&digest_of("wayward"));
    let mut altered = fs::read(&blob).unwrap();
    *altered.last_mut().unwrap() ^= 1;
    fs::write(&blob, altered).unwrap();
    registry.cosign(&["sign"], "next", &second).unwrap();
    world.configure(json!({ "signedBy": [ours, next] }));
    wait_for_log(&host, "so it was altered: push it again. The last good version keeps serving");
    world.round_trip();
    assert_eq!(host.daemon.log().matches("compiling a plugin").count(), 1);

    fs::copy(file_of("wayward"), blob).unwrap();
    wait_until_it_serves(&world, "wayward");
    claim.reclaim();
}

#[test]
fn a_version_that_was_pulled_before_a_key_was_asked_for_stops_and_does_not_come_back() {
    let (mut world, mut registry) = pulling(Guard::Tls);
    push(&registry, "local");
    let host = world.host();
    world.round_trip();
    registry.go_down();

    world.configure(json!({ "signedBy": registry.make_key("ours").unwrap() }));
    host.wait_until_it_reports("cannot pull").unwrap();
    drop(host);
    let host = world.host();
    world.claim("data").refused("cannot pull");
    assert!(!host.daemon.log().contains("loaded a plugin"));
    assert_fails(plugin(&registry, &["inspect", &file_of("local"), "--signed-by=ours.pub"]), "a file has no signature");
}

#[test]
fn a_key_is_changed_with_no_gap_even_if_a_signature_is_unreadable_and_the_registry_then_goes_down() {
    let (mut world, mut registry) = pulling(Guard::Tls);
    let [old, new] = ["old", "new"].map(|name| registry.make_key(name).unwrap());
    let pushed = push(&registry, "local");
    registry.sign_in_old_format("old", &pushed).unwrap();
    world.configure(json!({ "plugin": pushed, "signedBy": old }));
    let host = world.host();
    wait_until_it_serves(&world, "local");

    let signature = pushed.replace("oci://", "").replace(":1@sha256:", ":sha256-") + ".sig";
    let manifest: Value = run(registry.tool("oras").args(["manifest", "fetch", &signature])).unwrap().parse().unwrap();
    fs::remove_file(registry.blob(&text(&manifest["layers"][0]["digest"])["sha256:".len()..])).unwrap();
    registry.cosign(&["sign"], "new", &pushed).unwrap();
    world.configure(json!({ "signedBy": [old, new] }));
    let home = world.folder.join("cache/pulled-v1").join(&world.name);
    eventually("both keys lead to it", || names(&home).iter().filter(|name| name.starts_with("current-")).count() == 2);
    registry.go_down();
    world.configure(json!({ "signedBy": new }));

    eventually("it has read both changes", || host.daemon.log().matches("reloaded the config").count() >= 3);
    world.round_trip();
    assert_eq!(host.daemon.log().matches("loaded a plugin").count(), 1);
}
