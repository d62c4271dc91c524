//! What a store hands to an export: a volume's directory or its device, whichever store made it.

use cap_std::fs::Dir;

use crate::model::path::SubPath;

#[derive(Clone, Debug)]
pub enum Directory {
    /// In the root of a `dirs` grant, which is exported as a whole.
    InRoot { root: String, path: SubPath, is_share: bool },
    /// The top of a filesystem of the volume's own.
    Mounted(String),
    /// On a filesystem that holds other things too. The mark's `made` says where that is mounted.
    Plain(String),
}

#[derive(Clone, Debug)]
pub struct Device {
    pub disk: Disk,
    pub bytes: u64,
}

/// What a copy on another node is read from, or written to.
pub enum Data {
    Directory {
        top: Dir,
        /// A folder outside its quota, on the filesystem whose room it takes.
        pool: Dir,
        /// Its path, unless it is a filesystem of its own, which pods reach only through an export.
        bindable: Option<String>,
    },
    Device(String),
}

/// A device or a filesystem that holds one volume alone.
#[derive(Clone, Debug)]
pub struct Disk {
    pub volume: String,
    /// 32 hex digits that are its for life: its SCSI serial, or its fsid.
    pub identity: String,
    pub path: String,
    /// A path that holds after a reboot.
    pub lasting_path: String,
    pub can_discard: bool,
}
