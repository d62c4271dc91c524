//! The calls that tests make to see what a driver has, and that the host never does.

use prost::Message;
use wharfinger_csi::{Rpc, VolumeEntry, rpcs};

rpcs! {
    "Controller": ListVolumes -> VolumeList;
    "Controller": CreateSnapshot -> SnapshotEntry;

}

#[derive(Clone, PartialEq, Message)]
pub struct ListVolumes {}

#[derive(Clone, PartialEq, Message)]
pub struct VolumeList {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<VolumeEntry>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CreateSnapshot {
    #[prost(string, tag = "1")]
    pub source_volume_id: String,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct SnapshotEntry {
    #[prost(message, optional, tag = "1")]
    pub snapshot: Option<Snapshot>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Snapshot {
    #[prost(string, tag = "2")]
    pub snapshot_id: String,
}
