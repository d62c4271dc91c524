//! A logical volume with a filesystem, mounted on its node and exported over NFS.

use wharfinger_sdk::{
    AccessMode, Backend, Check, Description, Expand, Outcome, Result, Validate, Volume, VolumeMode, directory,
    filesystem, logical, lvm, nfs,
};

struct Nfs;

impl Backend for Nfs {
    fn describe() -> Description {
        Description::new("nfs", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            .with_access_modes(AccessMode::ALL)
            .with_volume_modes([VolumeMode::Filesystem])
            .with_parameters(logical::parameters().chain(directory::ownership_parameters()))
            .needing("lvm", "{ volumeGroups: [vg-kube] }")
            .needing("filesystem", "{}")
            .needing("nfs", "{ clients: [192.0.2.0/24] }")
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        let ownership = directory::ownership(volume)?;
        let device = logical::create(volume)?;
        let directory = filesystem::mount(&device, &ownership)?;
        Ok(Outcome::new(device.size()).with_source(nfs::serve(&directory)?))
    }

    fn delete(_: &Volume) -> Result<()> {
        nfs::withdraw()?;
        filesystem::unmount()?;
        lvm::remove()
    }
}

impl Expand for Nfs {
    fn expand(volume: &Volume) -> Result<Outcome> {
        let device = lvm::grow(volume.size())?;
        filesystem::grow(&device)?;
        Ok(Outcome::new(device.size()))
    }
}

impl Validate for Nfs {
    fn check_parameters(check: &mut Check) {
        logical::check(check);
        directory::check_ownership(check);
    }
}

wharfinger_sdk::export!(Nfs: Expand, Validate);
