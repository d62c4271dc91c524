//! The iSCSI volumes of ours that are attached to this node, as sysfs shows them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::lio::IQN_PREFIX;
use super::{filesystem, mounts};
use crate::model::error::{IoResult, Kind, Result};
use crate::model::source::FsType;

const BLOCK: &str = "/sys/class/block";

pub struct Disk {
    pub iqn: String,
    /// Such as `sda`.
    name: String,
    /// Otherwise any request to it waits.
    pub is_reachable: bool,
}

fn children(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn read(file: impl AsRef<Path>) -> String {
    fs::read_to_string(file).unwrap_or_default().trim().into()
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

/// The names of the block devices whose contents a tenant wrote: attached volumes, and whatever is stacked on them.
pub fn tenant_devices() -> BTreeSet<String> {
    let mut found: BTreeSet<String> = attached().into_iter().map(|disk| disk.name).collect();
    if found.is_empty() {
        return found;
    }
    // kubelet puts a loop device on each Block volume.
    let numbers: Vec<String> = found.iter().map(|name| number_of(name)).collect();
    let is_on_volume = |device: &PathBuf| {
        let backing = read(device.join("loop/backing_file"));
        backing.contains("/volumeDevices/")
            || backing.starts_with("/dev/")
                && mounts::device_number(backing).is_some_and(|number| numbers.contains(&number))
    };
    found.extend(children(BLOCK).filter(is_on_volume).map(|device| name_of(&device)));
    let mut unvisited: Vec<String> = found.iter().cloned().collect();
    while let Some(name) = unvisited.pop() {
        let device = Path::new(BLOCK).join(name);
        let partitions = children(&device).filter(|child| child.join("partition").exists());
        let above = partitions.chain(children(device.join("holders"))).map(|path| name_of(&path));
        unvisited.extend(above.filter(|name| found.insert(name.clone())));
    }
    found
}

/// `major:minor`
pub fn number_of(name: &str) -> String {
    read(format!("{BLOCK}/{name}/dev"))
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
