//! A block device behind an iSCSI target. Written for ZFS, it fits any tool that can make, grow and destroy one.

use wharfinger_sdk::{
    AccessMode, Backend, Description, Expand, Outcome, Parameter, Result, Volume, VolumeMode, commands, filesystem,
    iscsi,
};

const COMMANDS: &str = concat!(
    "{ device: '/dev/zvol/tank/k8s/{volume}', roundTo: 1Mi, store: [zfs, get, -Ho, value, guid, tank/k8s], ",
    "probe: { argv: [zfs, list, 'tank/k8s/{volume}'], absent: dataset does not exist }, run: { ",
    "create: { effect: create, argv: [zfs, create, -V, '{bytes}', 'tank/k8s/{volume}'] }, ",
    "grow: { effect: grow, argv: [zfs, set, 'volsize={bytes}', 'tank/k8s/{volume}'] }, ",
    "destroy: { effect: destroy, argv: [zfs, destroy, 'tank/k8s/{volume}'] } } }"
);

struct Zvol;

impl Backend for Zvol {
    fn describe() -> Description {
        Description::new("zvol", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            .with_access_modes([AccessMode::ReadWriteOnce, AccessMode::ReadWriteOncePod])
            .with_volume_modes([VolumeMode::Filesystem, VolumeMode::Block])
            .with_parameters([Parameter::new("fsType", "The filesystem.")
                .with_choices(&["xfs", "ext4"])
                .with_default("ext4")])
            .needing("commands", COMMANDS)
            .needing("filesystem", "{}")
            .needing("iscsi", "{}")
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        if !commands::probe()? {
            commands::run("create", &[])?;
        }
        let device = commands::open_device()?;
        if volume.mode() == VolumeMode::Filesystem {
            filesystem::format(&device, &volume.parameter("fsType").unwrap_or_default())?;
        }
        Ok(Outcome::new(device.size()).with_source(iscsi::serve(&device)?))
    }

    fn delete(_: &Volume) -> Result<()> {
        iscsi::withdraw()?;
        if commands::probe()? {
            commands::run("destroy", &[])?;
        }
        Ok(())
    }
}

impl Expand for Zvol {
    fn expand(volume: &Volume) -> Result<Outcome> {
        if commands::open_device()?.size() < volume.size() {
            commands::run("grow", &[])?;
        }
        Ok(Outcome::new(commands::open_device()?.size()).with_node_step())
    }
}

wharfinger_sdk::export!(Zvol: Expand);
