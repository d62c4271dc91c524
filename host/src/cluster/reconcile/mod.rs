//! One look at one volume: compares its claim, its PV and its mark, and takes the steps that are due.

mod assignment;
mod csi;
mod expand;
mod provision;
mod reclaim;

use std::sync::Arc;
use std::time::Instant;

use assignment::Assignment;
use k8s_openapi::api::core::v1::ObjectReference;
use tracing::{debug, warn};
use wharfinger_storage::LockedVolume;
use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, MarkSummary, State};
use wharfinger_storage::model::request::{ClaimRef, Policy, Request};

use crate::backend::Backend;
use crate::capabilities::{Operation, SizeRange};
use crate::cluster::api;
use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::context::Context;
use crate::cluster::events::Note;
use crate::cluster::objects::{Claim, DataSource, Leadership, Pv, claim_reference, volume_name};
use crate::cluster::verified_store::VerifiedStore;
use crate::cluster::volume_index::Condition;
use crate::metrics;
use crate::runtime::Outcome;

/// A lock or a conflict that passes within this many tries is not worth a Warning.
const QUIET_TRIES: u32 = 4;
const UNHEALTHY: &str = "VolumeUnhealthy";

/// What the cache shows of a volume.
enum Subject {
    /// Its PV, and its claim if that is being resized.
    Pv(Arc<Pv>, Option<Arc<Claim>>),
    Waiting(Arc<Claim>),
    /// At most a mark.
    Nothing,
}

impl Subject {
    fn of(context: &Context, backend: &BackendConfig, volume: &str) -> Self {
        let (cache, provisioner) = (&context.cache, backend.provisioner.as_str());
        let is_here = |pv: &Pv| pv.node().is_none_or(|node| *node == context.node_name);
        if let Some(pv) = cache.pvs.get(volume).filter(|pv| pv.provisioner == provisioner && is_here(pv)) {
            if pv.record.as_ref().is_ok_and(|record| backend.leaves_to_sibling(&record.backend)) {
                return Self::Nothing;
            }
            let claim = pv.claim.as_ref().and_then(|claim| cache.claims.get(&volume_name(&claim.uid)));
            return Self::Pv(pv, claim.filter(|claim| claim.volume.as_deref() == Some(volume) && claim.is_resizing()));
        }
        let is_ours = |claim: &Arc<Claim>| {
            claim.is_waiting()
                && claim.spec.provisioner == provisioner
                && claim.spec.data_source != Some(DataSource::Populator)
        };
        cache.claims.get(volume).filter(is_ours).map_or(Self::Nothing, Self::Waiting)
    }

