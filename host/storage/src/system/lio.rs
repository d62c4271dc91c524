//! iSCSI targets, written straight to the kernel's configfs. Each has one portal and one LUN.
//!
//! Every step reads before it writes, so a target that is right is left alone.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use super::command;
use crate::fault;
use crate::model::chap::Chap;
use crate::model::error::{IoResult, Kind, Result};

pub const IQN_PREFIX: &str = "iqn.2026-01.dev.wharfinger:";
pub const CONFIGFS: &str = "/sys/kernel/config";
pub const MODULES: [&str; 2] = ["target_core_iblock", "iscsi_target_mod"];

const FABRIC: &str = "/sys/kernel/config/target/iscsi";
const CORE: &str = "/sys/kernel/config/target/core";
const GROUP: &str = "tpgt_1";
const SESSIONS: &str = "fabric_statistics/iscsi_instance/sessions";
const DISCOVERY_GUARD: &str = "discovery_auth/enforce_discovery_auth";
const CHAP_FILES: [&str; 4] = ["auth/userid", "auth/password", "auth/userid_mutual", "auth/password_mutual"];

static SERVED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
static LOSSES: AtomicUsize = AtomicUsize::new(0);

pub struct Target<'a> {
    pub iqn: &'a str,
    pub device: &'a str,
    /// The WWID is made of its first 25 hex digits.
    pub serial: &'a str,
    pub portal: SocketAddr,
    pub can_discard: bool,
    pub is_read_only: bool,
    pub initiators: Option<&'a [String]>,
    pub chap: Option<&'a Chap>,
}

/// Work on one target, part by part, so that the crash sweep can strike between the parts.
struct Parts<'a> {
    iqn: &'a str,
    verb: &'static str,
    /// Each resync looks over every whole target, and that is no effect.
    changes_something: bool,
}

impl Parts<'_> {
    fn take(&self, name: &str, part: impl FnOnce() -> io::Result<()>) -> Result<()> {
        let part = || part().during(format_args!("{} the target {}", self.verb, self.iqn));
        let volume = self.iqn.strip_prefix(IQN_PREFIX).and_then(|name| name.rsplit_once('-'));
        match volume {
            Some((volume, _suffix)) if self.changes_something => fault::around(volume, name, part),
            _ => part(),
        }
    }
}

fn group(iqn: &str) -> PathBuf {
    Path::new(FABRIC).join(iqn).join(GROUP)
}

/// Each backstore gets an HBA to itself, numbered by its IQN's random suffix. targetcli and targetctl remove an HBA
/// together with its first backstore, and give up if it has another.
fn own_hba(iqn: &str) -> PathBuf {
    let number = iqn.rsplit_once('-').and_then(|(_, suffix)| u32::from_str_radix(suffix, 16).ok());
    Path::new(CORE).join(format!("iblock_{}", number.unwrap_or(u32::MAX)))
}

/// It may be in any HBA: 0.1.0 keeps all in one, and at boot targetcli restores those it has saved into its own.
fn backstore(iqn: &str) -> PathBuf {
    let name = iqn.trim_start_matches(IQN_PREFIX);
    let usual = own_hba(iqn).join(name);
    let elsewhere = || children(Path::new(CORE)).ok()?.iter().map(|hba| hba.join(name)).find(|found| found.exists());
    if usual.exists() { usual } else { elsewhere().unwrap_or(usual) }
}

pub fn is_loaded(module: &str) -> bool {
    Path::new("/sys/module").join(module).exists()
}

