//! A locked volume's mark, and the steps that the host takes without a plugin.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::commands::Tool;
use super::disk::Disk;
use super::{Access, csi, dirs, filesystem, iscsi, lvm, nfs, origin};
use crate::config::BackendConfig;
use crate::config::grants::Shares;
use crate::fault;
use crate::model::chap::Chap;
use crate::model::error::{Kind, Result};
use crate::model::fence::Fence;
use crate::model::mark::{Mark, Place, State};
use crate::model::source::Source;
use crate::system::lock::Lock;
use crate::system::{self, exports, fstab, lio, mounts, root};

pub(super) enum Backing {
    Dir(root::RootEntry),
    Lv(Box<system::lvm::LockedLv>),
    Csi(Box<csi::CsiVolume>),
    /// In the state folder of a `commands` grant.
    Made(root::RootEntry),
}

/// Long work that the host must do before the call is repeated.
pub(super) enum LongJob {
    Zero(Box<system::lvm::Lv>),
    Copy,
    RenewFilesystem,
}

pub struct Volume {
    pub(super) record: Backing,
    pub(super) backend: Arc<BackendConfig>,
    pub(super) fence: Fence,
    /// May be ahead of what is stored. A new mark is stored only with the first effect, so that a
    /// refused claim leaves no trace.
    mark: Option<Mark>,
    pub(super) stored: Option<Mark>,
    pub(super) long_job: Option<LongJob>,
    /// Fires when the copy is no longer wanted.
    pub(super) abandoned: CancellationToken,
    /// Whether this hold has set a quota.
    pub(super) is_limited: bool,
    /// Whether the plugin has asked for the LV to be removed, or had the driver delete the volume.
    pub(super) is_given_up: bool,
}

impl Volume {
    pub(super) fn load(mut record: Backing, Access { backend, fence, .. }: Access) -> Result<Self> {
        if let (Backing::Dir(record), Some(grant)) = (&mut record, &backend.grants.dirs) {
            record.nests_shares = grant.shares == Shares::Nested;
        }
        let mark = match &record {
            Backing::Dir(record) | Backing::Made(record) => record.mark()?,
            Backing::Lv(record) => record.mark()?,
            Backing::Csi(_) => None,
        };
        Ok(Self {
            record,
            backend,
            fence,
            stored: mark.clone(),
            mark,
            long_job: None,
            abandoned: CancellationToken::new(),
            is_limited: false,
            is_given_up: false,
        })
    }

    pub(super) fn dir(&self) -> Result<&root::RootEntry> {
        if let Backing::Dir(record) = &self.record {
            Ok(record)
        } else {
            Err(Kind::Failed.error("the volume is no directory"))
        }
    }

    pub(super) fn lvm(&mut self) -> Result<&mut system::lvm::LockedLv> {
        if let Backing::Lv(record) = &mut self.record {
            Ok(record)
        } else {
            Err(Kind::Failed.error("the volume is no LV"))
        }
    }

