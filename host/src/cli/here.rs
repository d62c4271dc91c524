//! The flags of every command that works on a node.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use wharfinger_storage::config::OWN_ROOT;
use wharfinger_storage::model::text::is_dns_name;
use wharfinger_storage::system::node;

#[derive(clap::Args)]
pub struct NodeArgs {
    /// The config file
    #[arg(long, value_name = "FILE", default_value = "/etc/wharfinger/config.yaml")]
    config: PathBuf,
    /// The name of this node in the cluster
    #[arg(long, value_name = "NAME", env = "NODE_NAME", value_parser = node_name)]
    pub node: String,
    /// In a privileged pod with hostPID: use the node's own paths, tools and network
    #[arg(long, env = "WHARFINGER_ENTER_NODE")]
    enter_node: bool,
}

pub fn node_name(text: &str) -> Result<String, &'static str> {
    is_dns_name(text).then(|| text.into()).ok_or("it is not a node name: use one that `kubectl get nodes` shows")
}

/// As kubelet names its node. Only for a command that changes nothing, since the guess may be wrong.
pub fn default_to_host_name(node: clap::Arg) -> clap::Arg {
    static HOST_NAME: LazyLock<String> = LazyLock::new(|| {
        std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_lowercase()
    });
    let help = "The name of this node in the cluster [default: the host name]";
    node.required(false).default_value(HOST_NAME.as_str()).hide_default_value(true).help(help)
}

impl NodeArgs {
    pub fn config(&self) -> PathBuf {
        self.own(&self.config)
    }

    /// Whether [`Self::work`] has all the node's files before it, and not just a pod's volumes.
    pub fn sees_node(&self) -> bool {
        self.enter_node || std::env::var_os("KUBERNETES_SERVICE_HOST").is_none()
    }

    /// Runs `work` where the storage is. Any runtime must be started inside it, since threads keep the
    /// namespaces that they were started in.
    pub fn work<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        if !self.enter_node {
            return work();
        }
        node::inside(work)
            .context("cannot enter the node: run in a privileged pod with hostPID, or drop --enter-node")?
    }

    /// Keeps the service account's token and certificate, which rotate, within reach of [`Self::work`].
    pub fn carry(&self, mut cluster: kube::Config) -> kube::Config {
        cluster.root_cert_file = cluster.root_cert_file.map(|file| self.own(&file));
        let token = cluster.auth_info.token_file.take();
        cluster.auth_info.token_file = token.map(|file| self.own(Path::new(&file)).display().to_string());
        cluster
    }

    /// A file of this program's own container.
    fn own(&self, file: &Path) -> PathBuf {
        match file.strip_prefix("/") {
            _ if !self.enter_node => file.into(),
            Ok(below) => Path::new(OWN_ROOT).join(below),
            Err(_) => Path::new(OWN_ROOT).join("proc/self/cwd").join(file),
        }
    }
}
