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

#[cfg(test)]
mod tests {
    use wharfinger_sdk::ErrorKind;
    use wharfinger_sdk::testing::FakeHost;

    use super::Local;

    #[test]
    fn a_volume_is_made_grown_and_deleted() {
        let host = FakeHost::<Local>::new().with_parameter("pathPattern", "${pvc.namespace}/${pvc.name}");

        let made = host.provision().unwrap();
        assert_eq!(made.source.as_deref(), Some("local"));
        assert_eq!(host.storage().directory.as_deref(), Some("default/data"));

        host.expand(2 * made.size).unwrap();
        assert_eq!(host.storage().size, Some(2 * made.size));

        host.delete().unwrap();
        assert!(host.storage().is_gone());
    }

    #[test]
    fn pending_is_passed_on() {
        let host = FakeHost::<Local>::new();
        host.fail_once("dirs.create", ErrorKind::Pending);
        assert_eq!(host.provision().unwrap_err().kind(), ErrorKind::Pending);
        host.provision().unwrap();
    }

    #[test]
    fn a_bad_value_is_refused_before_anything_is_made() {
        let host = FakeHost::<Local>::new().with_parameter("mode", "rwx");
        assert_eq!(host.check_parameters().len(), 1);
        assert_eq!(host.provision().unwrap_err().kind(), ErrorKind::Invalid);
        assert!(host.storage().is_gone());
    }
}
