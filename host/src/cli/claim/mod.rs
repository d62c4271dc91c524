//! `wharfinger claim`

mod ensure;
mod expand;
mod status;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Api;
use serde_json::json;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::model::size;

use super::output::Output;
use super::remote::Remote;
use crate::cluster::api::KubeApi;
use crate::cluster::objects::Claim;

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a claim unless it exists
    Ensure(ensure::Args),
    /// Ask for a larger size
    Expand(expand::Args),
    /// Say why a claim is in its state, and what its volume is
    Status { name: String },
}

#[derive(clap::Args)]
struct Waiting {
    /// Wait until the claim is Bound and has its size
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub async fn run(Args { command, output, remote }: Args) -> Result<()> {
    let kube = &remote.connect().await?;
    match command {
        Command::Ensure(args) => ensure::run(kube, &args, &output).await,
        Command::Expand(args) => expand::run(kube, &args, &output).await,
        Command::Status { name } => status::run(kube, &name, &output).await,
    }
}

fn claims(kube: &KubeApi) -> Api<PersistentVolumeClaim> {
    Api::default_namespaced(kube.client.clone())
}

fn no_such_claim(kube: &KubeApi, name: &str) -> String {
    format!("there is no claim {name} in namespace {}: check -n", kube.client.default_namespace())
}

async fn read(kube: &KubeApi, name: &str) -> Result<Claim> {
    kube.claim_named(kube.client.default_namespace(), name).await?.with_context(|| no_such_claim(kube, name))
}

pub fn positive_size(text: &str) -> Result<u64, String> {
    Some(size::parse(text)?).filter(|bytes| *bytes > 0).ok_or_else(|| "it must be more than zero".into())
}

pub fn report(output: &Output, kind: &str, name: &str, result: &str) -> Result<()> {
    output.one(&json!({ "name": name, "result": result }), &[format!("{kind}/{name} {result}")])
}

impl Waiting {
    async fn until_it_has(&self, kube: &KubeApi, name: &str, bytes: u64) -> Result<()> {
        if !self.wait {
            return Ok(());
        }
        let started = Instant::now();
        loop {
            match kube.claim_named(kube.client.default_namespace(), name).await {
                Ok(None) => bail!(no_such_claim(kube, name)),
                Ok(Some(claim)) if capacity(&claim).is_some_and(|has| has >= bytes) => return Ok(()),
                Err(error) if error.kind != Kind::Retry => return Err(error.into()),
                _ if started.elapsed() > self.timeout => {
                    let why = status::explain(kube, name).await?.why.join(" ");
                    bail!("gave up waiting after {}. {why}", humantime::format_duration(self.timeout));
                }
                _ => {
                    tokio::time::sleep(
                        (started.elapsed() / 5).clamp(Duration::from_millis(100), Duration::from_secs(2)),
                    )
                    .await
                }
            }
        }
    }
}

/// `None` until it is Bound.
fn capacity(claim: &Claim) -> Option<u64> {
    size::parse(claim.resize.as_ref()?.capacity.as_ref()?).ok()
}