    fn operation(&self) -> Option<&'static str> {
        match self {
            Self::Pv(pv, _) if pv.orders_deletion() => Some("delete"),
            Self::Pv(_, resizing) => resizing.as_ref().map(|_| "expand"),
            Self::Waiting(_) => Some("provision"),
            Self::Nothing => None,
        }
    }

    /// Who is warned of a failure, and under which reason.
    fn audience(&self) -> Option<(ObjectReference, &'static str)> {
        match self {
            Self::Pv(pv, _) if pv.orders_deletion() => Some((pv.reference(), "VolumeFailedDelete")),
            Self::Pv(_, Some(claim)) => Some((claim_reference(&claim.id), "VolumeResizeFailed")),
            Self::Pv(pv, None) => Some((pv.reference(), UNHEALTHY)),
            Self::Waiting(claim) => Some((claim_reference(&claim.id), "ProvisioningFailed")),
            Self::Nothing => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    /// Until something changes, or the next resync.
    Rest,
    Soon,
    BackOff,
}

pub async fn attempt(context: &Context, state: &BackendState, volume: &str, failures: u32) -> Next {
    let Some(status) = state.status() else { return Next::Rest };
    let provisioner = &status.backend.config.provisioner;
    let subject = Subject::of(context, &status.backend.config, volume);
    let started = Instant::now();
    let Err(error) = look(context, state, &status, volume, &subject).await else { return Next::Rest };
    if error.kind == Kind::Pending || (error.kind == Kind::Busy && failures < QUIET_TRIES) {
        debug!("{error}");
        return if error.kind == Kind::Pending { Next::Soon } else { Next::BackOff };
    }
    warn!(kind = ?error.kind, "{error}");
    if let Some(operation) = subject.operation() {
        metrics::count_operation(&status.backend.config, operation, started.elapsed(), true);
    }
    if let Some((about, reason)) = subject.audience() {
        if reason == UNHEALTHY {
            let condition = if error.kind == Kind::Missing { Condition::Missing } else { Condition::Unserved };
            state.index.set(volume, Some(condition));
        }
        context.events.warning(Note { about, from: provisioner, reason, message: &error.message }).await;
    }
    // The backend's recovery brings the last two back.
    let must_wait = error.kind.waits_for_change() || status.store.is_err() || status.leadership != Leadership::Leading;
    if must_wait { Next::Rest } else { Next::BackOff }
}

async fn look(
    context: &Context,
    state: &BackendState,
    status: &BackendStatus,
    volume: &str,
    subject: &Subject,
) -> Result<()> {
    if status.leadership == Leadership::Following {
        return Ok(());
    }
    if let Some(grant) = &status.backend.config.grants.csi {
        return csi::look(context, state, status, grant, volume, subject).await;
    }
    if matches!(subject, Subject::Pv(pv, _) if pv.is_static) {
        return Ok(());
    }
    let condition = state.index.get(volume);
    let assignment = match subject {
        Subject::Waiting(claim) => {
            assignment::take(context, state, status, claim, condition.is_some()).await.transpose()
        }
        Subject::Pv(..) | Subject::Nothing => None,
    };
    let (Ok(store), Leadership::Leading) = (&status.store, status.leadership) else {
        // Nothing can be done, but whoever waits for this host is told why.
        return match subject {
            Subject::Pv(pv, None) if !pv.orders_deletion() => status.store.as_ref().map(drop).map_err(Clone::clone),
            Subject::Pv(..) => status.check_able(),
            Subject::Waiting(_) | Subject::Nothing => {
                assignment.map_or(Ok(()), |assignment| assignment.and(status.check_able()))
            }
        };
    };
    // Reading a mark may cost a run of lvm, so it is spared where it could change nothing.
    match (subject, &assignment, condition) {
        (Subject::Pv(pv, None), _, Some(Condition::Sound(summary)))
            if pv.lies_in(&store.ids)
                && is_at_rest(pv)
                && !expand::is_outgrown(pv, summary.bytes)
                && pv.bound_claim().is_none_or(|claim| summary.has_claim(&claim)) =>
        {
            return Ok(());
        }
        (Subject::Waiting(_) | Subject::Nothing, None, None) => return Ok(()),
        (_, Some(Err(error)), None) => return Err(error.clone()),
        (_, _, Some(Condition::Missing | Condition::Unserved)) => {}
        _ => state.index.set(volume, Some(Condition::Unsettled)),
    }
    let started = Instant::now();
    let locked = store.handle.lock_volume(status.access(store), volume).await.inspect_err(|error| {
        if error.kind != Kind::Busy {
            state.recheck.notify_one();
        }
    })?;
    let mut task = Task { context, state, status, backend: &status.backend, store, name: volume, locked, started };
    let result = task.run(subject, assignment).await;
    if task.state() != Some(State::Making) {
        state.index.set_making(volume, false);
    }
    // After a failure that is not final there may be a mark that nobody has read.
    match (task.state(), &result) {
        (Some(State::Published), Ok(())) => {
            state.index.set(volume, Some(Condition::Sound(MarkSummary::of(&task.mark()?))))
        }
        (None | Some(State::Kept | State::Importing), Ok(())) => state.index.set(volume, None),
        (None, Err(error)) if !matches!(subject, Subject::Pv(..)) && error.kind != Kind::Retry => {
            state.index.set(volume, None)
        }
        _ => {}
    }
    result
}

fn is_at_rest(pv: &Pv) -> bool {
    let has_right_finalizer = pv.has_finalizer == (pv.policy == Policy::Delete);
    has_right_finalizer && !pv.orders_deletion() && !pv.is_terminating
}

/// Work on a volume whose lock is held.
struct Task<'a> {
    context: &'a Context,
    state: &'a BackendState,
    status: &'a BackendStatus,
    backend: &'a Backend,
    store: &'a VerifiedStore,
    name: &'a str,
    locked: LockedVolume,
    started: Instant,
}

