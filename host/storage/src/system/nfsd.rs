//! Kernel NFS exports. Ours are known by their fsid, and each has a file of its own in /etc/exports.d.
//!
//! `exportfs -r` is never run, since it drops the exports that others made by hand.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use cap_std::fs::Dir;

use super::lock::Lock;
use super::{command, files};
use crate::model::error::{IoResult, Kind, Result};

const FOLDER: &str = "/etc/exports.d";
/// What exportfs has told mountd.
const TABLE: &str = "/var/lib/nfs/etab";

pub struct Export<'a> {
    pub path: &'a str,
    /// 32 hex digits. Clients' file handles hold it, so it must outlive device numbers.
    pub fsid: &'a str,
    /// Nothing is served unless something is mounted here.
    pub mountpoint: &'a str,
    pub clients: &'a [String],
    pub root_squash: bool,
}

struct Entry {
    path: String,
    client: String,
    options: BTreeSet<String>,
}

impl Entry {
    fn has_fsid(&self, fsid: &str) -> bool {
        self.options.contains(&format!("fsid={fsid}"))
    }
}

pub fn ensure(export: &Export, lock: &Lock) -> Result<()> {
    let Export { fsid, mountpoint, clients, .. } = *export;
    // exportfs lists the real path.
    let path = std::fs::canonicalize(export.path).during(format_args!("find {}", export.path))?.display().to_string();
    let squash = if export.root_squash { "root_squash" } else { "no_root_squash" };
    let options = format!("rw,sync,no_subtree_check,{squash},fsid={fsid},mountpoint={mountpoint}");
    let table = table()?;
    if table.iter().any(|entry| entry.path == path && !entry.has_fsid(fsid)) {
        return Err(Kind::Retry.error(format!(
            "{path} has an export that is not ours: remove it, or name it in the nfs grant with `server` and `path`"
        )));
    }
    let lines: String = clients.iter().map(|client| format!("{path} {client}({options})\n")).collect();
    write_file(fsid, &format!("# Written by Wharfinger. Edits are undone.\n{lines}"))?;

    let ours: Vec<&Entry> = table.iter().filter(|entry| entry.has_fsid(fsid)).collect();
    unexport(ours.iter().copied().filter(|entry| entry.path != path || !clients.contains(&entry.client)), lock)?;
    let is_right =
        |entry: &Entry| entry.path == path && options.split(',').all(|option| entry.options.contains(option));
    let lacking = clients.iter().filter(|client| !ours.iter().any(|entry| entry.client == **client && is_right(entry)));
    exportfs(&["-i", "-o", &options], lacking.map(|client| target(client, &path)).collect(), lock)
}

pub fn remove(fsid: &str, lock: &Lock) -> Result<()> {
    // The table first: while the file is there, `exists` says that there is work left.
    let unexport_ours = || unexport(table()?.iter().filter(|entry| entry.has_fsid(fsid)), lock);
    unexport_ours()?;
    let file = format!("{FOLDER}/{}", file_name(fsid));
    std::fs::remove_file(&file).if_found().during(format_args!("remove {file}"))?;
    // Someone may have run `exportfs -r` in between.
    unexport_ours()
}

/// Removes our export of a path, when its fsid is no longer known.
pub fn remove_at(path: &str, lock: &Lock) -> Result<()> {
    let path = std::fs::canonicalize(path).map_or(path.into(), |real| real.display().to_string());
    let entries = std::fs::read_dir(FOLDER).if_found().during(format_args!("list {FOLDER}"))?;
    for file in entries.into_iter().flatten().flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        let Some(fsid) = name.strip_prefix("wharfinger-").and_then(|rest| rest.strip_suffix(".exports")) else {
            continue;
        };
        if std::fs::read_to_string(file.path()).is_ok_and(|text| text.contains(&format!("\n{path} "))) {
            remove(fsid, lock)?;
        }
    }
    Ok(())
}

fn foreign(path: &str) -> Result<Vec<Entry>> {
    let path = std::fs::canonicalize(path).map_or(path.into(), |real| real.display().to_string());
    let has_no_fsid = |entry: &Entry| !entry.options.iter().any(|option| option.starts_with("fsid="));
    Ok(table()?.into_iter().filter(|entry| entry.path == path && has_no_fsid(entry)).collect())
}

