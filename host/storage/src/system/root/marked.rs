//! Which paths the marks lead to. The links in `paths` say the same, but a copy or a restore may drop or change those.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;

use super::folder::{DATA, DOCK, Root, TRASH, VOLUMES};
use crate::model::error::{IoResult, Kind, Result};
use crate::model::mark::{Mark, State};
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::model::request::ClaimRef;
use crate::model::snapshot;
use crate::system::files;

#[derive(Default)]
struct Places {
    by_volume: HashMap<String, KnownPlace>,
    /// When the records were last listed, and how many more looks that may serve.
    listed: Option<(Instant, usize)>,
}

struct KnownPlace {
    place: Place,
    /// From [`top_of`]. It spares a search the reading of most paths.
    top: Option<u64>,
}

impl From<Place> for KnownPlace {
    fn from(place: Place) -> Self {
        Self { top: place.path().ok().map(top_of), place }
    }
}

/// A hash of its first name, which any two paths that overlap have in common.
fn top_of(path: &SubPath) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(path.names().next())
}

/// By root, so that a look at all the marks costs one listing. A mark's place does not change, and one that
/// matters is read again.
static KNOWN: Mutex<BTreeMap<String, Arc<Mutex<Places>>>> = Mutex::new(BTreeMap::new());

const RECENT: Duration = Duration::from_secs(1);
/// A listing serves one more look for each this many records, so a new volume costs the same in a root of any size.
const RECORDS_PER_LOOK: usize = 100;

/// How new the listing of the records must be.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Listing {
    Fresh,
    /// It may lack a record that another process has just written. A host writes the link too, which does show.
    Recent,
}

/// What a volume's record says of its directory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Dock {
    /// The directory is in it.
    Full,
    /// The directory is at its path.
    Empty,
    Trashed,
    /// The directory has been removed or archived. Or else a copy of the root has dropped the empty dock.
    Gone,
}

/// Another volume or share, whose directory is, holds or lies inside the one that was asked about.
pub(super) struct Overlap {
    pub volume: String,
    pub place: Place,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Root {
    pub(super) fn dock_of(&self, volume: &str) -> Result<Dock> {
        let has = |part: &str| {
            files::exists(&self.reserved, &format!("{VOLUMES}/{volume}/{part}")).during("read the volume's record")
        };
        Ok(match has(DOCK)? {
            true if has(&format!("{DOCK}/{DATA}"))? => Dock::Full,
            true => Dock::Empty,
            false if has(TRASH)? => Dock::Trashed,
            false => Dock::Gone,
        })
    }

    /// Where a snapshot has its files.
    pub fn docked_directory(&self, name: &str) -> Result<Option<Dir>> {
        let opened = self.reserved.open_dir_nofollow(format!("{VOLUMES}/{name}/{DOCK}/{DATA}"));
        opened.if_found().during(format_args!("open the files of {name}"))
    }

    /// Whether what lies at a mark's path is that volume's, or may be.
    pub(super) fn is_in_place(&self, volume: &str, mark: &Mark) -> Result<bool> {
        let Some(place) = &mark.place else { return Ok(false) };
        if matches!(mark.state, State::Offered | State::Published) {
            return Ok(true);
        }
        Ok(match self.dock_of(volume)? {
            Dock::Empty => true,
            Dock::Full | Dock::Trashed => false,
            Dock::Gone => self.has(place)? && self.holder_of(place.path()?)?.is_none_or(|holder| holder == volume),
        })
    }

    /// The first overlap with `path`, among the places that `counts` picks. It passes over a mark that cannot be read.
    pub(super) fn find_overlap(
        &self,
        path: &SubPath,
        own_volume: &str,
        listing: Listing,
        counts: impl Fn(&Place) -> bool,
    ) -> Result<Option<Overlap>> {
        let is_in_the_way = |place: &Place| place.overlaps(path) && counts(place);
        let suspects = self.volumes_under(top_of(path), listing, is_in_the_way)?;
        for volume in suspects.into_iter().filter(|volume| volume != own_volume) {
            let Some(mark) = self.mark(&volume)? else { continue };
            if let Some(place) = mark.place.clone().filter(is_in_the_way)
                && self.is_in_place(&volume, &mark)?
            {
                return Ok(Some(Overlap { volume, place }));
            }
        }
        Ok(None)
    }

    /// The mark of the volume at this very place, if its last claim had the name of this one.
    pub fn left_by(&self, claim: &ClaimRef, place: &Place, own_volume: &str) -> Result<Option<Mark>> {
        let Place::Directory(path) = place else { return Ok(None) };
        let Some(Overlap { volume, .. }) =
            self.find_overlap(path, own_volume, Listing::Fresh, |other| other == place)?
        else {
            return Ok(None);
        };
        Ok(self.mark(&volume)?.filter(|mark| mark.state == State::Published && mark.last_claim() == claim.full_name()))
    }

    fn volumes_under(&self, top: u64, listing: Listing, is_wanted: impl Fn(&Place) -> bool) -> Result<Vec<String>> {
        let known = self.known_places();
        let mut known = locked(&known);
        match &mut known.listed {
            Some((time, looks @ 1..)) if listing == Listing::Recent && time.elapsed() < RECENT => *looks -= 1,
            Some(_) | None => self.list_places(&mut known)?,
        }
        let wanted = known.by_volume.iter().filter(|(_, known)| known.top == Some(top) && is_wanted(&known.place));
        let mut wanted: Vec<String> = wanted.map(|(volume, _)| volume.clone()).collect();
        wanted.sort();
        Ok(wanted)
    }

    fn list_places(&self, known: &mut Places) -> Result<()> {
        let (began, volumes) = (Instant::now(), self.volumes()?);
        known.listed = Some((began, volumes.len() / RECORDS_PER_LOOK));
        // A snapshot has no place, and would be read again each time.
        for volume in volumes.into_iter().filter(|name| !snapshot::is_name(name)) {
            if !known.by_volume.contains_key(&volume)
                && let Ok(Some(Mark { place: Some(place), .. })) = self.mark(&volume)
            {
                known.by_volume.insert(volume, place.into());
            }
        }
        Ok(())
    }

    /// Fails while a volume has neither a link nor a mark that can be read, since any directory may be that one's.
    pub(super) fn check_all_places_known(&self) -> Result<()> {
        let linked = self.holders()?;
        for volume in self.volumes()?.into_iter().filter(|volume| !linked.contains(volume)) {
            if let Err(error) = self.mark(&volume) {
                return Err(Kind::Retry.error(format!("no new share is opened while {error}")));
            }
        }
        Ok(())
    }

    fn known_places(&self) -> Arc<Mutex<Places>> {
        locked(&KNOWN).entry(self.path.clone()).or_default().clone()
    }

    /// For when its mark is written or removed. One that has been undone may be made again, at another place.
    pub(super) fn note_place(&self, volume: &str, place: Option<&Place>) {
        let known = self.known_places();
        let by_volume = &mut locked(&known).by_volume;
        match place {
            Some(place) => by_volume.insert(volume.into(), place.clone().into()),
            None => by_volume.remove(volume),
        };
    }

    /// Lets go of the places of volumes that are no more.
    pub(super) fn forget_places(&self) {
        locked(&KNOWN).remove(&self.path);
    }
}
