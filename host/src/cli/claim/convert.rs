//! `wharfinger claim convert`

use anyhow::{Context, Result};

use super::lookup::read;
use crate::admin::conversion::Conversion;
use crate::cli::output::{Consent, Output, report};
use crate::cli::remote::{self, Remote};
use crate::cluster::api::KubeApi;
use crate::cluster::objects::{Claim, Mounter};
use crate::cluster::relocation::successor::Successors;

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// Give it a `local`, `nfs` or `iscsi` PV again, which kubelet mounts by itself
    #[arg(long)]
    back: bool,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(kube: &KubeApi, remote: &Remote, args: &Args, output: &Output) -> Result<()> {
    let (name, claim) = (&args.name, read(kube, &args.name).await?);
    let hosts = among_hosts(kube, remote, &claim).await?;
    let conversion = Conversion::plan(&hosts, &claim, if args.back { Mounter::Kubelet } else { Mounter::Host }).await?;
    if conversion.is_due() {
        let (pv, driver) = (&conversion.pv.name, &conversion.pv.provisioner);
        let effect = match args.back {
            true => "Its pods will no longer need a host to start and stop. It can have no new snapshots.".into(),
            false => format!("Its pods will need the driver {driver} to start and stop. It can have snapshots."),
        };
        let kind = if args.back { "one that kubelet mounts by itself" } else { "a csi PV" };
        args.consent.ask(&[
            format!("PV {pv} will be deleted, and made again as {kind}. The data stays where it is."),
            format!("Claim {name} will be Lost for some seconds, and then Bound again."),
            effect,
        ])?;
    }
    conversion.carry_out().await.context("the data is safe, so run this again")?;
    report(output, "persistentvolumeclaim", name, if conversion.is_due() { "converted" } else { "unchanged" })
}

/// A client for the namespace of the volume's hosts.
async fn among_hosts(kube: &KubeApi, remote: &Remote, claim: &Claim) -> Result<KubeApi> {
    let volume = claim.volume.as_ref().with_context(|| format!("claim {} has no volume yet", claim.id.name))?;
    let provisioner = kube.pv(volume).await?.map(|pv| pv.provisioner);
    let mut adverts = kube.visible_adverts().await?;
    adverts.retain(|(_, host, _)| provisioner.as_ref().is_none_or(|name| *name == host.provisioner));
    adverts.dedup_by(|a, b| a.0 == b.0);
    for (default_namespace, ..) in adverts {
        let mut config = remote.own_config().await?;
        config.default_namespace = default_namespace;
        let hosts = remote::connect(config)?;
        // With no PV, an earlier run was cut short, and has saved the next one there.
        if provisioner.is_some() || Successors::read(&hosts).await?.held_by(volume, &claim.id.uid).is_some() {
            return Ok(hosts);
        }
    }
    anyhow::bail!("no Wharfinger host serves the volume of claim {}: see `wharfinger claim status`", claim.id.name)
}
