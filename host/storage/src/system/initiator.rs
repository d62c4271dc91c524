//! The iSCSI volumes of ours that are attached to this node, as sysfs shows them.

use std::fs;
use std::path::PathBuf;

use super::lio::IQN_PREFIX;
use super::sysfs::{BLOCK, children, name_of, read};
use super::{filesystem, mounts};
use crate::model::error::{IoResult, Kind, Result};
use crate::model::source::FsType;

pub struct Disk {
    pub iqn: String,
    /// Such as `sda`.
    pub(super) name: String,
    /// Otherwise any request to it waits.
    pub is_reachable: bool,
}

pub fn attached() -> Vec<Disk> {
    let mut disks = Vec::new();
    for session in children("/sys/class/iscsi_session") {
        let (iqn, is_reachable) = (read(session.join("targetname")), read(session.join("state")) == "LOGGED_IN");
        if iqn.starts_with(IQN_PREFIX) {
            let targets = children(session.join("device")).filter(|path| name_of(path).starts_with("target"));
            let devices = targets.flat_map(children).flat_map(|lun| children(lun.join("block")));
            disks.extend(devices.map(|device| Disk { iqn: iqn.clone(), name: name_of(&device), is_reachable }));
        }
    }
    disks
}

impl Disk {
    /// Asks the target for its size again, and returns that.
    pub fn rescan(&self) -> Result<u64> {
        fs::write(format!("{BLOCK}/{}/device/rescan", self.name), "1").during(format_args!("rescan {}", self.name))?;
        Ok(read(format!("{BLOCK}/{}/size", self.name)).parse::<u64>().unwrap_or(0).saturating_mul(512))
    }

    /// Takes in the volume's new size. `false` if its filesystem is not mounted for writing here.
    pub fn grow(&self, bytes: u64, kind: Option<FsType>) -> Result<bool> {
        let device = format!("/dev/{}", self.name);
        let is_multipath = |holder: PathBuf| read(holder.join("dm/uuid")).starts_with("mpath-");
        if children(format!("{BLOCK}/{}/holders", self.name)).any(is_multipath) {
            return Err(Kind::Failed
                .error(format!("multipathd has taken {device}: blacklist LIO-ORG disks, and restart the pod")));
        }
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
