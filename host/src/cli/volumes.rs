//! `wharfinger volumes`

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeSpec};
use kube::ResourceExt;
use serde::Serialize;
use wharfinger_storage::exports;
use wharfinger_storage::model::place::Place;
use wharfinger_storage::model::request::Policy;
use wharfinger_storage::model::text::comma_list;

use super::here::node_name;
use super::output::Output;
use super::remote::{Remote, Selection};
use crate::cluster::api::{KubeApi, list};
use crate::cluster::objects::{Mounter, Pv};

pub const NOT_ENFORCED: &str = "Its size is not enforced: a pod can fill the whole filesystem that it lies on.";
const SIZE_ENFORCED: &str = "wharfinger.dev/size-enforced";

#[derive(clap::Args)]
pub struct Args {
    /// List only what lies on this node
    #[arg(long, value_name = "NAME", value_parser = node_name)]
    node: Option<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub phase: String,
    pub size: String,
    /// `None` if its PV does not say.
    pub size_enforced: Option<bool>,
    pub class: Option<String>,
    /// `namespace/name`
    pub claim: Option<String>,
    pub node: Option<String>,
    pub handle: Option<String>,
    pub reclaim_policy: Option<String>,
    pub provisioner: Option<String>,
    /// Whether the data stays when the claim is deleted.
    pub outlives_claim: bool,
}

impl From<PersistentVolume> for Row {
    fn from(object: PersistentVolume) -> Self {
        let size_enforced = object.annotations().get(SIZE_ENFORCED).and_then(|text| text.parse().ok());
        let (spec, pv) = (object.spec.clone().unwrap_or_default(), Pv::from(object));
        let place = pv.record.as_ref().ok().map(|record| &record.place);
        Self {
            phase: if pv.is_terminating { "Terminating".into() } else { pv.phase.clone() },
            node: pv.node().cloned().or_else(|| pinned_to(&spec)),
            handle: match place {
                Some(Place::Group(group)) => Some(format!("{group}/{}", pv.name)),
                Some(Place::Made(path)) => Some(path.clone()),
                _ if pv.mounter == Mounter::Host => handle_behind(&pv),
                Some(Place::Directory(path)) if spec.csi.is_some() => Some(path.to_string()),
                _ => handle(&spec),
            },
            outlives_claim: matches!(place, Some(Place::Share(_)))
                || (pv.policy == Policy::Retain && spec.persistent_volume_reclaim_policy.as_deref() != Some("Recycle")),
            claim: spec.claim_ref.and_then(|claim| Some(format!("{}/{}", claim.namespace?, claim.name?))),
            class: spec.storage_class_name,
            reclaim_policy: spec.persistent_volume_reclaim_policy,
            provisioner: (!pv.is_static).then_some(pv.provisioner),
            size: pv.capacity,
            size_enforced,
            name: pv.name,
        }
    }
}

/// The path says more than the host's own CSI handle.
fn handle_behind(pv: &Pv) -> Option<String> {
    let source = exports::pv_source(pv.source.as_ref()?)?;
    handle(&serde_json::from_value(serde_json::json!({ source.kind: source.fields })).ok()?)
}

fn handle(spec: &PersistentVolumeSpec) -> Option<String> {
    let found = [
        spec.csi.as_ref().map(|csi| csi.volume_handle.clone()),
        spec.flex_volume.as_ref().and_then(|flex| flex.options.as_ref()?.get("volumeID").cloned()),
        spec.local.as_ref().map(|local| local.path.clone()),
        spec.host_path.as_ref().map(|host| host.path.clone()),
        spec.nfs.as_ref().map(|nfs| format!("{}:{}", nfs.server, nfs.path)),
        spec.iscsi.as_ref().map(|iscsi| format!("{}/{}", iscsi.iqn, iscsi.lun)),
    ];
    found.into_iter().flatten().next()
}

fn pinned_to(spec: &PersistentVolumeSpec) -> Option<String> {
    let [term] = spec.node_affinity.as_ref()?.required.as_ref()?.node_selector_terms.as_slice() else { return None };
    let mut rules = term.match_expressions.iter().chain(&term.match_fields).flatten();
    let is_about_node =
        |key: &str| key == "metadata.name" || ["/hostname", "/node", "/nodename"].iter().any(|end| key.ends_with(end));
    Some(rules.find(|rule| rule.operator == "In" && is_about_node(&rule.key))?.values.as_ref()?.join(","))
}

pub async fn rows(kube: &KubeApi, labels: &str) -> Result<Vec<Row>> {
    Ok(list("list the PVs", &kube.volumes(), labels, |pv| Some(Row::from(pv))).await?)
}

/// For below a table, given what each row says of its size.
pub fn footnote(enforced: impl Iterator<Item = Option<bool>>) -> Option<String> {
    let count = enforced.filter(|enforced| *enforced == Some(false)).count();
    (count > 0).then(|| format!("The size is not enforced for {count} of these. `-o yaml` shows which."))
}

pub async fn run(Args { node, selection, output, remote }: Args) -> Result<()> {
    let mut rows = rows(&remote.connect().await?, &selection.selector).await?;
    if let Some(namespace) = remote.namespace.filter(|_| !selection.all_namespaces) {
        rows.retain(|row| row.claim.as_ref().is_some_and(|claim| claim.starts_with(&format!("{namespace}/"))));
    }
    if let Some(node) = node {
        rows.retain(|row| row.node.as_ref().is_some_and(|nodes| comma_list(nodes).any(|one| one == node)));
    }
    let columns: [(_, fn(&Row) -> _); _] = [
        ("NAME", |row| Some(row.name.clone())),
        ("PHASE", |row| Some(row.phase.clone())),
        ("SIZE", |row| Some(row.size.clone())),
        ("CLASS", |row| row.class.clone()),
        ("CLAIM", |row| row.claim.clone()),
        ("NODE", |row| row.node.clone()),
        ("HANDLE", |row| row.handle.clone()),
    ];
    output.list(&rows, &columns, "No volumes found.")?;
    output.below_table(footnote(rows.iter().map(|row| row.size_enforced)));
    Ok(())
}
