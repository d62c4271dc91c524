//! `wharfinger migrate labdisk`

mod config;
mod names;
mod node;
mod volumes;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Api, ResourceExt};
use wharfinger_storage::model::request::Policy;
use wharfinger_storage::system::{lio, nfsd};

use self::node::Leftover;
use self::volumes::Old;
use crate::admin::LocalBackend;
use crate::admin::import::{Import, Wanted, check_stopped, pods_using};
use crate::cli::here::NodeArgs;
use crate::cli::import::{Takeover, describe, report};
use crate::cli::output::{Consent, print};
use crate::cli::remote::{self, Remote};
use crate::cli::session::{HostNamespace, NodeSession};
use crate::cluster::api::{find, list};
use crate::cluster::objects::Pv;

#[derive(clap::Args)]
#[command(mut_arg("node", |node| node.required(false).required_unless_present("print_config")))]
pub struct Args {
    /// Print the config for LabDisk's ConfigMap, and change nothing. Works from anywhere
    #[arg(long)]
    print_config: bool,
    #[arg(
        long,
        value_name = "NAMESPACE/NAME",
        default_value = "kube-system/lab-disk-config",
        requires = "print_config"
    )]
    configmap: String,
    /// The networks that may mount [default: the ConfigMap's nfs_access_cidr]
    #[arg(long, value_name = "CIDRS", requires = "print_config")]
    nfs_clients: Option<String>,
    /// Give each PV the reclaim policy of its class, by which LabDisk went, and not Retain
    #[arg(long)]
    class_policy: bool,
    #[command(flatten)]
    takeover: Takeover,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    here: Option<NodeArgs>,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    hosts: HostNamespace,
}

pub fn run(args: &Args) -> Result<()> {
    match args.here.as_ref().filter(|_| !args.print_config) {
        Some(here) => {
            NodeSession::run(here, &args.remote, Some(&args.hosts), async |session| migrate(session, args).await)
        }
        None => remote::block_on(print_config(args)),
    }
}

async fn print_config(args: &Args) -> Result<()> {
    let client = args.remote.connect().await?.client;
    let (namespace, name) = args.configmap.split_once('/').context("name the ConfigMap as NAMESPACE/NAME")?;
    let found =
        find("read LabDisk's ConfigMap", Api::<ConfigMap>::namespaced(client.clone(), namespace).get(name)).await?;
    let data = found
        .with_context(|| format!("there is no ConfigMap {namespace}/{name}: name LabDisk's with --configmap"))?
        .data;
    let data = data.unwrap_or_default();
    let theirs = |class: StorageClass| class.parameters.filter(|_| Some(&class.provisioner) == data.get("provisioner"));
    let classes = list("list the StorageClasses", &Api::all(client), "", theirs).await?;
    print(&config::render(&data, &classes, args.nfs_clients.as_deref())?)
}

struct Move<'a> {
    old: Old<'a>,
    import: Import<'a>,
    policy: Policy,
}

