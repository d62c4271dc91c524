//! How pods reach a volume.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::csi::Made;
use super::request::VolumeMode;
use super::secret::SecretRef;
use super::text::choose;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Source {
    Local {
        path: String,
    },
    /// A device of this node's, which a pod gets as it is, or with its filesystem mounted.
    Device {
        path: String,
        mode: VolumeMode,
    },
    Nfs {
        server: String,
        path: String,
    },
    Iscsi(Iscsi),
    /// From the `publish` grant: a part of a PV's spec.
    Published(serde_json::Value),
    Csi(Made),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Iscsi {
    pub portal: SocketAddr,
    pub iqn: String,
    /// `None` for a Block volume.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fs_type: Option<FsType>,
    pub read_only: bool,
    /// `None` without CHAP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<SecretRef>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FsType {
    Xfs,
    Ext4,
}

impl Source {
    pub fn secret(&self) -> Option<&SecretRef> {
        match self {
            Self::Iscsi(iscsi) => iscsi.secret.as_ref(),
            Self::Local { .. } | Self::Device { .. } | Self::Nfs { .. } | Self::Published(_) | Self::Csi(_) => None,
        }
    }
}

impl FsType {
    pub fn parse(name: &str) -> Result<Self, String> {
        choose(name, &[Self::Xfs, Self::Ext4].map(|kind| (kind.name(), kind)))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Xfs => "xfs",
            Self::Ext4 => "ext4",
        }
    }
}
