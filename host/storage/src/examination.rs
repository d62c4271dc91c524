//! Looks at a volume from outside its plugin, for `plugin test`. Only for a volume that the test has made.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::exports;
use crate::model::error::{IoResult, Kind, Result};
use crate::model::place::Place;
use crate::system::sysfs::{self, BLOCK};
use crate::system::{ceph, command, device_links, filesystem, mounts};
use crate::volume::Volume;

const WITNESS_FILE: &str = "witness";
const WITNESS_BYTES: usize = 64;
/// The kernel lets go of a loop device only once udev has.
const LOOP_PATIENCE: Duration = Duration::from_secs(10);

/// Where this node reaches a volume's data.
#[derive(Clone, Debug)]
pub enum Contents {
    Directory(String),
    Device(String),
    /// With a filesystem that only kubelet mounts.
    FormattedDevice(String),
}

impl Contents {
    /// `None` if it is elsewhere, or is a share, whose files are not the test's.
    pub fn of(volume: &Volume) -> Result<Option<Self>> {
        let (mark, grants) = (volume.mark()?, &volume.backend.grants);
        if let Some(path) = &mark.mount {
            return Ok(Some(Self::Directory(path.clone())));
        }
        let device = if mark.filesystem.is_some() { Self::FormattedDevice } else { Self::Device };
        let makes_device = grants.commands.as_ref().is_some_and(|grant| grant.makes_device);
        Ok(match &mark.place {
            Some(Place::Directory(path)) => grants.dirs.as_ref().map(|dirs| Self::Directory(path.below(&dirs.root))),
            Some(Place::Made(path)) if !makes_device => Some(Self::Directory(path.clone())),
            Some(Place::Made(_) | Place::Group(_)) => Some(device(volume.disk()?.path)),
            Some(Place::Share(_) | Place::Handle(_) | Place::Remote(_)) | None => None,
        })
    }

    pub fn write_witness(&self, text: &str) -> Result<()> {
        let write = |file: io::Result<File>| {
            let file = file?;
            file.write_all_at(format!("{text:WITNESS_BYTES$}").as_bytes(), 0).and_then(|()| file.sync_all())
        };
        let written = match self {
            Self::Directory(path) => write(File::create(Path::new(path).join(WITNESS_FILE))),
            Self::Device(path) => {
                check_blank(path)?;
                write(OpenOptions::new().write(true).open(path))
            }
            Self::FormattedDevice(_) => Ok(()),
        };
        written.during("write to the volume")
    }

    /// A formatted device can show none, and passes.
    pub fn has_witness(&self, text: &str) -> Result<bool> {
        let file = match self {
            Self::Directory(path) => Path::new(path).join(WITNESS_FILE),
            Self::Device(path) => path.into(),
            Self::FormattedDevice(_) => return Ok(true),
        };
        let mut found = Vec::new();
        let read = File::open(file).and_then(|file| file.take(WITNESS_BYTES as u64).read_to_end(&mut found));
        read.if_found().during("read the volume")?;
        Ok(found.trim_ascii_end() == text.as_bytes())
    }

    /// A device's size, or a directory's quota on CephFS, or else what `df` would say of it.
    pub fn stated_size(&self) -> Result<u64> {
        let found = match self {
            // Ceph lets a writer run past its quota for a while, so no write could measure that.
            Self::Directory(path) => ceph::quota(path).or_else(|| mounts::fill(path).map(|fill| fill.bytes)),
            Self::Device(path) | Self::FormattedDevice(path) => filesystem::device_size(path)?,
        };
        found.ok_or_else(|| Kind::Missing.error("the volume cannot be measured"))
    }
}

/// A grant with a mistake in it could lead to someone else's device, whose superblock would lie here.
fn check_blank(device: &str) -> Result<()> {
    let mut start = [0; 4096];
    File::open(device).and_then(|file| file.read_exact_at(&mut start, 0)).during(format_args!("read {device}"))?;
    let (witness, rest) = start.split_at(WITNESS_BYTES);
    let is_blank = |bytes: &[u8]| bytes.iter().all(|byte| *byte == 0);
    if is_blank(rest) && (is_blank(witness) || witness.ends_with(&[b' '; WITNESS_BYTES / 2])) {
        return Ok(());
    }
    Err(Kind::Failed.error(format!("the new device {device} holds data: see that the grant leads to the volume's own")))
}