pub fn ensure(target: &Target) -> Result<()> {
    for module in MODULES.iter().filter(|module| !is_loaded(module)) {
        command::run(&["modprobe", module], None)?;
    }
    let (group, backstore) = (group(target.iqn), backstore(target.iqn));
    let is_new = !get(&group.join("enable")).is_ok_and(|flag| flag == "1");
    let parts = Parts { iqn: target.iqn, verb: "set up", changes_something: is_new };
    parts.take("make the backstore", || ensure_backstore(target, &backstore))?;
    parts.take("map the LUN", || {
        // The kernel remembers the initiators that an open target let in, and would go on letting them in.
        if target.initiators.is_some()
            && get(&group.join("attrib/generate_node_acls")).if_found()?.as_deref() == Some("1")
        {
            remove_group(&group)?;
        }
        ensure_link(&group.join("lun/lun_0"), &backstore)
    })?;
    parts.take("guard the target", || ensure_access(target, &group))?;
    // Last, so that nobody finds the target before it is guarded.
    parts.take("open the portal", || ensure_portal(&group, target.portal))?;
    set(&group.join("enable"), "1").during(format_args!("set up the target {}", target.iqn))?;
    served().insert(target.iqn.into());
    Ok(())
}

fn served() -> MutexGuard<'static, BTreeSet<String>> {
    SERVED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn losses_so_far() -> usize {
    LOSSES.load(Ordering::Relaxed)
}

/// Looks for targets that this process has set up and not removed, and that have lost their LUN. Each counts once.
pub fn count_losses() -> usize {
    let mut served = served();
    let lost = served.extract_if(.., |iqn| !group(iqn).join("lun/lun_0").exists()).count();
    LOSSES.fetch_add(lost, Ordering::Relaxed) + lost
}

/// The credentials that a target has now.
pub fn chap(iqn: &str) -> Option<Chap> {
    chap_of(&group(iqn))
}

/// Whether an initiator is logged in to a target whose credentials are not these.
pub fn is_used_with_other_chap(iqn: &str, chap: &Chap) -> Result<bool> {
    has_session_with_other_chap(&Path::new(FABRIC).join(iqn), chap).during("count the target's sessions")
}

/// Those of its ACLs follow at the next [`ensure`].
pub fn replace_chap(iqn: &str, chap: &Chap) -> Result<()> {
    set_chap(&group(iqn), chap).during(format_args!("change the credentials of the target {iqn}"))
}

pub fn exists(iqn: &str) -> bool {
    Path::new(FABRIC).join(iqn).exists() || backstore(iqn).exists()
}

/// Whether an initiator is logged in.
pub fn is_used(iqn: &str) -> Result<bool> {
    has_session(&Path::new(FABRIC).join(iqn)).during("count the target's sessions")
}

pub fn remove(iqn: &str) -> Result<()> {
    let target = Path::new(FABRIC).join(iqn);
    if is_used(iqn)? {
        return Err(
            Kind::Busy.error(format!("an initiator is still logged in to {iqn}, so the volume stays: log it out"))
        );
    }
    served().remove(iqn);
    let parts = Parts { iqn, verb: "remove", changes_something: target.exists() };
    parts.take("remove the portal group", || remove_group(&group(iqn)))?;
    parts.take("remove the target", || fs::remove_dir(&target).if_found().map(drop))?;
    remove_backstore(iqn).during(format_args!("remove the target {iqn}"))
}

fn remove_backstore(iqn: &str) -> io::Result<()> {
    fs::remove_dir(backstore(iqn)).if_found()?;
    match fs::remove_dir(own_hba(iqn)).if_found() {
        // Another backstore has the same number.
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
        other => other.map(drop),
    }
}

/// Takes the backstore of this name, and its LUNs, out of a target that another program made.
pub fn remove_foreign_disk(iqn: &str, name: &str) -> Result<()> {
    let remove = || {
        let (group, backstore) = (group(iqn), backstore(name));
        let leads_there = |lun: &PathBuf| {
            let real = |link: &PathBuf| fs::canonicalize(link).ok().filter(|_| link.is_symlink());
            children(lun).is_ok_and(|all| all.iter().filter_map(real).any(|to| to == backstore))
        };
        for lun in children(&group.join("lun"))?.into_iter().filter(leads_there) {
            for acl in children(&group.join("acls"))? {
                let maps_it = |mapped: &PathBuf| {
                    children(mapped)
                        .is_ok_and(|all| all.iter().any(|link| link.canonicalize().is_ok_and(|to| to == lun)))
                };
                luns(&acl)?.filter(maps_it).try_for_each(|mapped| remove_lun(&mapped))?;
            }
            remove_lun(&lun)?;
        }
        fs::remove_dir(backstore).if_found().map(drop)
    };
    remove().during(format_args!("take {name} out of the target {iqn}"))
}

