//! The container images that the node has.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use wharfinger_tests::{Guest, built, repository, run};

use crate::roots::sh;
use crate::world::*;

pub const BUSYBOX: &str = "localhost/busybox:1";

/// Whether `make dist image` has been run for these tests.
pub fn is_release() -> bool {
    std::env::var_os("WHARFINGER_TEST_RELEASE").is_some()
}

pub fn all() -> [PathBuf; 3] {
    let host = if is_release() { repository().join("dist/image.tar") } else { debug_host() };
    [host, busybox("localhost/pause:1"), busybox(BUSYBOX)]
}

fn build(folder: &Path, recipe: &str, name: &str) -> PathBuf {
    fs::write(folder.join("Containerfile"), recipe).unwrap();
    let archive = folder.with_extension("tar");
    let mut build = Command::new(repository().join("scripts/build-image"));
    run(build.arg(folder.join("Containerfile")).arg(folder).arg(name).arg(&archive)).unwrap();
    archive
}

fn new_folder(name: &str) -> PathBuf {
    let folder = PLANE.file(&name.replace(['/', ':'], "-"));
    fs::create_dir(&folder).unwrap();
    folder
}

/// Its /plugins holds `imaged.wasm`.
fn busybox(name: &str) -> PathBuf {
    let folder = new_folder(name);
    let (program, plugin) = (Guest::image("node").unwrap().join("busybox"), built("plugins/local.wasm"));
    let fill = format!(
        "mkdir -p root/bin root/plugins; cp {program:?} root/bin; cp {plugin:?} root/plugins/imaged.wasm
         for tool in sh awk blockdev cat cp date dd df head sleep tr; do ln -s busybox root/bin/$tool; done"
    );
    sh(&folder, &fill);
    build(&folder, "FROM scratch\nCOPY root /\nENV PATH=/bin\nENTRYPOINT [\"sleep\", \"1000000\"]\n", name)
}

/// The release's recipe, with the libraries that a debug build needs.
fn debug_host() -> PathBuf {
    let name = format!("localhost/wharfinger:{}", env!("CARGO_PKG_VERSION"));
    let (folder, program, plugins) = (new_folder(&name), built("wharfinger"), built("plugins"));
    let fill = format!(
        "mkdir bin plugins libraries; cp {program:?} bin; cp {plugins:?}/*.wasm {plugins:?}/*.yaml plugins
         rm plugins/python.wasm; cp /etc/ssl/certs/ca-certificates.crt .
         for library in $(ldd bin/wharfinger | grep -o '/[^ ]*'); do
           case $library in */ld-linux*) to=$library ;; *) to=/usr/lib/${{library##*/}} ;; esac
           install -D $library libraries$to
         done"
    );
    sh(&folder, &fill);
    let recipe = fs::read_to_string(repository().join("deploy/Containerfile")).unwrap();
    build(&folder, &format!("{recipe}COPY libraries /\n"), &name)
}