/// Adds to a file in `directory` until there is no room, or it has `most` bytes. Returns how many it has.
pub fn fill(directory: &str, most: u64) -> Result<u64> {
    let run = || {
        let mut file = OpenOptions::new().create(true).append(true).open(Path::new(directory).join("filler"))?;
        // Random, so that no compression helps.
        let (mut random, mut piece) = (File::open("/dev/urandom")?, vec![0; 1 << 20]);
        while file.metadata()?.len() < most {
            random.read_exact(&mut piece)?;
            match file.write_all(&piece).and_then(|()| file.sync_data()) {
                Err(error) if [ErrorKind::StorageFull, ErrorKind::QuotaExceeded].contains(&error.kind()) => break,
                written => written?,
            }
        }
        io::Result::Ok(file.metadata()?.len())
    };
    run().during("fill the volume")
}

/// Each with its file.
fn loop_devices_of(volume: &str) -> Vec<(String, String)> {
    let with_file = |device: std::path::PathBuf| {
        (format!("/dev/{}", sysfs::name_of(&device)), sysfs::read(device.join("loop/backing_file")))
    };
    sysfs::children(BLOCK).map(with_file).filter(|(_, file)| file.contains(volume)).collect()
}

fn loop_devices_that_stay(volume: &str) -> Vec<(String, String)> {
    let deadline = Instant::now() + LOOP_PATIENCE;
    while !loop_devices_of(volume).is_empty() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
    loop_devices_of(volume)
}

fn mounts_of(volume: &str) -> Result<Vec<String>> {
    Ok(mounts::list()?.into_iter().map(|mount| mount.path).filter(|path| path.contains(volume)).collect())
}

/// Takes from the volume what a reboot would: its exports, and the mounts, loop devices and link that bear its name.
pub fn lose_what_a_reboot_takes(volume: &Volume) -> Result<()> {
    exports::withdraw_all(volume)?;
    let (name, lock) = (&volume.mark()?.volume, volume.node_lock()?);
    for path in mounts_of(name)?.iter().rev() {
        // A mount that is shown in two places goes from both at once.
        if mounts::at(path)?.is_some() {
            command::run(&["umount", path], Some(lock))?;
        }
    }
    for (device, _) in loop_devices_of(name) {
        command::run(&["losetup", "--detach", &device], Some(lock))?;
    }
    loop_devices_that_stay(name);
    match volume.backend.grants.commands.as_ref().filter(|grant| grant.locate.is_some()) {
        Some(grant) => device_links::set(&grant.path(name), None),
        None => Ok(()),
    }
}

/// What is still on this node of a volume that has been deleted, and had these contents.
pub fn remains(volume: &str, contents: Option<&Contents>) -> Result<Vec<String>> {
    let mut found: Vec<String> = mounts_of(volume)?.iter().map(|path| format!("a mount at {path}")).collect();
    if let Some(Contents::Directory(path)) = contents
        && found.is_empty()
        && fs::exists(path).during(format_args!("look for {path}"))?
    {
        found.push(format!("the directory {path}"));
    }
    let loops = if found.is_empty() { loop_devices_that_stay(volume) } else { loop_devices_of(volume) };
    found.extend(loops.iter().map(|(device, file)| format!("the loop device {device}, on {file}")));
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_witness_goes_only_onto_a_blank_device_or_over_another() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(8192).unwrap();
        let device = Contents::Device(file.path().display().to_string());
        device.write_witness("origin").unwrap();
        device.write_witness("clone").unwrap();
        assert_eq!([device.has_witness("clone"), device.has_witness("origin")], [Ok(true), Ok(false)]);
        file.as_file().write_all_at(&[0x53, 0xef], 1080).unwrap();
        assert!(device.write_witness("again").unwrap_err().message.contains("holds data"));
        assert_eq!(device.has_witness("clone"), Ok(true));
    }
}
