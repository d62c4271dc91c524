//! A volume's own device or filesystem, as the capabilities that serve it see it, whichever grant made it.

use super::iscsi;
use crate::model::error::{Kind, Result};
use crate::system::lock::Lock;
use crate::system::lvm::Lv;
use crate::system::{exports, filesystem, lio, mounts};

#[derive(Clone)]
pub struct Disk {
    pub volume: String,
    /// 32 hex digits that are its for life: its SCSI serial, or its fsid.
    pub identity: String,
    pub path: String,
    /// A path that holds after a reboot.
    pub lasting_path: String,
    pub can_discard: bool,
}

impl From<&Lv> for Disk {
    fn from(lv: &Lv) -> Self {
        Self {
            volume: lv.name.clone(),
            identity: lv.identity(),
            path: lv.device.clone(),
            lasting_path: lv.device_by_id.clone(),
            can_discard: lv.pool.is_some(),
        }
    }
}

impl Disk {
    /// Passes if it may be destroyed.
    pub fn check_unused(&self, lock: &Lock) -> Result<()> {
        if lio::exists(&iscsi::iqn(self)) || exports::exists(&self.identity)? {
            return Err(Kind::Denied.error("a plugin may not remove storage that it still serves: fix the plugin"));
        }
        filesystem::leave_workbench(&self.path, &self.volume, lock)?;
        match mounts::of_device(&self.path)?.first() {
            Some(mount) => {
                Err(Kind::Busy
                    .error(format!("the device is still mounted at {}, so it stays: unmount that", mount.path)))
            }
            None => Ok(()),
        }
    }
}
