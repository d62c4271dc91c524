//! Finds the cluster that kubectl would.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::proxy;

pub async fn find_cluster(file: Option<&Path>, context: Option<String>) -> Result<kube::Config> {
    let is_chosen = file.is_some() || context.is_some();
    let (mut config, own_proxy) = match load(file, context).await {
        Ok(loaded) => loaded,
        Err(error) if is_chosen => return Err(error),
        Err(error) => {
            return kube::Config::incluster()
                .map_err(|_| error.context("cannot find a cluster: set KUBECONFIG, or run in a pod"));
        }
    };
    // Only now, so that a bad proxy never sends a pod to its own cluster in place of the kubeconfig's.
    config.proxy_url = proxy::choose(&config, own_proxy.as_deref())?;
    Ok(config)
}

/// With the cluster's `proxy-url`.
async fn load(file: Option<&Path>, context: Option<String>) -> Result<(kube::Config, Option<String>)> {
    let kubeconfig = match file {
        Some(file) => Kubeconfig::read_from(file).map_err(Into::into),
        None => read_listed(),
    };
    let kubeconfig = kubeconfig.context("cannot read the kubeconfig")?;
    let own_proxy = own_proxy(&kubeconfig, context.as_ref());
    let options = KubeConfigOptions { context, ..Default::default() };
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
    Ok((config.context("cannot use the kubeconfig: see `kubectl config get-contexts`")?, own_proxy))
}

/// kubectl passes over a listed file that does not exist, and over an empty `current-context`. kube does neither.
fn read_listed() -> Result<Kubeconfig> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let files: Vec<PathBuf> = std::env::split_paths(&list).filter(|file| file.exists()).collect();
    if files.is_empty() {
        return Ok(Kubeconfig::read()?);
    }
    let mut merged = Kubeconfig::default();
    for file in files {
        let mut next = Kubeconfig::read_from(&file).with_context(|| file.display().to_string())?;
        next.current_context = next.current_context.filter(|name| !name.is_empty());
        merged = merged.merge(next)?;
    }
    Ok(merged)
}

/// The `proxy-url` of the context's cluster.
fn own_proxy(kubeconfig: &Kubeconfig, context: Option<&String>) -> Option<String> {
    let name = context.or(kubeconfig.current_context.as_ref())?;
    let context = kubeconfig.contexts.iter().find(|named| named.name == *name)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.clone().filter(|url| !url.is_empty())
}