/// Whether the path has an export with no fsid, which none of ours lacks.
pub fn has_foreign(path: &str) -> Result<bool> {
    Ok(!foreign(path)?.is_empty())
}

pub fn remove_foreign(path: &str, lock: &Lock) -> Result<()> {
    unexport(foreign(path)?.iter(), lock)
}

pub fn exists(fsid: &str) -> Result<bool> {
    let has_file = std::fs::exists(format!("{FOLDER}/{}", file_name(fsid))).during(format_args!("read {FOLDER}"))?;
    Ok(has_file || table()?.iter().any(|entry| entry.has_fsid(fsid)))
}

/// The inodes on this device that live clients have open. Only NFSv4 tells.
pub fn open_inodes(device: u64) -> BTreeSet<u64> {
    let before = format!("superblock: \"{:02x}:{:02x}:", rustix::fs::major(device), rustix::fs::minor(device));
    let inode = |line: &str| line.split_once(&before)?.1.split_once('"')?.0.parse::<u64>().ok();
    let mut inodes = BTreeSet::new();
    for client in std::fs::read_dir("/proc/fs/nfsd/clients").into_iter().flatten().flatten() {
        let lines = |name: &str| {
            let file = std::fs::File::open(client.path().join(name)).into_iter();
            let lines = file.flat_map(|file| BufReader::new(file).split(b'\n').map_while(std::io::Result::ok));
            lines.map(|line| String::from_utf8_lossy(&line).into_owned())
        };
        // The kernel keeps a silent client's state for a day.
        if lines("info").all(|line| line != "status: courtesy") {
            inodes
                .extend(lines("states").filter(|line| line.contains("{ type: open,")).filter_map(|line| inode(&line)));
        }
    }
    inodes
}

pub fn is_server_running() -> bool {
    std::fs::read_to_string("/proc/fs/nfsd/threads").is_ok_and(|threads| threads.trim() != "0")
}

fn file_name(fsid: &str) -> String {
    format!("wharfinger-{fsid}.exports")
}

fn write_file(fsid: &str, text: &str) -> Result<()> {
    let write = || {
        std::fs::create_dir_all(FOLDER)?;
        let (folder, name) = (Dir::open_ambient_dir(FOLDER, cap_std::ambient_authority())?, file_name(fsid));
        match folder.read(&name).if_found()? {
            Some(old) if old == text.as_bytes() => Ok(()),
            _ => files::replace(&folder, &name, text.as_bytes()),
        }
    };
    write().during(format_args!("write to {FOLDER}"))
}

fn table() -> Result<Vec<Entry>> {
    let table = std::fs::read(TABLE).if_found().during(format_args!("read {TABLE}"))?.unwrap_or_default();
    let parse = |line: &str| {
        let (path, rest) = line.split_once('\t')?;
        let (client, options) = rest.trim_end_matches(')').split_once('(')?;
        Some(Entry {
            path: path.into(),
            client: client.into(),
            options: options.split(',').map(String::from).collect(),
        })
    };
    Ok(String::from_utf8_lossy(&table).lines().filter_map(parse).collect())
}

fn unexport<'a>(entries: impl Iterator<Item = &'a Entry>, lock: &Lock) -> Result<()> {
    exportfs(&["-u"], entries.map(|entry| target(&entry.client, &entry.path)).collect(), lock)
}

fn exportfs(flags: &[&str], targets: Vec<String>, lock: &Lock) -> Result<()> {
    if targets.is_empty() {
        return Ok(());
    }
    let argv: Vec<&str> =
        ["exportfs"].into_iter().chain(flags.iter().copied()).chain(targets.iter().map(|t| &**t)).collect();
    command::run(&argv, Some(lock)).map(drop)
}

/// `client:path`, where an IPv6 address needs brackets.
fn target(client: &str, path: &str) -> String {
    match client.split_once('/').filter(|(address, _)| address.contains(':')) {
        Some((address, length)) => format!("[{address}]/{length}:{path}"),
        None => format!("{client}:{path}"),
    }
}
