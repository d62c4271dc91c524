//! The config that serves LabDisk's classes and claims as they are.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use serde_json::json;
use wharfinger_storage::config::Config;
use wharfinger_storage::model::request::Parameters;
use wharfinger_storage::model::text::comma_list;

use super::names::{ISCSI, NFS, PREFIX, SHARED};

/// `classes` are the parameters of those that name LabDisk's provisioner.
pub fn render(data: &Parameters, classes: &[Parameters], clients: Option<&str>) -> Result<String> {
    let value = |key: &str| data.get(key).map(|value| value.trim()).filter(|value| !value.is_empty());
    let provisioner = json!(value("provisioner").context("the ConfigMap has no `provisioner`: is it LabDisk's?")?);
    let clients = clients
        .or(value("nfs_access_cidr"))
        .context("LabDisk exports to every address: name your nodes' network with --nfs-clients")?;
    let clients = json!(comma_list(clients).collect::<Vec<_>>());
    let keeps_data = !value("allow_destructive_actions").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let common = format!("      {PREFIX}disk-node: wharfinger.dev/node\n");

    let mut text = String::from("growAttached: true\nbackends:\n");
    for (kind, plugin, grant) in
        [(ISCSI, "lvm-iscsi", "iscsi: {}".to_string()), (NFS, "nfs", format!("nfs: {{ clients: {clients} }}"))]
    {
        let Some(usual) = value("lvm_group") else { continue };
        // A node that lacks one group must still serve the others, so each gets a backend.
        let is_its =
            |class: &&Parameters| class.get("type").is_some_and(|found| found.trim().eq_ignore_ascii_case(kind));
        let others: BTreeSet<&str> =
            classes.iter().filter(is_its).filter_map(|class| Some(class.get("lvm_group")?.trim())).collect();
        for group in [usual].into_iter().chain(others.into_iter().filter(|group| *group != usual)) {
            let (suffix, when) = match group == usual {
                true => (String::new(), String::new()),
                false => (
                    format!("-{:.30}", group.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-")),
                    format!(", lvm_group: {}", json!(group)),
                ),
            };
            let (suffix, group) = (suffix.trim_end_matches('-'), json!(group));
            write!(
                text,
                "  labdisk-{kind}{suffix}:
    plugin: {plugin}.wasm
    provisioner: {provisioner}
    when: {{ type: {kind}{when} }}
    keepData: {keeps_data}
    defaults: {{ sizeFrom: limits, claimParameters: \"fsType, mirror\" }}
    aliases:
      lvm_group: volumeGroup
{common}      {PREFIX}filesystem: wharfinger.dev/fsType
      {PREFIX}mirror: wharfinger.dev/mirror=true
      {PREFIX}lvm-disk-to-import: wharfinger.dev/import
    grants:
      lvm: {{ volumeGroups: [{group}] }}
      filesystem: {{}}
      {grant}
"
            )?;
        }
    }
    if let (Some(root), Some(nodes)) = (value("shared_nfs_root"), value("shared_nfs_nodes")) {
        let (root, nodes) = (json!(root), json!(comma_list(nodes.trim_matches(['[', ']'])).collect::<Vec<_>>()));
        write!(
            text,
            "  labdisk-shared:
    plugin: shared.wasm
    provisioner: {provisioner}
    when: {{ type: {SHARED} }}
    nodes: {nodes}
    keepData: true
    defaults: {{ sizeFrom: limits, claimParameters: path }}
    aliases:
      lvm_group: \"\"
{common}      {PREFIX}shared-storage-path: wharfinger.dev/path
    grants:
      dirs: {{ root: {root}, shares: nested }}
      nfs: {{ clients: {clients} }}
"
        )?;
    }
    let file = Path::new("the config for this ConfigMap");
    let config = Config::parse(text.as_bytes(), file).map_err(|problem| Error::msg(problem.in_file(file)))?;
    ensure!(
        !config.backends.is_empty(),
        "the ConfigMap has neither `lvm_group` nor `shared_nfs_root` with `shared_nfs_nodes`"
    );
    Ok(text)
}
