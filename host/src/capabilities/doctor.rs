//! What each grant needs of the node, and whether the node has it. Changes nothing.

use std::collections::BTreeSet;
use std::net::UdpSocket;
use std::time::Instant;

use rustix::fs::Access;

use super::store::PATIENCE;
use super::{Pool, StoreHealth, commands};
use crate::config::grants::{CommandsGrant, DirsGrant, Grants, LvmGrant, Quota};
use crate::model::error::{IoResult, Kind, Result};
use crate::system::lvm::{Group, Lvm};
use crate::system::root::Root;
use crate::system::{ceph, command, exports, lio, mounts, quota};

const LVM: (&str, &str) = ("lvm", "lvm2");
const EXPORTFS: (&str, &str) = ("exportfs", "nfs-kernel-server or nfs-utils");
const XFS_QUOTA: (&str, &str) = ("xfs_quota", "xfsprogs");
const GROWERS: [(&str, &str); 2] = [("xfs_growfs", "xfsprogs"), ("resize2fs", "e2fsprogs")];
const MAKERS: [(&str, &str); 4] =
    [("mkfs.xfs", "xfsprogs"), ("mkfs.ext4", "e2fsprogs"), ("mount", "util-linux"), ("umount", "util-linux")];

pub struct Finding {
    pub need: String,
    /// The error names the fix.
    pub result: Result<()>,
}

impl Finding {
    pub fn new(need: impl Into<String>, result: Result<()>) -> Self {
        Self { need: need.into(), result }
    }

    fn unless(need: impl Into<String>, is_met: bool, lack: impl Into<String>) -> Self {
        Self::new(need, if is_met { Ok(()) } else { Err(Kind::Retry.error(lack)) })
    }
}

fn tool((program, package): (&str, &str)) -> Finding {
    Finding::unless(program, command::find(program).is_some(), format!("{program} is not installed: install {package}"))
}

fn root_user() -> Finding {
    Finding::unless("root privileges", rustix::process::geteuid().is_root(), "the host is not root: run it as root")
}

fn module(name: &str) -> Finding {
    let is_there = lio::is_loaded(name) || command::run(&["modprobe", "--dry-run", name], None).is_ok();
    Finding::unless(name, is_there, format!("the kernel has no module {name}: install the kernel's extra modules"))
}

/// For `growAttached`.
pub fn attached_growth() -> Vec<Finding> {
    [root_user()].into_iter().chain(GROWERS.map(tool)).collect()
}

pub(super) fn survey(grants: &Grants, lvm: Option<&Lvm>) -> StoreHealth {
    let mut findings = Vec::new();
    if grants.lvm.is_some()
        || grants.kernel_nfs().is_some()
        || grants.filesystem.is_some()
        || grants.iscsi.is_some()
        || grants.dirs.as_ref().is_some_and(|dirs| dirs.quota == Quota::Xfs)
    {
        findings.push(root_user());
    }
    let (mut room, mut pools) = (0, Vec::new());
    let ids = match (&grants.dirs, grants.lvm.as_ref().zip(lvm)) {
        (Some(dirs), _) => survey_root(dirs, &mut findings, &mut room, &mut pools),
        (None, Some((grant, lvm))) => survey_groups(grant, lvm, &mut findings, &mut room, &mut pools),
        (None, None) => grants.commands.as_ref().map_or(Ok(Vec::new()), |grant| survey_commands(grant, &mut findings)),
    };
    if grants.filesystem.is_some() {
        findings.extend(MAKERS.into_iter().chain(GROWERS).map(tool));
    }
    if grants.kernel_nfs().is_some() {
        let lack = "the kernel's NFS server is not running: run `systemctl enable --now nfs-server`";
        findings.extend([tool(EXPORTFS), Finding::unless("nfsd", exports::is_server_running(), lack)]);
    }
    if let Some(iscsi) = &grants.iscsi {
        // The kernel would listen on any address at all, and the PV would name it for life.
        findings.extend(iscsi.portal.map(|portal| {
            let lack = format!(
                "the portal {} is no address of this node: correct it, or set the backend's `nodes`",
                portal.ip()
            );
            Finding::unless(format!("the portal {portal}"), UdpSocket::bind((portal.ip(), 0)).is_ok(), lack)
        }));
        let is_mounted = mounts::holding(lio::CONFIGFS).is_ok_and(|mount| mount.fs_type == "configfs");
        let lack = format!("configfs is not mounted: run `mount -t configfs configfs {}`", lio::CONFIGFS);
        findings.push(Finding::unless("configfs", is_mounted, lack));
        findings.extend(lio::MODULES.map(module));
    }
    StoreHealth { ids, room, pools, findings }
}

