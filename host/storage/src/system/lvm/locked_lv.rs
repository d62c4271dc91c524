//! One volume's LV, under its lock. The LV has the volume's name, and is ours if it has a mark.

use std::sync::{Arc, Mutex, MutexGuard};

use super::report::{Group, Lv};
use super::tags;
use super::tool::{Lvm, Report, locked};
use crate::model::error::{IoResult, Kind, Result};
use crate::model::mark::Mark;
use crate::system::lock::{self, Lock};

/// On a volume's helper LV: its next extents while they are zeroed, or the snapshot that it is copied from.
const SPARE_TAG: &str = "wharfinger.dev/spare";

static ALLOCATION: Mutex<()> = Mutex::new(());

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Linear,
    Mirrored,
    /// Over this many disks.
    Striped(u32),
    Thin(String),
    /// Of the LV with this name. A thin one has no size of its own.
    Snapshot {
        of: String,
        is_thin: bool,
    },
    /// A thin snapshot that is read-only, and has no device. Its filesystem has the UUID of its origin's.
    Frozen {
        of: String,
    },
}

impl Shape {
    /// That of an LV's next extents.
    pub fn of_thick(lv: &Lv) -> Self {
        if lv.is_mirrored { Self::Mirrored } else { lv.stripes.map_or(Self::Linear, Self::Striped) }
    }

    pub fn stripes(&self) -> u32 {
        if let Self::Striped(count) = self { *count } else { 1 }
    }
}

pub struct LockedLv {
    lvm: Arc<Lvm>,
    stores: Vec<String>,
    name: String,
    pub lock: Lock,
    report: Arc<Report>,
    /// The marked LV. An error once a command has failed, which may have changed it or not.
    own: Result<Option<Lv>>,
}

impl LockedLv {
    /// Locks the volume. Without a `report`, takes a fresh one.
    pub fn take(lvm: Arc<Lvm>, stores: &[String], name: &str, report: Option<Arc<Report>>) -> Result<Self> {
        let lock = lock::node_folder().and_then(|folder| Lock::try_take(&folder, name)).during("lock the volume")?;
        let lock = lock.ok_or_else(|| Kind::Busy.error("an earlier command on this volume is still running"))?;
        let report = report.map_or_else(|| lvm.report(), Ok)?;
        let mut lv =
            Self { lvm, stores: stores.into(), name: name.into(), lock, report: report.clone(), own: Ok(None) };
        lv.take_in(report)?;
        Ok(lv)
    }

