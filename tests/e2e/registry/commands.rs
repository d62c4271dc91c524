//! `plugin push`, and `inspect` and `test` on a reference.

use std::io::{Read, Write};
use std::net::TcpListener;

use super::*;
use crate::conformance::assert_keeps_every_rule;

#[test]
fn what_is_pushed_has_the_cncf_layout_and_oras_gets_the_same_files() {
    let (_world, registry) = pulling(Guard::TlsAndPassword);
    let zvols = built("plugins/zfs-zvols.yaml").display().to_string();
    let push = || plugin(&registry, &["push", &file_of("zfs"), &tag_of(&registry), "--templates", &zvols]).unwrap();
    let pushed = push();
    assert_eq!(push(), pushed);

    let reference = pushed.trim().replace("oci://", "");
    let oras = |args: &[&str]| run(registry.tool("oras").args(args).arg(&reference)).unwrap();
    let [manifest, config]: [Value; 2] =
        ["fetch", "fetch-config"].map(|verb| oras(&["manifest", verb]).parse().unwrap());
    assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
    assert_eq!(manifest["layers"][0]["mediaType"], "application/wasm");
    assert_eq!(json!([config["architecture"], config["os"]]), json!(["wasm", "wasip2"]));
    assert_eq!(config["layerDigests"][0], format!("sha256:{}", digest_of("zfs")));
    assert!(config["component"]["exports"].to_string().contains("wharfinger:plugin/backend@1.1.0"));
    oras(&["pull", "--output=out"]);
    for (pulled, own) in
        [("backend.wasm", "zfs.wasm"), ("zfs-datasets.yaml", "zfs-datasets.yaml"), ("zfs-zvols.yaml", "zfs-zvols.yaml")]
    {
        assert!(
            fs::read(registry.folder.join("out").join(pulled)).unwrap()
                == fs::read(built("plugins").join(own)).unwrap()
        );
    }
    let shown = plugin(&registry, &["inspect", &tag_of(&registry)]).unwrap();
    assert!(shown.contains(pushed.trim()) && shown.contains("(destroy): zfs destroy"), "{shown}");
}

#[test]
fn a_reference_is_tested_and_each_way_to_miss_the_registry_is_told_its_fix() {
    let (_world, registry) = pulling(Guard::TlsAndPassword);
    let tag = tag_of(&registry);
    assert_fails(plugin(&registry, &["inspect", &tag]), "the registry does not have it");
    assert_fails(plugin(&registry, &["push", "registry.yaml", &tag]), "not WebAssembly");
    push_with_oras(&registry, &built("plugins/local.wasm"));
    assert_keeps_every_rule(&plugin(&registry, &["test", &tag]).unwrap());

    let stranger = |flags: &[&str]| {
        let mut command = registry.tool(built("wharfinger"));
        command.env_remove("SSL_CERT_FILE").env("DOCKER_CONFIG", "/nonexistent");
        run(command.args(["plugin", "inspect", &tag]).args(flags)).map_err(|error| error.to_string())
    };
    assert_fails(stranger(&[]), "give its CA");
    assert_fails(stranger(&["--ca=ca.crt"]), "wants a log-in");
    let plain = Registry::start(&registry.folder.join("plain"), Guard::None).unwrap();
    assert_fails(plugin(&plain, &["push", &file_of("local"), &tag_of(&plain)]), "--plain-http");
    plugin(&plain, &["push", &file_of("local"), &tag_of(&plain), "--plain-http"]).unwrap();
    // A proxy that never answers.
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut inspect = plain.tool(built("wharfinger"));
    inspect
        .env("HTTP_PROXY", format!("http://{}", proxy.local_addr().unwrap()))
        .env("NO_PROXY", "")
        .env("no_proxy", "");
    assert!(
        run(inspect.args(["plugin", "inspect", &tag_of(&plain), "--plain-http"])).unwrap().contains("plainHTTP: true")
    );
}

#[test]
fn an_answer_that_never_ends_takes_only_so_much_memory() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let reference = format!("oci://{}/a:1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                let _ = stream.read(&mut [0; 4096]);
                let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n");
                while stream.write_all(&[b' '; 1 << 16]).is_ok() {}
            });
        }
    });
    let inspected =
        run(std::process::Command::new(built("wharfinger")).args(["plugin", "inspect", "--plain-http", &reference]));
    assert_fails(inspected.map_err(|error| error.to_string()), "the registry's answer is too large");
}
