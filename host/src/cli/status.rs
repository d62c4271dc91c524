//! `wharfinger status`

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;
use wharfinger_storage::model::size;
use wharfinger_storage::model::text::clip;

use super::hosts;
use super::output::Output;
use super::remote::Remote;
use crate::cluster::api::{KubeApi, visit};
use crate::cluster::objects::{Advert, Pv};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    node: String,
    host_version: String,
    backend: String,
    provisioner: String,
    plugin: Option<String>,
    version: Option<String>,
    digest: Option<String>,
    room_bytes: u64,
    health: String,
    /// Why the plugin is the last good version, and may not be the one that the config asks for.
    setback: Option<String>,
}

/// A host that is stopped withdraws its Lease, so only its PVs tell of it.
async fn stopped_hosts(kube: &KubeApi, adverts: &[(String, Advert, i64)]) -> Result<Vec<Row>> {
    let mut counts = BTreeMap::<_, usize>::new();
    let count = |pv| {
        let pv = Pv::from(pv);
        let is_its = |(_, advert, _): &(_, Advert, _)| hosts::looks_after(advert, &pv.provisioner, pv.node());
        if hosts::made(&pv) && !adverts.iter().any(is_its) {
            let node = pv.node().cloned().unwrap_or_default();
            let backend = pv.record.map(|record| record.backend).unwrap_or_default();
            *counts.entry((node, backend, pv.provisioner)).or_default() += 1;
        }
    };
    visit("list the PVs", &kube.volumes(), Default::default(), count).await?;
    let row = |((node, backend, provisioner), count)| {
        let volumes = if count == 1 { "its volume".into() } else { format!("its {count} volumes") };
        Row { node, backend, provisioner, health: format!("down: no host was found for {volumes}"), ..Row::default() }
    };
    Ok(counts.into_iter().map(row).collect())
}

pub async fn run(Args { output, remote }: Args) -> Result<()> {
    let row = |(_, advert, age): (String, Advert, i64)| Row {
        health: hosts::health(&advert, age),
        plugin: advert.plugin.as_ref().map(|plugin| plugin.name.clone()),
        version: advert.plugin.as_ref().map(|plugin| plugin.version.clone()),
        setback: advert.plugin.as_ref().and_then(|plugin| plugin.setback.clone()),
        digest: advert.plugin.map(|plugin| plugin.digest),
        node: advert.node,
        host_version: advert.release,
        backend: advert.backend,
        provisioner: advert.provisioner,
        room_bytes: advert.room,
    };
    let kube = remote.connect().await?;
    let shown = kube.adverts(remote.namespace.as_deref()).await?;
    // A host in another namespace is not down.
    let elsewhere = if remote.namespace.is_some() { kube.adverts(None).await.ok() } else { None };
    let stopped = stopped_hosts(&kube, elsewhere.as_ref().unwrap_or(&shown)).await;
    let mut rows = stopped.inspect_err(|error| eprintln!("Stopped hosts are left out: {error}")).unwrap_or_default();
    rows.extend(shown.into_iter().map(row));
    rows.sort_by(|a, b| (&a.node, &a.backend).cmp(&(&b.node, &b.backend)));
    let columns: [(_, fn(&Row) -> _); _] = [
        ("NODE", |row| Some(row.node.clone())),
        ("BACKEND", |row| Some(row.backend.clone())),
        ("PROVISIONER", |row| Some(row.provisioner.clone())),
        ("PLUGIN", |row| row.plugin.clone()),
        ("VERSION", |row| row.version.clone()),
        ("DIGEST", |row| row.digest.as_ref().map(|digest| format!("{digest:.12}"))),
        ("ROOM", |row| (row.room_bytes > 0).then(|| size::roughly(row.room_bytes))),
        ("HEALTH", |row| Some(row.health.clone())),
    ];
    output.list(&rows, &columns, "No hosts found. Is Wharfinger installed in this cluster?")?;
    // Every host of a backend tends to have the same.
    let mut told = BTreeSet::new();
    for Row { node, backend, setback, .. } in
        rows.iter().filter(|row| row.setback.is_some() && told.insert(&row.backend))
    {
        let note = setback.as_ref().map(|cause| format!("{backend} on {node} serves its last good version: {cause}"));
        output.below_table(note.map(|note| clip(&note, 1024)));
    }
    Ok(())
}
