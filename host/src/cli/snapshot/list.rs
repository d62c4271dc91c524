//! `wharfinger snapshots`

use anyhow::Result;

use super::row::{self, Row};
use crate::cli::output::{Column, Output};
use crate::cli::remote::{Remote, Selection};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

fn state(row: &Row) -> String {
    match &row.error {
        _ if row.deleting => "deleting".into(),
        _ if row.ready => "ready".into(),
        Some(error) => format!("failing: {error}"),
        None if row.taken.is_some() => "copying".into(),
        None => "waiting".into(),
    }
}

pub async fn run(Args { selection, output, remote }: Args) -> Result<()> {
    let kube = &remote.connect().await?;
    row::require_crds(kube).await?;
    let namespace = (!selection.all_namespaces).then(|| kube.client.default_namespace());
    let columns: [Column<Row>; 7] = [
        ("NAMESPACE", |row| Some(row.namespace.clone())),
        ("NAME", |row| Some(row.name.clone())),
        ("CLAIM", |row| row.claim.clone()),
        ("SIZE", |row| row.size.clone()),
        ("CLASS", |row| row.class.clone()),
        ("TAKEN", |row| row.taken.clone()),
        ("STATE", |row| Some(state(row))),
    ];
    let rows = row::rows(kube, namespace, &selection.selector).await?;
    output.list(&rows, &columns[usize::from(namespace.is_some())..], "No snapshots found.")
}
