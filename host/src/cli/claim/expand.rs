//! `wharfinger claim expand`

use anyhow::{Result, ensure};
use serde_json::json;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::model::size;

use super::lookup::read;
use super::quota;
use super::waiting::Waiting;
use crate::cli::output::{Output, report};
use crate::cli::values::positive_size;
use crate::cluster::api::KubeApi;

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// Such as 20Gi
    #[arg(long, value_parser = positive_size)]
    size: u64,
    #[command(flatten)]
    waiting: Waiting,
}

pub async fn run(kube: &KubeApi, Args { name, size, waiting }: &Args, output: &Output) -> Result<()> {
    let spec = read(kube, name).await?.spec;
    ensure!(
        spec.bytes() <= *size,
        "claim {name} asks for {}, and a claim cannot shrink: give a larger --size",
        spec.size
    );
    let result = if raise(kube, name, *size).await? { "expanded" } else { "unchanged" };
    report(output, "persistentvolumeclaim", name, result)?;
    waiting.until_it_has(kube, name, *size).await?;
    quota::note_if_unenforced(kube, name).await;
    Ok(())
}

/// Never lowers the request, whoever else writes to it. `false` if it is that high already.
pub async fn raise(kube: &KubeApi, name: &str, bytes: u64) -> Result<bool> {
    loop {
        let claim = read(kube, name).await?;
        if claim.spec.bytes() >= bytes {
            return Ok(false);
        }
        // Kubernetes would take such a request, and may never let it be taken back.
        if let Some(limit) = &claim.spec.limit {
            ensure!(
                size::parse(limit).is_ok_and(|limit| bytes <= limit),
                "claim {name} has a limit of {limit}, which cannot be changed: for more than that, make a new claim"
            );
        }
        let patch = json!({ "spec": { "resources": { "requests": { "storage": size::format(bytes) } } } });
        match kube.patch_claim(&claim, None, patch).await {
            Err(error) if error.kind == Kind::Busy => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            patched => return Ok(patched.map(|_| true)?),
        }
    }
}
