//! What LabDisk leaves on a node, and how it is taken down.

use std::path::Path;

use wharfinger_storage::model::error::{IoResult, Kind, Result};
use wharfinger_storage::system::lock::Lock;
use wharfinger_storage::system::{fstab, lio, lock, mounts, nfsd, targetcli};

pub fn target_of(node: &str) -> String {
    format!("iqn.2003-01.org.linux-iscsi.ragdollphysics:{node}")
}

/// How LabDisk serves an LV.
pub enum Serving {
    Lun { iqn: String },
    Export { path: String },
}

fn lock() -> Result<Lock> {
    lock::node_folder().and_then(|folder| Lock::take_soon(&folder, "labdisk")).during("lock LabDisk's exports")
}

fn has_files(path: &str) -> Result<bool> {
    Ok(std::fs::read_dir(path)
        .if_found()
        .during(format_args!("list {path}"))?
        .is_some_and(|mut entries| entries.next().is_some()))
}

impl Serving {
    pub fn describe(&self) -> String {
        match self {
            Self::Lun { .. } => "take it out of LabDisk's target, and give it one of its own".into(),
            Self::Export { path } => {
                format!("end LabDisk's export and mount at {path}, and remove its line from /etc/fstab")
            }
        }
    }

    /// LabDisk mounts an LV only in its own container, so the node may have served the bare directory all along.
    pub fn check_data_is_on(&self, lv: &str) -> Result<()> {
        match self {
            Self::Export { path } if !mounts::is_mounted_at(&format!("/dev/{lv}"), path)? && has_files(path)? => {
                Err(Kind::Invalid.error(format!(
                    "its files lie in the bare directory {path}, and not on {lv}: mount the LV elsewhere, move them onto it, \
                     and unmount it"
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn end(&self, lv: &str) -> Result<()> {
        match self {
            Self::Lun { iqn } => {
                let backstore = lv.replacen('/', ":", 1);
                targetcli::forget_backstore(&backstore)?;
                lio::remove_foreign_disk(iqn, &backstore)
            }
            Self::Export { path } => {
                let (device, lock) = (format!("/dev/{lv}"), lock()?);
                self.check_data_is_on(lv)?;
                nfsd::remove_foreign(path, &lock)?;
                mounts::ensure_unmounted(&device, path, &lock)?;
                // A reboot may have mounted the LV over the files that pods had written until then.
                self.check_data_is_on(lv).map_err(|_| {
                    Kind::Invalid.error(format!(
                        "{lv} was mounted over files in {path}, which may be its older data: move them onto it, or away"
                    ))
                })?;
                fstab::remove_foreign(&[device])
            }
        }
    }
}

/// What concerns no one volume.
pub enum Leftover {
    RootExport(String),
    GuardedDiscovery,
    EmptyTarget(String),
}

impl Leftover {
    pub fn describe(&self) -> String {
        match self {
            Self::RootExport(root) => format!("End LabDisk's export of {root}, for ours to take its place."),
            Self::GuardedDiscovery => {
                "Turn off CHAP for iSCSI discovery. Each volume's sessions get CHAP of their own.".into()
            }
            Self::EmptyTarget(iqn) => format!("Remove the target {iqn}, once it has no disk."),
        }
    }

    pub fn end(&self) -> Result<()> {
        match self {
            Self::RootExport(root) => nfsd::remove_foreign(root, &lock()?),
            Self::GuardedDiscovery => targetcli::open_discovery().and_then(|()| lio::open_discovery()),
            Self::EmptyTarget(iqn) if lio::has_disks(iqn)? => Ok(()),
            Self::EmptyTarget(iqn) => targetcli::forget_target(iqn).and_then(|()| lio::remove(iqn)),
        }
    }
}

/// As the kernel reads it: LabDisk joins its root and the claim's text as they come.
pub fn tidy(path: &str) -> String {
    Path::new(path).components().collect::<std::path::PathBuf>().display().to_string()
}
