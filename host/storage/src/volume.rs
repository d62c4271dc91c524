//! A locked volume, and the rules of its mark. They are the same in every kind of store.

use std::any::Any;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::access::Access;
use crate::config::BackendConfig;
use crate::fault;
use crate::features::{Features, MarkHome};
use crate::model::error::{Error, Kind, Result};
use crate::model::fence::Fence;
use crate::model::mark::{Mark, State};
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::model::size;
use crate::model::transit::Role;
use crate::parts::{Data, Disk};
use crate::storage::{Saved, Storage};
use crate::system::files;
use crate::system::lock::Lock;

/// A slice of work that is too long for a plugin's deadline. It fails with `pending` if there is more to do.
type LongJob = Box<dyn FnOnce(&mut Volume) -> Result<()> + Send>;
type Gate<T> = Box<dyn Fn(&T) -> Result<()> + Send>;

pub struct Volume {
    storage: Box<dyn Storage>,
    pub features: Features,
    pub backend: Arc<BackendConfig>,
    pub fence: Fence,
    /// May be ahead of what is stored. A new mark is stored only with the first effect, so that a
    /// refused claim leaves no trace.
    mark: Option<Mark>,
    stored: Option<Mark>,
    long_job: Option<LongJob>,
    long_job_gate: Option<Gate<Mark>>,
    share_gate: Option<Gate<SubPath>>,
    /// Fires when the volume is no longer wanted.
    abandoned: CancellationToken,
}

impl Volume {
    pub(crate) fn load(storage: Box<dyn Storage>, features: Features, access: &Access) -> Result<Self> {
        let mark = storage.load_mark()?;
        Ok(Self {
            storage,
            features,
            backend: access.backend.clone(),
            fence: access.fence.clone(),
            stored: mark.clone(),
            mark,
            long_job: None,
            long_job_gate: None,
            share_gate: None,
            abandoned: CancellationToken::new(),
        })
    }

    /// For a store's own calls.
    pub(crate) fn storage<S: Storage>(&self) -> Result<&S> {
        (&*self.storage as &dyn Any).downcast_ref().ok_or_else(in_another_store)
    }

    pub(crate) fn storage_mut<S: Storage>(&mut self) -> Result<&mut S> {
        (&mut *self.storage as &mut dyn Any).downcast_mut().ok_or_else(in_another_store)
    }

    pub fn mark(&self) -> Result<&Mark> {
        self.mark.as_ref().ok_or_else(no_mark)
    }

    pub(crate) fn stored_mark(&self) -> Option<&Mark> {
        self.stored.as_ref()
    }

    pub fn mark_of(&self, other_volume: &str) -> Result<Option<Mark>> {
        self.storage.mark_of(other_volume)
    }

    /// Starts a new volume, unless one has been started.
    pub fn begin(&mut self, mut mark: Mark) -> Result<()> {
        if let Some(id) = self.storage.store_id() {
            mark.store = id.into();
        }
        self.mark.get_or_insert(mark);
        self.fence.check()
    }

    /// Takes in a mark that was stored by other means: with new storage, or in the journal.
    pub(crate) fn note_stored(&mut self, mark: Mark) {
        self.stored = Some(mark.clone());
        self.mark = Some(mark);
    }

    /// Changes the mark in memory, to be stored with the next update. For what a retry can find out again.
    pub(crate) fn stage(&mut self, change: impl FnOnce(&mut Mark)) {
        if let Some(mark) = &mut self.mark {
            change(mark);
        }
    }

    /// Changes the mark, durably.
    pub fn update(&mut self, change: impl FnOnce(&mut Mark)) -> Result<()> {
        let old = self.mark()?;
        let mut new = old.clone();
        change(&mut new);
        if !old.may_become(new.state) {
            return Err(Kind::Retry.error(format!("a volume that is {:?} cannot become {:?}", old.state, new.state)));
        }
        self.save(new)
    }

    /// An operator's purge. From `undoing` on, nothing is archived or kept, and any host finishes the job.
    pub fn condemn(&mut self) -> Result<()> {
        self.save(Mark { state: State::Undoing, ..self.mark()?.clone() })
    }

