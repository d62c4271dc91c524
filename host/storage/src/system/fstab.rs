//! Our lines in /etc/fstab. They have the node mount a volume before its NFS server starts, without
//! which clients would wait for minutes after a reboot.

use std::io::Write;

use super::lock::{self, Lock};
use super::mounts;
use crate::model::error::{IoResult, Result};
use crate::model::source::FsType;

const FILE: &str = "/etc/fstab";
/// With `nofail`, a missing LV cannot stop the boot. It holds up the NFS server until the time-out.
const BOOT_OPTIONS: &str = "nofail,x-systemd.device-timeout=90s,x-systemd.before=nfs-server.service,\
                            x-systemd.wanted-by=local-fs.target";

pub fn ensure(device: &str, kind: FsType, path: &str) -> Result<()> {
    // So that a device that comes after the time-out is mounted too.
    let on_arrival = format!("x-systemd.wanted-by={}", device_unit(device));
    let options = format!("{},{BOOT_OPTIONS},{on_arrival},x-wharfinger", mounts::OPTIONS);
    set(path, Some(&format!("{device} {path} {} {options} 0 0", kind.name())))
}

/// systemd's name for a device. Its path has only letters, digits and `/._-`.
fn device_unit(device: &str) -> String {
    format!("{}.device", device.trim_start_matches('/').replace('-', "\\x2d").replace('/', "-"))
}

pub fn remove(path: &str) -> Result<()> {
    set(path, None)
}

/// Whether a line that is not ours names one of these, as its device.
pub fn names(devices: &[String]) -> Result<bool> {
    let table = std::fs::read(FILE).if_found().during(format_args!("read {FILE}"))?.unwrap_or_default();
    Ok(without_devices(&table, devices).is_some())
}

pub fn remove_foreign(devices: &[String]) -> Result<()> {
    rewrite(|table| without_devices(table, devices))
}

fn without_devices(table: &[u8], devices: &[String]) -> Option<Vec<u8>> {
    let stays = |line: &&[u8]| {
        let line = String::from_utf8_lossy(line);
        line.contains("x-wharfinger") || !devices.iter().any(|device| line.split_whitespace().next() == Some(device))
    };
    Some(table.split_inclusive(|byte| *byte == b'\n').filter(stays).collect::<Vec<_>>().concat())
        .filter(|new| new != table)
}

fn set(path: &str, line: Option<&str>) -> Result<()> {
    rewrite(|table| with_line(table, path, line))
}

/// `change` gives `None` if nothing is to change.
fn rewrite(change: impl FnOnce(&[u8]) -> Option<Vec<u8>>) -> Result<()> {
    let edit = || {
        let _lock = Lock::take_soon(&lock::node_folder()?, FILE)?;
        let file = std::fs::canonicalize(FILE).unwrap_or(FILE.into());
        let old = std::fs::read(&file).if_found()?.unwrap_or_default();
        let Some(new) = change(&old) else { return Ok(()) };
        let draft = file.with_extension("wharfinger");
        let mut written = std::fs::File::create(&draft)?;
        if let Some(metadata) = std::fs::metadata(&file).if_found()? {
            written.set_permissions(metadata.permissions())?;
        }
        written.write_all(&new)?;
        written.sync_all()?;
        std::fs::rename(draft, file)
    };
    edit().during(format_args!("edit {FILE}"))
}

/// `None` if nothing changes. Other lines are kept to the byte.
fn with_line(table: &[u8], path: &str, line: Option<&str>) -> Option<Vec<u8>> {
    let is_ours = |found: &&[u8]| {
        let found = String::from_utf8_lossy(found);
        found.split(' ').nth(1) == Some(path) && found.contains("x-wharfinger")
    };
    let (ours, others): (Vec<&[u8]>, Vec<&[u8]>) = table.split_inclusive(|byte| *byte == b'\n').partition(is_ours);
    let line = line.map(|line| format!("{line}\n")).unwrap_or_default();
    if ours.concat() == line.as_bytes() {
        return None;
    }
    let mut new = others.concat();
    if new.last().is_some_and(|byte| *byte != b'\n') {
        new.push(b'\n');
    }
    new.extend(line.bytes());
    Some(new)
}

#[cfg(test)]
mod tests {
    use super::with_line;

    #[test]
    fn only_our_own_line_comes_and_goes() {
        let (theirs, ours) = (b"# caf\xe9\r\n/dev/a /m xfs defaults 0 0".as_slice(), "/dev/a /m xfs x-wharfinger 0 0");
        let added = with_line(theirs, "/m", Some(ours)).unwrap();
        assert_eq!(added, [theirs, b"\n", ours.as_bytes(), b"\n"].concat());
        assert_eq!(with_line(&added, "/m", Some(ours)), None);
        assert_eq!(with_line(&added, "/other", None), None);
        assert_eq!(with_line(&added, "/m", None).unwrap(), [theirs, b"\n"].concat());
    }
}
