//! `wharfinger status`

use anyhow::Result;
use serde::Serialize;
use wharfinger_storage::model::size;

use super::output::Output;
use super::remote::Remote;
use crate::cluster::objects::Advert;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Serialize)]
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
}

pub fn health(advert: &Advert, age: i64) -> String {
    match &advert.problem {
        _ if Advert::is_silent(age) => format!("silent for {age} s"),
        Some(problem) => problem.clone(),
        None if advert.plugin.is_none() => "starting".into(),
        None if advert.is_behind => "catching up".into(),
        None if advert.is_standing_by() => "standing by".into(),
        None => "serving".into(),
    }
}

pub async fn run(Args { output, remote }: Args) -> Result<()> {
    let row = |(_, advert, age): (String, Advert, i64)| Row {
        health: health(&advert, age),
        plugin: advert.plugin.as_ref().map(|plugin| plugin.name.clone()),
        version: advert.plugin.as_ref().map(|plugin| plugin.version.clone()),
        digest: advert.plugin.map(|plugin| plugin.digest),
        node: advert.node,
        host_version: advert.release,
        backend: advert.backend,
        provisioner: advert.provisioner,
        room_bytes: advert.room,
    };
    let mut rows: Vec<Row> =
        remote.connect().await?.adverts(remote.namespace.as_deref()).await?.into_iter().map(row).collect();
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
    output.list(&rows, &columns, "No hosts found. Is Wharfinger installed in this cluster?")
}
