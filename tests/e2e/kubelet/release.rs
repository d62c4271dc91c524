//! What only a release build can show.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use wharfinger_tests::{Daemon, repository, run};

use crate::world::*;

#[test]
fn the_tarball_and_make_install_serve_a_claim_outside_the_checkout() {
    let release = format!("wharfinger-{}-linux-{}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let unpack = |folder: &Path| {
        run(Command::new("tar")
            .arg("-xf")
            .arg(repository().join(format!("dist/{release}.tar.gz")))
            .arg("-C")
            .arg(folder))
        .unwrap();
        folder.join(&release)
    };
    let install = |folder: &Path| {
        run(Command::new("make")
            .arg("install")
            .arg(format!("PREFIX={}/my prefix", folder.display()))
            .current_dir(repository()))
        .unwrap();
        folder.join("my prefix")
    };
    add_node("here", json!({}));
    for put in [&unpack as &dyn Fn(&Path) -> PathBuf, &install] {
        let mut world = World::new("local");
        world.config.as_object_mut().unwrap().remove("plugins");
        world.configure(json!({ "plugin": "local.wasm" }));
        let prefix = put(&world.folder);
        assert!(prefix.join("lib/systemd/system/wharfinger.service").is_file());
        let mut command = Command::new(prefix.join("bin/wharfinger"));
        command.args(["run", "--node=here", "--listen=127.0.0.1:0", "--config=config.yaml"]).current_dir(&world.folder);
        command.env_clear().env("KUBECONFIG", PLANE.admin_kubeconfig());
        let _host = Daemon::start(command, &world.folder.join("log")).unwrap();
        world.round_trip();
    }
}
