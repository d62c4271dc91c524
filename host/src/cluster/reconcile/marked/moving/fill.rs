//! Has the plugin make empty storage, and fills that from another node.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::holder::Holder;
use wharfinger_storage::model::request::Request;
use wharfinger_storage::model::transit::{Role, Transit};
use wharfinger_storage::moving;
use wharfinger_storage::transfer::{self, Pass};

use super::common::{host_is_down, wait};
use crate::cluster::context::Context;
use crate::cluster::moves::fetch::Fetch;
use crate::cluster::moves::records::Records;
use crate::cluster::objects::{Move, Phase};
use crate::cluster::reconcile::task::Task;

/// A stream that stalls ends by itself.
const PATIENCE: Duration = Duration::from_hours(24 * 365);

impl Task<'_> {
    /// Undoes storage that was made for another move, or at another size.
    pub(super) async fn make_empty(&mut self, found: &Move) -> Result<()> {
        let transit = Some(Transit { id: found.id.clone(), role: Role::Arriving { filesystem: found.filesystem } });
        // The plugin is to make no copy of its own.
        let mut mark = self.new_mark(Request { origin: None, ..found.request.clone() });
        mark.set_holder(Holder { claim: found.claim.clone(), retained_at: None });
        if self.locked.mark().is_some_and(|old| (&old.transit, &old.request) != (&transit, &mark.request)) {
            self.undo().await?;
        }
        if self.locked.mark().is_some_and(|mark| mark.offer.is_some()) {
            return Ok(());
        }
        mark.transit = transit;
        self.locked.step(|volume| volume.begin(mark)).await?;
        let offer = self.make_storage().await?;
        self.locked.step(|volume| moving::note_made(volume, offer)).await
    }

    pub(super) async fn fill(&mut self, found: &Move) -> Result<Pass> {
        let mover = self.mover_on(&found.from).ok_or_else(|| wait(host_is_down(&found.from)))?;
        let address = mover.address.ok_or_else(|| wait(format!("node {} has yet to serve the volume", found.from)))?;
        // Pods wait for the last passes, which must not wait for other volumes' first.
        if found.phase != Phase::Finishing {
            self.locked.touch(|volume| volume.wait_for_long_turn())?;
        }
        let (progress, abandoned) = (Arc::<transfer::Progress>::default(), CancellationToken::new());
        let fetch = Fetch {
            found: found.clone(),
            identity: self.context.move_server.identity()?,
            address,
            key: mover.key,
            progress: progress.clone(),
            abandoned: abandoned.clone(),
        };
        let (context, started) = (self.context, Instant::now());
        let filled = self.locked.lend(PATIENCE, move |mut volume| fetch.fill(&moving::open_to_fill(&mut volume)?));
        let pass = tokio::select! {
            pass = filled => pass,
            never = report(context, found.clone(), &progress, &abandoned) => match never {},
        };
        if abandoned.is_cancelled() {
            return Err(wait("the copy is no longer wanted"));
        }
        let (pass, seconds) = (pass?, started.elapsed().as_secs_f64());
        tracing::info!(phase = found.phase.name(), bytes = pass.wire_bytes, seconds, "received");
        Ok(pass)
    }
}

/// Writes the progress into the record, and so learns when the copy is no longer wanted.
async fn report(
    context: &Context,
    mut found: Move,
    progress: &transfer::Progress,
    abandoned: &CancellationToken,
) -> Infallible {
    let (records, started, mut before) = (Records::of(&context.kube), Instant::now(), (Instant::now(), 0));
    loop {
        tokio::time::sleep((started.elapsed() / 20).clamp(Duration::from_secs(1), Duration::from_secs(5))).await;
        let total = progress.total.load(Ordering::Relaxed);
        let done = progress.done.load(Ordering::Relaxed).min(total);
        // A new pass counts from nothing.
        let rate = done.checked_sub(before.1).unwrap_or(done) as f64 / before.0.elapsed().as_secs_f64();
        before = (Instant::now(), done);
        let note = |found: &mut Move| {
            found.note = found.note.take().filter(|_| rate == 0.0);
            found.progress.done = done;
            found.progress.total = total;
            found.progress.bytes_per_second = rate as u64;
        };
        let is_overtaken = records.change(&mut found, note).await.is_err_and(|error| error.kind == Kind::Pending);
        let waits = || context.cache.claims.get(&found.volume).is_some_and(|claim| claim.is_waiting());
        if is_overtaken || (found.is_clone() && !waits()) {
            abandoned.cancel();
            std::future::pending::<()>().await;
        }
    }
}
