//! Where in its store a volume lies. This is stored, in the mark and in the PV's record.

use serde::{Deserialize, Serialize};

use super::error::{Kind, Result};
use super::path::SubPath;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    Directory(SubPath),
    Share(SubPath),
    /// An LV, named as the volume, in this volume group.
    Group(String),
    /// A CSI volume, by its id.
    Handle(String),
    /// The directory or the device that commands made.
    Made(String),
    /// What templates made elsewhere, under this name.
    Remote(String),
}

impl Place {
    /// Below its root.
    pub fn path(&self) -> Result<&SubPath> {
        match self {
            Self::Directory(path) | Self::Share(path) => Ok(path),
            Self::Group(_) | Self::Handle(_) | Self::Made(_) | Self::Remote(_) => {
                Err(Kind::Failed.error("the volume is no directory in a root"))
            }
        }
    }

    /// Whether it is this path of its root, holds it or lies inside it.
    pub fn overlaps(&self, path: &SubPath) -> bool {
        self.path().is_ok_and(|own| own.covers(path) || path.covers(own))
    }

    /// What a PV that was written by hand would hold, if not the volume's name.
    pub fn address(&self, is_kept: bool) -> Option<String> {
        match self {
            Self::Handle(address) | Self::Made(address) => Some(address.trim_start_matches('/').into()),
            // Relative, since the root has another path on the node than on the NAS.
            Self::Directory(path) if !is_kept => Some(path.to_string()),
            Self::Directory(_) | Self::Share(_) | Self::Group(_) | Self::Remote(_) => None,
        }
    }

    /// For an operator: why an orphan is still there, and where.
    pub fn describe_orphan(&self, volume: &str, root: &str, is_kept: bool) -> (&'static str, String) {
        let reason = if is_kept { "kept" } else { "retained" };
        match self {
            Self::Directory(_) if is_kept => ("archived", format!("{root}/.wharfinger/archive/{volume}/data")),
            Self::Directory(path) => (reason, path.below(root)),
            Self::Share(path) => ("share", path.below(root)),
            Self::Group(group) => (reason, format!("{group}/{volume}")),
            Self::Made(path) => (reason, path.clone()),
            Self::Remote(name) => (reason, name.clone()),
            Self::Handle(handle) => ("kept", handle.clone()),
        }
    }
}
