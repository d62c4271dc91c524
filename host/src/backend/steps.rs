//! Makes, grows and destroys the storage of a volume or a snapshot. The reconciler, `import`, `purge` and `plugin test`
//! all come here, and nothing else calls a plugin, so a check that is added here holds for all of them.

use std::time::{Duration, Instant};

use wharfinger_storage::model::error::{Cause, Kind, Result};
use wharfinger_storage::model::mark::{Mark, Offer};
use wharfinger_storage::model::node::NodeInfo;
use wharfinger_storage::model::secret::SecretRef;
use wharfinger_storage::model::source::Source;
use wharfinger_storage::model::{size, snapshot};
use wharfinger_storage::system::command;
use wharfinger_storage::{LockedVolume, Snapshots, exports, snapshots};

use super::loaded::Backend;
use crate::capabilities::{Call, Operation, SizeRange};
use crate::runtime::{Allowance, Outcome};

const LONG_JOB_PATIENCE: Duration = Duration::from_hours(24);

pub struct Steps<'a> {
    pub backend: &'a Backend,
    pub node_info: NodeInfo,
}

impl Steps<'_> {
    /// For a volume that is `making` or `importing`. The caller stores the offer.
    pub async fn make(&self, locked: &mut LockedVolume) -> Result<Offer> {
        Box::pin(self.check_room_for_new(locked)).await?;
        // Few volumes need it, and it would add to the size of every caller's future.
        Box::pin(self.restore_by_templates(locked)).await?;
        let Outcome { bytes, source, .. } = self.call(locked, Operation::Provision, None).await?;
        let source = source.ok_or_else(|| Kind::Failed.error("the plugin gave no source: fix the plugin"))?;
        let check = locked.step(move |volume| {
            volume.check_made()?;
            volume.check_has(bytes)?;
            // A remote volume's driver is told the claim's mode.
            if !(volume.mark()?.is_remote() && matches!(source, Source::Published(_))) {
                exports::check_mode(&source, volume.mark()?.request.mode)?;
            }
            Ok(Offer { bytes, size_enforced: volume.is_size_enforced(), source })
        });
        check.await
    }

    /// A tool may set any quota, however little lies behind it.
    async fn check_room_for_new(&self, locked: &mut LockedVolume) -> Result<()> {
        let new_bytes = |mark: &Mark| mark.place.is_none().then_some(mark.request.bytes);
        let Some(bytes) = locked.touch(|volume| volume.mark().map(new_bytes))? else { return Ok(()) };
        self.backend.room().await?.map_or(Ok(()), |room| check_fits(bytes, room.free, "free"))
    }

    /// For a volume that is `published`. The caller stores the new size.
    pub async fn grow(&self, locked: &mut LockedVolume, size: SizeRange) -> Result<Outcome> {
        // Only against the whole, since an earlier try may have taken its room already.
        if let Some(room) = Box::pin(self.backend.room()).await? {
            check_fits(size.least, room.total, "in all")?;
        }
        let outcome = self.call(locked, Operation::Expand, Some(size)).await?;
        let bytes = outcome.bytes;
        locked.step(move |volume| volume.check_present().and_then(|()| volume.check_has(bytes))).await?;
        Ok(outcome)
    }

    /// For a volume that is `undoing` or `deleting`. The caller ends the mark, once nothing else needs it.
    ///
    /// A big tree takes as long as it takes. Past `patience`, the thread goes on and keeps the lock.
    pub async fn destroy<F: Future<Output = Result<()>>>(
        &self,
        locked: &mut LockedVolume,
        patience: Duration,
        delete_secret: impl FnOnce(SecretRef) -> F,
    ) -> Result<()> {
        locked.step(|volume| volume.check_not_needed()).await?;
        self.ask_to_delete(locked).await?;
        // Before the storage, whose mark is all that remembers it.
        if let Some(secret) = locked.mark().and_then(|mark| mark.own_secret().cloned()) {
            locked.step(|volume| volume.check_given_up()).await?;
            delete_secret(secret).await?;
        }
        locked.lend(patience, |mut volume| volume.destroy()).await
    }

    /// For a snapshot that is `making`. Ends in `published`, unless it is `pending`.
    pub async fn take_snapshot(&self, locked: &mut LockedVolume) -> Result<()> {
        let (snapshotter, started) = (self.backend.store()?.snapshotter()?, snapshot::now());
        if self.does_plugin_snapshot()? {
            self.call(locked, Operation::TakeSnapshot, None).await?;
        } else {
            let take = locked.lend(LONG_JOB_PATIENCE, move |mut snapshot| match snapshotter.take(&mut snapshot) {
                Err(error) if error.kind == Kind::Pending => snapshot.do_long_job()?.then_some(()).ok_or(error),
                taken => taken,
            });
            take.await?;
        }
        locked.lend(LONG_JOB_PATIENCE, move |mut snapshot| snapshots::finish(snapshotter, &mut snapshot, started)).await
    }

    /// For a snapshot that is `undoing` or `deleting`. It ends the mark too.
    pub async fn destroy_snapshot(&self, locked: &mut LockedVolume) -> Result<()> {
        let snapshotter = self.backend.store()?.snapshotter()?;
        if self.does_plugin_snapshot()? {
            self.call(locked, Operation::DeleteSnapshot, None).await?;
        } else {
            locked.lend(LONG_JOB_PATIENCE, move |mut snapshot| snapshotter.destroy(&mut snapshot)).await?;
        }
        locked.lend(LONG_JOB_PATIENCE, move |mut snapshot| snapshots::forget(snapshotter, &mut snapshot)).await
    }

    /// The plugin's provision then finds its storage there, so one that knows no snapshots serves it too.
    async fn restore_by_templates(&self, locked: &mut LockedVolume) -> Result<()> {
        let is_due = |mark: &Mark| mark.is_restore() && mark.awaits_copy();
        if self.backend.features().snapshots != Snapshots::ByTemplates
            || !locked.touch(|volume| volume.mark().map(is_due))?
        {
            return Ok(());
        }
        locked.step(|volume| snapshots::check_restore_is_new(volume)).await?;
        if self.does_plugin_snapshot()? {
            self.call(locked, Operation::RestoreSnapshot, None).await?;
        } else {
            let snapshotter = self.backend.store()?.snapshotter()?;
            locked.lend(LONG_JOB_PATIENCE, move |mut volume| snapshotter.restore(&mut volume)).await?;
        }
        locked.step(snapshots::finish_restore).await
    }

    fn does_plugin_snapshot(&self) -> Result<bool> {
        Ok(self.backend.features().snapshots == Snapshots::ByTemplates && self.backend.equipped()?.code.can_snapshot())
    }

    /// The plugin's part of [`Self::destroy`].
    pub async fn ask_to_delete(&self, locked: &mut LockedVolume) -> Result<()> {
        self.call(locked, Operation::Delete, None).await.map(drop)
    }

    /// Long work that the plugin asks for is done outside its deadline, and then it is called again.
    async fn call(&self, locked: &mut LockedVolume, operation: Operation, size: Option<SizeRange>) -> Result<Outcome> {
        // A copy may need zeroing or a filesystem check after it, and several templates may be long.
        for _ in 0..8 {
            let result = self.call_with_memory(locked, operation, size).await;
            let is_pending = result.as_ref().is_err_and(|error| error.kind == Kind::Pending);
            if !is_pending || !locked.lend(LONG_JOB_PATIENCE, |mut volume| volume.do_long_job()).await? {
                return result;
            }
        }
        self.call_with_memory(locked, operation, size).await
    }

    /// The wait for memory is outside the deadline too.
    async fn call_with_memory(
        &self,
        locked: &mut LockedVolume,
        operation: Operation,
        size: Option<SizeRange>,
    ) -> Result<Outcome> {
        let memory = &self.backend.equipped()?.memory;
        let (backend, limit) = (&self.backend.config.name, self.backend.config.limits.memory);
        let namespace = locked.touch(|volume| Ok(volume.mark()?.request.claim.namespace.clone()))?;
        match self.call_once(locked, operation, size, memory.reserve_likely(backend, &namespace, limit).await?).await {
            Err(error) if error.cause == Some(Cause::NoMemory) => {
                self.call_once(locked, operation, size, memory.reserve_all(backend, &namespace, limit).await?).await
            }
            result => result,
        }
    }

    async fn call_once(
        &self,
        locked: &mut LockedVolume,
        operation: Operation,
        size: Option<SizeRange>,
        memory: Allowance,
    ) -> Result<Outcome> {
        // Lets the plugin's own deadline speak first. Past this, a host call hangs.
        let grace = self.backend.config.grants.templates().map_or(Duration::ZERO, |_| command::GRACE);
        let slack = Duration::from_secs(2) + grace;
        let plugin = self.backend.equipped()?.clone();
        let (scope, node_info) = (self.backend.scope(), self.node_info.clone());
        let timeout = self.backend.config.limits.timeout;
        let deadline = Instant::now() + timeout;
        let called = locked.lend(timeout + slack, move |volume| {
            let call = Call::new(&plugin.description, scope, node_info, volume, operation, size, deadline)?;
            let allowed = call.size;
            let outcome = plugin.code.call(call, memory)?;
            if operation.has_outcome() {
                check_size(outcome.bytes, allowed)?;
            }
            Ok(outcome)
        });
        called.await
    }
}

fn check_fits(bytes: u64, room: u64, which: &str) -> Result<()> {
    if bytes <= room {
        return Ok(());
    }
    let (needed, room) = (size::format(bytes), size::roughly(room));
    Err(Kind::NoSpace
        .error(format!("the volume needs {needed}, and the store has {room} {which}: make room, or ask for less")))
}

fn check_size(bytes: u64, SizeRange { least, most }: SizeRange) -> Result<()> {
    if (least..=most.unwrap_or(size::MAX)).contains(&bytes) {
        return Ok(());
    }
    let (got, asked) = (size::format(bytes), size::format(least));
    let limit = most.map(|most| format!(" and at most {}", size::format(most))).unwrap_or_default();
    Err(Kind::Failed.error(format!("the plugin gave a size of {got}, where the claim needs {asked}{limit}")))
}
