//! Whether a root takes writes. Nothing is written to find that out, so a full root passes.

use std::path::Path;

use rustix::fs::Access;

use super::folder::{RESERVED, SCRATCH, VOLUMES};
use crate::model::error::{IoResult, Kind, Result};

/// Waits for as long as a write would, which on a frozen filesystem is until it thaws.
pub fn check_writable(root: &str) -> Result<()> {
    let (top, reserved) = (Path::new(root), Path::new(root).join(RESERVED));
    let probe = || {
        // The kernel asks the filesystem for leave to write before it finds that there is no such name.
        std::fs::remove_dir(top.join(".wharfinger-never-made")).if_found()?;
        for path in [top, &reserved, &reserved.join("lock"), &reserved.join(VOLUMES), &reserved.join(SCRATCH)] {
            rustix::fs::access(path, Access::WRITE_OK).if_found()?;
        }
        std::io::Result::Ok(())
    };
    probe().map_err(|error| {
        Kind::Retry.error(format!(
            "{root} takes no writes ({error}): check its disk and its mount, and that the host's user may write to it \
             and to its {RESERVED}"
        ))
    })
}
