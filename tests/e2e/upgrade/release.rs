//! The folders `tests/fixtures/release-*`.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wharfinger_tests::repository;

use crate::world::*;

pub struct Release {
    /// Such as `release-0.1.0`.
    name: String,
    /// Whether the built host is this release, and the tests write its fixtures in place of reading them.
    pub is_being_captured: bool,
}

fn fixtures() -> PathBuf {
    repository().join("tests/fixtures")
}

impl Release {
    /// With `WHARFINGER_TEST_CAPTURE=<version>`, only that one.
    pub fn all() -> Vec<Self> {
        if let Ok(version) = std::env::var("WHARFINGER_TEST_CAPTURE") {
            return vec![Self { name: format!("release-{version}"), is_being_captured: true }];
        }
        let folders = names(&fixtures()).into_iter().filter(|name| name.starts_with("release-"));
        let releases: Vec<Self> = folders.map(|name| Self { name, is_being_captured: false }).collect();
        assert!(!releases.is_empty());
        releases
    }

    pub fn file(&self, name: &str) -> PathBuf {
        fixtures().join(&self.name).join(name)
    }

    pub fn plugin(&self, plugin: &str) -> PathBuf {
        self.file(&format!("plugins/{plugin}.wasm"))
    }

    /// A world that runs this release's plugin. Its name is the same in every run, since marks hold it.
    pub fn world(&self, plugin: &str) -> World {
        let mut world = World::new(plugin);
        fs::copy(self.plugin(plugin), world.plugin_file()).unwrap();
        let backend = world.config["backends"][&world.name].take();
        world.name = format!("{}-{plugin}", self.name.replace('.', "-"));
        world.config["backends"] = json!({ &world.name: backend });
        world.configure(json!({}));
        API.create("/api/v1/namespaces", &json!({ "metadata": { "name": world.name } })).unwrap();
        world
    }

    /// Never replaces a fixture.
    pub fn write(&self, name: &str, contents: &[u8]) {
        File::create_new(self.file(name)).unwrap().write_all(contents).unwrap();
    }

    pub fn save(&self, name: &str, world: &World, capture: &Value) {
        let mut json = format!("{capture:#}\n");
        for (placeholder, value) in placeholders(world) {
            json = json.replace(&value, placeholder);
        }
        self.write(&format!("{name}.json"), json.as_bytes());
    }

    pub fn load(&self, name: &str, world: &World) -> Value {
        let mut json = fs::read_to_string(self.file(&format!("{name}.json"))).unwrap();
        for (placeholder, value) in placeholders(world) {
            json = json.replace(placeholder, &value);
        }
        serde_json::from_str(&json).unwrap()
    }
}

/// What differs from run to run. The root comes before the folder, in which it may lie.
fn placeholders(world: &World) -> [(&'static str, String); 5] {
    let root = world.root.display().to_string();
    let cluster = API.get("/api/v1/namespaces", "kube-system").unwrap();
    [
        ("@LOCATION-ON-NODE@", location(&world.name, &root)),
        ("@LOCATION-IN-CLUSTER@", location(&world.provisioner(), &root)),
        ("@ROOT@", root),
        ("@FOLDER@", world.folder.display().to_string()),
        ("@CLUSTER@", text(&cluster["metadata"]["uid"])),
    ]
}

/// The label `wharfinger.dev/location` of a root's PVs.
fn location(node_or_provisioner: &str, root: &str) -> String {
    let digest = Sha256::digest(format!("{node_or_provisioner} {root}"));
    digest[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
