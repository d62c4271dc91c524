//! What all the tasks of a running host share.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::Client;
use tokio::sync::watch;
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::model::node::NodeInfo;
use wharfinger_storage::model::text::clip;

use super::api::KubeApi;
use super::backend_state::{BackendState, BackendStatus};
use super::cache::Cache;
use super::events::Recorder;
use super::objects::{Advert, Node, Offered};

pub struct Context {
    pub node_name: String,
    pub kube: KubeApi,
    pub cache: Cache,
    pub events: Recorder,
    /// By `BackendConfig::key`.
    pub(super) backends: watch::Sender<BTreeMap<String, Arc<BackendState>>>,
}

impl Context {
    pub fn new(client: Client, node: &str) -> Self {
        Self {
            node_name: node.into(),
            events: Recorder::new(client.clone(), node),
            kube: KubeApi { client },
            cache: Cache::default(),
            backends: Default::default(),
        }
    }

    pub(super) fn node_info(&self) -> NodeInfo {
        NodeInfo { address: self.node().address, namespace: self.kube.client.default_namespace().into() }
    }

    pub(super) fn node(&self) -> Arc<Node> {
        self.cache.nodes.get(&self.node_name).unwrap_or_else(|| Arc::new(Node::unregistered(&self.node_name)))
    }

    /// This host's backends of one provisioner.
    pub(super) fn backends_of(&self, provisioner: &str) -> Vec<(String, Arc<BackendState>)> {
        let backends = self.backends.borrow();
        let theirs = backends.iter().filter(|(_, state)| state.backend.borrow().config.provisioner == provisioner);
        theirs.map(|(name, state)| (name.clone(), state.clone())).collect()
    }

    /// What this host tells the others about a backend.
    pub(super) fn advert(&self, state: &BackendState, status: &BackendStatus) -> Advert {
        let (node, provisioner) = (self.node(), &status.backend.config.provisioner);
        let classes = self.cache.classes.all();
        let outside =
            classes.iter().filter(|class| class.provisioner == *provisioner && !node.lies_in(&class.topology));
        let mut outside: Vec<String> = outside.map(|class| class.name.clone()).collect();
        outside.sort();
        // A plugin that is being compiled will serve in a moment.
        let problem = status.check_able().err().filter(|error| error.kind != Kind::Pending);
        Advert {
            node: node.name.clone(),
            provisioner: provisioner.clone(),
            problem: problem.map(|error| clip(&error.message, 800)),
            room: status.room,
            backend: status.backend.config.name.clone(),
            leadership: (status.backend.scope() == Scope::Cluster).then_some(status.leadership),
            release: env!("CARGO_PKG_VERSION").into(),
            plugin: status.backend.plugin.as_ref().ok().map(|plugin| Offered::new(plugin, status.backend.features())),
            class_match: status.backend.config.class_match.clone(),
            awaited: status.awaited.clone(),
            outside,
            making: state.index.slow_volumes(),
            refusals: state.index.refusals(),
        }
    }
}
