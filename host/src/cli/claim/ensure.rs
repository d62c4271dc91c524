//! `wharfinger claim ensure`

use anyhow::{Result, ensure};
use serde_json::json;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::model::size;

use super::lookup::{claims, read};
use super::waiting::Waiting;
use super::{expand, quota};
use crate::cli::output::{Output, report};
use crate::cli::remote::MANAGED_BY;
use crate::cli::values::{access_mode, positive_size};
use crate::cluster::api::{KubeApi, ask};
use crate::cluster::objects::Claim;

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// Such as 10Gi
    #[arg(long, value_parser = positive_size)]
    size: u64,
    /// The StorageClass [default: the cluster's]
    #[arg(long)]
    class: Option<String>,
    /// Such as ReadWriteMany or RWX. May be repeated [default: ReadWriteOnce]
    #[arg(long, value_name = "MODE", value_parser = access_mode, value_delimiter = ',')]
    access_mode: Vec<&'static str>,
    /// Grow a claim that exists and is smaller
    #[arg(long)]
    grow: bool,
    #[command(flatten)]
    waiting: Waiting,
}

pub async fn run(kube: &KubeApi, args: &Args, output: &Output) -> Result<()> {
    let name = &args.name;
    // Reading first spares a claim that exists from a quota, which would refuse the create.
    let result = match kube.claim_named(kube.client.default_namespace(), name).await? {
        Some(claim) => keep(kube, args, &claim).await?,
        None => match create(kube, args).await? {
            true => "created",
            false => keep(kube, args, &read(kube, name).await?).await?,
        },
    };
    report(output, "persistentvolumeclaim", name, result)?;
    args.waiting.until_it_has(kube, name, if args.grow { args.size } else { 0 }).await?;
    quota::note_if_unenforced(kube, name).await;
    Ok(())
}

/// `false` if someone else was first.
async fn create(kube: &KubeApi, args: &Args) -> Result<bool> {
    let modes = if args.access_mode.is_empty() { &["ReadWriteOnce"][..] } else { &args.access_mode };
    let claim = serde_json::from_value(json!({
        "metadata": { "name": args.name, "labels": { MANAGED_BY: "wharfinger" } },
        "spec": {
            "storageClassName": args.class,
            "accessModes": modes,
            "resources": { "requests": { "storage": size::format(args.size) } },
        },
    }))?;
    match ask("create the claim", claims(kube).create(&Default::default(), &claim)).await {
        Err(error) if error.kind == Kind::Busy => Ok(false),
        created => Ok(created.map(|_| true)?),
    }
}

async fn keep(kube: &KubeApi, args: &Args, Claim { spec, is_deleting, .. }: &Claim) -> Result<&'static str> {
    ensure!(!is_deleting, "claim {} is being deleted: wait until it is gone, and run this again", args.name);
    if args.class.as_ref().is_some_and(|class| *class != spec.class) {
        eprintln!("The claim exists with class {:?}, which cannot be changed.", spec.class);
    }
    if args.access_mode.iter().any(|mode| !spec.access_modes.iter().any(|has| has == mode)) {
        eprintln!("The claim exists with access modes {:?}, which cannot be changed.", spec.access_modes);
    }
    if spec.bytes() < args.size && !args.grow {
        eprintln!("The claim exists, and asks for {}. Give --grow to raise that.", spec.size);
    }
    Ok(if args.grow && expand::raise(kube, &args.name, args.size).await? { "expanded" } else { "unchanged" })
}
