//! The parts of a config as the host reads them, in the config's own keys, and fit to be shown to anyone.
//!
//! Each type is taken apart with no `..`, so that a new key does not compile until it is shown too.

use std::time::Duration;

use serde_json::{Value, json};

use super::backend::{BackendConfig, Limits};
use super::grants::{
    CsiGrant, DirsGrant, FilesystemGrant, Grants, IscsiGrant, KernelNfs, LvmGrant, NfsGrant, PublishGrant, Shares,
};
use super::pull::{Authorities, Pull};
use super::runtime::RuntimeConfig;
use super::templates::Credential;
use crate::model::reference::PublicKey;
use crate::model::request::Parameters;
use crate::model::size;

const HIDDEN: &str = "<hidden>";
/// In a name, these speak of a secret.
const SECRET_WORDS: [&str; 7] = ["pass", "pwd", "secret", "token", "key", "credential", "auth"];

pub(super) fn runtime(RuntimeConfig { cache, memory, compile_time }: &RuntimeConfig) -> Value {
    json!({
        "cache": cache.as_ref().map(|folder| folder.to_string_lossy()),
        "memory": size::format(*memory),
        "compileTime": time(*compile_time),
    })
}

/// Hides each value whose name speaks of a secret or that holds such a setting, and each URL that has a user in it.
pub fn parameters(all: &Parameters) -> Parameters {
    all.iter().map(|(name, value)| (name.clone(), unless_secret(name, value).into())).collect()
}

fn unless_secret<'a>(name: &str, value: &'a str) -> &'a str {
    let name = name.to_lowercase();
    let names_a_secret = name.ends_with("secret-name") || name.ends_with("secret-namespace");
    let is_secret = !names_a_secret && SECRET_WORDS.iter().any(|word| name.contains(word));
    let has_user = value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    let mut settings = value.split([',', ';', '&', '?', ' ']).filter_map(|part| part.split_once('='));
    let sets_one = settings.any(|(name, _)| SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word)));
    if is_secret || has_user || sets_one { HIDDEN } else { value }
}

pub(super) fn time(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

pub(super) fn without_nulls(value: Value) -> Value {
    if let Value::Array(items) = value {
        return items.into_iter().map(without_nulls).collect();
    }
    let Value::Object(entries) = value else { return value };
    entries.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key, without_nulls(value))).collect()
}

/// The values of `signedBy` and `registry`.
fn pull_keys(pull: &Pull) -> (Value, Value) {
    let Pull { reference: _, signers, credential, ca, is_plain_http, refresh, home: _ } = pull;
    let mut registry = credential.as_ref().map_or(json!({}), Credential::shown);
    registry["ca"] = json!(ca.as_ref().map(|ca| match ca {
        Authorities::Pem(text) => text.clone(),
        Authorities::File(path) => path.display().to_string(),
    }));
    registry["plainHTTP"] = json!(is_plain_http);
    registry["refresh"] = json!(time(*refresh));
    (json!((!signers.is_empty()).then(|| signers.iter().map(PublicKey::pem).collect::<Vec<_>>())), registry)
}

pub(super) fn backend(entry: &BackendConfig) -> Value {
    let BackendConfig {
        name: _,
        line: _,
        plugin_file,
        folders: _,
        pull,
        pins,
        provisioner,
        class_match,
        siblings: _,
        scope,
        nodes,
        keep_data,
        is_csi_driver,
        limits,
        grants: granted,
        unread: _,
        templates_pins: _,
        defaults: _,
    } = entry;
    let (signed_by, registry) = pull.as_ref().map(pull_keys).unwrap_or_default();
    let Limits { timeout, memory, concurrency, host_calls: _ } = limits;
    let alias = |(alias, target): (&String, &String)| match target.split_once('=') {
        Some((name, value)) => (alias.clone(), format!("{name}={}", unless_secret(name, value))),
        None => (alias.clone(), target.clone()),
    };
    json!({
        "plugin": pull.as_ref().map_or_else(|| plugin_file.clone(), |pull| pull.reference.to_string()),
        "sha256": if pins.len() > 1 { json!(pins) } else { json!(pins.first()) },
        "signedBy": signed_by,
        "registry": registry,
        "provisioner": provisioner,
        // Even an empty one is refused beside `csi`.
        "when": (!class_match.when.is_empty()).then(|| parameters(&class_match.when)),
        "aliases": class_match.aliases.iter().map(alias).collect::<Parameters>(),
        "scope": scope,
        "nodes": nodes,
        "keepData": keep_data,
        "csiDriver": is_csi_driver,
        "limits": { "timeout": time(*timeout), "memory": size::format(*memory), "concurrency": concurrency },
        "defaults": parameters(&entry.defaults()),
        "grants": grants(granted),
    })
}

fn grants(granted: &Grants) -> Value {
    let Grants { dirs, lvm, filesystem, nfs, iscsi, publish, csi, commands, remote } = granted;
    let mut shown = json!({
        "dirs": dirs.as_ref().map(self::dirs),
        "lvm": lvm.as_ref().map(self::lvm),
        "filesystem": filesystem.as_ref().map(|FilesystemGrant { mount_root }| json!({ "mountRoot": mount_root })),
        "nfs": nfs.as_ref().map(self::nfs),
        "iscsi": iscsi.as_ref().map(self::iscsi),
        "publish": publish.as_ref().map(self::publish),
        "csi": csi.as_ref().map(self::csi),
        "commands": commands.as_ref().map(|commands| commands.shown(HIDDEN)),
    });
    if let Some(remote) = remote {
        shown[remote.templates.grant()] = remote.templates.shown(HIDDEN);
        shown["publish"] = remote.shown_sources(self::publish);
    }
    shown
}

fn dirs(DirsGrant { root, quota, shares }: &DirsGrant) -> Value {
    let shares = match shares {
        Shares::None => json!(false),
        Shares::Apart => json!(true),
        Shares::Nested => json!("nested"),
    };
    json!({ "root": root, "quota": quota.name(), "shares": shares })
}

fn lvm(LvmGrant { groups, max_size, overcommit, zero }: &LvmGrant) -> Value {
    json!({ "volumeGroups": groups, "maxSize": max_size.map(size::format), "overcommit": overcommit, "zero": zero })
}

fn nfs(grant: &NfsGrant) -> Value {
    match grant {
        NfsGrant::Nas { server, path } => json!({ "server": server, "path": path }),
        NfsGrant::Kernel(KernelNfs { clients, server, root_squash }) => {
            json!({ "clients": clients, "server": server, "rootSquash": root_squash })
        }
    }
}

fn iscsi(IscsiGrant { portal, initiators, chap }: &IscsiGrant) -> Value {
    json!({ "portal": portal, "initiators": initiators, "chap": chap })
}

fn publish(grant: &PublishGrant) -> Value {
    let mut source = grant.template().clone();
    let attributes = source.pointer_mut("/csi/volumeAttributes").and_then(Value::as_object_mut);
    for (name, value) in attributes.into_iter().flatten() {
        *value = json!(unless_secret(name, value.as_str().unwrap_or_default()));
    }
    source
}

fn csi(CsiGrant { socket, name_prefix, uid_length, strict_topology, immediate_topology }: &CsiGrant) -> Value {
    json!({
        "socket": socket,
        "volumeNamePrefix": name_prefix,
        "volumeNameUIDLength": uid_length,
        "strictTopology": strict_topology,
        "immediateTopology": immediate_topology,
    })
}
