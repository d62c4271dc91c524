//! `wharfinger claims`

use std::collections::HashMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Api;
use serde::Serialize;

use super::output::Output;
use super::remote::{Remote, Selection};
use super::volumes;
use crate::cluster::api::list;
use crate::cluster::objects::Claim;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub name: String,
    pub phase: String,
    /// What it has, or until it is bound what it asks for.
    pub size: String,
    size_enforced: Option<bool>,
    pub class: String,
    pub volume: Option<String>,
    node: Option<String>,
    handle: Option<String>,
}

impl From<PersistentVolumeClaim> for Row {
    fn from(object: PersistentVolumeClaim) -> Self {
        let phase = object.status.as_ref().and_then(|status| status.phase.clone()).unwrap_or_default();
        let Claim { id, spec, volume, is_deleting, resize, .. } = object.into();
        Self {
            namespace: id.namespace,
            name: id.name,
            phase: if is_deleting { "Terminating".into() } else { phase },
            size: resize.and_then(|resize| resize.capacity).unwrap_or(spec.size),
            size_enforced: None,
            class: spec.class,
            volume,
            node: None,
            handle: None,
        }
    }
}

impl Row {
    pub fn add(&mut self, volume: &volumes::Row) {
        self.size_enforced = volume.size_enforced;
        self.node = volume.node.clone();
        self.handle = volume.handle.clone();
    }
}

pub async fn run(Args { selection, output, remote }: Args) -> Result<()> {
    let kube = remote.connect().await?;
    let api = if selection.all_namespaces { Api::all } else { Api::default_namespaced }(kube.client.clone());
    let mut rows =
        list("list the claims", &api, &selection.selector, |claim: PersistentVolumeClaim| Some(Row::from(claim)))
            .await?;
    if rows.iter().any(|row| row.volume.is_some()) {
        // A tenant may see its claims, but not the PVs.
        let volumes =
            volumes::rows(&kube, "").await.inspect_err(|error| eprintln!("Nodes and handles are left out: {error}"));
        let volumes: HashMap<_, _> = volumes.into_iter().flatten().map(|row| (Some(row.name.clone()), row)).collect();
        for row in &mut rows {
            volumes.get(&row.volume).inspect(|volume| row.add(volume));
        }
    }
    let columns: [(_, fn(&Row) -> _); _] = [
        ("NAMESPACE", |row| Some(row.namespace.clone())),
        ("NAME", |row| Some(row.name.clone())),
        ("PHASE", |row| Some(row.phase.clone())),
        ("SIZE", |row| Some(row.size.clone())),
        ("CLASS", |row| Some(row.class.clone())),
        ("VOLUME", |row| row.volume.clone()),
        ("NODE", |row| row.node.clone()),
        ("HANDLE", |row| row.handle.clone()),
    ];
    let scope = if selection.all_namespaces {
        String::new()
    } else {
        format!(" in namespace {}", kube.client.default_namespace())
    };
    output.list(&rows, &columns[usize::from(!selection.all_namespaces)..], &format!("No claims found{scope}."))?;
    output.below_table(volumes::footnote(rows.iter().map(|row| row.size_enforced)));
    Ok(())
}
