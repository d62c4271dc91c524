//! Making a device, and what can be done with one.

/// The volume's logical volume. Needs the `lvm` grant.
pub mod lvm {
    use crate::fake::state::Operation::{Delete, Expand, Provision};
    use crate::fake::state::{Result, host_call, refuse};
    use crate::fake::types::{Device, ErrorKind, Settings};

    /// LVM's default.
    const EXTENT_BYTES: u64 = 4 << 20;

    #[derive(Debug, Default)]
    pub struct Layout(Settings);

    impl Layout {
        pub fn new() -> Self {
            Self::default()
        }

        pub fn set_group(&self, name: &str) {
            self.0.set("group", name);
        }

        pub fn set_mirrored(&self) {
            self.0.set("mirrored", true);
        }

        pub fn set_thin_pool(&self, name: &str) {
            self.0.set("thin-pool", name);
        }

        pub fn set_stripes(&self, count: u32) {
            self.0.set("stripes", count);
        }
    }

    pub fn create(size: u64, layout: &Layout) -> Result<Device> {
        host_call(&format!("lvm.create {size}"), &[Provision], |state| {
            layout.0.apply(state);
            state.storage.is_made = true;
            Ok(Device(*state.storage.size.get_or_insert(size.next_multiple_of(EXTENT_BYTES))))
        })
    }

    pub fn grow(size: u64) -> Result<Device> {
        host_call(&format!("lvm.grow {size}"), &[Expand], |state| match state.storage.size {
            Some(old) => Ok(Device(*state.storage.size.insert(old.max(size.next_multiple_of(EXTENT_BYTES))))),
            None => refuse(ErrorKind::Missing, "the volume has no LV"),
        })
    }

    pub fn remove() -> Result<()> {
        host_call("lvm.remove", &[Delete], |state| {
            state.check_unused()?;
            state.storage = Default::default();
            Ok(())
        })
    }
}

/// A filesystem on the volume's device. Needs the `filesystem` grant.
pub mod filesystem {
    use crate::fake::state::Operation::{Delete, Expand, Provision};
    use crate::fake::state::{Result, host_call, refuse};
    use crate::fake::types::{Device, Directory, ErrorKind, Ownership, VolumeMode};

    fn least_for(kind: &str) -> Result<u64> {
        match kind {
            "xfs" => Ok(300 << 20),
            "ext4" => Ok(16 << 20),
            _ => refuse(ErrorKind::Invalid, &format!("{kind:?} is no filesystem: use xfs or ext4")),
        }
    }

    pub fn minimum_size(kind: &str) -> Result<u64> {
        host_call(&format!("filesystem.minimum-size {kind}"), &[], |_| least_for(kind))
    }

    pub fn format(device: &Device, kind: &str) -> Result<()> {
        host_call(&format!("filesystem.format {kind}"), &[Provision], |state| {
            if state.mode == VolumeMode::Block {
                return refuse(ErrorKind::Denied, "a Block volume is never formatted");
            }
            if device.size() < least_for(kind)? {
                return refuse(ErrorKind::Failed, &format!("the device is too small for {kind}"));
            }
            state.storage.filesystem.get_or_insert_with(|| kind.into());
            Ok(())
        })
    }

    pub fn mount(_: &Device, ownership: &Ownership) -> Result<Directory> {
        host_call("filesystem.mount", &[Provision], |state| {
            if state.storage.filesystem.is_none() {
                return refuse(ErrorKind::Denied, "the device has not been formatted");
            }
            ownership.0.apply(state);
            state.storage.is_mounted = true;
            Ok(Directory { is_share: false })
        })
    }

    pub fn grow(_: &Device) -> Result<()> {
        host_call("filesystem.grow", &[Expand], |state| match state.storage.is_mounted {
            true => Ok(()),
            false => refuse(ErrorKind::Denied, "only a filesystem that `mount` mounted can be grown"),
        })
    }

    pub fn unmount() -> Result<()> {
        host_call("filesystem.unmount", &[Delete], |state| {
            if state.storage.export == Some("nfs") {
                return refuse(ErrorKind::Denied, "the filesystem is still exported");
            }
            state.storage.is_mounted = false;
            Ok(())
        })
    }
}

/// Serves a device over iSCSI. Needs the `iscsi` grant.
pub mod iscsi {
    use crate::fake::state::Operation::{Delete, Provision};
    use crate::fake::state::{Result, host_call};
    use crate::fake::types::{Device, Source};

    pub fn serve(_: &Device) -> Result<Source> {
        host_call("iscsi.serve", &[Provision], |state| {
            state.storage.export = Some("iscsi");
            Ok(Source("iscsi"))
        })
    }

    pub fn withdraw() -> Result<()> {
        host_call("iscsi.withdraw", &[Delete], |state| {
            state.storage.export.take_if(|export| *export == "iscsi");
            Ok(())
        })
    }
}
