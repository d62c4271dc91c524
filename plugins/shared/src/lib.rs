//! A directory below one NFS export: the claim's own, or a share that many claims name.

use wharfinger_sdk::{
    AccessMode, Backend, Check, Description, Expand, Outcome, Parameter, Result, Validate, Volume, VolumeMode,
    directory, dirs, nfs,
};

struct Shared;

fn is_share(volume: &Volume) -> bool {
    volume.parameter("path").is_some()
}

impl Backend for Shared {
    fn describe() -> Description {
        let path = Parameter::new(
            "path",
            "A share to use, in place of a directory at pathPattern. It is never limited, removed or archived.",
        );
        Description::new("shared", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            .with_access_modes(AccessMode::ALL)
            .with_volume_modes([VolumeMode::Filesystem])
            .with_parameters(directory::parameters().chain([path]))
            .needing("dirs", "{ root: /mnt/nas }")
            .needing("nfs", "{ server: nas.example.com, path: /export/k8s }")
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        let directory = if is_share(volume) {
            dirs::open_share(&directory::path(volume, "path")?, &directory::ownership(volume)?)?
        } else {
            directory::create(volume)?
        };
        Ok(Outcome::new(volume.size()).with_source(nfs::serve(&directory)?))
    }

    fn delete(volume: &Volume) -> Result<()> {
        if is_share(volume) { Ok(()) } else { directory::delete(volume) }
    }
}

impl Expand for Shared {
    fn expand(volume: &Volume) -> Result<Outcome> {
        if is_share(volume) { Ok(Outcome::new(volume.size())) } else { directory::expand(volume) }
    }
}

impl Validate for Shared {
    fn check_parameters(check: &mut Check) {
        let is_share = check.parameter("path").is_some();
        directory::check_path(check, if is_share { "path" } else { "pathPattern" });
        directory::check_ownership(check);
    }
}

wharfinger_sdk::export!(Shared: Expand, Validate);
