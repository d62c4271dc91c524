//! A directory with a quota in a mounted CephFS, which pods reach as a static ceph-csi volume.

use wharfinger_sdk::{
    AccessMode, Backend, Check, Description, Error, ErrorKind, Expand, Outcome, Result, Scope, Validate, Volume,
    VolumeMode, directory, dirs, publish,
};

/// `rootPath` starts with where the `dirs` root lies in the CephFS.
const SOURCE: &str = concat!(
    "{ csi: { driver: cephfs.csi.ceph.com, volumeHandle: '{volume}', ",
    "volumeAttributes: { clusterID: my-cluster, fsName: cephfs, staticVolume: 'true', rootPath: '/k8s/{path}' }, ",
    "nodeStageSecretRef: { namespace: ceph-csi, name: cephfs-user } } }"
);

struct CephFs;

impl Backend for CephFs {
    fn describe() -> Description {
        Description::new("cephfs", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            .with_scope(Scope::Cluster)
            .with_access_modes(AccessMode::ALL)
            .with_volume_modes([VolumeMode::Filesystem])
            .with_parameters(directory::parameters())
            .needing("dirs", "{ root: /mnt/cephfs/k8s, quota: ceph }")
            .needing("publish", SOURCE)
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        // With that quota, the host works on nothing but a CephFS mount.
        if dirs::quota()? != "ceph" {
            return Err(Error::new(
                ErrorKind::Denied,
                "the root must be a CephFS: add `quota: ceph` to the dirs grant",
            ));
        }
        let directory = directory::create(volume)?;
        Ok(Outcome::new(volume.size()).with_source(publish::serve(&directory)?))
    }

    fn delete(volume: &Volume) -> Result<()> {
        directory::delete(volume)
    }
}

impl Expand for CephFs {
    fn expand(volume: &Volume) -> Result<Outcome> {
        directory::expand(volume)
    }
}

impl Validate for CephFs {
    fn check_parameters(check: &mut Check) {
        directory::check(check);
    }
}

wharfinger_sdk::export!(CephFs: Expand, Validate);
