//! One volume in a root, under its lock.
//!
//! A record is born with an empty `dock/data`. Provision renames `data` to the volume's path, and
//! delete renames it back. So the directory at that path is ours exactly while the dock is there and
//! empty, and a stalled host that wakes after the record is gone has nothing to rename to or from.

use std::io;

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;

use super::folder::{DATA, DOCK, MARK_FILE, PRIVATE, RENAMED_MARKS, RESERVED, Root, VOLUMES};
use super::layout::{Holder, SHARE, held, taken};
use super::marked::{Listing, Overlap};
use crate::fault;
use crate::model::error::{Error, IoResult, Kind, Result};
use crate::model::mark::Mark;
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::system::lock::Lock;
use crate::system::ownership::{self, Ownership};
use crate::system::{copy, files, tree};

/// In the dock, while a copy is made: a name for each file whose other names are yet to come.
const LINKS: &str = "links";

pub struct RootEntry {
    pub root: Root,
    pub volume: String,
    pub lock: Lock,
    /// Whether one share may lie inside another.
    pub nests_shares: bool,
}

impl RootEntry {
    /// Takes the volume's lock, whether or not it has a record yet.
    pub fn take(root: Root, volume: &str) -> Result<Self> {
        match root.try_lock(volume)? {
            Some(lock) => Ok(Self { root, volume: volume.into(), lock, nests_shares: false }),
            None => Err(Kind::Busy.error("another host, or an earlier call that hangs, is working on this volume")),
        }
    }

    pub fn mark(&self) -> Result<Option<Mark>> {
        self.root.mark(&self.volume)
    }

    /// Stores the mark, and makes the record with it if there is none.
    pub fn save(&self, mark: &Mark) -> Result<()> {
        let Some((_, name)) = RENAMED_MARKS.into_iter().find(|(state, _)| *state == mark.state) else {
            return self.write(mark);
        };
        self.root.with_ballast(|| match self.write(mark) {
            Err(error) if error.kind == Kind::NoSpace && self.differs_only_in_state(mark)? => {
                self.rename_mark(name).during(format_args!("rename the volume's mark in {}", self.root.path))
            }
            written => written,
        })
    }

    fn differs_only_in_state(&self, mark: &Mark) -> Result<bool> {
        Ok(self.mark()?.is_some_and(|stored| Mark { state: mark.state, ..stored } == *mark))
    }

    fn rename_mark(&self, name: &str) -> io::Result<()> {
        let record = self.open("")?;
        let current = self.mark_file()?;
        // One that a restore left could be read in its place.
        for (_, stale) in RENAMED_MARKS.into_iter().filter(|(_, file)| *file != current) {
            record.remove_file(stale).if_found()?;
        }
        record.rename(current, &record, name)?;
        files::sync(&record)
    }

