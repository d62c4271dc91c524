//! `config check --print`

use std::fs;

use wharfinger_tests::built;

use super::wharfinger;

fn print(config: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("config.yaml");
    fs::write(&file, config).unwrap();
    wharfinger(&["config", "check", "--print"], &file)
}

fn with_plugins(rest: &str) -> String {
    format!("plugins: {}\n{rest}", built("plugins").display())
}

#[track_caller]
fn assert_has_lines(printed: &str, lines: &[&str]) {
    let unquoted = printed.replace(['"', '\''], "");
    for line in lines {
        assert!(unquoted.lines().any(|found| found.trim() == *line), "{line} is not in:\n{printed}");
    }
}

#[test]
fn the_printed_config_has_the_defaults_of_the_host_and_of_the_plugin() {
    let config = "x-all: &all { keepData: on }\nbackends:\n  local:\n    <<: *all\n    defaults: { mode: 0770, onDelete: ARCHIVE }\n    grants: { dirs: { root: /x//y/ } }";
    let printed = print(&with_plugins(config)).unwrap();
    assert_has_lines(&printed, &["resync: 1m", "provisioner: local.wharfinger.dev", "timeout: 1m", "quota: none"]);
    assert_has_lines(
        &printed,
        &["keepData: true", "root: /x/y", "mode: 0770", "onDelete: archive", "pathPattern: ${pv.name}", "scope: node"],
    );
    assert!(!printed.contains("x-all") && !printed.contains("is valid"), "{printed}");

    let lacking = print(&with_plugins("backends: { shared: {} }")).unwrap_err();
    assert!(lacking.contains("provisioner: shared.wharfinger.dev") && lacking.contains("is not granted"), "{lacking}");
}

#[test]
fn every_key_is_printed_and_reads_back_as_the_same() {
    let config = r#"
clusterID: one
resync: 90s
backoff: { initial: 1500ms }
growAttached: yes
moves: { address: " 192.0.2.9", port: "4000" }
runtime: { cache: /cache, memory: 1Gi, compileTime: 3m }
backends:
  a:
    plugin: absent.wasm
    sha256: SHA256:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA
    nodes: n1, n2
    when: { type: "null" }
    aliases: { legacy: "", old/m: wharfinger.dev/mirror=true }
    limits: { memory: 32Mi, concurrency: 3 }
    grants:
      lvm: { volumeGroups: vg, maxSize: 1.5Gi, overcommit: 2.5, zero: no }
      filesystem:
      iscsi: { portal: "fd00::1", initiators: iqn.A, chap: off }
      nfs: { clients: 192.0.2.7, server: Me, rootSquash: true }
  b:
    scope: CLUSTER
    grants:
      dirs: { root: /b, quota: ceph, shares: nested }
      nfs: { server: nas, path: /export }
      publish: { csi: { driver: d, volumeHandle: "{volume}", volumeAttributes: { rootPath: "/{path}", static: "true" } } }
  c:
    grants: { csi: { socket: "unix:///c.sock", volumeNameUIDLength: 8, strictTopology: true } }
  d:
    grants:
      commands:
        device: /dev/d/{volume}
        roundTo: 1Mi
        store: [pool-id]
        probe: { argv: [stat, "{path}"], absent: No such file }
        activate: [start, "{volume}"]
        run: { make: { effect: create, argv: [mk, "{volume}", "{a}", "{b}"], values: { a: number, b: [x, y] } } }
"#;
    let printed = print(&with_plugins(config)).unwrap();
    let digest = format!("sha256: {}", "a".repeat(64));
    #[rustfmt::skip]
    assert_has_lines(&printed, &[
        "clusterID: one", "resync: 1m 30s", "initial: 1s 500ms", "growAttached: true", "cache: /cache", "memory: 1Gi",
        "address: 192.0.2.9", "port: 4000",
        "compileTime: 3m", "plugin: absent.wasm", &digest, "- n2", "type: null", "old/m: wharfinger.dev/mirror=true",
        "memory: 32Mi", "concurrency: 3", "- vg", "maxSize: 1536Mi", "overcommit: 2.5", "zero: false",
        "mountRoot: /var/lib/wharfinger/mounts", "portal: [fd00::1]:3260", "- iqn.a", "chap: false", "- 192.0.2.7/32",
        "server: me", "rootSquash: true", "scope: cluster", "quota: ceph", "shares: nested", "path: /export",
        "rootPath: /{path}", "socket: /c.sock", "volumeNamePrefix: pvc", "volumeNameUIDLength: 8", "strictTopology: true",
        "device: /dev/d/{volume}", "roundTo: 1Mi", "- pool-id", "absent: No such file", "- start", "effect: create",
        "a: number", "- y",
    ]);
    assert_eq!(print(&printed).unwrap(), printed);
}

#[test]
fn no_secret_is_printed() {
    let config = with_plugins(
        r#"backends:
  csi-forward:
    defaults: { restPassword: hunter2, options: "user=a,Password=hunter2", url: "https://me:hunter2@nas/", csi.storage.k8s.io/provisioner-secret-name: mine }
    aliases: { old: apiToken=hunter2 }
    grants: { csi: { socket: /c.sock } }
  b:
    grants:
      dirs: { root: /b }
      publish: { csi: { driver: d, volumeHandle: "{volume}", volumeAttributes: { path: "{path}", userKey: hunter2 } } }
  c:
    grants:
      commands:
        directory: /c/{volume}
        store: [id, hunter2]
        probe: { argv: [stat, -phunter2, "{path}"], absent: none }
        activate: [start, "hunter2/{volume}"]
        run: { make: { effect: create, argv: [mk, "{volume}:hunter2"] } }
"#,
    );
    let printed = print(&config).unwrap();
    assert!(!printed.contains("hunter2"), "{printed}");
    assert_has_lines(
        &printed,
        &["restPassword: <hidden>", "csi.storage.k8s.io/provisioner-secret-name: mine", "- <hidden>{volume}"],
    );
    let report = super::check(config.split_once("backends:\n").unwrap().1).unwrap();
    assert!(report.contains("default restPassword: <hidden>") && !report.contains("hunter2"), "{report}");
}
