use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1;
use wharfinger_storage::model::request::TopologyTerm;

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    /// Empty if it does not exist.
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    /// Its first InternalIP.
    pub address: Option<IpAddr>,
    pub is_cordoned: bool,
}

impl From<v1::Node> for Node {
    fn from(node: v1::Node) -> Self {
        let addresses = node.status.and_then(|status| status.addresses).unwrap_or_default();
        Self {
            name: node.metadata.name.unwrap_or_default(),
            uid: node.metadata.uid.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            address: addresses
                .iter()
                .filter(|found| found.type_ == "InternalIP")
                .find_map(|found| found.address.parse().ok()),
            is_cordoned: node.spec.and_then(|spec| spec.unschedulable).unwrap_or(false),
        }
    }
}

impl Node {
    /// For a host whose Node object does not exist.
    pub fn unregistered(name: &str) -> Self {
        Self { name: name.into(), uid: String::new(), labels: BTreeMap::new(), address: None, is_cordoned: false }
    }

    /// What node affinity matches, which need not be the node's name.
    pub fn hostname(&self) -> &str {
        self.labels.get(HOSTNAME_LABEL).unwrap_or(&self.name)
    }

    pub fn lies_in(&self, topology: &[TopologyTerm]) -> bool {
        let label =
            |key: &str| if key == HOSTNAME_LABEL { Some(self.hostname()) } else { self.labels.get(key).map(|v| &**v) };
        let matches =
            |term: &TopologyTerm| term.iter().all(|(key, values)| values.iter().any(|v| label(key) == Some(v)));
        topology.is_empty() || topology.iter().any(matches)
    }
}
