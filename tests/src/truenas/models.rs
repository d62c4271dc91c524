//! What each method accepts in API version 25.10.0. Nothing is coerced, and an unknown key is an error.

use serde_json::{Map, Value, json};

use self::Kind::{Bool, Dict, Inherits, Int, List, Nullable, Object, OneOf, Rule, Text};
use super::errors::{no_method, require};
use super::{Reply, items, text};

enum Kind {
    Bool,
    Int,
    /// The least and the most characters.
    Text(usize, usize),
    /// The choices, with spaces between them.
    OneOf(&'static str),
    /// What the value should be, and the test for it.
    Rule(&'static str, fn(&Value) -> bool),
    Nullable(&'static Kind),
    /// Also takes `"INHERIT"`.
    Inherits(&'static Kind),
    List(&'static Kind),
    /// An object with any keys.
    Dict,
    /// An object with the fields of all these groups.
    Object(&'static [Fields]),
}

/// For each: its names with spaces between them, its kind, and its default as JSON, or `REQUIRED` or `OPTIONAL`.
type Fields = &'static [(&'static str, Kind, &'static str)];

const REQUIRED: &str = "required";
const OPTIONAL: &str = "optional";

const STRING: Kind = Text(0, 1024);
const NOT_EMPTY: Kind = Text(1, 1024);
const ANY: Kind = Rule("anything", |_| true);
const QUOTA: Kind = Rule("0, or at least 1073741824", |v| v.as_u64().is_some_and(|n| n == 0 || n >= 1 << 30));
const USER_KEY: Kind = Rule("a string with a colon", |v| text(v).contains(':'));
const USER_PROPERTY: Kind = Object(&[&[("key", USER_KEY, REQUIRED), ("value", STRING, REQUIRED)]]);
const USER_PROPERTY_UPDATE: Kind =
    Object(&[&[("key", USER_KEY, REQUIRED), ("value", STRING, OPTIONAL), ("remove", Bool, OPTIONAL)]]);
const COMPRESSION: Kind = Rule("a compression algorithm in upper case", |v| is_compression(text(v)));
const PERCENT: Kind = Rule("0 to 100", |v| v.as_u64().is_some_and(|n| n <= 100));
const MODE: Kind = Rule("octal, from 000 to 777", |v| u32::from_str_radix(text(v), 8).is_ok_and(|n| n <= 0o777));

const DATASET: Fields = &[
    ("comments", STRING, OPTIONAL),
    ("managedby", NOT_EMPTY, OPTIONAL),
    ("compression", Inherits(&COMPRESSION), OPTIONAL),
    ("sync", OneOf("STANDARD ALWAYS DISABLED INHERIT"), OPTIONAL),
    ("snapdev", OneOf("HIDDEN VISIBLE INHERIT"), OPTIONAL),
    ("snapdir", OneOf("DISABLED HIDDEN VISIBLE INHERIT"), OPTIONAL),
    ("exec readonly", OneOf("ON OFF INHERIT"), OPTIONAL),
    ("deduplication", OneOf("ON OFF VERIFY INHERIT"), OPTIONAL),
    ("checksum", OneOf("ON OFF FLETCHER2 FLETCHER4 SHA256 SHA512 SKEIN EDONR BLAKE3 INHERIT"), OPTIONAL),
    ("quota_warning quota_critical refquota_warning refquota_critical", Inherits(&PERCENT), OPTIONAL),
    ("reservation refreservation", Int, OPTIONAL),
    ("copies special_small_block_size", Inherits(&Int), OPTIONAL),
    ("user_properties", List(&USER_PROPERTY), OPTIONAL),
    ("create_ancestors", Bool, OPTIONAL),
];
const NEW_DATASET: Fields = &[
    ("name", Rule("a ZFS name", |v| text(v).split('/').all(is_zfs_name) && text(v).len() < 256), REQUIRED),
    ("type", OneOf("FILESYSTEM VOLUME"), OPTIONAL),
    ("share_type", OneOf("GENERIC MULTIPROTOCOL NFS SMB APPS"), OPTIONAL),
    ("encryption inherit_encryption", Bool, OPTIONAL),
    ("encryption_options", Dict, OPTIONAL),
];
const FILESYSTEM: Fields = &[
    ("aclmode", OneOf("PASSTHROUGH RESTRICTED DISCARD INHERIT"), OPTIONAL),
    ("acltype", OneOf("OFF NFSV4 POSIX INHERIT"), OPTIONAL),
    ("atime", OneOf("ON OFF INHERIT"), OPTIONAL),
    ("quota refquota", Nullable(&QUOTA), OPTIONAL),
    ("recordsize", OneOf("512 512B 1K 2K 4K 8K 16K 32K 64K 128K 256K 512K 1M 2M 4M 8M 16M INHERIT"), OPTIONAL),
];
const NEW_FILESYSTEM: Fields = &[("casesensitivity", OneOf("SENSITIVE INSENSITIVE INHERIT"), OPTIONAL)];
const NEW_VOLUME: Fields = &[
    ("volsize", Int, REQUIRED),
    ("volblocksize", OneOf("512 512B 1K 2K 4K 8K 16K 32K 64K 128K"), r#""16K""#),
    ("sparse force_size", Bool, OPTIONAL),
];
const DATASET_UPDATE: Fields = &[
    ("volsize", Int, OPTIONAL),
    ("force_size", Bool, OPTIONAL),
    ("user_properties_update", List(&USER_PROPERTY_UPDATE), OPTIONAL),
];
const SNAPSHOT: Fields = &[
    ("dataset name", NOT_EMPTY, REQUIRED),
    ("recursive vmware_sync", Bool, "false"),
    ("exclude", List(&STRING), "[]"),
    ("properties", Dict, "{}"),
];
const CLONE: Fields = &[("snapshot dataset_dst", NOT_EMPTY, REQUIRED), ("dataset_properties", Dict, "{}")];
const SHARE: Fields = &[
    ("path", NOT_EMPTY, REQUIRED),
    ("aliases networks hosts", List(&NOT_EMPTY), "[]"),
    ("comment", STRING, r#""""#),
    ("maproot_user maproot_group mapall_user mapall_group", Nullable(&STRING), "null"),
    ("security", List(&OneOf("SYS KRB5 KRB5I KRB5P")), "[]"),
    ("ro expose_snapshots", Bool, "false"),
    ("enabled", Bool, "true"),
];
const GROUP: Fields = &[
    ("portal", Int, REQUIRED),
    ("initiator auth", Nullable(&Int), "null"),
    ("authmethod", OneOf("NONE CHAP CHAP_MUTUAL"), r#""NONE""#),
];
const TARGET_PARAMETERS: Fields = &[("QueuedCommands", Nullable(&Rule("32 or 128", |v| v == 32 || v == 128)), "null")];
const TARGET: Fields = &[
    ("name", Rule("1 to 120 of a-z, 0-9, dot, dash and colon", |v| is_target_name(text(v))), REQUIRED),
    ("alias", Nullable(&STRING), "null"),
    ("mode", OneOf("ISCSI FC BOTH"), r#""ISCSI""#),
    ("groups", List(&Object(&[GROUP])), "[]"),
    ("auth_networks", List(&STRING), "[]"),
    ("iscsi_parameters", Nullable(&Object(&[TARGET_PARAMETERS])), "null"),
];
const EXTENT: Fields = &[
    ("name", Text(1, 64), REQUIRED),
    ("type", OneOf("DISK FILE"), r#""DISK""#),
    ("disk serial path", Nullable(&STRING), "null"),
    ("filesize", Rule("a string or an integer", |v| v.is_string() || v.is_i64()), r#""0""#),
    ("blocksize", Rule("512, 1024, 2048 or 4096", |v| matches!(v.as_u64(), Some(512 | 1024 | 2048 | 4096))), "512"),
    ("avail_threshold", Nullable(&Rule("1 to 99", |v| matches!(v.as_u64(), Some(1..=99)))), "null"),
    ("comment", STRING, r#""""#),
    ("rpm", OneOf("UNKNOWN SSD 5400 7200 10000 15000"), r#""SSD""#),
    ("product_id", Nullable(&Text(1, 16)), "null"),
    ("pblocksize xen ro", Bool, "false"),
    ("insecure_tpc enabled", Bool, "true"),
];
const MAPPING: Fields = &[("target extent", Int, REQUIRED), ("lunid", Nullable(&Int), "null")];
const SETPERM: Fields = &[
    ("path", NOT_EMPTY, REQUIRED),
    ("mode", Nullable(&MODE), "null"),
    ("uid gid", Nullable(&Int), "null"),
    ("user group", Nullable(&NOT_EMPTY), "null"),
    ("options", Object(&[&[("recursive traverse stripacl", Bool, "false")]]), "{}"),
];
const LOGIN: Fields = &[
    ("mechanism", OneOf("API_KEY_PLAIN"), REQUIRED),
    ("username api_key", STRING, REQUIRED),
    ("login_options", Object(&[&[("user_info", Bool, "true")]]), "{}"),
];
const QUERY_OPTIONS: Fields = &[
    ("extra", Dict, "{}"),
    ("order_by", List(&STRING), "[]"),
    ("select", List(&ANY), "[]"),
    ("count get force_sql_filters", Bool, "false"),
    ("offset", Rule("0 or more", Value::is_u64), "0"),
    ("limit", Rule("0 to 10000", |v| v.as_u64().is_some_and(|n| n <= 10_000)), "0"),
];

const DELETE_DATASET: Kind = Object(&[&[("recursive force", Bool, "false")]]);
const DELETE_SNAPSHOT: Kind = Object(&[&[("defer recursive", Bool, "false")]]);

/// A method's parameters, in their order. The first one chooses between the two models for a new dataset.
fn parameters(method: &str, first: &Value) -> Option<Fields> {
    let is_volume = first.get("type").map_or(first.get("volsize").is_some(), |kind| kind == "VOLUME");
    Some(match method {
        "auth.login_ex" => &[("login_data", Object(&[LOGIN]), REQUIRED)],
        "auth.login_with_api_key" => &[("api_key", STRING, REQUIRED)],
        "filesystem.setperm" => &[("filesystem_setperm", Object(&[SETPERM]), REQUIRED)],
        "pool.dataset.create" if is_volume => &[("data", Object(&[DATASET, NEW_DATASET, NEW_VOLUME]), REQUIRED)],
        "pool.dataset.create" => &[("data", Object(&[DATASET, NEW_DATASET, FILESYSTEM, NEW_FILESYSTEM]), REQUIRED)],
        "pool.dataset.update" => {
            &[("id", STRING, REQUIRED), ("data", Object(&[DATASET, FILESYSTEM, DATASET_UPDATE]), REQUIRED)]
        }
        "pool.dataset.delete" => &[("id", STRING, REQUIRED), ("options", DELETE_DATASET, "{}")],
        "pool.snapshot.create" => &[("data", Object(&[SNAPSHOT]), REQUIRED)],
        "pool.snapshot.clone" => &[("data", Object(&[CLONE]), REQUIRED)],
        "pool.snapshot.delete" => &[("id", STRING, REQUIRED), ("options", DELETE_SNAPSHOT, "{}")],
        "sharing.nfs.create" => &[("data", Object(&[SHARE]), REQUIRED)],
        "sharing.nfs.delete" => &[("id", Int, REQUIRED)],
        "iscsi.target.create" => &[("iscsi_target_create", Object(&[TARGET]), REQUIRED)],
        "iscsi.target.delete" => &[("id", Int, REQUIRED), ("force delete_extents", Bool, "false")],
        "iscsi.extent.create" => &[("iscsi_extent_create", Object(&[EXTENT]), REQUIRED)],
        "iscsi.extent.delete" => &[("id", Int, REQUIRED), ("remove force", Bool, "false")],
        "iscsi.targetextent.create" => &[("iscsi_target_to_extent_create", Object(&[MAPPING]), REQUIRED)],
        "iscsi.targetextent.delete" => &[("id", Int, REQUIRED), ("force", Bool, "false")],
        _ if QUERIES.split_whitespace().any(|query| query == method) => {
            &[("filters", List(&List(&ANY)), "[]"), ("options", Object(&[QUERY_OPTIONS]), "{}")]
        }
        _ => return None,
    })
}

const QUERIES: &str = "core.get_jobs pool.query pool.dataset.query pool.snapshot.query sharing.nfs.query
    iscsi.target.query iscsi.extent.query iscsi.targetextent.query";

pub fn has_method(method: &str) -> bool {
    parameters(method, &Value::Null).is_some()
}

/// Gives the parameters back as an array, with every default filled in.
pub fn check(method: &str, params: &Value) -> Reply {
    let fields = parameters(method, &params[0]).ok_or_else(no_method)?;
    let names: Vec<_> = fields.iter().flat_map(|(names, ..)| names.split(' ')).collect();
    require(params.is_array(), "", "the parameters should be an array")?;
    require(items(params).len() <= names.len(), "", "too many arguments")?;
    let named = names.iter().copied().zip(items(params).iter().cloned()).collect();
    let checked = check_object(&[fields], &named, "")?;
    if method == "filesystem.setperm" {
        let data = &checked["filesystem_setperm"];
        let has_work = !data["mode"].is_null() || data["options"]["stripacl"] == true;
        require(has_work, "filesystem_setperm", "needs a mode, or the option stripacl")?;
    }
    Ok(names.iter().map(|name| checked[name].clone()).collect())
}

fn check_object(groups: &[Fields], given: &Value, prefix: &str) -> Reply {
    let mut checked = Map::new();
    for (names, kind, default) in groups.iter().copied().flatten() {
        for name in names.split(' ') {
            let path = format!("{prefix}{name}");
            match given.get(name).cloned().or_else(|| default.parse().ok()) {
                Some(value) => _ = checked.insert(name.into(), check_value(kind, &value, &path)?),
                None => require(*default == OPTIONAL, &path, "Field required")?,
            }
        }
    }
    for name in given.as_object().into_iter().flat_map(Map::keys) {
        require(checked.contains_key(name), &format!("{prefix}{name}"), "Extra inputs are not permitted")?;
    }
    Ok(checked.into())
}

fn check_value(kind: &Kind, value: &Value, path: &str) -> Reply {
    let should_be = |holds, what: &str| require(holds, path, &format!("Input should be {what}"));
    match kind {
        Bool => should_be(value.is_boolean(), "a valid boolean")?,
        Int => should_be(value.is_i64() || value.is_u64(), "a valid integer")?,
        Text(least, most) => {
            should_be(value.is_string(), "a valid string")?;
            let length = text(value).chars().count();
            should_be((*least..=*most).contains(&length), &format!("{least} to {most} characters long"))?;
        }
        OneOf(choices) => should_be(choices.split(' ').any(|choice| value == choice), &format!("one of {choices}"))?,
        Rule(what, holds) => should_be(holds(value), what)?,
        Nullable(_) if value.is_null() => {}
        Inherits(_) if value == "INHERIT" => {}
        Nullable(inner) | Inherits(inner) => return check_value(inner, value, path),
        List(inner) => {
            should_be(value.is_array(), "a valid list")?;
            let check_item = |(index, item)| check_value(inner, item, &format!("{path}.{index}"));
            return items(value).iter().enumerate().map(check_item).collect();
        }
        Dict => should_be(value.is_object(), "a valid dictionary")?,
        Object(groups) => {
            should_be(value.is_object(), "a valid dictionary")?;
            return check_object(groups, value, &format!("{path}."));
        }
    }
    Ok(json!(value))
}

/// One step of a dataset's name, or what follows a snapshot's `@`.
pub fn is_zfs_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.: ".contains(c))
}

fn is_target_name(name: &str) -> bool {
    (1..=120).contains(&name.len()) && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.' | ':'))
}

pub fn is_compression(name: &str) -> bool {
    let mut fast_levels = (1..10).chain((10..=100).step_by(10)).chain([500, 1000]);
    "ON OFF LZ4 GZIP GZIP-1 GZIP-9 ZSTD ZSTD-FAST ZLE LZJB".split(' ').any(|known| name == known)
        || (1..=19).any(|level| name == format!("ZSTD-{level}"))
        || fast_levels.any(|level| name == format!("ZSTD-FAST-{level}"))
}
