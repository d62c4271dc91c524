//! Reaching a cluster, as kubectl does.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::cluster::api::KubeApi;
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
    Ok(KubeApi { client: trim::for_command(config.try_into().context("cannot use the kubeconfig")?) })
}

pub async fn find_cluster(file: Option<&Path>, context: Option<String>) -> Result<kube::Config> {
    let options = KubeConfigOptions { context, ..Default::default() };
    let chosen = match file {
        Some(file) => Kubeconfig::read_from(file),
        None if options.context.is_some() => Kubeconfig::read(),
        None => return kube::Config::infer().await.context("cannot find a cluster: set KUBECONFIG, or run in a pod"),
    };
    let chosen = chosen.context("cannot read the kubeconfig")?;
    kube::Config::from_custom_kubeconfig(chosen, &options)
        .await
        .context("cannot use the kubeconfig: see `kubectl config get-contexts`")
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread that hangs on a dead mount must not hold up the exit.
    runtime.shutdown_background();
    result
}
