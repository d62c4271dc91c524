//! Logs this node in to a target and out again, through open-iscsi.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::command::Runner;
use super::initiator::{self, Disk, Session};
use super::sysfs::children;
use crate::model::attachment::TargetAccess;
use crate::model::chap::Chap;
use crate::model::error::{IoResult, Kind, Result};

/// Distributions differ in where they have open-iscsi keep its records.
const RECORDS: [&str; 2] = ["/etc/iscsi/nodes", "/var/lib/iscsi/nodes"];
const OWN_NAME: &str = "/etc/iscsi/initiatorname.iscsi";
/// iscsiadm's status when there is no such record or session.
const NOT_FOUND: i32 = 21;

fn session(iqn: &str, initiator: &str) -> Option<Session> {
    initiator::sessions().find(|session| session.iqn == iqn && session.initiator == initiator)
}

pub fn disk(iqn: &str, initiator: &str) -> Option<Disk> {
    session(iqn, initiator)?.disks().pop()
}

/// Returns once the disk is there.
pub fn log_in(access: &TargetAccess, chap: Option<&Chap>, runner: &Runner) -> Result<Disk> {
    let TargetAccess { portal, iqn, initiator, .. } = access;
    if session(iqn, initiator).is_none() {
        check_allowed(access)?;
        let portal = format!("{portal},1");
        let on_record = |action| runner.run(&["iscsiadm", "--mode=node", "-T", iqn, "--portal", &portal, action]);
        forget(iqn, runner)?;
        on_record("--op=new")?;
        add_to_record(iqn, &settings(initiator, chap)?)?;
        on_record("--login")?;
    }
    loop {
        // A new disk is in sysfs a moment before it can be opened.
        let is_usable = |disk: &Disk| disk.is_reachable && fs::File::open(disk.device()).is_ok();
        if let Some(disk) = disk(iqn, initiator).filter(is_usable) {
            return disk.check_not_multipathed().map(|()| disk);
        }
        if runner.is_late() {
            return Err(Kind::Retry.error(format!("the target {iqn} shows no disk: check the way to {portal}")));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn log_out(iqn: &str, initiator: &str, runner: &Runner) -> Result<()> {
    if let Some(session) = session(iqn, initiator) {
        runner.run(&["iscsiadm", "--mode=session", "--sid", &session.id(), "--logout"])?;
    }
    forget(iqn, runner)
}

/// [Forgets](forget) the chosen targets that this node is not logged in to.
pub fn forget_unused(is_chosen: impl Fn(&str) -> bool, runner: &Runner) -> Result<()> {
    let targets = RECORDS.iter().flat_map(children).filter_map(|path| Some(path.file_name()?.to_str()?.to_string()));
    let is_unused = |iqn: &String| is_chosen(iqn) && !initiator::sessions().any(|session| session.iqn == *iqn);
    targets.filter(is_unused).try_for_each(|iqn| forget(&iqn, runner))
}

/// Removes the target's records, and with them its password.
fn forget(iqn: &str, runner: &Runner) -> Result<()> {
    if records(iqn).is_empty() {
        return Ok(());
    }
    let finished = runner.attempt(&["iscsiadm", "--mode=node", "-T", iqn, "--op=delete"])?;
    match finished.failure {
        Some(failure) if finished.code != Some(NOT_FOUND) => Err(Kind::Retry.error(failure)),
        Some(_) | None => Ok(()),
    }
}

/// The name that this node logs in with when kubelet does.
pub fn own_name() -> Result<String> {
    let text = fs::read_to_string(OWN_NAME).during(format_args!("read {OWN_NAME}"))?;
    let own = text.lines().filter_map(|line| line.trim().strip_prefix("InitiatorName=")).next_back();
    Ok(own.unwrap_or_default().trim().to_lowercase())
}

fn check_allowed(access: &TargetAccess) -> Result<()> {
    let Some(allowed) = &access.allowed_nodes else { return Ok(()) };
    let own = own_name()?;
    if allowed.contains(&own) {
        return Ok(());
    }
    Err(Kind::Denied.error(format!(
        "this node's initiator {own:?} is not among the `initiators` of the backend's grant: add it, or run the pod on \
         another node"
    )))
}

fn settings(initiator: &str, chap: Option<&Chap>) -> Result<String> {
    let method = if chap.is_some() { "CHAP" } else { "None" };
    let mut lines = format!(
        "iface.initiatorname = {initiator}\nnode.startup = manual\nnode.conn[0].startup = manual\n\
         node.session.auth.authmethod = {method}\n"
    );
    for (key, value) in Chap::KEYS.iter().zip(chap.into_iter().flat_map(|chap| &chap.0)) {
        if value.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(Kind::Failed.error("a value of the CHAP Secret holds a space or a line break: remove that"));
        }
        lines += &format!("{key} = {value}\n");
    }
    Ok(lines)
}

/// iscsiadm takes a password only as an argument, where any process could read it. In a record, later lines win.
fn add_to_record(iqn: &str, lines: &str) -> Result<()> {
    let add = || match records(iqn).as_slice() {
        [record] => OpenOptions::new().append(true).open(record)?.write_all(lines.as_bytes()),
        found => Err(io::Error::other(format!("{} hold {} of them", RECORDS.join(" and "), found.len()))),
    };
    add().during("complete the target's record")
}

/// A folder for each portal, with a file for each interface. One of the two places may be a link to the other.
fn records(iqn: &str) -> Vec<PathBuf> {
    let portals = RECORDS.iter().flat_map(|folder| children(Path::new(folder).join(iqn)));
    let files = portals.flat_map(|portal| if portal.is_dir() { children(portal).collect() } else { vec![portal] });
    let mut files: Vec<PathBuf> = files.filter_map(|file| file.canonicalize().ok()).collect();
    files.sort();
    files.dedup();
    files
}