fn survey_root(
    grant: &DirsGrant,
    findings: &mut Vec<Finding>,
    room: &mut u64,
    pools: &mut Vec<Pool>,
) -> Result<Vec<String>> {
    let path = &grant.root;
    if grant.quota == Quota::Ceph {
        findings.push_mut(Finding::new("a CephFS mount", ceph::check_mounted(path))).result.clone()?;
    }
    let ids = Root::open(path).map(|root| root.into_iter().map(|root| root.id).collect());
    let writable = || {
        rustix::fs::access(path, Access::WRITE_OK)
            .during(format_args!("write to {path}, which the host's user must be able to"))
    };
    findings.push(Finding::new(format!("the root {path}"), ids.clone().and_then(|_| writable())));
    if grant.quota == Quota::Xfs {
        findings.extend([tool(XFS_QUOTA), Finding::new("project quotas", quota::check_enforced(path).map(drop))]);
    }
    if let Ok(disk) = rustix::fs::statvfs(path) {
        *room = disk.f_bavail.saturating_mul(disk.f_frsize);
        pools.push(Pool { name: path.clone(), free: *room, bytes: disk.f_blocks.saturating_mul(disk.f_frsize) });
    }
    ids
}

fn survey_commands(grant: &CommandsGrant, findings: &mut Vec<Finding>) -> Result<Vec<String>> {
    findings.extend(grant.programs().collect::<BTreeSet<_>>().into_iter().map(|program| tool((program, "it"))));
    findings.push(Finding::new("the pool", commands::pool(grant, Instant::now() + PATIENCE / 2).map(drop)));
    // The folder is made with its id.
    let is_there = std::fs::exists(&grant.state).during(format_args!("look for {}", grant.state));
    let ids = is_there.and_then(|is_there| if is_there { Root::open(&grant.state) } else { Ok(None) });
    let ids = ids.map(|root| root.into_iter().map(|root| root.id).collect());
    findings.push(Finding::new(format!("the state folder {}", grant.state), ids.clone().map(drop)));
    ids
}

fn survey_groups(
    grant: &LvmGrant,
    lvm: &Lvm,
    findings: &mut Vec<Finding>,
    room: &mut u64,
    pools: &mut Vec<Pool>,
) -> Result<Vec<String>> {
    findings.push_mut(tool(LVM)).result.clone()?;
    let report = lvm.report().inspect_err(|error| findings.push(Finding::new("lvm's report", Err(error.clone()))))?;
    for name in &grant.groups {
        let group = report.groups.iter().find(|group| group.name == *name);
        let lack = match group {
            Some(_) => format!(
                "volume group {name} has lost a disk: bring it back, or repair the group with lvconvert and vgreduce"
            ),
            None => report.explain_missing(name),
        };
        findings.push(Finding::unless(
            format!("volume group {name}"),
            group.is_some_and(|group| !group.lacks_a_disk),
            lack,
        ));
    }
    let room_in = |group: &Group| {
        let pools = group.lvs.iter().filter(|lv| lv.as_pool.is_some());
        pools.map(|pool| group.room_in_pool(pool, grant.overcommit)).fold(group.free, u64::max)
    };
    *room = report.groups.iter().map(room_in).max().unwrap_or(0);
    for group in &report.groups {
        pools.push(Pool { name: group.name.clone(), free: group.free, bytes: group.bytes });
        let thin = group.lvs.iter().filter(|lv| lv.as_pool.is_some());
        pools.extend(thin.filter_map(|lv| {
            Some(Pool { name: lv.full_name(), free: lv.bytes.saturating_sub(lv.used?), bytes: lv.bytes })
        }));
    }
    let mut ids: Vec<String> = report.groups.iter().map(|group| group.uuid.clone()).collect();
    ids.sort();
    if ids.is_empty() { Err(Kind::Retry.error(report.explain_missing(&grant.groups.join(", ")))) } else { Ok(ids) }
}
