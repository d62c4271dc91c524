//! This node, as the cluster knows it.

use std::net::IpAddr;

use super::error::{Kind, Result};

#[derive(Clone, Debug)]
pub struct NodeInfo {
    pub name: String,
    /// The node's InternalIP.
    pub address: Option<IpAddr>,
    /// The host's own.
    pub namespace: String,
}

impl NodeInfo {
    pub fn address(&self) -> Result<IpAddr> {
        self.address.ok_or_else(|| {
            Kind::Retry.error("this node has no InternalIP: check --node, or set the grant's `server` or `portal`")
        })
    }
}
