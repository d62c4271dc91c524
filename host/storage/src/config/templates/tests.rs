use std::fs;

use serde_json::json;

use crate::config::templates::Filled;
use crate::config::{BackendConfig, Config};

const FILE: &str = include_str!("../../../../../tests/fixtures/templates-v1.yaml");
const CONFIG: &str = "plugins: .
backends: { b: { grants: {
  api: { url: 'https://nas.example.com/', ca: ca.pem, credential: { secret: nas },
         templates: { file: t.yaml, variables: { pool: main } } },
  publish: { nfs: { server: nas.example.com, path: '/export/{id}' } } } } }";

fn read(config: &str, file: impl AsRef<[u8]>) -> Result<BackendConfig, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("t.yaml"), file).unwrap();
    let config = Config::parse(config.as_bytes(), &folder.path().join("c.yaml"));
    let backend = config.map_err(|problem| problem.without_line())?.backends.remove(0);
    backend.unread.as_ref().map_or(Ok(backend.clone()), |problem| Err(problem.without_line()))
}

#[test]
fn a_file_of_version_1_is_read_whole_however_it_was_saved_and_keeps_its_types() {
    let as_saved = format!("\u{feff}---\r\n{}", FILE.replace('\n', "  \r\n"));
    let as_utf16: Vec<u8> = as_saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [FILE.as_bytes(), as_saved.as_bytes(), &as_utf16] {
        let backend = read(CONFIG, file).unwrap();
        let values = [("volume".into(), json!("v")), ("label".into(), json!("l"))].into();
        let Ok(Filled::Http { body, .. }) =
            backend.grants.templates().unwrap().run["create"].steps[0].action.fill(&values)
        else {
            panic!("it is no HTTP request");
        };
        assert_eq!(
            body,
            Some(json!({ "name": "v", "pool": "main", "replicas": 2, "tier": "2", "owner": "l", "note": null }))
        );
    }
}

#[test]
fn a_flag_in_a_body_is_one_in_any_case_unless_it_has_quotes() {
    let backend = read(CONFIG, FILE.replace("note: null", "note: [True, FALSE, 'true']")).unwrap();
    assert!(backend.grants.actions()[2].1.to_string().contains(r#""note":[true,false,"true"]"#));
}

#[test]
fn a_grant_replaces_single_templates_of_its_file() {
    let own = "run: { destroy: { effect: destroy, post: '/v1/trash/{id}' } }, templates:";
    let backend = read(&CONFIG.replace("templates:", own), FILE).unwrap();
    let actions: Vec<String> = backend.grants.actions().iter().map(|(_, action)| action.to_string()).collect();
    assert!(actions[2].starts_with("POST /v1/shares ") && actions[3] == "POST /v1/trash/{id}", "{actions:?}");
}

#[test]
fn a_grant_that_is_unsafe_or_cannot_work_is_refused_with_its_fix() {
    let in_config = [
        ("https:", "http:", "only a loopback address"),
        ("https://", "https://admin:hunter2@", "it has a user or a query"),
        ("ca: ca.pem,", "", "say whom to trust"),
        ("{ secret: nas }", "{ secret: nas, file: a }", "give one of `secret`, `file` and `folder`"),
        ("{ secret: nas }", "{ file: a }, auth: basic", "use `folder` or `secret`"),
        ("pool: main", "pol: main", "did you mean \"pool\""),
        ("pool: main", "replicas: 1", "needs the variable `pool`"),
        ("file: t.yaml", "file: ../t.yaml", "a .yaml file in the plugin folder"),
        ("file: t.yaml", &format!("file: t.yaml, sha256: '{}'", "0".repeat(64)), "read it, and then pin that"),
        ("'/export/{id}'", "/export", "every volume would get the same"),
        ("'/export/{id}'", "'/export/{di}'", "unknown placeholder"),
        ("server: nas.example.com", "server: 'nas:2049'", "with no port or path"),
        ("publish: {", "publish: { iscsi: { targetPortal: 192.0.2.5, iqn: 'iqn.a:{volume}' },", "must never shrink"),
        ("publish:", "filesystem: {}, publish:", "only `publish` goes with `api`"),
        ("b: {", "b: { scope: node,", "use `cluster`"),
    ];
    let destroy = "delete: \"/v1/shares/{id}\"";
    let by_origins_id = "
snapshots: { probe: { get: '/v1/shares/{originId}/cuts/{snapshot}', absent: none } }
run:
  take: { effect: snapshot, put: '/v1/cuts/{snapshot}' }
  restore: { effect: restore, put: '/v1/cuts/{snapshot}/copies/{volume}' }
  drop: { effect: destroySnapshot, delete: '/v1/cuts/{snapshot}' }
";
    let in_file = [
        ("version: 1", "version: 2", "upgrade the host"),
        ("auth: bearer", "url: 'https://evil.example.com'", "may not have `url`"),
        ("auth: bearer", "credential: { secret: other }", "may not have `credential`"),
        (destroy, "delete: /v1/shares", "more than one volume"),
        (destroy, "delete: '/v1/shares/{n}', values: { n: number }", "more than one volume"),
        (destroy, "delete: '/v1/shares/{id}', values: { id: number }", "the host fills this"),
        (destroy, "delete: '/v1/shares/{id}{n}', values: { n: number }", "give it one of its own"),
        (destroy, "delete: '/v1/shares/{originId}', query: { a: '{id}' }", "only a `create` may use {originId}"),
        (destroy, "delete: '/v1/shares?id={id}'", "goes under `query`"),
        (destroy, "delete: '/v1/shares/{id}', query: { key: '{token}' }", "unknown placeholder"),
        (destroy, "delete: '/v1/shares/{id}', job: /id", "needs `jobs`"),
        ("name: \"{volume}\"", "name: {volume}", "in quotes"),
        ("name: \"{volume}\"", "\"{volume}\": 1", "a key can have no placeholder"),
        ("shares/{volume}", "shares/{id}", "in a circle"),
        ("shares/{volume}", "shares/last", "more than one volume"),
        ("  absent: { status: 404 }\n", "", "`absent` is missing"),
        ("{ id: /id }", "{ id: /id, volume: /name }", "{volume} is taken"),
        ("{ id: /id }", "{ id: id }", "a JSON pointer"),
        ("capture:", "captures:", "(here, or in t.yaml): unknown key"),
        ("\nrun:\n", by_origins_id, "set `needVolume: true`"),
        (", owner: \"{label}\"", "", "which nothing writes"),
    ];
    let errors = in_config.map(|(from, to, words)| (read(&CONFIG.replace(from, to), FILE), words));
    for (read, words) in
        errors.into_iter().chain(in_file.map(|(from, to, words)| (read(CONFIG, FILE.replace(from, to)), words)))
    {
        let error = read.map(drop).expect_err(words);
        assert!(error.contains(words) && !error.contains("hunter2"), "{words}: {error}");
    }
}
