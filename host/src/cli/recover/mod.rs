//! `wharfinger recover`

mod snapshots;

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use wharfinger_storage::StoreHandle;
use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::model::size;

use super::here::NodeArgs;
use super::output::{Column, Consent, print, table};
use super::remote::Remote;
use super::session::{HostNamespace, NodeSession};
use crate::admin::LocalBackend;
use crate::admin::recovery::{self, Find, Step};
use crate::admin::relocate::{self, Mending, Wanted};
use crate::cluster::api::KubeApi;
use crate::cluster::relocation::Change;
use crate::cluster::relocation::successor::Successors;

#[derive(clap::Args)]
pub struct Args {
    /// The volume for a claim that has had several, or a volume or a snapshot that would be passed over. May be repeated
    #[arg(long = "use", value_name = "VOLUME")]
    named: Vec<String>,
    /// The old cluster's ID, where the storage has the marks of several
    #[arg(long, value_name = "ID")]
    from_cluster: Option<String>,
    /// Also replace the PVs whose old server, export or root cannot be seen to be gone
    #[arg(long)]
    new_address: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    here: NodeArgs,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    hosts: HostNamespace,
}

#[derive(Default)]
struct Outcome {
    /// The volumes that a plan has shown.
    found: BTreeSet<String>,
    recovered: BTreeSet<String>,
    /// The old cluster, if the plan had volumes of one.
    cluster: Option<String>,
    problems: Vec<String>,
}

impl Outcome {
    /// Whether its PV may be an old one, which must not be made to look new.
    fn is_unsettled(&self, volume: &str) -> bool {
        self.found.contains(volume) && !self.recovered.contains(volume)
    }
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
    StoreHandle::without_cluster(&entry.grants).is_none_or(|store| !store.features(&entry.grants).is_forwarded())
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
        let (kube, successors) = (&session.kube, Successors::read(&session.kube).await?);
        relocate::discard_leftovers(kube, &locals, &successors).await?;
        let mut outcome = Outcome { problems, ..Default::default() };
        recover_lost(args, kube, &locals, &successors, &mut outcome).await?;

        // Afterwards, since a PV that a backup tool restored may need both.
        let wanted = Wanted { named: &args.named, new_address: args.new_address, sees_node: args.here.sees_node() };
        let mut mendings = relocate::survey(kube, &locals, &successors, &wanted).await?;
        mendings.retain(|mending| !outcome.is_unsettled(&mending.mark.volume));
        if mendings.is_empty() || !outcome.recovered.is_empty() {
            print(&format!("Recovered {} volumes.\n", outcome.recovered.len()))?;
        }
        if !mendings.is_empty() {
            mend_relocated(&mendings, &args.consent, &mut outcome).await?;
        }
        let wanted =
            snapshots::Wanted { named: &args.named, cluster: args.from_cluster.as_ref().or(outcome.cluster.as_ref()) };
        let (found, problems) = snapshots::recover(&locals, &wanted, &args.consent).await?;
        outcome.found.extend(found);
        outcome.problems.extend(problems);
        if let Some(name) = args.named.iter().find(|name| !outcome.found.contains(*name)) {
            eprintln!("Volume {name} is not on this node, or needs no recovery.");
        }
        let problems = outcome.problems;
        ensure!(
            problems.is_empty(),
            "some are left, so run this again once they are mended:\n  {}",
            problems.join("\n  ")
        );
        Ok(())
    })
}

