//! GetCapacity keeps to the backend's limits.

use serde_json::{Value, json};
use wharfinger_tests::driver::{Driver, Fault};
use wharfinger_tests::eventually;

use crate::csi::rig::{STORAGE, forwarding};
use crate::world::*;

const CLASS_COUNT: usize = 5;

fn world_with(limits: Value) -> (World, Driver) {
    let (mut world, driver) = forwarding(json!({}));
    world.configure(json!({ "limits": limits }));
    for index in 0..CLASS_COUNT {
        let metadata = json!({ "name": format!("{}-{index}", world.name) });
        world.class(json!({ "metadata": metadata, "volumeBindingMode": "WaitForFirstConsumer" }));
    }
    let registration = json!({ "metadata": { "name": driver.state().name }, "spec": { "storageCapacity": true } });
    API.create(&format!("{STORAGE}/csidrivers"), &registration).unwrap();
    (world, driver)
}

fn published(world: &World) -> usize {
    let all = API.list(&format!("{STORAGE}/namespaces/wharfinger/csistoragecapacities"), "").unwrap();
    all.iter().filter(|found| text(&found["storageClassName"]).starts_with(&format!("{}-", world.name))).count()
}

fn warnings(driver: &Driver) -> String {
    format!("involvedObject.name={},reason=CapacityUnknown", driver.state().name)
}

#[test]
fn slow_answers_get_the_whole_timeout_and_hold_up_no_other_class() {
    let (world, driver) = world_with(json!({ "timeout": "1h", "concurrency": 3 }));
    driver.fail("GetCapacity", &[Fault::Hang, Fault::Hang]);
    let _host = world.host();

    eventually("the others are published", || published(&world) >= CLASS_COUNT - 2);

    world.claim("data").bound();
    assert_eq!(API.list("/api/v1/events", &warnings(&driver)).unwrap(), [Value::Null; 0]);
    assert_eq!(driver.count("GetCapacity"), CLASS_COUNT);
}

#[test]
fn no_more_calls_are_under_way_than_the_limit() {
    let (world, driver) = world_with(json!({ "timeout": "1h", "concurrency": 3 }));
    driver.keep_failing("GetCapacity", Fault::Hang);
    let _host = world.host();

    eventually("the calls are under way", || driver.count("GetCapacity") >= 3);

    world.claim("data").bound();
    assert_eq!(driver.count("GetCapacity"), 3);
}

#[test]
fn a_call_past_the_timeout_is_reported_and_made_again() {
    let (world, driver) = world_with(json!({ "timeout": "2s" }));
    driver.fail("GetCapacity", &[Fault::Hang]);
    let _host = world.host();

    wait_for_warning("default", &warnings(&driver), "GetCapacity failed with DeadlineExceeded");

    eventually("all are published", || published(&world) == CLASS_COUNT);
}
