//! `--wait`

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use wharfinger_storage::model::error::Kind;

use super::lookup::{capacity, no_such_claim};
use super::status;
use crate::cluster::api::KubeApi;

#[derive(clap::Args)]
pub struct Waiting {
    /// Wait until the claim is Bound and has its size
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Waiting {
    pub async fn until_it_has(&self, kube: &KubeApi, name: &str, bytes: u64) -> Result<()> {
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
