//! The folder of compiled plugins. What lies there is run as native code, so only the host's user may reach it.

use std::fs;
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use cap_std::fs::Dir;
use rustix::fs::{Mode, OFlags};
use wharfinger_storage::model::error::IoResult;
use wharfinger_storage::system::files;

use super::compiled::Compiled;
use super::entry::{self, Entry, Key};

/// Below the configured folder, which may be open to all, as an emptyDir is, or hold other things.
const FOLDER: &str = "compiled";
const MAX_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 128;

pub struct Cache(Dir);

/// Makes a folder in `runtime.cache`, and fails unless only the host's user can write there.
pub fn private_folder(parent: &Path, name: &str) -> io::Result<Dir> {
    fs::create_dir_all(parent)?;
    check_outside_roots(parent)?;
    files::ensure_dir(&Dir::open_ambient_dir(parent, cap_std::ambient_authority())?, name, 0o700)?;
    open_private(parent, name)
}

fn open_private(parent: &Path, name: &str) -> io::Result<Dir> {
    check_outside_roots(parent)?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = fs::File::from(rustix::fs::open(parent.join(name), flags, Mode::empty())?);
    check_ours(&folder)?;
    Ok(Dir::from_std_file(folder))
}

impl Cache {
    pub fn create(parent: &Path) -> io::Result<Self> {
        private_folder(parent, FOLDER).map(Self)
    }

    pub fn open(parent: &Path) -> io::Result<Self> {
        open_private(parent, FOLDER).map(Self)
    }

    pub fn find(&self, key: &Key) -> io::Result<Option<Entry<BufReader<fs::File>>>> {
        // Without O_NONBLOCK, opening a FIFO would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let Some(file) = rustix::fs::openat(&self.0, key.file_name(), flags, Mode::empty()).if_found()? else {
            return Ok(None);
        };
        let file = fs::File::from(file);
        check_ours(&file)?;
        // It only decides which entry goes first.
        let _ = file.set_modified(SystemTime::now());
        Entry::open(BufReader::new(file), key).map(Some)
    }

    /// Nothing is synced: an entry that a crash has torn fails its checksum.
    pub fn store(&self, key: &Key, compiled: &Compiled) -> io::Result<()> {
        self.make_room(compiled.code()?.metadata()?.len())?;
        // Several hosts may share the folder.
        let draft = format!("{}.new", uuid::Uuid::new_v4());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::File::from(rustix::fs::openat(&self.0, &draft, flags, Mode::RUSR | Mode::WUSR)?);
        let stored = entry::write(file, key, compiled).and_then(|()| self.0.rename(&draft, &self.0, key.file_name()));
        stored.inspect_err(|_| drop(self.0.remove_file(&draft)))
    }

    /// Removes what has been unused for longest.
    fn make_room(&self, needed: u64) -> io::Result<()> {
        if needed > MAX_BYTES {
            return Err(io::Error::other("the code is larger than the whole cache"));
        }
        let mut entries = Vec::new();
        for name in files::names(&self.0)? {
            if let Some(file) = self.0.symlink_metadata(&name).if_found()?.filter(|file| !file.is_dir()) {
                entries.push((file.modified()?, file.len(), name));
            }
        }
        entries.sort();
        let mut bytes = needed;
        for (index, (_, length, name)) in entries.iter().rev().enumerate() {
            bytes = bytes.saturating_add(*length);
            if bytes > MAX_BYTES || index + 1 >= MAX_ENTRIES {
                self.0.remove_file(name).if_found()?;
            }
        }
        Ok(())
    }
}

fn check_ours(file: &fs::File) -> io::Result<()> {
    let found = file.metadata()?;
    if found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("another user could have written to it"));
    }
    Ok(())
}

/// The config's check goes by names. This one also finds a root that a symlink leads into, or that is another host's.
fn check_outside_roots(folder: &Path) -> io::Result<()> {
    let identity = |folder: &Path| fs::metadata(folder).map(|found| (found.dev(), found.ino()));
    let mut folder = folder.to_path_buf();
    loop {
        if folder.join(".wharfinger/volumes").exists() {
            return Err(io::Error::other("it lies in a root, where a tenant could plant code"));
        }
        let above = folder.join("..");
        if identity(&above)? == identity(&folder)? {
            return Ok(());
        }
        folder = above;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::time::Duration;

    use super::super::compiled::memory_file;
    use super::super::footprint::Footprint;
    use super::*;

    fn key(plugin: usize) -> Key {
        Key { plugin: plugin.to_string(), engine: "engine".into() }
    }

    fn store(cache: &Cache, plugin: usize) {
        let footprint = Footprint { code_bytes: 0, instance_bytes: 0, instances: 0 };
        cache.store(&key(plugin), &Compiled::seal(memory_file().unwrap(), footprint).unwrap()).unwrap();
    }

    #[test]
    fn what_has_been_unused_for_longest_makes_room() {
        let parent = tempfile::tempdir().unwrap();
        let cache = Cache::create(parent.path()).unwrap();
        let file = |plugin| parent.path().join(FOLDER).join(key(plugin).file_name());
        let open = |plugin| fs::File::options().write(true).open(file(plugin)).unwrap();
        for plugin in 0..MAX_ENTRIES {
            store(&cache, plugin);
            open(plugin).set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(plugin as u64)).unwrap();
        }
        assert!(cache.find(&key(0)).unwrap().is_some());
        store(&cache, 1000);
        assert_eq!([0, 1, 2, 1000].map(|plugin| file(plugin).exists()), [true, false, true, true]);

        open(2).set_len(MAX_BYTES + 1).unwrap();
        store(&cache, 1001);
        assert_eq!([2, 1001].map(|plugin| file(plugin).exists()), [false, true]);
    }

    #[test]
    fn a_folder_that_others_can_reach_is_not_used() {
        let top = tempfile::tempdir().unwrap();
        let refusal = |name: &str| Cache::create(&top.path().join(name)).err().unwrap().to_string();
        fs::create_dir_all(top.path().join("open").join(FOLDER)).unwrap();
        fs::set_permissions(top.path().join("open").join(FOLDER), fs::Permissions::from_mode(0o777)).unwrap();
        assert!(refusal("open").contains("another user"));

        fs::create_dir_all(top.path().join("root/.wharfinger/volumes")).unwrap();
        fs::create_dir(top.path().join("root/volume")).unwrap();
        symlink("root/volume", top.path().join("link")).unwrap();
        assert!(refusal("link/cache").contains("lies in a root"));
    }
}
