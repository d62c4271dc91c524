//! Clones by a host that is root, with few of root's capabilities.

use std::path::Path;
use std::process::Command;

use rustix::fs::{XattrFlags, setxattr};
use serde_json::json;
use wharfinger_tests::{Daemon, built};

use crate::clones::{fill, listing};
use crate::roots::sh;
use crate::world::*;

/// A host that has only the capabilities of the chart's unprivileged pod, and these.
fn host_with_capabilities(world: &World, extra: &[&str]) -> Daemon {
    let names = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"].iter().chain(extra);
    let kept: String = names.map(|name| format!(",+{}", name.to_lowercase())).collect();
    add_node(&world.name, json!({}));
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig=keep", "--no-new-privs", "--inh-caps=-all", &format!("--bounding-set=-all{kept}")]);
    command.arg(built("wharfinger")).args(["run", "--listen=127.0.0.1:0", "--node", &world.name, "--config"]);
    command.arg(world.config_file()).env("KUBECONFIG", PLANE.host_kubeconfig());
    command.env("XDG_CACHE_HOME", PLANE.host_kubeconfig().with_file_name("caches"));
    Daemon::start(command, &world.folder.join(format!("host-{}.log", extra.len()))).unwrap()
}

fn xattr(file: &Path, key: &str) -> Option<Vec<u8>> {
    let mut value = [0; 64];
    rustix::fs::getxattr(file, key, &mut value).ok().map(|length| value[..length].to_vec())
}

#[test]
fn a_clone_that_takes_a_capability_names_it_and_is_whole_once_the_host_has_that() {
    /// CAP_NET_RAW, permitted and effective, in revision 2 of the kernel's format.
    const NET_RAW: [u8; 20] = [1, 0, 0, 2, 0, 0x20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let world = World::new("local");
    world.class(json!({}));
    let host = host_with_capabilities(&world, &[]);
    let file = |claim: &Claim| world.root.join(&claim.volume).join("data");
    let marked = |name: &str, key: &str, value: &[u8]| {
        let source = world.claim_with_data(name);
        setxattr(file(&source), key, value, XattrFlags::empty()).unwrap();
        source
    };
    let capable = marked("capable", "security.capability", &NET_RAW);
    let labelled = marked("labelled", "security.NTACL", b"acl");
    let trusted = marked("trusted", "trusted.overlay.origin", b"lower");
    let top = world.root.join(&trusted.volume);
    fill(&top, &world.folder);
    let device = world.claim_with_data("device");
    sh(&world.root.join(&device.volume), "mknod null c 1 3");
    let clone = |source: &Claim| world.clone_of(source, &format!("{}-clone", source.name), json!({}));

    let [capable, labelled, device, partial] = [&capable, &labelled, &device, &trusted].map(clone);

    for (clone, part, capability) in [
        (&capable, "the capabilities of the file data", "SETFCAP"),
        (&labelled, "the security.* xattrs of data", "SYS_ADMIN"),
        (&device, "the device node null", "MKNOD"),
    ] {
        let message = clone.refused(part);
        assert!(message.contains(&format!("list {capability} in securityContext.capabilities.add")), "{message}");
    }
    partial.bound();
    partial.wait_for_warning("XattrsNotCopied", "list SYS_ADMIN in securityContext.capabilities.add");
    assert_eq!(listing(&world.root.join(&partial.volume)), listing(&top));

    drop(host);
    let host = host_with_capabilities(&world, &["SETFCAP", "MKNOD"]);
    capable.bound();
    assert_eq!(xattr(&file(&capable), "security.capability").unwrap(), NET_RAW);
    device.bound();
    sh(&world.root.join(&device.volume), "test -c null; test $(stat -c %t:%T null) = 1:3");

    drop(host);
    let _host = host_with_capabilities(&world, &["SYS_ADMIN"]);
    let whole = world.clone_of(&trusted, "whole", json!({}));
    whole.bound();
    assert_eq!(xattr(&file(&whole), "trusted.overlay.origin").unwrap(), b"lower");
    assert_eq!(whole.events("XattrsNotCopied").len(), 0);
    labelled.bound();
    assert_eq!(xattr(&file(&labelled), "security.NTACL").unwrap(), b"acl");
}
