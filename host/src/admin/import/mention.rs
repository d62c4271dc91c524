//! Whether a PV that is not ours leads to the storage that is to be imported.

use std::path::Path;

use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::{Value, json};
use wharfinger_storage::config::grants::Grants;
use wharfinger_storage::import::Existing;

use crate::cluster::objects::Node;

pub fn names(pv: &PersistentVolume, storage: &Existing, grants: &Grants, node: &Node) -> bool {
    let spec = json!(pv.spec);
    let text = |value: &Value| value.as_str().map(String::from);
    let affinity = spec["nodeAffinity"].to_string();
    let is_here = spec["nodeAffinity"].is_null()
        || [node.hostname(), &node.name].iter().any(|name| affinity.contains(&format!("\"{name}\"")));
    let on_node = text(&spec["local"]["path"]).or(text(&spec["hostPath"]["path"])).filter(|_| is_here);
    if let Some(lv) = storage.lv_name() {
        let is_named_so = pv.metadata.name.as_deref() == Some(lv) || spec["csi"]["volumeHandle"] == lv;
        return (is_named_so && is_here) || on_node == Some(format!("/dev/{}", storage.name));
    }
    let (Ok(path), Some(dirs)) = (storage.place.path(), &grants.dirs) else { return false };
    let own = path.to_string();
    // A PV for the whole root is how a provisioner reaches it.
    let overlaps = |other: &str, root: &str| {
        let other = Path::new(other).strip_prefix(root).ok().filter(|other| *other != Path::new(""));
        other.is_some_and(|other| other.starts_with(&own) || Path::new(&own).starts_with(other))
    };
    let export = grants.nas().map_or(&*dirs.root, |(_, path)| path);
    let mut attributes = [&spec["csi"]["volumeAttributes"], &spec["flexVolume"]["options"], &spec["cephfs"]]
        .into_iter()
        .filter_map(Value::as_object)
        .flatten();
    on_node.is_some_and(|other| overlaps(&other, &dirs.root))
        || text(&spec["nfs"]["path"]).is_some_and(|other| overlaps(&other, export))
        || attributes.any(|(key, value)| {
            ["path", "dir"].iter().any(|end| key.to_lowercase().ends_with(end))
                && value.as_str().is_some_and(|other| Path::new(other).ends_with(&own))
        })
}
