//! Where a host serves its probes.

use std::net::TcpStream;
use std::process::Command;

use wharfinger_tests::{Daemon, built, run};

use crate::world::*;

#[test]
fn a_port_alone_means_ipv4_and_ipv6() {
    let world = World::new("local");
    let mut command = Command::new(built("wharfinger"));
    command.args(["run", "--listen=:0", "--node=here", "--config"]).arg(world.config_file());
    command.env("KUBECONFIG", PLANE.host_kubeconfig()).env("XDG_CACHE_HOME", PLANE.file("caches"));
    let mut host = Daemon::start(command, &world.folder.join("log")).unwrap();
    let port = host.wait_for("the host listens", |host| {
        host.log().split_once("listen=")?.1.lines().next()?.rsplit(':').next()?.parse::<u16>().ok()
    });
    let port = port.unwrap();
    for address in ["127.0.0.1", "::1"] {
        TcpStream::connect((address, port)).unwrap_or_else(|error| panic!("{address}: {error}"));
    }
    let error = run(Command::new(built("wharfinger")).args(["run", "--listen=:http"])).unwrap_err();
    assert!(error.to_string().contains("expected an IP address and a port"), "{error}");
}
