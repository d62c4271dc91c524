//! The iSCSI volumes that are attached to this node, as sysfs shows them.

use std::fs;
use std::path::PathBuf;

use super::lio::IQN_PREFIX;
use super::sysfs::{BLOCK, children, name_of, read};
use super::{filesystem, mounts};
use crate::model::error::{IoResult, Kind, Result};
use crate::model::source::FsType;

pub struct Disk {
    pub iqn: String,
    /// The name that the node logged in with.
    pub initiator: String,
    /// Such as `sda`.
    pub(super) name: String,
    /// Otherwise any request to it waits.
    pub is_reachable: bool,
}

pub(crate) struct Session {
    folder: PathBuf,
    pub iqn: String,
    pub initiator: String,
}

pub(crate) fn sessions() -> impl Iterator<Item = Session> {
    let session = |folder: PathBuf| Session {
        iqn: read(folder.join("targetname")),
        initiator: read(folder.join("initiatorname")),
        folder,
    };
    children("/sys/class/iscsi_session").map(session)
}

impl Session {
    /// As iscsiadm takes it.
    pub fn id(&self) -> String {
        name_of(&self.folder).trim_start_matches("session").into()
    }

    pub fn disks(&self) -> Vec<Disk> {
        let is_reachable = read(self.folder.join("state")) == "LOGGED_IN";
        let targets = children(self.folder.join("device")).filter(|path| name_of(path).starts_with("target"));
        let devices = targets.flat_map(children).flat_map(|lun| children(lun.join("block")));
        let disk = |device: PathBuf| Disk {
            iqn: self.iqn.clone(),
            initiator: self.initiator.clone(),
            name: name_of(&device),
            is_reachable,
        };
        devices.map(disk).collect()
    }
}

/// Whoever's they are.
pub fn disks() -> Vec<Disk> {
    sessions().flat_map(|session| session.disks()).collect()
}

impl Disk {
    /// Whether a host serves its target.
    pub fn is_served_by_a_host(&self) -> bool {
        self.iqn.starts_with(IQN_PREFIX)
    }

    pub fn device(&self) -> String {
        format!("/dev/{}", self.name)
    }

    pub fn check_not_multipathed(&self) -> Result<()> {
        let is_multipath = |holder: PathBuf| read(holder.join("dm/uuid")).starts_with("mpath-");
        if children(format!("{BLOCK}/{}/holders", self.name)).any(is_multipath) {
            return Err(Kind::Failed.error(format!(
                "multipathd has taken {}: blacklist its vendor's disks, which for a host's target is LIO-ORG, and restart the pod",
                self.device()
            )));
        }
        Ok(())
    }

    /// Asks the target for its size again, and returns that.
    pub fn rescan(&self) -> Result<u64> {
        fs::write(format!("{BLOCK}/{}/device/rescan", self.name), "1").during(format_args!("rescan {}", self.name))?;
        Ok(read(format!("{BLOCK}/{}/size", self.name)).parse::<u64>().unwrap_or(0).saturating_mul(512))
    }

    /// Takes in the volume's new size. `false` if its filesystem is not mounted for writing here.
    pub fn grow(&self, bytes: u64, kind: Option<FsType>) -> Result<bool> {
        let device = self.device();
        self.check_not_multipathed()?;
        if self.rescan()? < bytes {
            return Err(Kind::Retry.error(format!("{device} does not show its new size yet")));
        }
        let Some(kind) = kind else { return Ok(true) };
        match mounts::of_device(&device)?.iter().find(|mount| !mount.has_option("ro")) {
            Some(mount) => filesystem::grow(&device, kind, &mount.path, None).map(|()| true),
            None => Ok(false),
        }
    }
}
