//! Who uses a directory, as far as this node can tell.

use std::path::Path;

use super::mounts;
use crate::model::error::{IoResult, Result};

/// Says how it is in use.
pub fn of_directory(path: &str) -> Result<Option<String>> {
    let (real, holding) = (std::fs::canonicalize(path).during(format_args!("find {path}"))?, mounts::holding(path)?);
    let in_filesystem = Path::new(&holding.top).join(real.strip_prefix(&holding.path).unwrap_or(&real));
    for mount in mounts::list()? {
        if Path::new(&mount.path).starts_with(&real) {
            return Ok(Some(format!("something is mounted at {}", mount.path)));
        }
        if mount.device == holding.device && Path::new(&mount.top).starts_with(&in_filesystem) {
            return Ok(Some(format!("it is mounted at {}", mount.path)));
        }
    }
    let children = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let uses_it = |process: &Path| {
        let mut links = children(&process.join("fd")).chain([process.join("cwd")]);
        links.any(|link| std::fs::read_link(link).is_ok_and(|target| target.starts_with(&real)))
    };
    let number =
        |process: &Path| process.file_name()?.to_str()?.parse::<u32>().ok().filter(|id| *id != std::process::id());
    let user = children(Path::new("/proc")).find_map(|process| number(&process).filter(|_| uses_it(&process)));
    Ok(user.map(|id| format!("process {id} has it open")))
}