    fn save(&mut self, new: Mark) -> Result<()> {
        self.fence.check()?;
        if self.stored.as_ref() == Some(&new) {
            self.mark = Some(new);
            return Ok(());
        }
        self.effect(&format!("mark {:?}", new.state), |volume| {
            match volume.storage.save_mark(&new)? {
                Saved::Yes => volume.note_stored(new),
                Saved::NotYet => volume.mark = Some(new),
            }
            Ok(())
        })
    }

    /// A step that the crash sweep can strike. For a forwarded volume these change nothing that outlives the host.
    pub(crate) fn effect(&mut self, name: &str, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        match self.features.marks {
            MarkHome::BesideStorage | MarkHome::OnStorage | MarkHome::InCluster => {
                fault::around(&self.mark()?.volume.clone(), name, || step(self))
            }
            MarkHome::Journal => step(self),
        }
    }

    pub(crate) fn node_lock(&self) -> Result<&Lock> {
        self.storage.node_lock()
    }

    /// `None` if it has not been made, or is only a part of a root.
    pub(crate) fn find_disk(&self) -> Result<Option<Disk>> {
        self.storage.disk(self.mark()?)
    }

    pub(crate) fn disk(&self) -> Result<Disk> {
        self.find_disk()?.ok_or_else(|| Kind::Missing.error("the volume has no device"))
    }

    pub fn is_size_enforced(&self) -> bool {
        self.storage.is_size_enforced()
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
        let mark = self.mark()?;
        let place = mark.place.as_ref().ok_or_else(|| Kind::Missing.error("the volume has no storage"))?;
        self.storage.check_present(mark, place)
    }

    /// See [`Storage::told_size`].
    pub fn told_size(&self) -> Result<Option<u64>> {
        self.storage.told_size(self.mark()?)
    }

    /// Fails if it turns out to have less than the plugin says.
    pub fn check_has(&self, bytes: u64) -> Result<()> {
        let Some(told) = self.told_size()?.filter(|told| *told < bytes) else { return Ok(()) };
        let (told, bytes) = (size::format(told), size::format(bytes));
        let (teller, fix) = match self.mark()?.is_remote() {
            true => ("the probe gives", "correct the grant's templates"),
            false => ("the device has", "correct the grant's `grow`, or the plugin if it does not run that each time"),
        };
        Err(Kind::Failed.error(format!("{teller} a size of {told}, where the volume is to have {bytes}: {fix}")))
    }

    /// For a volume with no mark: whether something lies at a place that it would own.
    pub fn is_occupied(&self, place: &Place) -> Result<bool> {
        if matches!(place, Place::Share(_)) {
            return Ok(false);
        }
        self.storage.is_occupied(place)
    }

    pub(crate) fn activate(&mut self) -> Result<()> {
        self.storage.activate()
    }

    pub(crate) fn data(&mut self) -> Result<Data> {
        self.storage.data(self.mark.as_ref().ok_or_else(no_mark)?)
    }

    pub(crate) fn put_away(&self) -> Result<()> {
        self.storage.put_away(self.mark()?)
    }

    pub(crate) fn put_back(&self) -> Result<()> {
        self.storage.put_back(self.mark()?)
    }

    /// Frees what an unfinished expansion set aside.
    pub fn abandon_growth(&mut self) -> Result<()> {
        self.storage.abandon_growth()
    }

    /// The host does the job once the plugin has returned `pending`, and then calls the plugin again.
    pub(crate) fn ask_for_long_job(&mut self, job: impl FnOnce(&mut Self) -> Result<()> + Send + 'static) {
        self.long_job = Some(Box::new(job));
    }

    /// A long job begins only if `gate` passes.
    pub fn gate_long_jobs(&mut self, gate: impl Fn(&Mark) -> Result<()> + Send + 'static) {
        self.long_job_gate = Some(Box::new(gate));
    }

    /// `false` if the last call asked for none.
    pub fn do_long_job(&mut self) -> Result<bool> {
        let Some(job) = self.long_job.take() else { return Ok(false) };
        self.wait_for_long_turn()?;
        job(self)?;
        Ok(true)
    }

    /// `pending` while too many long jobs run.
    pub fn wait_for_long_turn(&self) -> Result<()> {
        self.long_job_gate.as_ref().map_or(Ok(()), |gate| gate(self.mark()?))
    }

