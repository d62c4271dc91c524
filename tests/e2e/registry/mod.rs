//! Plugins that come from a real registry, with real `oras` and `cosign` on the other side.

mod commands;
mod pulling;
mod release;
mod signatures;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use wharfinger_storage::model::text::sha256;
use wharfinger_tests::registry::{Guard, Registry};
use wharfinger_tests::{Host, built, eventually, run};

use crate::health::status_row;
use crate::world::*;

/// Its backend follows the tag `plugins/backend:1`, and has a cache of its own.
fn pulling(guard: Guard) -> (World, Registry) {
    let mut world = World::new("local");
    fs::remove_file(world.plugin_file()).unwrap();
    let registry = follow_a_tag(&mut world, guard);
    world.class(json!({}));
    (world, registry)
}

fn follow_a_tag(world: &mut World, guard: Guard) -> Registry {
    let registry = Registry::start(&world.folder.join("registry"), guard).unwrap();
    world.config["runtime"] = json!({ "cache": world.folder.join("cache") });
    let reach = json!({ "ca": registry.ca_file(), "plainHTTP": guard == Guard::None, "refresh": "1s" });
    world.configure(json!({ "plugin": tag_of(&registry), "registry": reach }));
    registry
}

fn tag_of(registry: &Registry) -> String {
    format!("oci://{}/plugins/backend:1", registry.address)
}

fn plugin(registry: &Registry, args: &[&str]) -> Result<String, String> {
    run(registry.tool(built("wharfinger")).arg("plugin").args(args)).map_err(|error| error.to_string())
}

fn file_of(name: &str) -> String {
    built(&format!("plugins/{name}.wasm")).display().to_string()
}

fn digest_of(name: &str) -> String {
    sha256(fs::read(file_of(name)).unwrap())
}

/// To the tag, over TLS. Returns the reference with its digest.
fn push(registry: &Registry, name: &str) -> String {
    plugin(registry, &["push", &file_of(name), &tag_of(registry)]).unwrap().trim().into()
}

/// Any file, as a layer of the type `application/wasm`.
fn push_with_oras(registry: &Registry, file: &Path) {
    fs::copy(file, registry.folder.join("any.wasm")).unwrap();
    let tag = tag_of(registry).replace("oci://", "");
    run(registry.tool("oras").args(["push", &tag, "any.wasm:application/wasm"])).unwrap();
}

fn serving(world: &World) -> Value {
    status_row(world, &world.name)["digest"].clone()
}

fn wait_until_it_serves(world: &World, name: &str) {
    eventually(&format!("{name} serves"), || serving(world) == digest_of(name));
}

fn has_compiled(host: &Host, name: &str) -> bool {
    host.daemon.log().lines().any(|line| line.contains("compiling a plugin") && line.contains(&digest_of(name)))
}
