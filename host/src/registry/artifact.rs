//! A plugin in the CNCF's layout for Wasm artifacts, with its files of templates as further layers.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest};
use serde_json::{Value, json};
use wharfinger_storage::config::templates::file::{MAX_FILE_BYTES as MAX_TEMPLATES_BYTES, is_file_name};
use wharfinger_storage::config::{Pull, read_capped};
use wharfinger_storage::model::error::{IoResult, Kind, Result};
use wharfinger_storage::model::reference::is_digest;
use wharfinger_storage::model::text::{clip, sha256};

use super::client::{MAX_MANIFEST_BYTES, check_size};
use crate::runtime::{MAX_FILE_BYTES, sha256_of};

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const PLUGIN_TYPE: &str = "application/wasm";
const TEMPLATES_TYPE: &str = "application/vnd.wharfinger.templates.v1+yaml";
const TITLE: &str = "org.opencontainers.image.title";
const MAX_TEMPLATE_FILES: usize = 16;

/// What is pushed.
pub struct Artifact {
    pub name: String,
    pub version: String,
    pub summary: String,
    pub created: SystemTime,
    pub plugin: Vec<u8>,
    pub imports: Vec<String>,
    pub exports: Vec<String>,
    /// By file name.
    pub templates: BTreeMap<String, Vec<u8>>,
}

fn descriptor(media_type: &str, bytes: &[u8], title: Option<&str>) -> Value {
    let mut found =
        json!({ "mediaType": media_type, "digest": format!("sha256:{}", sha256(bytes)), "size": bytes.len() });
    if let Some(title) = title {
        found["annotations"] = json!({ TITLE: title });
    }
    found
}

impl Artifact {
    /// Its config and its manifest. Fails if no host would pull it.
    pub(super) fn lay_out(&self) -> Result<(Vec<u8>, Vec<u8>)> {
        let mut layers = vec![descriptor(PLUGIN_TYPE, &self.plugin, Some(&format!("{}.wasm", self.name)))];
        layers.extend(self.templates.iter().map(|(name, text)| descriptor(TEMPLATES_TYPE, text, Some(name))));
        let config = json!({
            "created": humantime::format_rfc3339_seconds(self.created.max(SystemTime::UNIX_EPOCH)).to_string(),
            "architecture": "wasm",
            "os": "wasip2",
            "layerDigests": layers.iter().map(|layer| &layer["digest"]).collect::<Vec<_>>(),
            "component": { "imports": self.imports, "exports": self.exports },
        });
        let config = config.to_string().into_bytes();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_IMAGE_MEDIA_TYPE,
            "config": descriptor(CONFIG_TYPE, &config, None),
            "layers": layers,
            "annotations": {
                "org.opencontainers.image.version": self.version,
                "org.opencontainers.image.description": self.summary,
            },
        });
        let manifest = manifest.to_string().into_bytes();
        files_in(&manifest).map(|_| (config, manifest))
    }
}

/// The layers that a host needs, by the names that it gives their files.
pub(super) fn files_in(manifest: &[u8]) -> Result<BTreeMap<String, OciDescriptor>> {
    let refuse = |cause: &str| Kind::Invalid.error(format!("{cause}: push the plugin with `wharfinger plugin push`"));
    let manifest: OciImageManifest =
        serde_json::from_slice(manifest).map_err(|_| refuse("it is no single artifact"))?;
    let mut files = BTreeMap::new();
    for layer in manifest.layers {
        let title = layer.annotations.as_ref().and_then(|all| all.get(TITLE)).cloned().unwrap_or_default();
        let (name, most) = match layer.media_type.as_str() {
            PLUGIN_TYPE => (Pull::PLUGIN_FILE.into(), MAX_FILE_BYTES),
            _ if is_file_name(&title) => (title, MAX_TEMPLATES_BYTES),
            TEMPLATES_TYPE => return Err(refuse(&format!("{:?} cannot name a file of templates", clip(&title, 64)))),
            _ => continue,
        };
        check_size(&clip(&name, 64), layer.size.unsigned_abs(), most)?;
        if !layer.digest.strip_prefix("sha256:").is_some_and(is_digest) {
            return Err(refuse("a layer's digest is no SHA-256"));
        }
        if files.insert(name, layer).is_some() {
            return Err(refuse("it has two plugins, or two files of one name"));
        }
    }
    if !files.contains_key(Pull::PLUGIN_FILE) {
        return Err(refuse("it has no layer of the type application/wasm"));
    }
    if files.len() > 1 + MAX_TEMPLATE_FILES {
        return Err(
            Kind::Invalid.error(format!("it has more than {MAX_TEMPLATE_FILES} files of templates: leave some out"))
        );
    }
    Ok(files)
}

/// Passes if a folder holds just what was pulled for the manifest of this digest. Returns the plugin's own digest.
pub fn check_whole(folder: &Path, digest: &str) -> Result<String> {
    let damaged =
        |name: &str| Kind::Retry.error(format!("{} has changed since it was pulled", folder.join(name).display()));
    let manifest =
        read_capped(&folder.join(Pull::MANIFEST_FILE), MAX_MANIFEST_BYTES).during("read a pulled manifest")?;
    if sha256(&manifest) != digest {
        return Err(damaged(Pull::MANIFEST_FILE));
    }
    let files = files_in(&manifest)?;
    let hex = |layer: &OciDescriptor| layer.digest.trim_start_matches("sha256:").to_string();
    for (name, layer) in &files {
        if File::open(folder.join(name)).and_then(sha256_of).during(format_args!("read the pulled {name}"))?
            != hex(layer)
        {
            return Err(damaged(name));
        }
    }
    Ok(hex(&files[Pull::PLUGIN_FILE]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &str = include_str!("../../../tests/fixtures/artifact-v1/manifest.json");

    #[test]
    fn the_first_layout_still_reads() {
        assert_eq!(Vec::from_iter(files_in(FIXTURE.as_bytes()).unwrap().into_keys()), ["extra.yaml", "plugin.wasm"]);
    }

    #[test]
    fn a_manifest_cannot_name_a_path_or_pass_a_limit() {
        let changed = |change: &dyn Fn(&mut Value)| {
            let mut manifest = serde_json::from_str(FIXTURE).unwrap();
            change(&mut manifest);
            files_in(manifest.to_string().as_bytes()).unwrap_err().message
        };
        let cases = [
            (changed(&|all| all["layers"][1]["annotations"][TITLE] = json!("../a.yaml")), "cannot name a file"),
            (changed(&|all| all["layers"][0]["size"] = json!(65 << 20)), "limit of 64Mi"),
            (changed(&|all| all["layers"][1]["size"] = json!(-70000)), "limit of 64Ki"),
            (changed(&|all| all["layers"][0]["digest"] = json!("sha256:../../x")), "no SHA-256"),
            (changed(&|all| all["layers"][1] = all["layers"][0].clone()), "two plugins"),
            (changed(&|all| all["layers"] = json!([])), "no layer of the type"),
            (changed(&|all| *all = json!({ "schemaVersion": 2, "manifests": [] })), "no single artifact"),
        ];
        for (problem, expected) in cases {
            assert!(problem.contains(expected), "{problem}");
        }
    }
}
