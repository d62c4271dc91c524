//! Only the fields that are used. A `oneof` is written as optional fields, which is the same on the
//! wire. So is a scalar in place of a message whose only field is that scalar. A message that holds
//! secrets has no `Debug`.

use std::collections::BTreeMap;

use prost::Message;

use crate::client::Rpc;

pub type Map = BTreeMap<String, String>;

/// Kinds of plugin capability.
pub mod service {
    pub const CONTROLLER: i32 = 1;
    pub const ACCESSIBILITY_CONSTRAINTS: i32 = 2;
}

/// Kinds of controller capability.
pub mod controller {
    pub const CREATE_DELETE_VOLUME: i32 = 1;
    pub const GET_CAPACITY: i32 = 4;
    pub const CREATE_DELETE_SNAPSHOT: i32 = 5;
    pub const CLONE_VOLUME: i32 = 7;
    pub const EXPAND_VOLUME: i32 = 9;
    pub const SINGLE_NODE_MULTI_WRITER: i32 = 13;
    pub const MODIFY_VOLUME: i32 = 14;
}

/// Kinds of node capability.
pub mod node {
    pub const STAGE_UNSTAGE_VOLUME: i32 = 1;
    pub const GET_VOLUME_STATS: i32 = 2;
    pub const EXPAND_VOLUME: i32 = 3;
    pub const SINGLE_NODE_MULTI_WRITER: i32 = 5;
}

/// Makes each request an [`Rpc`].
#[macro_export]
macro_rules! rpcs {
    ($($service:literal: $request:ident -> $reply:ty;)+) => {
        $(impl Rpc for $request {
            const PATH: &'static str = concat!("/csi.v1.", $service, "/", stringify!($request));
            type Reply = $reply;
        })+
    };
}

rpcs! {
    "Identity": GetPluginInfo -> PluginInfo;
    "Identity": GetPluginCapabilities -> Capabilities;
    "Identity": Probe -> Readiness;
    "Controller": ControllerGetCapabilities -> Capabilities;
    "Controller": CreateVolume -> VolumeEntry;
    "Controller": DeleteVolume -> ();
    "Controller": ControllerExpandVolume -> Expanded;
    "Controller": GetCapacity -> Capacity;
    "Node": NodeGetCapabilities -> Capabilities;
}

#[derive(Clone, PartialEq, Message)]
pub struct GetPluginInfo {}

#[derive(Clone, PartialEq, Message)]
pub struct GetPluginCapabilities {}

#[derive(Clone, PartialEq, Message)]
pub struct Probe {}

#[derive(Clone, PartialEq, Message)]
pub struct ControllerGetCapabilities {}

#[derive(Clone, PartialEq, Message)]
pub struct NodeGetCapabilities {}

#[derive(Clone, PartialEq, Message)]
pub struct PluginInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub vendor_version: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub manifest: Map,
}

/// A driver that leaves `ready` out is ready.
#[derive(Clone, PartialEq, Message)]
pub struct Readiness {
    #[prost(message, optional, tag = "1")]
    pub ready: Option<bool>,
}

/// The plugin's, the controller's and the node's lists all have this shape.
#[derive(Clone, PartialEq, Message)]
pub struct Capabilities {
    #[prost(message, repeated, tag = "1")]
    pub capabilities: Vec<Capability>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Capability {
    #[prost(message, optional, tag = "1")]
    pub kind: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct CreateVolume {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub capacity_range: Option<CapacityRange>,
    #[prost(message, repeated, tag = "3")]
    pub volume_capabilities: Vec<VolumeCapability>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub parameters: Map,
    #[prost(btree_map = "string, string", tag = "5")]
    pub secrets: Map,
    #[prost(message, optional, tag = "6")]
    pub content_source: Option<ContentSource>,
    #[prost(message, optional, tag = "7")]
    pub accessibility_requirements: Option<TopologyRequirement>,
    #[prost(btree_map = "string, string", tag = "8")]
    pub mutable_parameters: Map,
}

/// Zero means not set.
#[derive(Clone, PartialEq, Message)]
pub struct CapacityRange {
    #[prost(int64, tag = "1")]
    pub required_bytes: i64,
    #[prost(int64, tag = "2")]
    pub limit_bytes: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct VolumeCapability {
    #[prost(message, optional, tag = "1")]
    pub block: Option<()>,
    #[prost(message, optional, tag = "2")]
    pub mount: Option<Mount>,
    #[prost(message, optional, tag = "3")]
    pub access_mode: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub fs_type: String,
    #[prost(string, repeated, tag = "2")]
    pub mount_flags: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ContentSource {
    #[prost(message, optional, tag = "1")]
    pub snapshot_id: Option<String>,
    #[prost(message, optional, tag = "2")]
    pub volume_id: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TopologyRequirement {
    #[prost(message, repeated, tag = "1")]
    pub requisite: Vec<Topology>,
    #[prost(message, repeated, tag = "2")]
    pub preferred: Vec<Topology>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Topology {
    #[prost(btree_map = "string, string", tag = "1")]
    pub segments: Map,
}

#[derive(Clone, PartialEq, Message)]
pub struct VolumeEntry {
    #[prost(message, optional, tag = "1")]
    pub volume: Option<Volume>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Volume {
    #[prost(int64, tag = "1")]
    pub capacity_bytes: i64,
    #[prost(string, tag = "2")]
    pub volume_id: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub volume_context: Map,
    #[prost(message, optional, tag = "4")]
    pub content_source: Option<ContentSource>,
    #[prost(message, repeated, tag = "5")]
    pub accessible_topology: Vec<Topology>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct DeleteVolume {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub secrets: Map,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct ControllerExpandVolume {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(message, optional, tag = "2")]
    pub capacity_range: Option<CapacityRange>,
    #[prost(btree_map = "string, string", tag = "3")]
    pub secrets: Map,
    #[prost(message, optional, tag = "4")]
    pub volume_capability: Option<VolumeCapability>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Expanded {
    #[prost(int64, tag = "1")]
    pub capacity_bytes: i64,
    #[prost(bool, tag = "2")]
    pub node_expansion_required: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct GetCapacity {
    #[prost(btree_map = "string, string", tag = "2")]
    pub parameters: Map,
    #[prost(message, optional, tag = "3")]
    pub accessible_topology: Option<Topology>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Capacity {
    #[prost(int64, tag = "1")]
    pub available_capacity: i64,
    #[prost(message, optional, tag = "2")]
    pub maximum_volume_size: Option<i64>,
}
