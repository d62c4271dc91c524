//! A folder as JSON, since git keeps no empty directory, mode or quota. Each key is a path.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::{Map, Value, json};

use crate::world::text;

const QUOTA: &str = "ceph.quota.max_bytes";

pub fn read(top: &Path) -> Value {
    let mut entries = Map::new();
    let mut folders = vec![top.to_path_buf()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            entries.insert(path.strip_prefix(top).unwrap().display().to_string(), describe(&path));
            if path.is_dir() && !path.is_symlink() {
                folders.push(path);
            }
        }
    }
    entries.sort_keys();
    Value::Object(entries)
}

pub fn describe(path: &Path) -> Value {
    let metadata = fs::symlink_metadata(path).unwrap();
    let mode = format!("{:o}", metadata.permissions().mode() & 0o7777);
    if metadata.is_symlink() {
        return json!({ "link": fs::read_link(path).unwrap() });
    }
    if metadata.is_dir() {
        return match quota(path) {
            Some(bytes) => json!({ "mode": mode, "quota": bytes }),
            None => json!({ "mode": mode }),
        };
    }
    match String::from_utf8(fs::read(path).unwrap()) {
        Ok(contents) => json!({ "mode": mode, "text": contents }),
        // The ballast is noise, of which only the length counts.
        Err(_) => json!({ "mode": mode, "length": metadata.len() }),
    }
}

fn quota(directory: &Path) -> Option<u64> {
    let mut value = [0; 32];
    let length = getxattr(directory, QUOTA, &mut value).ok()?;
    str::from_utf8(&value[..length]).unwrap().parse().ok().filter(|bytes| *bytes > 0)
}

pub fn write(top: &Path, tree: &Value) {
    for (name, entry) in tree.as_object().unwrap() {
        let path = top.join(name);
        if let Some(target) = entry["link"].as_str() {
            symlink(target, &path).unwrap();
            continue;
        }
        if let Some(contents) = entry["text"].as_str() {
            fs::write(&path, contents).unwrap();
        } else if let Some(length) = entry["length"].as_u64() {
            fs::write(&path, vec![0xff; length as usize]).unwrap();
        } else {
            fs::create_dir(&path).unwrap();
        }
        let mode = u32::from_str_radix(&text(&entry["mode"]), 8).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        if let Some(bytes) = entry["quota"].as_u64() {
            setxattr(&path, QUOTA, bytes.to_string().as_bytes(), XattrFlags::empty()).unwrap();
        }
    }
}
