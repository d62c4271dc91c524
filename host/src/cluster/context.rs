//! What all the tasks of a running host share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kube::Client;
use tokio::sync::watch;
use wharfinger_storage::config::grants::Quota;
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::node::NodeInfo;
use wharfinger_storage::model::text::clip;

use super::api::KubeApi;
use super::backend_state::{BackendState, BackendStatus};
use super::cache::Cache;
use super::events::Recorder;
use super::moves::server::Server;
use super::objects::{Advert, Leadership, Node};
use super::trim;
use super::verified_store::is_node_bound;
use super::vitals::Vitals;

pub(super) const UNHEARD: &str =
    "its watches do not show its own writes: if etcd has been restored, restart the API server";

pub struct Context {
    pub node_name: String,
    pub kube: KubeApi,
    /// For pods, and for a PV that is to be made again with all that it has.
    pub(super) untrimmed: KubeApi,
    pub(super) move_server: Server,
    pub cache: Cache,
    pub events: Recorder,
    pub vitals: Vitals,
    /// By `BackendConfig::key`.
    pub(super) backends: watch::Sender<BTreeMap<String, Arc<BackendState>>>,
}

impl Context {
    /// `unretried` sends no request twice. An eviction that is refused looks like a server that is overloaded.
    pub fn new(client: Client, unretried: Client, node: &str) -> Self {
        let untrimmed = KubeApi { client: trim::for_command(unretried) };
        let client = trim::for_host(client);
        Self {
            untrimmed,
            move_server: Server::default(),
            node_name: node.into(),
            events: Recorder::new(client.clone(), node),
            kube: KubeApi { client },
            cache: Cache::default(),
            vitals: Vitals::default(),
            backends: Default::default(),
        }
    }

    pub(super) fn node_info(&self) -> NodeInfo {
        NodeInfo {
            name: self.node_name.clone(),
            address: self.node().address,
            namespace: self.kube.client.default_namespace().into(),
        }
    }

    pub(super) fn node(&self) -> Arc<Node> {
        self.cache.nodes.get(&self.node_name).unwrap_or_else(|| Arc::new(Node::unregistered(&self.node_name)))
    }

    /// A copy, so that no lock is held while they are looked at.
    pub(super) fn all_backends(&self) -> Vec<Arc<BackendState>> {
        self.backends.borrow().values().cloned().collect()
    }

    /// This host's backends of one provisioner.
    pub(super) fn backends_of(&self, provisioner: &str) -> Vec<(String, Arc<BackendState>)> {
        let backends = self.backends.borrow();
        let theirs = backends.iter().filter(|(_, state)| state.backend.borrow().config.provisioner == provisioner);
        theirs.map(|(name, state)| (name.clone(), state.clone())).collect()
    }

    /// Fails while the cache cannot be trusted to show what happens.
    pub(super) fn check_hearing(&self) -> Result<()> {
        let is_unheard = self.backends.borrow().values().any(|state| state.is_unheard.load(Ordering::Relaxed));
        match is_unheard.then(|| UNHEARD.into()).or_else(|| self.cache.lasting_doubt()) {
            Some(cause) => {
                Err(Kind::Retry.error(format!("the host is out of touch with the API server, since {cause}")))
            }
            None => Ok(()),
        }
    }

    /// No pod could use a volume that is bound to a node that does not exist. Those that exist are still looked after.
    pub(super) fn check_node(&self, status: &BackendStatus) -> Result<()> {
        let (name, nodes) = (&self.node_name, &self.cache.nodes);
        let is_node_bound = status.store.as_ref().is_ok_and(|store| store.is_node_bound);
        if is_node_bound && nodes.is_synced() && nodes.get(name).is_none() {
            return Err(Kind::Retry.error(format!(
                "there is no Node {name}: start the host with a --node that `kubectl get nodes` shows"
            )));
        }
        Ok(())
    }

    /// Why new claims should go to another host.
    pub(super) fn check_takes_claims(&self, status: &BackendStatus) -> Result<()> {
        self.check_hearing()?;
        status.check_able()?;
        self.check_node(status)
    }

    /// Whether the status was found with tables that are still trusted.
    pub(super) fn is_current(&self, status: &BackendStatus) -> bool {
        status.round == self.cache.round() && self.check_hearing().is_ok()
    }

    /// `pending` until this host and its peers have held their marks against the cluster as it is now.
    pub(super) fn check_caught_up(&self, status: &BackendStatus) -> Result<()> {
        let provisioner = &status.backend.config.provisioner;
        let is_behind =
            |(_, state): &(String, Arc<BackendState>)| state.status().is_some_and(|own| !self.is_current(&own));
        if !self.is_current(status) || self.backends_of(provisioner).iter().any(is_behind) {
            return Err(Kind::Pending.error("catching up"));
        }
        match self.cache.renewals.awaited_node(provisioner) {
            Some(node) => Err(Kind::Pending.error(format!("waiting to hear from node {node}"))),
            None => Ok(()),
        }
    }

    /// What this host tells the others about a backend, but for its plugin, which placement does not need.
    pub(super) fn advert(&self, state: &BackendState, status: &BackendStatus) -> Advert {
        let (node, provisioner) = (self.node(), &status.backend.config.provisioner);
        let classes = self.cache.classes.all();
        let outside =
            classes.iter().filter(|class| class.provisioner == *provisioner && !node.lies_in(&class.topology));
        let mut outside: Vec<String> = outside.map(|class| class.name.clone()).collect();
        outside.sort();
        // A plugin that is being compiled will serve in a moment.
        let problem = self.check_takes_claims(status).err().filter(|error| error.kind != Kind::Pending);
        // What a host knew when it last led is out of date.
        let (unhealthy, unhealthy_count) =
            if status.leadership == Leadership::Leading { state.index.unhealthy() } else { Default::default() };
        let backend = &status.backend;
        let has_moves =
            backend.settings.moves.is_some() && is_node_bound(backend) && !backend.features().is_forwarded();
        Advert {
            moves: has_moves.then(|| self.move_server.advert()).flatten(),
            node: node.name.clone(),
            provisioner: provisioner.clone(),
            problem: problem.map(|error| clip(&error.message, 800)),
            room: status.told_room,
            exact_room: Some(status.room),
            renews_quietly: true,
            backend: status.backend.config.name.clone(),
            leadership: (status.backend.scope() == Scope::Cluster).then_some(status.leadership),
            release: env!("CARGO_PKG_VERSION").into(),
            plugin: None,
            class_match: status.backend.config.class_match.clone(),
            awaited: status.awaited.clone(),
            is_behind: !self.is_current(status),
            is_cordoned: Some(node.is_cordoned),
            outside,
            making: state.index.slow_volumes(),
            refusals: state.index.refusals(),
            unhealthy,
            unhealthy_count,
            is_csi_driver: status.backend.config.is_csi_driver,
            has_no_quota: status.backend.config.grants.dirs.as_ref().is_some_and(|dirs| dirs.quota == Quota::None),
        }
    }
}
