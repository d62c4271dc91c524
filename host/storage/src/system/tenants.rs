//! The block devices on this node whose contents a tenant wrote.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::sysfs::{BLOCK, children, name_of, number_of, read};
use super::{device_links, initiator, mounts};

/// kubelet puts a loop device on each Block volume, through a file below a folder of this name.
const MAPPED_BY_KUBELET: &str = "/volumeDevices/";

fn backing_of(device: &Path) -> String {
    read(device.join("loop/backing_file"))
}

/// The names of attached iSCSI volumes, of devices that commands locate, of kubelet's loop devices, and of whatever is
/// stacked on those. lvm itself passes over an LV.
pub fn devices() -> BTreeSet<String> {
    let mut found: BTreeSet<String> =
        initiator::disks().into_iter().filter(initiator::Disk::is_served_by_a_host).map(|disk| disk.name).collect();
    found.extend(device_links::targets().map(|device| name_of(&device)));
    let numbers: Vec<String> = found.iter().map(|name| number_of(name)).collect();
    let is_on_volume = |device: &PathBuf| {
        let backing = backing_of(device);
        backing.contains(MAPPED_BY_KUBELET)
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

/// The name of a loop device by which kubelet holds `device` for a pod.
pub fn loop_on(device: &str) -> Option<String> {
    let number = mounts::device_number(device).filter(|number| number != "0:0")?;
    let is_on_it = |other: &PathBuf| {
        let backing = backing_of(other);
        backing.contains(MAPPED_BY_KUBELET) && mounts::device_number(backing).as_ref() == Some(&number)
    };
    children(BLOCK).find(is_on_it).map(|other| name_of(&other))
}