/// Whether a target of any maker is there, and has a disk.
pub fn has_disks(iqn: &str) -> Result<bool> {
    let has_link = |lun: &PathBuf| children(lun).is_ok_and(|all| all.iter().any(|child| child.is_symlink()));
    Ok(children(&group(iqn).join("lun")).during(format_args!("read the target {iqn}"))?.iter().any(has_link))
}

/// Whether discovery needs CHAP. That holds for all the node's targets, and kubelet has no such secret for ours.
pub fn is_discovery_guarded() -> bool {
    get(&Path::new(FABRIC).join(DISCOVERY_GUARD)).is_ok_and(|flag| flag == "1")
}

pub fn open_discovery() -> Result<()> {
    set(&Path::new(FABRIC).join(DISCOVERY_GUARD), "0").if_found().map(drop).during("turn off CHAP for discovery")
}

fn has_session(target: &Path) -> io::Result<bool> {
    Ok(get(&target.join(SESSIONS)).if_found()?.is_some_and(|count| count != "0"))
}

fn has_session_with_other_chap(target: &Path, chap: &Chap) -> io::Result<bool> {
    Ok(chap_of(&target.join(GROUP)).is_some_and(|own| own != *chap) && has_session(target)?)
}

/// `holder` is a portal group or an ACL.
fn chap_of(holder: &Path) -> Option<Chap> {
    Chap::from_parts(CHAP_FILES.map(|file| get(&holder.join(file)).ok()))
}

fn set_chap(holder: &Path, chap: &Chap) -> io::Result<()> {
    CHAP_FILES.iter().zip(&chap.0).try_for_each(|(file, value)| set(&holder.join(file), value))
}

fn ensure_backstore(target: &Target, backstore: &Path) -> io::Result<()> {
    fs::create_dir_all(backstore)?;
    if get(&backstore.join("enable"))? != "1" {
        fs::write(backstore.join("control"), format!("udev_path={}", target.device))?;
        fs::write(backstore.join("udev_path"), target.device)?;
        set(&backstore.join("enable"), "1")?;
    }
    let serial = backstore.join("wwn/vpd_unit_serial");
    if !get(&serial)?.ends_with(target.serial) {
        fs::write(serial, target.serial)?;
    }
    if target.can_discard {
        match set(&backstore.join("attrib/emulate_tpu"), "1") {
            // The pool was set to ignore discards.
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {}
            other => other?,
        }
    }
    Ok(())
}

fn ensure_access(target: &Target, group: &Path) -> io::Result<()> {
    let flag = |value: bool| if value { "1" } else { "0" };
    let guard = |holder: &Path| target.chap.map_or(Ok(()), |chap| set_chap(holder, chap));
    guard(group)?;
    set(&group.join("attrib/authentication"), flag(target.chap.is_some()))?;
    set(&group.join("attrib/demo_mode_write_protect"), flag(target.is_read_only))?;
    set(&group.join("attrib/generate_node_acls"), flag(target.initiators.is_none()))?;
    let wanted: Vec<PathBuf> =
        target.initiators.into_iter().flatten().map(|name| group.join("acls").join(name)).collect();
    // First, so that an old node and a new one are never both let in. The kernel ends its session, and waits for that.
    children(&group.join("acls"))?.iter().filter(|acl| !wanted.contains(acl)).try_for_each(|acl| remove_acl(acl))?;
    for acl in &wanted {
        fs::create_dir_all(acl)?;
        guard(acl)?;
        ensure_link(&acl.join("lun_0"), &group.join("lun/lun_0"))?;
        set(&acl.join("lun_0/write_protect"), flag(target.is_read_only))?;
    }
    Ok(())
}

