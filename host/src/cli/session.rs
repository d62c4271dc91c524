//! A command that works on this node's storage, and on the cluster.

use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use wharfinger_storage::StoreHandle;
use wharfinger_storage::config::{BackendConfig, Config};
use wharfinger_storage::model::error::Kind;

use super::here::NodeArgs;
use super::remote::{self, Remote};
use crate::admin::LocalBackend;
use crate::backend::{Backend, Catalog, load_plugin};
use crate::cluster::api::KubeApi;
use crate::cluster::marks::ClusterMarks;
use crate::runtime::Engine;

pub struct NodeSession {
    pub kube: KubeApi,
    config: Config,
    pub node: String,
}

#[derive(clap::Args)]
pub struct HostNamespace {
    /// Where the hosts run, and CHAP Secrets go [default: that of a running host, or else the kubeconfig's]
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    host_namespace: Option<String>,
}

impl NodeSession {
    /// `hosts` is for a command that may make Secrets.
    pub fn run(
        here: &NodeArgs,
        remote: &Remote,
        hosts: Option<&HostNamespace>,
        work: impl AsyncFnOnce(&Self) -> Result<()> + Send,
    ) -> Result<()> {
        let config = Catalog::read_config(&here.config()).map_err(Error::msg)?;
        let cluster = remote::block_on(async {
            let Some(hosts) = hosts else { return remote.config().await };
            let mut cluster = remote.own_config().await?;
            cluster.default_namespace = hosts.find(&cluster, &config).await?;
            Ok(cluster)
        });
        let cluster = here.carry(cluster?);
        here.work(|| {
            remote::block_on(async {
                work(&Self { kube: remote::connect(cluster)?, config, node: here.node.clone() }).await
            })
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = &BackendConfig> {
        self.config.backends.iter().filter(|entry| entry.runs_on(&self.node))
    }

    /// For work that calls no plugin.
    pub async fn open(&self, entry: &BackendConfig) -> Result<LocalBackend<'_>> {
        let backend = Backend {
            config: Arc::new(entry.clone()),
            settings: self.config.settings.clone(),
            plugin: Err(Kind::Invalid.error("it has no grant for storage")),
            store: StoreHandle::granted(&entry.grants, ClusterMarks::of(&self.kube.client)),
        };
        Ok(LocalBackend::open(&self.kube, backend, &self.node).await?)
    }

    /// Loads the plugin if only that knows the backend's scope. With no plugin at hand, it is node scope.
    pub async fn open_to_write_pvs(&self, entry: &BackendConfig) -> Result<LocalBackend<'_>> {
        let local = self.open(entry).await?;
        if local.backend.known_scope().is_err() && entry.plugin().exists() {
            return self.open_with_plugin(entry).await;
        }
        Ok(local)
    }

    pub async fn open_with_plugin(&self, entry: &BackendConfig) -> Result<LocalBackend<'_>> {
        let (mut local, engine, entry) =
            (self.open(entry).await?, Engine::for_command(&self.config.runtime)?, entry.clone());
        let load = move || load_plugin(&engine, &entry);
        local.backend.plugin = Ok(Arc::new(tokio::task::spawn_blocking(load).await?.map_err(Error::msg)?));
        Ok(local)
    }
}

impl HostNamespace {
    /// A PV names its Secret for life, so this must not be guessed wrong.
    async fn find(&self, cluster: &kube::Config, config: &Config) -> Result<String> {
        let (own, kube) = (&cluster.default_namespace, remote::connect(cluster.clone())?);
        let makes_secrets = |entry: &&BackendConfig| entry.grants.iscsi.as_ref().is_some_and(|iscsi| iscsi.chap);
        let (None, Some(entry)) = (&self.host_namespace, config.backends.iter().find(makes_secrets)) else {
            return Ok(self.host_namespace.as_ref().unwrap_or(own).clone());
        };
        let adverts = kube.visible_adverts().await?;
        let found = adverts.into_iter().find(|(_, advert, _)| advert.provisioner == entry.provisioner);
        let namespace = found.map(|(namespace, ..)| namespace);
        ensure!(
            namespace.is_some() || own != "default",
            "no host runs: start one, or say where it will with --host-namespace"
        );
        Ok(namespace.unwrap_or(own.clone()))
    }
}
