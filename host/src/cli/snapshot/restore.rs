//! `wharfinger snapshot restore`

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::json;
use wharfinger_storage::model::csi::OriginKind;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::model::size;

use super::row::{CLAIM_SPEC, Row};
use crate::cli::claim::lookup::{claims, read};
use crate::cli::claim::waiting::Waiting;
use crate::cli::output::{Output, report};
use crate::cli::remote::MANAGED_BY;
use crate::cli::values::{access_mode, positive_size};
use crate::cluster::api::{KubeApi, ask};
use crate::cluster::objects::DataSource;
use crate::cluster::{snapshot_api, snapshot_source};

#[derive(clap::Args)]
pub struct Args {
    snapshot: String,
    /// The name of the new claim
    claim: String,
    /// Such as 20Gi [default: the snapshot's]
    #[arg(long, value_parser = positive_size)]
    size: Option<u64>,
    /// The StorageClass [default: that of the snapshot's claim]
    #[arg(long)]
    class: Option<String>,
    /// Such as ReadOnlyMany or ROX. May be repeated [default: those of the snapshot's claim, or else ReadWriteOnce]
    #[arg(long, value_name = "MODE", value_parser = access_mode, value_delimiter = ',')]
    access_mode: Vec<&'static str>,
    #[command(flatten)]
    waiting: Waiting,
}

/// What the snapshot's claim asked for, as far as that is known.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Original {
    storage_class_name: Option<String>,
    access_modes: Vec<String>,
    volume_mode: Option<String>,
}

pub async fn run(kube: &KubeApi, args: &Args, output: &Output) -> Result<()> {
    let (name, namespace) = (&args.snapshot, kube.client.default_namespace());
    let snapshot = kube.snapshot(namespace, name).await?;
    let snapshot = snapshot
        .with_context(|| format!("there is no snapshot {name} in namespace {namespace}: see `wharfinger snapshots`"))?;
    let row = Row::from(snapshot.clone());
    ensure!(
        row.ready && !row.deleting,
        "snapshot {name} is not ready, or is being deleted: see `wharfinger snapshots`"
    );
    let least = row.size.as_deref().and_then(|size| size::parse(size).ok()).filter(|bytes| *bytes > 0);
    let bytes = args.size.or(least).with_context(|| format!("snapshot {name} does not tell its size: give --size"))?;
    ensure!(
        least <= Some(bytes),
        "snapshot {name} has {}: give a --size of at least that",
        row.size.unwrap_or_default()
    );

    let original = original(kube, &snapshot, row.claim.as_deref()).await?;
    let class = args.class.clone().or(original.storage_class_name).filter(|class| !class.is_empty());
    let class = class
        .with_context(|| format!("the claim of snapshot {name} is gone, and its class is not known: give --class"))?;
    let modes = match (&args.access_mode[..], &original.access_modes[..]) {
        ([], []) => json!(["ReadWriteOnce"]),
        ([], modes) => json!(modes),
        (modes, _) => json!(modes),
    };
    let claim = serde_json::from_value(json!({
        "metadata": { "name": args.claim, "labels": { MANAGED_BY: "wharfinger" } },
        "spec": {
            "storageClassName": class,
            "accessModes": modes,
            "volumeMode": original.volume_mode,
            "resources": { "requests": { "storage": size::format(bytes) } },
            "dataSource": { "apiGroup": snapshot_api::GROUP, "kind": "VolumeSnapshot", "name": name },
        },
    }))?;
    let result = match ask("create the claim", claims(kube).create(&Default::default(), &claim)).await {
        Err(error) if error.kind == Kind::Busy => match read(kube, &args.claim).await?.spec.data_source {
            Some(DataSource::Copy(OriginKind::Snapshot, source)) if source == *name => "unchanged",
            _ => bail!("claim {} exists, and a restore never writes over a volume: choose a new name", args.claim),
        },
        created => created.map(|_| "created")?,
    };
    report(output, "persistentvolumeclaim", &args.claim, result)?;
    args.waiting.until_it_has(kube, &args.claim, 0).await
}

async fn original(kube: &KubeApi, snapshot: &DynamicObject, claim: Option<&str>) -> Result<Original> {
    if let Some(kept) = snapshot.annotations().get(CLAIM_SPEC).and_then(|json| serde_json::from_str(json).ok()) {
        return Ok(kept);
    }
    if let Some(name) = claim
        && let Some(claim) = kube.claim_named(kube.client.default_namespace(), name).await?
    {
        let spec = claim.spec;
        return Ok(Original {
            storage_class_name: Some(spec.class),
            access_modes: spec.access_modes,
            volume_mode: spec.mode,
        });
    }
    // A tenant may not read it. The new claim's events then say if it has the wrong mode.
    let content = snapshot_source::content_of(kube, snapshot).await.ok().flatten();
    let volume_mode = content.and_then(|content| content.data["spec"]["sourceVolumeMode"].as_str().map(String::from));
    Ok(Original { volume_mode, ..Default::default() })
}