/// Listens on the PV's address alone, unless another target has taken that port on every address.
fn ensure_portal(group: &Path, portal: SocketAddr) -> io::Result<()> {
    let port = portal.port();
    let mut names = vec![portal.to_string(), format!("[::0]:{port}")];
    names.extend(portal.is_ipv4().then(|| format!("0.0.0.0:{port}")));
    if names.iter().any(|name| group.join("np").join(name).exists()) {
        return Ok(());
    }
    let own = fs::create_dir(group.join("np").join(&names[0]));
    if own.is_ok() {
        return own;
    }
    let groups: Vec<PathBuf> =
        children(Path::new(FABRIC))?.iter().flat_map(|other| children(other).unwrap_or_default()).collect();
    match names[1..].iter().find(|name| groups.iter().any(|other| other.join("np").join(name).exists())) {
        Some(wildcard) => fs::create_dir(group.join("np").join(wildcard)),
        None => own.map_err(|error| io::Error::other(format!("cannot listen on {portal}: {error}"))),
    }
}

fn remove_group(group: &Path) -> io::Result<()> {
    if !group.exists() {
        return Ok(());
    }
    set(&group.join("enable"), "0")?;
    children(&group.join("np"))?.iter().try_for_each(fs::remove_dir)?;
    children(&group.join("acls"))?.iter().try_for_each(|acl| remove_acl(acl))?;
    luns(&group.join("lun"))?.try_for_each(|lun| remove_lun(&lun))?;
    fs::remove_dir(group)
}

fn remove_acl(acl: &Path) -> io::Result<()> {
    luns(acl)?.try_for_each(|lun| remove_lun(&lun))?;
    fs::remove_dir(acl)
}

fn luns(folder: &Path) -> io::Result<impl Iterator<Item = PathBuf>> {
    Ok(children(folder)?
        .into_iter()
        .filter(|child| child.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"lun_"))))
}

fn ensure_link(lun: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(lun)?;
    if children(lun)?.iter().any(|child| child.is_symlink()) {
        Ok(())
    } else {
        std::os::unix::fs::symlink(to, lun.join("disk"))
    }
}

fn remove_lun(lun: &Path) -> io::Result<()> {
    children(lun)?.iter().filter(|child| child.is_symlink()).try_for_each(fs::remove_file)?;
    fs::remove_dir(lun).if_found().map(drop)
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder).if_found()?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
}

fn get(file: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(file)?.trim_end_matches('\n').into())
}

/// The error names the file and never the value, which may be a secret.
fn set(file: &Path, value: &str) -> io::Result<()> {
    let written = get(file).and_then(|old| if old == value { Ok(()) } else { fs::write(file, value) });
    written.map_err(|error| {
        io::Error::new(error.kind(), format!("{}: {error}", file.file_name().unwrap_or_default().display()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_credentials_matter_only_while_an_initiator_is_logged_in() {
        let (target, old) = (tempfile::tempdir().unwrap(), Chap::random());
        let mut edited = old.clone();
        edited.0[3] = "edited".into();
        let matters = |chap| has_session_with_other_chap(target.path(), chap).unwrap();
        let write = |file: PathBuf, value: &str| {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{value}\n")).unwrap();
        };
        assert!(!matters(&edited));

        for (file, value) in CHAP_FILES.iter().zip(&old.0) {
            write(target.path().join(GROUP).join(file), value);
        }
        write(target.path().join(SESSIONS), "0");
        assert!(!matters(&edited));

        write(target.path().join(SESSIONS), "1");
        assert!(matters(&edited) && !matters(&old));

        set_chap(&target.path().join(GROUP), &edited).unwrap();
        assert!(!matters(&edited));
    }
}
