//! Each test does what a Warning says.

use std::fs;

use serde_json::json;
use wharfinger_csi::controller::EXPAND_VOLUME;
use wharfinger_tests::eventually;

use crate::csi::rig;
use crate::world::*;

/// For a claim of 1Gi whose volume cannot grow.
fn take_the_request_back(world: &World, claim: &Claim, warning: &str) -> Claim {
    let back = json!({ "spec": { "resources": { "requests": { "storage": "1Gi" } } } });
    assert!(API.patch(&world.claims(), &claim.name, &back).is_err());
    assert!(!warning.contains("lower") && !warning.contains("or less"), "{warning}");
    assert!(warning.contains(&format!("set PV {} to Retain", claim.volume)), "{warning}");

    claim.set_policy("Retain");
    claim.release();
    claim.patch_pv(json!({ "spec": { "claimRef": { "uid": null } } }));
    world.claim(&claim.name).bound_to(&claim.volume)
}

#[test]
fn a_request_that_a_driver_can_never_meet_is_taken_back() {
    let (world, driver) = rig::forwarding(json!({}));
    driver.state().capabilities.retain(|capability| *capability != EXPAND_VOLUME);
    let _host = world.host();
    let claim = world.claim("data");
    claim.bound();

    claim.resize("2Gi");

    let warning = claim.wait_for_warning("VolumeResizeFailed", "cannot grow a volume");
    let again = take_the_request_back(&world, &claim, &warning);
    assert!(again.get()["status"]["conditions"].is_null());
    assert_eq!(driver.state().volumes.len(), 1);
}

#[test]
fn a_volume_at_its_claims_limit_is_not_told_to_ask_for_less() {
    let (world, _host) = World::running("local", json!({}));
    let claim = world.claim_with("data", json!({ "spec": { "resources": { "limits": { "storage": "1Gi" } } } }));
    claim.bound();
    fs::write(world.root.join(&claim.volume).join("data"), "precious").unwrap();
    assert_fails(world.cli("claim expand data --size 2Gi"), "has a limit of 1Gi");

    claim.resize("2Gi");

    let warning = claim.wait_for_warning("VolumeResizeFailed", "limit");
    let again = take_the_request_back(&world, &claim, &warning);
    again.resize("2Gi");
    again.wait_for_capacity("2Gi");
    assert!(world.has_data(&again));
}

#[test]
fn a_claim_whose_path_its_own_retained_volume_holds_is_told_how_to_get_that() {
    let world = World::new("local");
    let parameters = json!({ "pathPattern": "${pvc.name}", "claimParameters": "pathPattern" });
    world.class(json!({ "reclaimPolicy": "Retain", "parameters": parameters }));
    let _host = world.host();
    for (name, keeps_pv) in [("released", true), ("orphan", false)] {
        let first = world.claim(name);
        first.bound();
        fs::write(world.root.join(name).join("data"), "precious").unwrap();
        first.release();
        if !keeps_pv {
            eventually("the host has let go", || !first.has_our_finalizer());
            API.delete(PVS, &first.volume).unwrap();
            first.wait_until_pv_is_gone();
        }
        let stranger = world.claim_setting(&format!("not-{name}"), "pathPattern", name);
        assert!(!stranger.refused("choose a path").contains("recover"));
        let second = world.claim(name);

        let command = format!("recover --use {}", first.volume);
        second.refused(&format!("run `wharfinger {command}` on node {}", world.name));

        world.on_node(&command, "yes\n").unwrap();
        second.bound_to(&first.volume);
        assert_eq!(fs::read_to_string(world.root.join(name).join("data")).unwrap(), "precious");
    }
}
