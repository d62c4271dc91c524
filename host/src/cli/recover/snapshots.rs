//! `wharfinger recover`, for snapshots.

use std::collections::BTreeSet;

use anyhow::Result;
use wharfinger_storage::model::size;

use crate::admin::LocalBackend;
use crate::admin::snapshots::{self, LostSnapshot};
use crate::cli::output::{Column, Consent, print, table};

pub struct Wanted<'a> {
    pub named: &'a [String],
    /// The old cluster, if the operator has named it or its volumes have been recovered.
    pub cluster: Option<&'a String>,
}

/// Returns the names of all that it has shown, and what went wrong.
pub async fn recover(
    locals: &[LocalBackend<'_>],
    wanted: &Wanted<'_>,
    consent: &Consent,
) -> Result<(Vec<String>, Vec<String>)> {
    let mut lost = Vec::new();
    for local in locals {
        lost.extend(snapshots::survey(local, wanted.named).await?);
    }
    // A cluster that lives may share the store.
    lost.retain(|found| match (found.old_cluster(), wanted.cluster) {
        (Some(old), Some(chosen)) => old == chosen,
        (Some(_), None) => wanted.named.is_empty() || wanted.named.contains(&found.mark.volume),
        (None, _) => true,
    });
    let old = Vec::from_iter(lost.iter().filter_map(LostSnapshot::old_cluster).cloned().collect::<BTreeSet<_>>());
    if old.len() > 1 {
        let clusters = old.join(" and ");
        return Ok((
            Vec::new(),
            vec![format!("there are snapshots of clusters {clusters}: name one with --from-cluster")],
        ));
    }
    if lost.is_empty() {
        return Ok(Default::default());
    }
    lost.sort_by_key(|found| found.mark.cut());
    let rows: Vec<(&LostSnapshot, bool)> = lost.iter().map(|found| (found, found.gets_content(wanted.named))).collect();
    let columns: [Column<(&LostSnapshot, bool)>; 4] = [
        ("VOLUMESNAPSHOT", |(found, _)| {
            found.mark.snapshot.as_ref().map(|own| format!("{}/{}", own.namespace, own.name))
        }),
        ("SNAPSHOT", |(found, _)| Some(found.mark.volume.clone())),
        ("SIZE", |(found, _)| Some(size::format(found.mark.request.bytes))),
        ("PLAN", |(found, gets_content)| Some(action(found, *gets_content).into())),
    ];
    let mut plan = table(&rows, &columns);
    plan.extend(
        old.iter().map(|old| format!("These become this cluster's. No host of cluster {old} may use them again.")),
    );
    consent.ask(&plan)?;

    let mut problems = Vec::new();
    for found in &lost {
        if let Err(error) = found.carry_out(wanted.named).await {
            problems.push(format!("snapshot {}: {error}", found.mark.volume));
        }
    }
    print(&format!("Recovered {} snapshots.\n", lost.len() - problems.len()))?;
    Ok((lost.into_iter().map(|found| found.mark.volume).collect(), problems))
}

fn action(found: &LostSnapshot, gets_content: bool) -> &'static str {
    match found.old_cluster() {
        _ if !found.is_whole() => "have the host finish or remove it, since it is not whole",
        _ if gets_content => "make a content of its name, under Retain",
        Some(_) => "put its restored content under Retain",
        None => "mark it as this node's",
    }
}
