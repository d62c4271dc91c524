//! XFS project quotas.

use super::lock::Lock;
use super::{command, mounts};
use crate::model::error::{IoResult, Kind, Result};

/// Returns the mount point of the root's filesystem.
pub fn check_enforced(root: &str) -> Result<String> {
    match mounts::holding(root)? {
        mount if mount.fs_type == "xfs" && mount.has_option("prjquota") => Ok(mount.path),
        mount => Err(Kind::Retry.error(format!(
            "{root} lies on {} at {}, without project quotas: use XFS, and mount it with prjquota",
            mount.fs_type, mount.path
        ))),
    }
}

fn xfs_quota(root: &str, order: &str, lock: &Lock) -> Result<String> {
    // Its exit status says little, so whatever it prints on stderr counts too.
    let argv = ["xfs_quota", "-x", "-D", "/dev/null", "-P", "/dev/null", "-c", order, &check_enforced(root)?];
    let finished = command::attempt(&argv, Some(lock))?;
    // An imported tree may hold symlinks, which take up no blocks to speak of.
    let is_harmless = |remark: &str| remark.is_empty() || remark.starts_with("skipping special file");
    let complaint = finished.stderr.split("xfs_quota: ").find(|remark| !is_harmless(remark));
    let complaint = complaint.map(|remark| format!("xfs_quota could not `{order}`: {remark:.500}"));
    finished.failure.or(complaint).map_or(Ok(finished.stdout), |failure| Err(Kind::Retry.error(failure)))
}

/// A project that nothing uses. It is random, and above the small numbers that others count up from.
pub fn unused_project(root: &str, lock: &Lock) -> Result<u32> {
    for _ in 0..8 {
        let project = (uuid::Uuid::new_v4().as_fields().0 >> 2) | 1 << 30;
        if xfs_quota(root, &format!("quota -p -N -i {project}"), lock)?.trim().is_empty() {
            return Ok(project);
        }
    }
    Err(Kind::Retry.error("found no unused XFS project"))
}

/// `directory` must have nothing in it that xfs_quota would split.
pub fn assign(root: &str, directory: &str, project: u32, lock: &Lock) -> Result<()> {
    xfs_quota(root, &format!("project -s -p {directory} {project}"), lock).map(drop)
}

/// Sets the limit, and reads it back from the directory, which XFS then shows as a filesystem of that size.
pub fn limit(root: &str, directory: &str, project: u32, bytes: u64, lock: &Lock) -> Result<()> {
    let look = || rustix::fs::statvfs(directory).during(format_args!("look at {directory}"));
    let bytes = limit_project(root, project, bytes, lock)?;
    match look()? {
        seen if seen.f_blocks.saturating_mul(seen.f_frsize) <= bytes => Ok(()),
        _ => {
            Err(Kind::Failed.error(format!("the quota on {directory} has no effect: put it in XFS project {project}")))
        }
    }
}

/// Returns the limit, in whole blocks.
pub fn limit_project(root: &str, project: u32, bytes: u64, lock: &Lock) -> Result<u64> {
    let block = rustix::fs::statvfs(root).during(format_args!("look at {root}"))?.f_frsize;
    // Never zero, which would mean no limit.
    let bytes = bytes.max(1).next_multiple_of(block);
    xfs_quota(root, &format!("limit -p bhard={bytes} {project}"), lock).map(|_| bytes)
}

/// Whether a directory that is to hold `bytes` shows all of its root's filesystem.
pub fn is_unlimited(root: &str, directory: &str, bytes: u64) -> bool {
    let (Ok(whole), Ok(seen)) = (rustix::fs::statvfs(root), rustix::fs::statvfs(directory)) else { return false };
    seen.f_blocks == whole.f_blocks && seen.f_blocks > bytes.div_ceil(seen.f_frsize.max(1))
}

pub fn lift(root: &str, project: u32, lock: &Lock) -> Result<()> {
    xfs_quota(root, &format!("limit -p bhard=0 {project}"), lock).map(drop)
}