    pub(super) fn tool(&self) -> Result<Tool<'_>> {
        let Backing::Made(record) = &self.record else {
            return Err(Kind::Failed.error("no command makes this volume"));
        };
        Tool::new(&self.backend, record, self.mark.as_ref())
    }

    pub(super) fn lock(&self) -> Result<&Lock> {
        match &self.record {
            Backing::Dir(record) | Backing::Made(record) => Ok(&record.lock),
            Backing::Lv(record) => Ok(&record.lock),
            Backing::Csi(_) => Err(Kind::Failed.error("a CSI volume does not lie on this node")),
        }
    }

    /// `None` if it has not been made, or is only a part of a root.
    pub(super) fn find_disk(&self) -> Result<Option<Disk>> {
        let Mark { volume, place, made, .. } = self.mark()?;
        Ok(match (&self.record, place, made) {
            (Backing::Lv(record), ..) => record.find()?.map(Disk::from),
            (_, Some(Place::Made(path)), Some(made)) => Some(Disk {
                volume: volume.clone(),
                identity: made.identity.clone(),
                path: path.clone(),
                lasting_path: path.clone(),
                can_discard: true,
            }),
            _ => None,
        })
    }

    pub(super) fn disk(&self) -> Result<Disk> {
        self.find_disk()?.ok_or_else(|| Kind::Missing.error("the volume has no device"))
    }

    pub fn csi(&mut self) -> Result<&mut csi::CsiVolume> {
        if let Backing::Csi(record) = &mut self.record {
            Ok(record)
        } else {
            Err(Kind::Failed.error("the volume is no CSI volume"))
        }
    }

    /// Gives a CSI volume the mark that its intent or its PV stands for. That lives in memory alone.
    pub fn assume(&mut self, mark: Mark, context: csi::CallContext) -> Result<()> {
        self.csi()?.begin(context);
        (self.mark, self.stored) = (Some(mark.clone()), Some(mark));
        Ok(())
    }

    pub fn mark(&self) -> Result<&Mark> {
        self.mark.as_ref().ok_or_else(|| Kind::Retry.error("the volume has no mark"))
    }

    /// Starts a new volume, unless one has been started.
    pub fn begin(&mut self, mut mark: Mark) -> Result<()> {
        if let Backing::Dir(record) | Backing::Made(record) = &self.record {
            mark.store.clone_from(&record.root.id);
        }
        self.mark.get_or_insert(mark);
        self.fence.check()
    }

    /// Changes the mark in memory, to be stored with the next update. For what a retry can find out again.
    pub(super) fn stage(&mut self, change: impl FnOnce(&mut Mark)) {
        self.mark.as_mut().map(change);
    }

    /// Changes the mark, durably.
    pub fn update(&mut self, change: impl FnOnce(&mut Mark)) -> Result<()> {
        let old = self.mark()?;
        let mut new = old.clone();
        change(&mut new);
        if !old.state.may_become(new.state) {
            return Err(Kind::Retry.error(format!("a volume that is {:?} cannot become {:?}", old.state, new.state)));
        }
        self.store(new)
    }

    /// An operator's purge. From `undoing` on, nothing is archived or kept, and any host finishes the job.
    pub fn condemn(&mut self) -> Result<()> {
        self.store(Mark { state: State::Undoing, ..self.mark()?.clone() })
    }

    pub fn remove_archive(&mut self) -> Result<()> {
        self.dir()?.remove_archive()
    }

    fn store(&mut self, new: Mark) -> Result<()> {
        self.fence.check()?;
        match self.record {
            _ if self.stored.as_ref() == Some(&new) => self.mark = Some(new),
            Backing::Csi(_) => self.save(new)?,
            _ => fault::around(&new.volume.clone(), &format!("mark {:?}", new.state), || self.save(new))?,
        }
        Ok(())
    }

    fn save(&mut self, new: Mark) -> Result<()> {
        match &mut self.record {
            Backing::Dir(record) | Backing::Made(record) => record.save(&new)?,
            // Until there is an LV to carry it.
            Backing::Lv(record) if record.find()?.is_none() => {
                self.mark = Some(new);
                return Ok(());
            }
            Backing::Lv(record) => record.save(&new)?,
            Backing::Csi(_) => {}
        }
        (self.mark, self.stored) = (Some(new.clone()), Some(new));
        Ok(())
    }

    pub fn is_size_enforced(&self) -> bool {
        self.is_limited || matches!(self.record, Backing::Lv(_))
    }

    /// Fails unless the plugin's provision left what was asked for.
    pub fn check_made(&self) -> Result<()> {
        if self.mark()?.awaits_copy() {
            return Err(
                Kind::Unsupported.error("the plugin made no copy of the dataSource: use a plugin that can clone")
            );
        }
        self.check_present()
    }

    /// Fails with `missing` if the storage that the mark names is not there.
    pub fn check_present(&self) -> Result<()> {
        match (&self.record, &self.mark()?.place) {
            (_, None) => Err(Kind::Missing.error("the volume has no storage")),
            (Backing::Lv(record), _) => record.lv().map(drop),
            (Backing::Csi(_), _) => Ok(()),
            (Backing::Made(_), _) => self.tool()?.bring_up(),
            // What lies at its path until then is someone else's.
            (Backing::Dir(record), Some(Place::Directory(_))) if record.docked()?.is_some() => {
                Err(Kind::Missing.error("the volume's directory is not in its place yet"))
            }
            (Backing::Dir(record), Some(place)) if record.root.has(place)? => Ok(()),
            (Backing::Dir(record), Some(place)) => Err(record.missing(place.path()?)),
        }
    }

    /// Whether something lies at a place that a volume would own.
    pub fn is_occupied(&self, place: &Place) -> Result<bool> {
        match (&self.record, place) {
            (_, Place::Share(_)) | (Backing::Csi(_), _) => Ok(false),
            (Backing::Dir(record), _) => record.root.has(place),
            (Backing::Lv(record), _) => Ok(record.is_name_taken()),
            (Backing::Made(_), _) => self.tool()?.probe(),
        }
    }

    /// Brings back whatever is lacking of an offered volume's activation, mount and export, and
    /// returns the CHAP credentials in force. Those are `chap` if it is given.
    pub fn restore(&mut self, chap: Option<Chap>) -> Result<Option<Chap>> {
        self.fence.check()?;
        self.check_present()?;
        let (mark, backend) = (self.mark()?.clone(), self.backend.clone());
        match &mut self.record {
            Backing::Dir(record) => return nfs::restore_root(&record.root, &backend).map(|()| None),
            Backing::Lv(record) => record.activate().map(drop)?,
            Backing::Csi(_) | Backing::Made(_) => {}
        }
        if let (Some(path), Some(kind)) = (&mark.mount, mark.filesystem) {
            filesystem::ensure_mounted(&self.disk()?, kind, path, self.lock()?)?;
        }
        match mark.source() {
            Some(Source::Nfs { path, .. }) => nfs::ensure_export(self, path).map(|()| None),
            Some(Source::Iscsi(source)) => iscsi::ensure_target(&self.disk()?, source, &backend, chap),
            _ => Ok(None),
        }
    }

    /// Does a slice of the long work that the last call asked for. `false` if there is none, and
    /// `pending` if there is more.
    pub fn do_long_job(&mut self) -> Result<bool> {
        let Some(long_job) = self.long_job.take() else { return Ok(false) };
        let name = self.mark()?.volume.clone();
        match long_job {
            LongJob::Zero(lv) => lvm::zero(self, &lv),
            LongJob::Copy => fault::around(&name, "copy the origin", || origin::copy(self)),
            LongJob::RenewFilesystem => fault::around(&name, "renew the filesystem", || origin::renew_filesystem(self)),
        }
        .map(|()| true)
    }

    pub fn abandon_on(&mut self, abandoned: CancellationToken) {
        self.abandoned = abandoned;
    }

    /// Frees what an unfinished expansion set aside.
    pub fn abandon_growth(&mut self) -> Result<()> {
        self.lvm().map_or(Ok(()), |record| record.remove_spare())
    }

    /// For a volume whose LV is gone, and its mark with it: removes what is left that bears its name.
    pub fn clear_remains(&mut self, name: &str, source: &Source) -> Result<()> {
        self.fence.check()?;
        match (&self.record, source) {
            (Backing::Lv(_), Source::Iscsi(source))
                if source.iqn.starts_with(&format!("{}{name}-", lio::IQN_PREFIX)) && !source.iqn.contains('/') =>
            {
                lio::remove(&source.iqn)
            }
            (Backing::Lv(record), Source::Nfs { path, .. }) if path.ends_with(&format!("/{name}")) => {
                exports::remove_at(path, &record.lock)?;
                mounts::remove_mount_point(path);
                fstab::remove(path)
            }
            _ => Ok(()),
        }
    }

    /// After the plugin's delete: fails if it has not let go of the storage.
    pub fn check_given_up(&self) -> Result<()> {
        let is_given_up = match (&self.record, &self.mark()?.place) {
            (Backing::Dir(record), Some(Place::Directory(_))) => record.is_discarded()?,
            (Backing::Dir(_), _) => true,
            (_, None) => true,
            (Backing::Made(_), _) if self.is_to_be_kept()? => self.disk()?.check_unused(self.lock()?).map(|()| true)?,
            (Backing::Made(_), _) => {
                self.disk()?.check_unused(self.lock()?).and_then(|()| self.tool()?.probe().map(|found| !found))?
            }
            (Backing::Lv(_) | Backing::Csi(_), _) => self.is_given_up,
        };
        let left = || Kind::Failed.error("the plugin's delete left the storage in place: fix or replace the plugin");
        is_given_up.then_some(()).ok_or_else(left)
    }

    /// Destroys what the plugin gave up, however long that takes.
    pub fn clear(&mut self) -> Result<()> {
        fault::around(&self.mark()?.volume.clone(), "clear the storage", || self.clear_storage())
    }

    fn clear_storage(&mut self) -> Result<()> {
        self.fence.check()?;
        self.check_given_up()?;
        let is_kept = self.is_to_be_kept()?;
        match &mut self.record {
            Backing::Dir(_) => dirs::clear(self),
            Backing::Csi(_) | Backing::Made(_) => Ok(()),
            Backing::Lv(record) if record.find()?.is_none() => Ok(()),
            Backing::Lv(record) => {
                record.remove_spare()?;
                if is_kept { Ok(()) } else { record.remove() }
            }
        }
    }

    /// Ends the mark of a volume that has been cleared.
    pub fn forget(&mut self) -> Result<()> {
        fault::around(&self.mark()?.volume.clone(), "end the mark", || self.end_mark())
    }

    fn end_mark(&mut self) -> Result<()> {
        self.fence.check()?;
        match &self.record {
            Backing::Lv(_) | Backing::Made(_) if self.is_to_be_kept()? => {
                return self.update(|mark| mark.state = State::Kept);
            }
            Backing::Lv(_) | Backing::Csi(_) => {}
            Backing::Made(record) => record.forget()?,
            Backing::Dir(record) => {
                record.forget()?;
                nfs::restore_root(&record.root, &self.backend)?;
            }
        }
        (self.mark, self.stored) = (None, None);
        Ok(())
    }

    pub(super) fn is_to_be_kept(&self) -> Result<bool> {
        Ok(self.backend.keep_data && self.mark()?.state == State::Deleting)
    }
}