/// Gives their PVs back to the volumes of a lost cluster, and to those that this one has forgotten.
async fn recover_lost(
    args: &Args,
    kube: &KubeApi,
    locals: &[LocalBackend<'_>],
    successors: &Successors,
    outcome: &mut Outcome,
) -> Result<()> {
    let mut finds = recovery::survey(kube, locals, &args.named, args.from_cluster.as_deref(), successors).await?;
    let is_due = |find: &&Find| !matches!(find.step, Step::Skip(_) | Step::Blocked(_));
    let old: BTreeSet<_> =
        finds.iter().filter(is_due).filter(|find| find.is_foreign()).map(|find| find.mark.cluster.clone()).collect();
    let old = Vec::from_iter(old);
    if old.len() > 1 {
        bail!(
            "the storage has the marks of clusters {}: name the one that is gone with --from-cluster",
            old.join(" and ")
        );
    }
    outcome.cluster = old.first().cloned();
    outcome.problems.extend(finds.iter().filter_map(|find| match &find.step {
        Step::Blocked(problem) => Some(format!("volume {}: {problem}", find.mark.volume)),
        _ => None,
    }));
    ask_which(&mut finds, &args.consent)?;
    let undecided: BTreeSet<_> = finds.iter().filter(|find| find.step == Step::Ask).map(|find| &find.claim).collect();
    outcome
        .problems
        .extend(undecided.iter().map(|claim| format!("claim {claim} has had several volumes: choose one with --use")));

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
            old.iter().map(|old| format!("These become this cluster's. No host of cluster {old} may use them again.")),
        );
        args.consent.ask(&plan)?;
    }
    // A loser that goes first would leave its claim with nothing to hold it back.
    let mut failed = BTreeSet::new();
    for step in [Step::Reserve, Step::Keep] {
        for find in due.iter().filter(|find| find.step == step) {
            if failed.contains(&find.claim) {
                continue;
            }
            match find.carry_out().await {
                Ok(()) => outcome.recovered.extend([find.mark.volume.clone()]),
                Err(error) => {
                    failed.insert(&find.claim);
                    outcome.problems.push(format!("volume {}: {error}", find.mark.volume));
                }
            }
        }
    }
    outcome.found.extend(finds.iter().map(|find| find.mark.volume.clone()));
    Ok(())
}

async fn mend_relocated(mendings: &[Mending<'_>], consent: &Consent, outcome: &mut Outcome) -> Result<()> {
    let columns: [Column<Mending>; 4] = [
        ("CLAIM", |mending| {
            mending.pv.claim.as_ref().map(|claim| claim.full_name()).or(mending.pv.reserved_for.clone())
        }),
        ("VOLUME", |mending| Some(mending.mark.volume.clone())),
        ("CHANGE", |mending| Some(change(mending))),
        ("PLAN", |mending| Some(remedy(mending))),
    ];
    let (plan, mut due) = (table(mendings, &columns), Vec::new());
    for mending in mendings {
        let volume = &mending.mark.volume;
        outcome.found.insert(volume.clone());
        match &mending.step {
            relocate::Step::Update | relocate::Step::Replace => due.push(mending),
            relocate::Step::Blocked(problem) => outcome.problems.push(format!("volume {volume}: {problem}")),
            relocate::Step::Skip(_) => {}
        }
    }
    if due.is_empty() {
        plan.iter().for_each(|line| eprintln!("{line}"));
    } else {
        consent.ask(&plan)?;
    }
    let mut count = 0;
    for mending in due {
        match mending.carry_out().await {
            Ok(()) => count += 1,
            Err(error) => outcome.problems.push(format!("volume {}: {error}", mending.mark.volume)),
        }
    }
    print(&format!("Mended the PVs of {count} volumes.\n"))
}

fn change(mending: &Mending) -> String {
    let Some(relocation) = &mending.relocation else { return "an earlier run was cut short".into() };
    let (old, _) = relocation.paths.clone().unwrap_or_default();
    match &relocation.change {
        Change::Node(node) => format!("it was on node {node}"),
        Change::Root => format!("it was at {old}"),
        Change::Affinity => "its PV's affinity is for another node".into(),
        Change::Address => "it is served under another address".into(),
        Change::Mark => "its mark has an old address".into(),
    }
}

fn remedy(mending: &Mending) -> String {
    let action = match &mending.step {
        relocate::Step::Update => "update its PV and its mark",
        relocate::Step::Replace => "replace its PV",
        relocate::Step::Skip(reason) => return format!("skip it: {reason}"),
        relocate::Step::Blocked(problem) => return format!("leave it: {problem}"),
    };
    if mending.pv.orders_deletion() {
        return format!("{action}. That is Released under Delete, so the host then deletes the volume");
    }
    action.into()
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
