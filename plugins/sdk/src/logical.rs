//! The parameters and steps that LVM backends have in common.

use crate::{Check, Device, Parameter, Result, Volume, VolumeMode, filesystem, lvm};

/// The parameters that [`create`] reads.
pub fn parameters() -> impl Iterator<Item = Parameter> {
    [
        Parameter::new("volumeGroup", "One of the granted volume groups. By default the first."),
        Parameter::new("fsType", "The filesystem.").with_choices(&["xfs", "ext4"]).with_default("xfs"),
        Parameter::new("mirror", "Whether to keep two copies, on different disks.")
            .with_choices(&["true", "false"])
            .with_default("false"),
        Parameter::new("thinPool", "A thin pool in the volume group, in which to make a thin volume."),
    ]
    .into_iter()
}

/// Refuses values of [`parameters`] that no volume could have.
pub fn check(check: &mut Check) {
    if check.parameter("thinPool").is_some() && check.parameter("mirror").as_deref() == Some("true") {
        check.refuse("mirror", "a thin volume cannot be mirrored: mirror its pool instead");
    }
}

/// Makes the volume's LV, and formats it unless it is a Block volume.
pub fn create(volume: &Volume) -> Result<Device> {
    create_with(volume, &lvm::Layout::new())
}

/// Like [`create`], from a layout in which the plugin has set more.
pub fn create_with(volume: &Volume, layout: &lvm::Layout) -> Result<Device> {
    if let Some(group) = volume.parameter("volumeGroup") {
        layout.set_group(group.trim());
    }
    if let Some(pool) = volume.parameter("thinPool") {
        layout.set_thin_pool(pool.trim());
    }
    if volume.parameter("mirror").as_deref() == Some("true") {
        layout.set_mirrored();
    }
    if volume.mode() == VolumeMode::Block {
        return lvm::create(volume.size(), layout);
    }
    let kind = volume.parameter("fsType").unwrap_or_default();
    let device = lvm::create(volume.size().max(filesystem::minimum_size(&kind)?), layout)?;
    filesystem::format(&device, &kind)?;
    Ok(device)
}