    /// The name that the mark has now.
    pub(super) fn mark_file(&self) -> io::Result<&'static str> {
        let record = self.open("")?;
        for name in [MARK_FILE].into_iter().chain(RENAMED_MARKS.map(|(_, name)| name)) {
            if files::exists(&record, name)? {
                return Ok(name);
            }
        }
        Err(io::ErrorKind::NotFound.into())
    }

    fn write(&self, mark: &Mark) -> Result<()> {
        let write = || {
            let json = serde_json::to_vec(mark)?;
            if let Some(record) = self.open("").if_found()? {
                return files::replace(&record, MARK_FILE, &json);
            }
            let scratch = self.root.clear_scratch(&self.volume)?;
            scratch.create_dir_all(format!("{}/{DOCK}/{DATA}", self.volume))?;
            let draft = scratch.open_dir(&self.volume)?;
            // With no change in between, a journalling filesystem makes these three durable in one commit.
            files::create(&draft, MARK_FILE, &json)?;
            files::sync(&draft.open_dir(DOCK)?)?;
            files::sync(&draft)?;
            let volumes = self.root.folder(VOLUMES)?;
            scratch.rename(&self.volume, &volumes, &self.volume)?;
            files::sync(&volumes)
        };
        let written = write().during(format_args!("write the volume's mark in {}", self.root.path));
        self.root.note_place(&self.volume, mark.place.as_ref().filter(|_| written.is_ok()));
        written
    }

    /// Refuses a place that [`Self::occupy`] would refuse, and changes nothing.
    pub fn check_available(&self, place: &Place) -> Result<()> {
        let (path, holder) = self.reservation_for(place)?;
        self.root.check_unreserved(path, holder)?;
        self.check_unmarked(place)?;
        match (place, self.root.look_at(path)?) {
            (_, None) => Ok(()),
            (Place::Share(_), Some(found)) if found.is_dir() => Ok(()),
            (_, Some(_)) => Err(taken(path)),
        }
    }

    /// Asks the marks themselves, since a copy of the root may have dropped their links.
    fn check_unmarked(&self, place: &Place) -> Result<()> {
        let (path, is_share) = (place.path()?, matches!(place, Place::Share(_)));
        let is_linked = self.root.holder_of(path)?.is_some();
        let may_overlap = |other: &Place| {
            is_share && matches!(other, Place::Share(_)) && (self.nests_shares || is_linked || other == place)
        };
        // A share would show a volume that it was opened around.
        let listing = if is_share { Listing::Fresh } else { Listing::Recent };
        if let Some(Overlap { volume, place }) =
            self.root.find_overlap(path, &self.volume, listing, |other| !may_overlap(other))?
        {
            let is_share = matches!(place, Place::Share(_));
            return Err(held(path, &place.path()?.to_string(), if is_share { SHARE } else { &volume }));
        }
        // Only a share is given a directory that is there already.
        if is_share && !is_linked { self.root.check_all_places_known() } else { Ok(()) }
    }

    /// Puts a directory at the place that the stored mark names, unless that has been done.
    pub fn occupy(&self, place: &Place, ownership: Option<Ownership>) -> Result<()> {
        let (path, holder) = self.reservation_for(place)?;
        let dock = self.dock()?;
        if !files::exists(&dock, DATA).during("read the volume's record")? {
            return if self.root.has(place)? { Ok(()) } else { Err(self.missing(path)) };
        }
        let layout = self.root.lock_layout(path)?;
        self.check_available(place)?;
        if self.root.has(place)? {
            return self.root.reserve(path, holder, &layout);
        }
        ownership.map_or(Ok(()), |ownership| ownership::set(&dock, DATA, ownership))?;
        fault::around(&self.volume, "reserve the path", || self.root.reserve(path, holder, &layout))?;
        fault::around(&self.volume, "move into place", || self.root.move_in(&dock, DATA, path, &layout))
    }

    /// Refuses a directory that [`Self::adopt`] would refuse, and changes nothing.
    pub fn check_adoptable(&self, place: &Place) -> Result<()> {
        let (path, holder) = self.reservation_for(place)?;
        self.root.check_unreserved(path, holder)?;
        self.check_unmarked(place)?;
        let lack = || Kind::Missing.error(format!("{} is no directory: check the path", path.below(&self.root.path)));
        self.root.has(place)?.then_some(()).ok_or_else(lack)
    }

    /// Makes the directory that lies at the stored mark's place this volume's.
    pub fn adopt(&self, place: &Place) -> Result<()> {
        let (path, holder) = self.reservation_for(place)?;
        let layout = self.root.lock_layout(path)?;
        self.check_adoptable(place)?;
        self.root.reserve(path, holder, &layout)?;
        let vacate = || {
            let dock = files::ensure_dir(&self.open("")?, DOCK, PRIVATE)?;
            dock.remove_dir(DATA).if_found()?;
            files::sync(&dock)
        };
        vacate().during("write to the volume's record")
    }

    /// Drops what a copy that was cut short left. The directory itself must stay, or the dock would look empty.
    pub fn empty_docked(&self) -> Result<()> {
        let dock = self.dock()?;
        let empty = || {
            tree::remove(&dock, LINKS)?;
            rustix::fs::chmodat(&dock, DATA, rustix::fs::Mode::RWXU, rustix::fs::AtFlags::empty())?;
            tree::empty(&self.open(&format!("{DOCK}/{DATA}"))?)
        };
        empty().during("remove an unfinished copy")
    }

    /// Copies another volume's directory into the dock.
    pub fn fill_docked(&self, from: &Dir, origin: &str, may_go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        match copy::tree(from, &self.dock()?, DATA, LINKS, may_go_on) {
            Err(error) if error.get_ref().is_some_and(|cause| cause.is::<copy::Unprivileged>()) => {
                Err(Kind::Failed.error(format!("cannot copy {origin}: {error}")))
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Kind::Failed.error(format!(
                "cannot copy {origin} with its owners ({error}): run the host as root, on an export that does not squash root"
            ))),
            copied => copied.during(format_args!("copy {origin}")),
        }
    }

    /// Whether a copy into the dock would share its source's blocks.
    pub fn can_share_blocks(&self) -> Result<bool> {
        copy::can_share_blocks(&self.dock()?, LINKS).during(format_args!("write to {}", self.root.path))
    }

    /// For a volume that is being made. Without its dock nothing tells how far that got, so it must start over.
    fn dock(&self) -> Result<Dir> {
        let dock = self.open(DOCK).if_found().during("open the volume's record")?;
        dock.ok_or_else(|| Kind::Missing.error("a restore of the root has lost a part of the unfinished volume"))
    }

    /// The path of the directory while it is still in its dock.
    pub fn docked(&self) -> Result<Option<String>> {
        let path = format!("{VOLUMES}/{}/{DOCK}/{DATA}", self.volume);
        let is_docked = files::exists(&self.root.reserved, &path).during("read the volume's record")?;
        Ok(is_docked.then(|| format!("{}/{RESERVED}/{path}", self.root.path)))
    }

    pub fn directory(&self, path: &SubPath) -> Result<Dir> {
        self.root.directory(path)?.ok_or_else(|| self.missing(path))
    }

    pub fn missing(&self, path: &SubPath) -> Error {
        Kind::Missing.error(format!("the directory {} is gone: restore it from a backup", path.below(&self.root.path)))
    }

    pub(super) fn open(&self, part: &str) -> io::Result<Dir> {
        self.root.reserved.open_dir_nofollow(format!("{VOLUMES}/{}/{part}", self.volume))
    }

    fn reservation_for<'a>(&'a self, place: &'a Place) -> Result<(&'a SubPath, Holder<'a>)> {
        let share = Holder::Share { nests: self.nests_shares };
        Ok((place.path()?, if matches!(place, Place::Share(_)) { share } else { Holder::Volume(&self.volume) }))
    }
}
