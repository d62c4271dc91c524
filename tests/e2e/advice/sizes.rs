//! A size that is a slip, or that nothing enforces.

use std::process::Command;

use serde_json::json;
use wharfinger_tests::{built, run};

use super::all_output;
use crate::health::wait_for_status;
use crate::world::*;

#[test]
fn every_size_flag_refuses_thousandths_of_a_byte() {
    let (world, _host) = World::running("local", json!({}));
    assert_fails(world.cli(&format!("claim ensure data --size 10m --class {}", world.name)), "did you mean 10Mi?");
    assert!(API.get(&world.claims(), "data").unwrap().is_null());
    assert_fails(world.cli("claim expand data --size 2048m"), "did you mean 2048Mi?");
    let mut test = Command::new(built("wharfinger"));
    let tested = run(test.args(["plugin", "test", "--size", "10m"]).arg(world.plugin_file()));
    assert_fails(tested.map_err(|error| error.to_string()), "did you mean 10Mi?");

    world.claim_with("applied", json!({ "spec": { "resources": { "requests": { "storage": "10m" } } } }));
    assert!(world.cli("claim status applied").unwrap().contains("did you mean 10Mi?"));
}

#[test]
fn the_commands_say_that_a_size_is_not_enforced() {
    let (world, _host) = World::running("local", json!({}));
    let lazy = format!("{}-lazy", world.name);
    world.class(json!({ "metadata": { "name": lazy }, "volumeBindingMode": "WaitForFirstConsumer" }));
    wait_for_status(&world, &world.name, "serving");

    for line in [
        &format!("claim ensure data --size 20Pi --class {} --wait", world.name),
        "claim expand data --size 21Pi --wait",
        &format!("claim ensure unbound --size 20Pi --class {lazy}"),
    ] {
        let said = all_output(&world, line);
        assert!(said.contains("size is not enforced") && said.contains("of that is free"), "{line}: {said}");
    }
    for line in ["claim status data", "claims", "volumes"] {
        let said = all_output(&world, line);
        assert!(said.contains("size is not enforced"), "{line}: {said}");
    }
    for line in ["claims -o json", "volumes -o json"] {
        assert_eq!(items(Ok(all_output(&world, line)))[0]["sizeEnforced"], false);
    }
}

#[test]
fn nothing_is_said_of_a_size_that_a_driver_keeps() {
    let (world, _driver, _host) = crate::csi::rig::running(json!({}));
    for line in [&format!("claim ensure data --size 1Gi --class {} --wait", world.name), "claim status data", "volumes"]
    {
        let said = all_output(&world, line);
        assert!(!said.contains("enforced"), "{line}: {said}");
    }
}
