//! `wharfinger claim move`

use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::MultiProgress;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::model::size;

use super::lookup::read;
use crate::admin::moving::drain;
use crate::admin::moving::hosts::Hosts;
use crate::admin::moving::orders::{self, Outcome, Standing};
use crate::cli::here::node_name;
use crate::cli::moving::{self, Display, Flags, POLL, Timeout};
use crate::cli::output::{Consent, Output, report};
use crate::cluster::api::KubeApi;
use crate::cluster::objects::{Claim, Content, Phase, Pv};

const KIND: &str = "persistentvolumeclaim";

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// The node that is to have the volume
    #[arg(long, value_name = "NODE", value_parser = node_name, required_unless_present = "cancel")]
    to: Option<String>,
    /// Stop the move, and leave the volume where it was
    #[arg(long, conflicts_with_all = ["to", "evict", "delete_source", "bandwidth"])]
    cancel: bool,
    #[command(flatten)]
    flags: Flags,
    /// Show the progress until the move has ended
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(kube: &KubeApi, args: &Args, output: &Output) -> Result<()> {
    let (name, claim) = (&args.name, read(kube, &args.name).await?);
    let volume = claim.volume.as_ref().with_context(|| format!("claim {name} has no volume yet"))?;
    let Some(to) = &args.to else {
        let was_moving =
            orders::cancel(kube, volume).await.with_context(|| format!("cannot cancel the move of {name}"))?;
        if was_moving && args.wait {
            wait(kube, args, volume, None).await?;
        }
        return report(output, KIND, name, if was_moving { "move cancelled" } else { "unchanged" });
    };
    let ordered = order(kube, args, &claim, volume, to).await.with_context(|| format!("cannot move claim {name}"))?;
    let Some(id) = ordered else { return report(output, KIND, name, "unchanged") };
    if !args.wait {
        return report(output, KIND, name, "moving");
    }
    wait(kube, args, volume, Some(&id)).await?;
    report(output, KIND, name, "moved")
}

/// Returns the order's id. `None` if the volume is there already.
async fn order(kube: &KubeApi, args: &Args, claim: &Claim, volume: &str, to: &str) -> Result<Option<String>> {
    let pv = kube.pv(volume).await?;
    let standing = Standing::read(kube, volume).await?;
    if let Standing::Recorded(found) = &standing {
        ensure!(found.phase != Phase::Aborting, "it {}. Wait for that", moving::describe(&standing));
    }
    if let Some((id, node)) = standing.under_way() {
        ensure!(node == to, orders::is_moving_elsewhere(node));
        // There is nothing to add, or it is too late for that.
        if args.flags.options() == Default::default() || pv.as_ref().is_none_or(|pv| pv.move_order.is_none()) {
            return Ok(Some(id.into()));
        }
    }
    let pv =
        pv.filter(|pv| pv.claim.as_ref() == Some(&claim.id)).context("it has no PV: see `wharfinger claim status`")?;
    if pv.node().is_some_and(|node| node == to) {
        return Ok(None);
    }
    args.consent.ask(&plan(kube, args, claim, &pv, to).await?)?;
    Ok(Some(orders::give(kube, &pv, to, args.flags.options()).await?))
}

async fn plan(kube: &KubeApi, args: &Args, claim: &Claim, pv: &Pv, to: &str) -> Result<Vec<String>> {
    let hosts = Hosts::read(kube).await?;
    let source = hosts.source_of(pv).map_err(|reason| anyhow!(reason))?;
    let target = hosts.target(source, &claim.spec.class, to).map_err(|reason| anyhow!(reason))?;
    let (name, from, capacity) = (&claim.id.name, &source.advert.node, &pv.capacity);
    let mut lines = vec![format!("Claim {name} ({}, {capacity}) will move from node {from} to node {to}.", pv.name)];
    let earlier = orders::order_on(pv)?.map(|order| order.options).unwrap_or_default();
    lines.extend(moving::course(args.flags.options().on_top_of(earlier), from));
    // A directory or a thin volume may need less than its size.
    if let Some(room) = target.room().filter(|room| size::parse(capacity).is_ok_and(|bytes| bytes > *room)) {
        lines.push(format!("Node {to} has room for only {}, so the move may fail.", size::roughly(room)));
    }
    if drain::holds_its_pods(pv) {
        if target.advert.is_cordoned == Some(true) {
            lines.push(format!("Node {to} is cordoned, so no pod could start there."));
        }
        for other in drain::companions(kube, &claim.id).await? {
            let volume = kube.claim_named(&claim.id.namespace, &other).await?.and_then(|other| other.volume);
            let Some(volume) = volume else { continue };
            if kube.pv(&volume).await?.is_some_and(|pv| drain::holds_its_pods(&pv) && pv.node() == Some(from)) {
                lines.push(format!("Its pod also uses claim {other}, and cannot start until that has moved too."));
            }
        }
    }
    let is_its = |content: &Content| {
        content.volume.as_ref() == Some(&pv.name) && content.node.as_ref().is_none_or(|node| node == from)
    };
    lines.extend(moving::fate_of(&moving::snapshots(kube, is_its).await?, from));
    Ok(lines)
}

/// With no `id`, it waits for a move that has been cancelled.
async fn wait(kube: &KubeApi, args: &Args, volume: &str, id: Option<&str>) -> Result<()> {
    let (started, mut display) = (Instant::now(), Display::new(&args.name, &MultiProgress::new()));
    loop {
        match Standing::read(kube, volume).await {
            Ok(standing) => {
                display.show(&standing)?;
                let has_ended = match id.map(|id| standing.outcome_of(id)) {
                    Some(Outcome::Stayed) => bail!("claim {} {}", args.name, moving::describe(&standing)),
                    Some(Outcome::Open) => false,
                    Some(Outcome::Moved) => true,
                    None => standing.under_way().is_none(),
                };
                // It has that once it is Bound again.
                if has_ended && read(kube, &args.name).await?.resize.is_some() {
                    return Ok(());
                }
            }
            Err(error) if error.kind == Kind::Retry => eprintln!("{error}"),
            Err(error) => bail!(error),
        }
        args.timeout.check(started)?;
        tokio::time::sleep(POLL).await;
    }
}
