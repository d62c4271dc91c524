//! A logical volume behind an iSCSI target of its own.

use wharfinger_sdk::{
    AccessMode, Backend, Check, Description, Error, Expand, Outcome, Result, Validate, Volume, VolumeMode, iscsi,
    logical, lvm,
};

struct LvmIscsi;

impl Backend for LvmIscsi {
    fn describe() -> Description {
        Description::new("lvm-iscsi", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            .with_access_modes(AccessMode::ALL)
            .with_volume_modes([VolumeMode::Filesystem, VolumeMode::Block])
            .with_parameters(logical::parameters())
            .needing("lvm", "{ volumeGroups: [vg-kube] }")
            .needing("filesystem", "{}")
            .needing("iscsi", "{}")
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        let modes = volume.access_modes();
        let is_shared = modes.contains(&AccessMode::ReadWriteMany) || modes.contains(&AccessMode::ReadOnlyMany);
        let is_written = modes.iter().any(|mode| *mode != AccessMode::ReadOnlyMany);
        if volume.mode() == VolumeMode::Filesystem && is_shared && is_written {
            return Err(Error::invalid(
                "two nodes that write to one filesystem over iSCSI destroy it: use ReadWriteOnce alone, or an NFS class",
            ));
        }
        let device = logical::create(volume)?;
        Ok(Outcome::new(device.size()).with_source(iscsi::serve(&device)?))
    }

    fn delete(_: &Volume) -> Result<()> {
        iscsi::withdraw()?;
        lvm::remove()
    }
}

impl Expand for LvmIscsi {
    fn expand(volume: &Volume) -> Result<Outcome> {
        // The filesystem is the initiator's to grow: it has it mounted.
        Ok(Outcome::new(lvm::grow(volume.size())?.size()).with_node_step())
    }
}

impl Validate for LvmIscsi {
    fn check_parameters(check: &mut Check) {
        logical::check(check);
    }
}

wharfinger_sdk::export!(LvmIscsi: Expand, Validate);
