//! The source of a PV whose CSI driver is the host. It names the volume and its store, and no address.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::CSIPersistentVolumeSource;
use serde_json::{Value, json};
use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::exports::local::NEVER_FORMATTED;
use wharfinger_storage::model::csi_handle::CsiHandle;
use wharfinger_storage::model::request::VolumeMode;
use wharfinger_storage::model::source::Source;

const EXPORT: &str = "export";

/// Who mounts a PV.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mounter {
    /// As a `local`, `nfs` or `iscsi` volume, or through another's driver.
    Kubelet,
    Host,
}

impl Mounter {
    pub fn of_new_volumes(backend: &BackendConfig) -> Self {
        if backend.is_csi_driver { Self::Host } else { Self::Kubelet }
    }
}

/// Where a node learns what to mount.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Export {
    /// From the mark, in its own store.
    Local,
    /// From the PV's record.
    Nfs,
    /// From the attachment.
    Iscsi,
}

impl Export {
    fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Nfs => "nfs",
            Self::Iscsi => "iscsi",
        }
    }

    /// From a PV's `volumeAttributes`. One that was written by hand may leave it out for a local volume.
    pub fn read(attributes: &BTreeMap<String, String>) -> Option<Self> {
        let Some(name) = attributes.get(EXPORT) else { return Some(Self::Local) };
        [Self::Local, Self::Nfs, Self::Iscsi].into_iter().find(|export| export.name() == name)
    }
}

/// `None` for a source that another driver mounts.
pub(super) fn fields(driver: &str, handle: &CsiHandle, source: &Source) -> Option<Value> {
    // kubelet applies a pod's fsGroup only if there is an fsType. As with its own kinds, an NFS volume is left alone.
    let (export, fs_type) = match source {
        Source::Local { .. } => (Export::Local, Some(NEVER_FORMATTED)),
        Source::Device { mode, .. } => (Export::Local, (*mode == VolumeMode::Filesystem).then_some(NEVER_FORMATTED)),
        Source::Nfs { .. } => (Export::Nfs, None),
        Source::Iscsi(iscsi) => (Export::Iscsi, iscsi.fs_type.map(|kind| kind.name())),
        Source::Published(_) | Source::Csi(_) => return None,
    };
    Some(json!({
        "driver": driver,
        "volumeHandle": handle.to_string(),
        "volumeAttributes": { EXPORT: export.name() },
        "fsType": fs_type,
        "readOnly": matches!(source, Source::Iscsi(iscsi) if iscsi.read_only).then_some(true),
        "nodeStageSecretRef": source.secret(),
    }))
}

/// Whether a PV's `csi` is the one that [`fields`] gives.
pub(super) fn is_of(csi: &CSIPersistentVolumeSource, driver: &str, handle: &CsiHandle, source: &Source) -> bool {
    let expected = fields(driver, handle, source).and_then(|fields| serde_json::from_value(fields).ok());
    expected.is_some_and(|expected: CSIPersistentVolumeSource| {
        (&csi.driver, &csi.volume_handle, &csi.volume_attributes)
            == (&expected.driver, &expected.volume_handle, &expected.volume_attributes)
    })
}
