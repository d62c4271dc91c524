//! A directory on one node, for the pods of that node.

use wharfinger_sdk::{
    AccessMode, Backend, Check, Description, Expand, Outcome, Result, Validate, Volume, VolumeMode, directory, local,
};

struct Local;

impl Backend for Local {
    fn describe() -> Description {
        Description::new("local", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            // Even ReadWriteMany holds, since the PV draws all its pods to this node.
            .with_access_modes(AccessMode::ALL)
            .with_volume_modes([VolumeMode::Filesystem])
            .with_parameters(directory::parameters())
            .needing("dirs", "{ root: /var/lib/wharfinger/volumes }")
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        let directory = directory::create(volume)?;
        Ok(Outcome::new(volume.size()).with_source(local::serve(&directory)?))
    }

    fn delete(volume: &Volume) -> Result<()> {
        directory::delete(volume)
    }
}

impl Expand for Local {
    fn expand(volume: &Volume) -> Result<Outcome> {
        directory::expand(volume)
    }
}

impl Validate for Local {
    fn check_parameters(check: &mut Check) {
        directory::check(check);
    }
}

wharfinger_sdk::export!(Local: Expand, Validate);
