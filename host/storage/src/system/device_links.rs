//! Lasting names for devices whose own names change, as a loop device's does. A boot clears them.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::sysfs::children;
use crate::config::grants::LINKS;
use crate::model::error::{IoResult, Result};

pub fn targets() -> impl Iterator<Item = PathBuf> {
    children(LINKS).filter_map(|link| fs::canonicalize(link).ok())
}

/// Has `link` lead to `device`, or with none, removes it. The caller holds the lock of the link's volume.
pub fn set(link: &str, device: Option<&Path>) -> Result<()> {
    let change = || {
        if fs::read_link(link).if_found()?.as_deref() == device {
            return Ok(());
        }
        fs::remove_file(link).if_found()?;
        let Some(device) = device else { return Ok(()) };
        // That volume was detached behind our back, and its pod must not get this one.
        for stale in children(LINKS).filter(|other| fs::read_link(other).is_ok_and(|to| to == device)) {
            fs::remove_file(stale).if_found()?;
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(LINKS)?;
        std::os::unix::fs::symlink(device, link)
    };
    change().during(format_args!("link {link}"))
}
