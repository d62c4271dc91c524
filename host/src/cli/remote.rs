//! Reaching a cluster, as kubectl does.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use kube::client::RustlsTlsError;

pub use super::kubeconfig::find_cluster;
use crate::cluster::api::{KubeApi, tls};
use crate::cluster::trim;

/// On what a command makes.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

#[derive(clap::Args)]
pub struct Remote {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE", global = true, help_heading = "Cluster")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, value_name = "NAME", global = true, help_heading = "Cluster")]
    context: Option<String>,
    /// The namespace
    #[arg(short, long, value_name = "NAME", global = true, help_heading = "Cluster")]
    pub namespace: Option<String>,
}

#[derive(clap::Args)]
pub struct Selection {
    /// List what lies in any namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// List only what has these labels, such as app=db,tier!=cache
    #[arg(short = 'l', long, value_name = "LABELS", default_value = "", hide_default_value = true)]
    pub selector: String,
}

impl Remote {
    pub async fn config(&self) -> Result<kube::Config> {
        let mut config = self.own_config().await?;
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        Ok(config)
    }

    /// With the kubeconfig's namespace, whatever `-n` says.
    pub async fn own_config(&self) -> Result<kube::Config> {
        find_cluster(self.kubeconfig.as_deref(), self.context.clone()).await
    }

    pub async fn connect(&self) -> Result<KubeApi> {
        connect(self.config().await?)
    }
}

pub fn connect(config: kube::Config) -> Result<KubeApi> {
    Ok(KubeApi { client: trim::for_command(client(config)?) })
}

pub fn client(config: kube::Config) -> Result<kube::Client> {
    let client = kube::Client::try_from(config).map_err(|error| match &error {
        // kube blames the key for any fault of the pair.
        kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(cause)) => {
            anyhow!("the user's client certificate cannot be used: {}", tls::explain(&cause.to_string()))
        }
        _ => error.into(),
    });
    client.context("cannot use the kubeconfig")
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread that hangs on a dead mount must not hold up the exit.
    runtime.shutdown_background();
    result
}