    /// Held while extents are counted and taken, so that no other volume takes them in between.
    pub fn allocating() -> MutexGuard<'static, ()> {
        locked(&ALLOCATION)
    }

    pub fn refresh(&mut self) -> Result<()> {
        self.take_in(self.lvm.report()?)
    }

    fn take_in(&mut self, report: Arc<Report>) -> Result<()> {
        report.require(&self.stores)?;
        self.report = report;
        let own = self.named(&self.name).find(|lv| !tags::of(lv).is_empty()).cloned();
        self.own = Ok(own);
        Ok(())
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.report.groups.iter().filter(|group| self.stores.contains(&group.uuid))
    }

    /// The LVs of this name, in any of the groups.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Lv> + use<'_> {
        self.groups().filter_map(|group| group.lv(name)).collect::<Vec<_>>().into_iter()
    }

    pub fn group(&self, name: &str) -> Result<&Group> {
        self.groups()
            .find(|group| group.name == name)
            .ok_or_else(|| Kind::Retry.error(self.report.explain_missing(name)))
    }

    pub fn find(&self) -> Result<Option<&Lv>> {
        self.own.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    pub fn lv(&self) -> Result<&Lv> {
        self.find()?.ok_or_else(|| Kind::Missing.error("the volume has no LV"))
    }

    /// Whether any LV has the volume's name, marked or not.
    pub fn is_name_taken(&self) -> bool {
        self.named(&self.name).next().is_some()
    }

    pub fn mark(&self) -> Result<Option<Mark>> {
        self.find()?.map_or(Ok(None), tags::decode)
    }

    /// Another volume's LV, with its mark.
    pub fn find_marked(&self, name: &str) -> Result<Option<(Lv, Mark)>> {
        for lv in self.named(name) {
            if let Some(mark) = tags::decode(lv)? {
                return Ok(Some((lv.clone(), mark)));
            }
        }
        Ok(None)
    }

    pub fn save(&mut self, mark: &Mark) -> Result<()> {
        let lv = self.lv()?.clone();
        self.own = Ok(Some(self.retag(lv, tags::encode(mark))?));
        Ok(())
    }

    /// Makes an LV the volume's. The mark comes first, so that it says where an LV that has been renamed went.
    pub fn adopt(&mut self, lv: &Lv, mark: &Mark) -> Result<()> {
        self.retag(lv.clone(), tags::encode(mark))?;
        self.rename(lv, &self.name.clone())
    }

    /// Takes [`Self::adopt`] back.
    pub fn disown(&mut self, lv: &Lv, old_name: &str) -> Result<()> {
        self.rename(lv, old_name)?;
        self.retag(Lv { name: old_name.into(), ..lv.clone() }, Vec::new())?;
        self.refresh()
    }

    fn rename(&mut self, lv: &Lv, name: &str) -> Result<()> {
        if lv.name != name {
            self.change(&["lvrename", &lv.group, &lv.name, name], [])?;
        }
        self.refresh()
    }

    fn retag(&mut self, lv: Lv, new: Vec<String>) -> Result<Lv> {
        let old = tags::of(&lv);
        if old == new {
            return Ok(lv);
        }
        let removed = old.iter().filter(|tag| !new.contains(tag)).map(|tag| format!("--deltag={tag}"));
        let added = new.iter().filter(|tag| !old.contains(tag)).map(|tag| format!("--addtag={tag}"));
        self.change(&["lvchange", &lv.full_name()], removed.chain(added))?;
        Ok(Lv { tags: new, ..lv })
    }

    /// The LV and its mark come into being in one commit.
    pub fn create(&mut self, group: &str, bytes: u64, shape: &Shape, mark: &Mark) -> Result<()> {
        let tags = tags::encode(mark).into_iter().map(|tag| format!("--addtag={tag}"));
        self.create_named(&self.name.clone(), group, bytes, shape, tags.collect())
    }

    fn create_named(&mut self, name: &str, group: &str, bytes: u64, shape: &Shape, extra: Vec<String>) -> Result<()> {
        let (name, size) = (format!("--name={name}"), format!("{bytes}b"));
        let within = if let Shape::Snapshot { of, .. } | Shape::Frozen { of } = shape {
            &format!("{group}/{of}")
        } else {
            group
        };
        let shape: &[&str] = match shape {
            Shape::Striped(count) => {
                &["--type=striped", &format!("--stripes={count}"), "--wipesignatures=y", "--size", &size]
            }
            Shape::Linear => &["--type=linear", "--wipesignatures=y", "--size", &size],
            Shape::Mirrored => &["--type=raid1", "--mirrors=1", "--wipesignatures=y", "--size", &size],
            Shape::Thin(pool) => &["--thinpool", pool, "--virtualsize", &size],
            Shape::Snapshot { is_thin: true, .. } => &["--snapshot", "--setactivationskip=n", "--permission=rw"],
            Shape::Frozen { .. } => &["--snapshot", "--setactivationskip=y", "--permission=r"],
            Shape::Snapshot { is_thin: false, .. } => &["--snapshot", "--chunksize=64k", "--size", &size],
        };
        self.change(&[&["lvcreate", within, "--yes", &name], shape].concat(), extra)?;
        self.refresh()
    }

    /// Returns the LV, active.
    pub fn activate(&mut self) -> Result<&Lv> {
        let lv = self.lv()?;
        if !lv.is_active {
            self.lvm.activate([lv], Some(&self.lock))?;
            self.own = Ok(Some(Lv { is_active: true, ..lv.clone() }));
        }
        self.lv()
    }

    /// Resumes the LV, its spare and its thin pool, if an lvm that was killed left them suspended. Until then all
    /// their I/O waits.
    pub fn resume(&mut self) -> Result<()> {
        let Some(lv) = self.find()? else { return Ok(()) };
        let group = self.group(&lv.group)?;
        let pool = lv.pool.as_ref().and_then(|pool| group.lv(pool));
        let suspended = [pool, Some(lv), self.spare()?].into_iter().flatten().filter(|lv| group.has_suspended(lv));
        let names: Vec<String> = suspended.map(Lv::full_name).collect();
        if names.is_empty() {
            return Ok(());
        }
        tracing::warn!("resuming {}, which was left suspended", names.join(" and "));
        self.change(&["lvchange", "--refresh"], names)?;
        self.refresh()
    }

    pub fn make_read_only(&mut self) -> Result<()> {
        if !self.lv()?.is_read_only {
            self.change(&["lvchange", "--permission=r", &self.lv()?.full_name()], [])?;
        }
        self.refresh()
    }

    /// Activates another LV of the group, and reads the group again.
    pub fn activate_other(&mut self, lv: &Lv) -> Result<()> {
        self.lvm.activate([lv], Some(&self.lock))?;
        self.refresh()
    }

    /// Onto these ranges of extents, or any if there are none.
    pub fn extend(&mut self, bytes: u64, ranges: Vec<String>) -> Result<()> {
        self.change(&["lvextend", &self.lv()?.full_name(), "--size", &format!("{bytes}b")], ranges)?;
        self.refresh()
    }

    /// An active LV of this size beside the volume's own, and of its shape.
    pub fn ensure_spare(&mut self, bytes: u64) -> Result<Lv> {
        if self.spare()?.is_none_or(|spare| spare.bytes != bytes || !spare.is_active) {
            self.remove_spare()?;
            let lv = self.lv()?.clone();
            let shape = Shape::of_thick(&lv);
            // Zeroing writes both halves of a mirror anyway.
            let extra = [format!("--addtag={SPARE_TAG}")].into_iter().chain(lv.is_mirrored.then(|| "--nosync".into()));
            let _allocating = Self::allocating();
            self.create_named(&format!("{}-spare", self.name), &lv.group, bytes, &shape, extra.collect())?;
        }
        self.spare()?.cloned().ok_or_else(|| Kind::Retry.error("the spare LV has vanished"))
    }

    /// Like [`Self::create`].
    pub fn create_as_snapshot(&mut self, origin: &Lv, mark: &Mark) -> Result<()> {
        let tags = tags::encode(mark).into_iter().map(|tag| format!("--addtag={tag}"));
        self.snapshot(&self.name.clone(), origin, tags.collect())
    }

    /// A thick one gets room for all of `origin` to change, or all the room there is.
    fn snapshot(&mut self, name: &str, origin: &Lv, extra: Vec<String>) -> Result<()> {
        let _allocating = Self::allocating();
        self.refresh()?;
        let group = self.group(&origin.group)?;
        let bytes = (origin.bytes + origin.bytes / 512 + group.extent).min(group.free).max(group.extent);
        let shape = Shape::Snapshot { of: origin.name.clone(), is_thin: origin.pool.is_some() };
        self.create_named(name, &origin.group, bytes, &shape, extra)
    }

    /// The spare as a snapshot of `origin`.
    pub fn ensure_snapshot(&mut self, origin: &Lv) -> Result<Lv> {
        if self.spare()?.is_none() {
            self.snapshot(&format!("{}-spare", self.name), origin, vec![format!("--addtag={SPARE_TAG}")])?;
        }
        let snapshot = self.spare()?.cloned().ok_or_else(|| Kind::Retry.error("the origin's snapshot has vanished"))?;
        if !snapshot.is_active && !snapshot.is_invalid {
            self.activate_other(if snapshot.pool.is_some() { &snapshot } else { origin })?;
        }
        Ok(snapshot)
    }

    /// Frees the spare's extents, and grows the volume onto exactly those.
    pub fn extend_onto_spare(&mut self, spare: &Lv) -> Result<()> {
        let holds_its_data = |lv: &&Lv| match spare.is_mirrored {
            true => lv.name.starts_with(&format!("[{}_rimage_", spare.name)),
            false => lv.name == spare.name,
        };
        let parts = self.group(&spare.group)?.lvs.iter().filter(holds_its_data);
        let ranges: Vec<String> = parts.flat_map(|lv| lv.ranges.clone()).collect();
        if ranges.is_empty() {
            return Err(Kind::Retry.error("lvm does not say where the spare LV lies"));
        }
        let _allocating = Self::allocating();
        self.remove_spare()?;
        self.extend(self.lv()?.bytes + spare.bytes, ranges)
    }

    pub fn spare(&self) -> Result<Option<&Lv>> {
        self.lv()?;
        Ok(self.named(&format!("{}-spare", self.name)).find(|spare| spare.tags.iter().any(|tag| tag == SPARE_TAG)))
    }

    pub fn remove_spare(&mut self) -> Result<()> {
        match self.spare()?.map(Lv::full_name) {
            Some(spare) => self.change(&["lvremove", &spare, "--yes"], []).and_then(|()| self.refresh()),
            None => Ok(()),
        }
    }

    /// `busy` if lvm would remove a snapshot with the LV.
    pub fn check_has_no_dependant(&self) -> Result<()> {
        let Some(lv) = self.find()? else { return Ok(()) };
        let Some(snapshot) = self.group(&lv.group)?.dependants_of(lv).next() else { return Ok(()) };
        let fix = match snapshot.tags.iter().any(|tag| tag == SPARE_TAG) {
            true => "wait for the clone or the snapshot that is being copied from it",
            false => "remove the snapshot with lvremove, once it is no longer needed",
        };
        Err(Kind::Busy.error(format!(
            "the volume stays, since its snapshot {} would be destroyed with it: {fix}",
            snapshot.full_name()
        )))
    }

    /// lvm refuses while the LV is open.
    pub fn remove(&mut self) -> Result<()> {
        // lvm applies this under the group's lock, so it sees a snapshot that is newer than our report.
        const HAS_NO_DEPENDANT: &str = "--select=!(lv_role={thickorigin||extthinorigin})";
        self.check_has_no_dependant()?;
        self.change(&["lvremove", &self.lv()?.full_name(), "--yes", HAS_NO_DEPENDANT], [])?;
        self.refresh()?;
        self.check_has_no_dependant()?;
        match self.find()? {
            Some(lv) => Err(Kind::Retry.error(format!("lvm did not remove {}", lv.full_name()))),
            None => Ok(()),
        }
    }

    fn change(&mut self, start: &[&str], rest: impl IntoIterator<Item = String>) -> Result<()> {
        self.find()?;
        let rest: Vec<String> = rest.into_iter().collect();
        let arguments: Vec<&str> = start.iter().copied().chain(rest.iter().map(String::as_str)).collect();
        let result = self.lvm.run(&arguments, Some(&self.lock));
        self.lvm.note_change(&self.name);
        if let Some(error) = result.as_ref().err().filter(|error| error.kind != Kind::NoSpace) {
            self.own = Err(error.clone());
        }
        result
    }
}