    /// A share is opened only if `gate` passes its path.
    pub fn gate_shares(&mut self, gate: impl Fn(&SubPath) -> Result<()> + Send + 'static) {
        self.share_gate = Some(Box::new(gate));
    }

    pub(crate) fn check_may_share(&self, path: &SubPath) -> Result<()> {
        self.share_gate.as_ref().map_or(Ok(()), |gate| gate(path))
    }

    pub fn abandon_on(&mut self, abandoned: CancellationToken) {
        self.abandoned = abandoned;
    }

    pub(crate) fn abandonment(&self) -> CancellationToken {
        self.abandoned.clone()
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.is_cancelled()
    }

    /// Whether this is a delete that leaves the data.
    pub fn is_to_be_kept(&self) -> Result<bool> {
        let mark = self.mark()?;
        Ok(self.keeps_data(mark) && mark.state == State::Deleting && mark.snapshot.is_none())
    }

    fn keeps_data(&self, mark: &Mark) -> bool {
        self.backend.keep_data || mark.role() == Some(Role::Left { keeps_data: true })
    }

    pub(crate) fn is_needed(&self) -> Result<bool> {
        Ok(self.storage.needed_by()?.is_some())
    }

    /// `busy` if destroying this volume would take a snapshot along.
    pub fn check_not_needed(&self) -> Result<()> {
        if self.stored.is_none() || self.is_to_be_kept()? {
            return Ok(());
        }
        match self.storage.needed_by()? {
            Some(snapshot) => {
                Err(Kind::Busy.error(format!("the volume stays, since its snapshot {snapshot} needs it: delete that")))
            }
            None => Ok(()),
        }
    }

    /// Fails with `busy`, and names the thing, if destroying this volume would take along something that is not ours.
    /// With no mark, that is asked of its archive. Changes nothing. The steps that destroy ask again.
    pub fn check_only_ours(&self) -> Result<()> {
        let mark = self.stored.as_ref();
        let is_kept = |mark: &Mark| matches!(mark.state, State::Published | State::Deleting) && self.keeps_data(mark);
        self.storage.check_only_ours(mark, mark.is_some_and(is_kept))
    }

    /// Whether an offered volume shows that a pod has written to it. `false` proves nothing.
    pub fn has_been_used(&self) -> Result<bool> {
        let mark = self.mark()?;
        if mark.brings_data() {
            return Ok(false);
        }
        match &mark.mount {
            Some(path) => files::holds_any(path),
            None => self.storage.holds_files(mark),
        }
    }

    /// After the plugin's delete: fails if it has not let go of the storage.
    pub fn check_given_up(&self) -> Result<()> {
        let mark = self.mark()?;
        if let Some(started) = &mark.started {
            return Err(Kind::Retry.error(format!("`{}` was started, and may still take effect", started.template)));
        }
        if mark.place.is_none() || self.storage.is_given_up(mark, self.is_to_be_kept()?)? {
            return Ok(());
        }
        Err(Kind::Failed.error("the plugin's delete left the storage in place: fix or replace the plugin"))
    }

    /// Destroys what the plugin gave up, however long that takes.
    pub fn destroy(&mut self) -> Result<()> {
        self.effect("clear the storage", |volume| {
            volume.fence.check()?;
            volume.check_given_up()?;
            let is_kept = volume.is_to_be_kept()?;
            volume.storage.destroy(volume.mark.as_ref().ok_or_else(no_mark)?, is_kept)
        })
    }

    /// Ends the mark of a volume that has been destroyed.
    pub fn forget(&mut self) -> Result<()> {
        self.effect("end the mark", |volume| {
            volume.fence.check()?;
            if volume.is_to_be_kept()? && !volume.features.has_archives {
                return volume.update(|mark| mark.state = State::Kept);
            }
            volume.storage.forget()?;
            volume.mark = None;
            volume.stored = None;
            Ok(())
        })
    }

    pub fn destroy_archive(&mut self) -> Result<()> {
        self.storage.check_only_ours(None, false)?;
        self.storage.destroy_archive()
    }
}

fn no_mark() -> Error {
    Kind::Retry.error("the volume has no mark")
}

fn in_another_store() -> Error {
    Kind::Failed.error("the volume lies in another kind of store")
}
