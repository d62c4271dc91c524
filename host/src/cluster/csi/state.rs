//! The journal and the watches of one CSI backend.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1;
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, VolumeAttachment};
use kube::{Api, Client};
use wharfinger_storage::model::error::Result;
use wharfinger_storage::system::csi::Driver;

use super::journal::Journal;
use super::origin::Guard;
use super::retained::Retained;
use super::{journal, topology};
use crate::cluster::listing::Query;
use crate::cluster::objects::{Attachment, CsiDriver, CsiNode, Node, Pv};
use crate::cluster::table::Table;

pub struct CsiState {
    pub driver: String,
    /// Under node scope, this node.
    pub node: Option<String>,
    pub has_topology: bool,
    /// Unique to this host and this term, in the form that external-provisioner uses.
    pub identity: String,
    pub journal: Journal,
    pub retained: Retained,
    pub guard: Guard,
    /// Set when a volume comes, grows or goes.
    pub has_room_changed: AtomicBool,
    attachments: Table<Attachment>,
    csi_nodes: Table<CsiNode>,
    nodes: Table<Node>,
    pub registration: Table<CsiDriver>,
}

impl CsiState {
    /// `node` is this node, under node scope.
    pub fn new(client: Client, host: &str, provisioner: &str, driver: &Driver, node: Option<String>) -> Self {
        let of_node = |separator: &str| node.as_ref().map(|node| format!("{separator}{node}")).unwrap_or_default();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let journal = journal::name(provisioner, node.as_deref());
        Self {
            driver: driver.name.clone(),
            has_topology: driver.has_topology,
            identity: format!("{now}-{}-{}{}", uuid::Uuid::new_v4().as_u128() % 10_000, driver.name, of_node("-")),
            retained: Retained::new(client.clone(), &journal),
            journal: Journal::new(client, journal, host),
            node,
            guard: Guard::default(),
            has_room_changed: AtomicBool::new(false),
            attachments: Table::default(),
            csi_nodes: Table::default(),
            nodes: Table::default(),
            registration: Table::default(),
        }
    }

    /// Keeps the tables current for ever. `on_attachment` gets the volume of each attachment that changes or ends.
    pub async fn watch(&self, client: &Client, resync: Duration, on_attachment: impl Fn(&str)) {
        let query = Query::all(resync);
        let (client, all) = (|| client.clone(), || query.clone());
        let named = |name: &String| all().fields(&format!("metadata.name={name}"));
        let keep = |found: &Attachment| (found.name.clone(), found.driver == self.driver);
        let attachments = self.attachments.follow(Api::<VolumeAttachment>::all(client()), all(), keep, |old, _| {
            if let Some(volume) = old.and_then(|old| old.volume.as_ref()) {
                on_attachment(volume);
            }
        });
        let registration = self.registration.follow(
            Api::<CSIDriver>::all(client()),
            named(&self.driver),
            |_| (self.driver.clone(), true),
            |_, _| {},
        );
        let some = || self.node.as_ref().map_or_else(all, named);
        let keep = |node: &CsiNode| (node.name.clone(), node.topology_keys.contains_key(&self.driver));
        let csi_nodes = self.csi_nodes.follow(Api::<CSINode>::all(client()), some(), keep, |_, _| {});
        let nodes =
            self.nodes.follow(Api::<v1::Node>::all(client()), some(), |node| (node.name.clone(), true), |_, _| {});
        let topology = async {
            if self.has_topology {
                tokio::join!(csi_nodes, nodes);
            }
        };
        tokio::join!(attachments, registration, topology);
    }

    /// The node of a VolumeAttachment that names this PV.
    pub async fn attached_to(&self, volume: &str) -> Result<Option<String>> {
        self.attachments.listed("VolumeAttachments").await?;
        Ok(self.attachments.find(|found| found.volume.as_deref() == Some(volume)).map(|found| found.node.clone()))
    }

    /// Each node on which the driver is registered, with its segment if it has the labels for one.
    pub async fn sites(&self) -> Result<topology::Sites> {
        self.csi_nodes.listed("CSINodes").await?;
        self.nodes.listed("Nodes").await?;
        let segment_of = |registered: &Arc<CsiNode>| {
            let (keys, node) = (registered.topology_keys.get(&self.driver)?, self.nodes.get(&registered.name)?);
            let segment = keys.iter().map(|key| Some((key.clone(), node.labels.get(key)?.clone())));
            Some((node.name.clone(), segment.collect::<Option<_>>().filter(|_| !keys.is_empty())))
        };
        Ok(self.csi_nodes.all().iter().filter_map(segment_of).collect())
    }

    /// Whether the PV's volume is this driver's, on this node if each node has a driver of its own.
    pub fn is_here(&self, pv: &Pv, node: &Node) -> Result<bool> {
        let Some(csi) = pv.csi.as_ref().filter(|csi| csi.driver == self.driver) else {
            return Err(Pv::not_ours(&format!("it is no volume of driver {}", self.driver)));
        };
        match (&self.node, &csi.node) {
            (None, None) => Ok(true),
            (Some(here), Some(there)) => Ok(here == there),
            (None, Some(there)) => {
                Err(Pv::not_ours(&format!("it lies on node {there}, and the backend lacks `scope: node`")))
            }
            (Some(_), None) if csi.topology.is_empty() => Err(Pv::not_ours("nothing says which node's driver has it")),
            (Some(_), None) => Ok(node.lies_in(&csi.topology)),
        }
    }
}
