//! `wharfinger recover`

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use wharfinger_storage::StoreHandle;
use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::model::size;

use super::here::NodeArgs;
use super::output::{Column, Consent, print, table};
use super::remote::Remote;
use super::session::{HostNamespace, NodeSession};
use crate::admin::recovery::{self, Find, Step};

#[derive(clap::Args)]
pub struct Args {
    /// The volume for a claim that has had several, or one that would be passed over. May be repeated
    #[arg(long = "use", value_name = "VOLUME")]
    named: Vec<String>,
    /// The old cluster's ID, where the storage has the marks of several
    #[arg(long, value_name = "ID")]
    from_cluster: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    here: NodeArgs,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    hosts: HostNamespace,
}

fn size_of(find: &Find) -> Option<String> {
    find.mark.offer.as_ref().map(|offer| size::format(offer.bytes))
}

/// To the second.
fn made(find: &Find) -> String {
    let created = &find.mark.created;
    created.split_once('.').map_or_else(|| created.clone(), |(seconds, _)| format!("{seconds}Z"))
}

fn rival(find: &Find) -> String {
    find.rival.as_ref().map(|rival| format!("; there is also {rival}")).unwrap_or_default()
}

fn action(find: &Find) -> String {
    match &find.step {
        Step::Reserve if find.pv.is_some() => "reserve its restored PV, under Retain".into(),
        Step::Reserve => "make its PV, under Retain".into(),
        Step::Keep => "keep its data, since the claim gets another volume".into(),
        Step::Ask => format!("leave it, until one is chosen{}", rival(find)),
        Step::Blocked(problem) => format!("leave it: {problem}"),
        Step::Skip(reason) => format!("skip it: {reason}"),
    }
}

fn has_marks(entry: &&BackendConfig) -> bool {
    StoreHandle::granted(&entry.grants).is_none_or(|store| !store.features(&entry.grants).is_forwarded())
}

pub fn run(args: &Args) -> Result<()> {
    NodeSession::run(&args.here, &args.remote, Some(&args.hosts), async |session| {
        let mut locals = Vec::new();
        let mut problems = Vec::new();
        for entry in session.entries().filter(has_marks) {
            match session.open_to_write_pvs(entry).await {
                Ok(local) => match local.check_node() {
                    Ok(()) => locals.push(local),
                    Err(error) => problems.push(format!("backend {}: {error}", entry.name)),
                },
                Err(error) => problems.push(format!("backend {} cannot be read: {error}", entry.name)),
            }
        }
        let mut finds = recovery::survey(&session.kube, &locals, &args.named, args.from_cluster.as_deref()).await?;
        if let Some(name) = args.named.iter().find(|name| !finds.iter().any(|find| find.mark.volume == **name)) {
            eprintln!("Volume {name} is not on this node, or needs no recovery.");
        }
        let is_due = |find: &&Find| !matches!(find.step, Step::Skip(_) | Step::Blocked(_));
        let old: BTreeSet<_> = finds
            .iter()
            .filter(is_due)
            .filter(|find| find.is_foreign())
            .map(|find| find.mark.cluster.clone())
            .collect();
        let old = Vec::from_iter(old);
        if old.len() > 1 {
            bail!(
                "the storage has the marks of clusters {}: name the one that is gone with --from-cluster",
                old.join(" and ")
            );
        }
        problems.extend(finds.iter().filter_map(|find| match &find.step {
            Step::Blocked(problem) => Some(format!("volume {}: {problem}", find.mark.volume)),
            _ => None,
        }));
        ask_which(&mut finds, &args.consent)?;
        let undecided: BTreeSet<_> =
            finds.iter().filter(|find| find.step == Step::Ask).map(|find| &find.claim).collect();
        problems.extend(
            undecided.iter().map(|claim| format!("claim {claim} has had several volumes: choose one with --use")),
        );

        let columns: [Column<Find>; 5] = [
            ("CLAIM", |find| Some(find.claim.clone())),
            ("VOLUME", |find| Some(find.mark.volume.clone())),
            ("SIZE", size_of),
            ("MADE", |find| Some(made(find))),
            ("PLAN", |find| Some(action(find))),
        ];
        let mut plan = if finds.is_empty() { Vec::new() } else { table(&finds, &columns) };
        let due: Vec<&Find> = finds.iter().filter(|find| matches!(find.step, Step::Reserve | Step::Keep)).collect();
        if due.is_empty() {
            plan.iter().for_each(|line| eprintln!("{line}"));
        } else {
            plan.extend(
                old.iter()
                    .map(|old| format!("These become this cluster's. No host of cluster {old} may use them again.")),
            );
            args.consent.ask(&plan)?;
        }
        // A loser that goes first would leave its claim with nothing to hold it back.
        let (mut count, mut failed) = (0, BTreeSet::new());
        for step in [Step::Reserve, Step::Keep] {
            for find in due.iter().filter(|find| find.step == step) {
                if failed.contains(&find.claim) {
                    continue;
                }
                match find.carry_out().await {
                    Ok(()) => count += 1,
                    Err(error) => {
                        failed.insert(&find.claim);
                        problems.push(format!("volume {}: {error}", find.mark.volume));
                    }
                }
            }
        }
        print(&format!("Recovered {count} volumes.\n"))?;
        ensure!(
            problems.is_empty(),
            "some are left, so run this again once they are mended:\n  {}",
            problems.join("\n  ")
        );
        Ok(())
    })
}

fn ask_which(finds: &mut [Find], consent: &Consent) -> Result<()> {
    for group in
        finds.chunk_by_mut(|a, b| (&a.claim, &a.step) == (&b.claim, &b.step)).filter(|group| group[0].step == Step::Ask)
    {
        let line = |find: &Find| {
            format!("{}, of {}, made {}", find.mark.volume, size_of(find).unwrap_or_default(), made(find))
        };
        let question =
            format!("Which volume is claim {} to get? The others keep their data{}.", group[0].claim, rival(&group[0]));
        if let Some(chosen) = consent.choose(&question, &group.iter().map(line).collect::<Vec<_>>())? {
            for (index, find) in group.iter_mut().enumerate() {
                find.step = if index == chosen { Step::Reserve } else { Step::Keep };
            }
        }
    }
    Ok(())
}