async fn migrate(session: &NodeSession, args: &Args) -> Result<()> {
    let entries: Vec<_> = session.entries().filter(|entry| entry.class_match.when.contains_key("type")).collect();
    let Some(first) = entries.first() else {
        bail!("no backend on this node takes LabDisk's classes: install the config that --print-config gives");
    };
    if !args.takeover.assume_stopped {
        check_stopped(&session.kube, &first.provisioner).await?;
        check_stopped(&session.kube, "lab-disk").await?;
    }
    let (mut pvs, mut locals) = (volumes::pvs(session).await?, Vec::new());
    for entry in entries {
        match if pvs.is_empty() { session.open(entry).await } else { session.open_with_plugin(entry).await } {
            Ok(local) => locals.push(local),
            Err(error) => eprintln!("Backend {} cannot serve here: {error:#}", entry.name),
        }
    }

    let (mut problems, mut roots) = (Vec::new(), Vec::new());
    for local in &locals {
        let Some(root) = local.backend.config.grants.root().filter(|root| nfsd::has_foreign(root) != Ok(false)) else {
            continue;
        };
        match user_of_root(session, local, &pvs).await? {
            Some(pod) => {
                problems.push(format!("the shares of {root} have one export, so they move together: stop pod {pod}"));
                pvs.retain(|pv| volumes::shared_root(local, pv).is_none());
            }
            None => roots.push((local, root)),
        }
    }

    let mut olds = Vec::new();
    for pv in &pvs {
        match volumes::locate(session, &locals, pv).await {
            Ok(Some(old)) => olds.push(old),
            Ok(None) => eprintln!(
                "PV {} has no claim, and is left as it is. `wharfinger import` can take its data.",
                pv.name_any()
            ),
            Err(error) => problems.push(format!("PV {}: {error:#}", pv.name_any())),
        }
    }
    for local in &locals {
        olds.extend(volumes::interrupted(session, local).await?);
    }
    let mut moves = Vec::new();
    for old in olds {
        let claim = old.claim.full_name();
        match plan(session, args, old).await {
            Ok(planned) => moves.push(planned),
            Err(error) => problems.push(format!("claim {claim}: {error:#}")),
        }
    }

    // Ours takes its place only with a volume in the root, and until then the old PVs need it.
    let may_end = |(local, _): &(&LocalBackend, &str)| {
        moves.iter().any(|planned| std::ptr::eq(planned.old.local, *local))
            || pvs.iter().all(|pv| volumes::shared_root(local, pv).is_none())
    };
    let mut leftovers: Vec<_> =
        roots.into_iter().filter(may_end).map(|(_, root)| Leftover::RootExport(root.into())).collect();
    leftovers.extend(lio::is_discovery_guarded().then_some(Leftover::GuardedDiscovery));
    let target = node::target_of(&session.node);
    let last = lio::exists(&target).then_some(Leftover::EmptyTarget(target));
    let mut lines: Vec<String> = leftovers.iter().map(Leftover::describe).collect();
    for Move { old, import, policy } in &moves {
        lines.extend(
            describe(import, *policy)
                .into_iter()
                .chain(old.serving.iter().map(|serving| format!("  {}", serving.describe()))),
        );
    }
    lines.extend(last.iter().map(Leftover::describe));
    if !lines.is_empty() {
        args.consent.ask(
            &lines
                .into_iter()
                .chain(problems.iter().map(|problem| format!("Left for now: {problem}")))
                .collect::<Vec<_>>(),
        )?;
    }
    leftovers.iter().try_for_each(Leftover::end)?;
    let mut moved = Vec::new();
    for Move { old, import, policy } in &moves {
        match import
            .carry_out(*policy, || old.serving.iter().try_for_each(|serving| serving.end(&old.storage.name)))
            .await
        {
            Ok(()) => moved.push(import),
            Err(error) => problems.push(format!("claim {}: {error}", old.claim.full_name())),
        }
    }
    problems.extend(last.and_then(|last| last.end().err()).map(|error| error.message));
    for import in &moved {
        problems.extend(report(import).await.err().map(|error| format!("{error:#}")));
    }
    print(&format!("Migrated {} volumes.\n", moved.len()))?;
    ensure!(problems.is_empty(), "some are left, so run this again once they are mended:\n  {}", problems.join("\n  "));
    Ok(())
}

async fn user_of_root(
    session: &NodeSession,
    local: &LocalBackend<'_>,
    pvs: &[PersistentVolume],
) -> Result<Option<String>> {
    for claim in
        pvs.iter().filter(|pv| volumes::shared_root(local, pv).is_some()).filter_map(|pv| Pv::from(pv.clone()).claim)
    {
        if let Some(pod) = pods_using(&session.kube, &claim).await?.pop() {
            return Ok(Some(pod));
        }
    }
    Ok(None)
}

async fn plan<'a>(session: &NodeSession, args: &Args, old: Old<'a>) -> Result<Move<'a>> {
    let wanted = args.takeover.wanted(old.storage.clone(), &old.claim.namespace, &old.claim.name);
    let import =
        Import::plan(old.local, Wanted { is_still_served: true, assume_stopped: true, assume_same: true, ..wanted })
            .await?;
    if !import.has_begun() {
        old.serving.iter().try_for_each(|serving| serving.check_data_is_on(&old.storage.name))?;
    }
    let class = if args.class_policy { session.kube.class(&import.mark.request.class).await? } else { None };
    Ok(Move { old, import, policy: class.map_or(Policy::Retain, |class| class.policy) })
}