impl Task<'_> {
    async fn run(&mut self, subject: &Subject, assignment: Option<Result<Assignment>>) -> Result<()> {
        if let Some(mark) = self.locked.mark()
            && let Err(error) = self.check_ours(mark)
        {
            return if matches!(subject, Subject::Nothing) { Ok(()) } else { Err(error) };
        }
        // First finish what was begun. Only then does the cache get a say.
        match self.state() {
            Some(State::Undoing) => self.undo().await?,
            // It is the operator's, to run again or to cancel.
            Some(State::Importing) => return assignment.map_or(Ok(()), |assignment| assignment.map(drop)),
            Some(State::Deleting) => return self.finish_deletion().await,
            Some(State::Offered) => {
                self.settle_offer().await?;
                if self.state().is_none() {
                    return Ok(());
                }
            }
            Some(State::Making | State::Published | State::Kept) | None => {}
        }
        match (subject, self.state()) {
            (Subject::Pv(pv, _), Some(State::Making)) if !pv.lies_in(&self.store.ids) => self.undo().await,
            (Subject::Pv(pv, claim), _) => self.tend(pv, claim.as_deref()).await,
            (Subject::Waiting(_), Some(State::Published)) => self.settle_offer().await,
            (_, Some(State::Published | State::Kept)) => Ok(()),
            (Subject::Waiting(_) | Subject::Nothing, _) => self.provision(assignment).await,
        }
    }

    fn check_ours(&self, mark: &Mark) -> Result<()> {
        let expected = [
            ("volume", &*mark.volume, self.name),
            ("store", &mark.store, self.store.ids.iter().find(|id| **id == mark.store).map_or("another", |id| id)),
            ("cluster", &mark.cluster, &self.store.cluster),
            ("provisioner", &mark.provisioner, &self.backend.config.provisioner),
            (
                "backend",
                &mark.backend,
                if self.backend.config.owns(mark) { &mark.backend } else { &self.backend.config.name },
            ),
        ];
        match expected.iter().find(|(_, found, ours)| found != ours) {
            Some(("cluster", found, _)) => Err(Kind::Invalid.error(format!(
                "the storage is left alone, because its mark names cluster {found}: if this cluster takes that one's \
                 place, run `wharfinger recover` on its node"
            ))),
            Some((what, found, ours)) => Err(Kind::Invalid.error(format!(
                "the storage is left alone, because its mark names {what} {found}, and this is {ours}: serve it with \
                 the config that made it"
            ))),
            None => Ok(()),
        }
    }

    fn count_success(&self, operation: &str) {
        metrics::count_operation(&self.backend.config, operation, self.started.elapsed(), false);
    }

    fn new_mark(&self, request: Request) -> Mark {
        self.backend.config.new_mark(self.name, &self.store.cluster, &self.context.node_name, request)
    }

    fn state(&self) -> Option<State> {
        self.locked.mark().map(|mark| mark.state)
    }

    fn mark(&self) -> Result<Mark> {
        self.locked.mark().cloned().ok_or_else(|| Kind::Retry.error("the volume has no mark"))
    }

    async fn advance(&mut self, state: State) -> Result<()> {
        self.locked.step(move |volume| volume.update(|mark| mark.state = state)).await
    }

    async fn call(&mut self, operation: Operation, size: Option<SizeRange>) -> Result<Outcome> {
        self.status.check_able()?;
        self.backend.call(&mut self.locked, operation, size, self.context.node_info()).await
    }

    /// Sees to it that the volume is served, and that its Secret is there.
    async fn restore(&mut self) -> Result<()> {
        self.context.kube.restore(&mut self.locked, &self.status.fence, &self.context.node_name).await
    }

    /// The API server, for a write: a host that has lost its Lease sends none.
    fn writer(&self) -> Result<&api::KubeApi> {
        self.status.fence.check().map(|()| &self.context.kube)
    }

    fn note<'a>(&'a self, about: &ClaimRef, reason: &'a str, message: &'a str) -> Note<'a> {
        Note { about: claim_reference(about), from: &self.backend.config.provisioner, reason, message }
    }

    async fn tell(&self, about: &ClaimRef, reason: &str, message: &str) {
        self.context.events.normal(self.note(about, reason, message)).await;
    }
}
