//! The messages that a mark stands for.

use wharfinger_csi::{
    CapacityRange, ContentSource, CreateVolume, Mount, Topology, TopologyRequirement, VolumeCapability,
};

use crate::model::csi::{Ask, Credentials, Origin, OriginKind, Segment};
use crate::model::mark::Mark;
use crate::model::request::{Request, VolumeMode};

pub fn range(least: u64, most: Option<u64>) -> Option<CapacityRange> {
    Some(CapacityRange { required_bytes: least.cast_signed(), limit_bytes: most.unwrap_or(0).cast_signed() })
}

pub fn ask_of(mark: &Mark) -> Option<&Ask> {
    mark.csi.as_ref()?.ask.as_ref()
}

pub fn capability(mark: &Mark, mode: i32) -> VolumeCapability {
    let fs_type = ask_of(mark).map(|ask| ask.fs_type.clone()).unwrap_or_default();
    let is_block = mark.request.mode == VolumeMode::Block;
    VolumeCapability {
        block: is_block.then_some(()),
        mount: (!is_block).then(|| Mount { fs_type, mount_flags: mark.request.mount_options.clone() }),
        access_mode: Some(mode),
    }
}

pub fn create(mark: &Mark, credentials: &Credentials) -> CreateVolume {
    let Request { bytes, limit, .. } = mark.request;
    let (terms, ask) = (mark.csi.clone().unwrap_or_default(), ask_of(mark).cloned().unwrap_or_default());
    let topologies = |all: Vec<Segment>| all.into_iter().map(|segments| Topology { segments }).collect();
    CreateVolume {
        name: mark.volume.clone(),
        capacity_range: range(bytes, limit),
        volume_capabilities: ask.modes.iter().map(|mode| capability(mark, *mode)).collect(),
        parameters: ask.parameters,
        secrets: credentials.0.clone(),
        content_source: terms.origin.map(|Origin { kind, handle, .. }| match kind {
            OriginKind::Claim => ContentSource { volume_id: Some(handle), snapshot_id: None },
            OriginKind::Snapshot => ContentSource { volume_id: None, snapshot_id: Some(handle) },
        }),
        accessibility_requirements: terms.spread.map(|spread| TopologyRequirement {
            requisite: topologies(spread.requisite()),
            preferred: topologies(spread.preferred()),
        }),
        mutable_parameters: terms.attributes,
    }
}
