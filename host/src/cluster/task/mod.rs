//! One look at one volume: compares its claim, its PV and its mark, and takes the steps that are due.

mod csi;
mod expand;
mod order;
mod provision;
mod reclaim;

use std::sync::Arc;
use std::time::Instant;

use k8s_openapi::api::core::v1::ObjectReference;
use tracing::{debug, warn};

use super::api;
use super::controller::Controller;
use super::duty::{Duty, Post};
use super::events::Note;
use super::lease::Standing;
use super::ledger::Condition;
use super::objects::{Claim, DataSource, Pv, volume_name};
use super::stores::Site;
use crate::capabilities::{Hold, Operation};
use crate::config::BackendConfig;
use crate::metrics;
use crate::model::error::{Kind, Result};
use crate::model::mark::{Gist, Mark, State};
use crate::model::request::{Policy, Request};
use crate::runtime::{Backend, Outcome};
use order::Order;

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
    fn of(controller: &Controller, backend: &BackendConfig, volume: &str) -> Self {
        let (cache, provisioner) = (&controller.cache, backend.provisioner.as_str());
        let is_here = |pv: &Pv| pv.node().is_none_or(|node| *node == controller.node_name);
        if let Some(pv) = cache.pvs.get(volume).filter(|pv| pv.provisioner == provisioner && is_here(pv)) {
            if pv.record.as_ref().is_ok_and(|record| backend.leaves_to_sibling(&record.backend)) {
                return Self::Nothing;
            }
            let claim = pv.claim.as_ref().and_then(|claim| cache.claims.get(&volume_name(&claim.uid)));
            return Self::Pv(pv, claim.filter(|claim| claim.volume.as_deref() == Some(volume) && claim.is_resizing()));
        }
        let is_ours = |claim: &Arc<Claim>| {
            claim.is_waiting()
                && claim.wish.provisioner == provisioner
                && claim.wish.data_source != Some(DataSource::Populator)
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
            Self::Pv(_, Some(claim)) => Some(((&claim.id).into(), "VolumeResizeFailed")),
            Self::Pv(pv, None) => Some((pv.reference(), UNHEALTHY)),
            Self::Waiting(claim) => Some(((&claim.id).into(), "ProvisioningFailed")),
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

pub async fn attempt(controller: &Controller, duty: &Duty, volume: &str, failures: u32) -> Next {
    let Some(post) = duty.post() else { return Next::Rest };
    let provisioner = &post.backend.config.provisioner;
    let subject = Subject::of(controller, &post.backend.config, volume);
    let started = Instant::now();
    let Err(error) = look(controller, duty, &post, volume, &subject).await else { return Next::Rest };
    if error.kind == Kind::Pending || (error.kind == Kind::Busy && failures < QUIET_TRIES) {
        debug!("{error}");
        return if error.kind == Kind::Pending { Next::Soon } else { Next::BackOff };
    }
    warn!(kind = ?error.kind, "{error}");
    if let Some(operation) = subject.operation() {
        metrics::count_operation(&post.backend.config, operation, started.elapsed(), true);
    }
    if let Some((about, reason)) = subject.audience() {
        if reason == UNHEALTHY {
            let condition = if error.kind == Kind::Missing { Condition::Missing } else { Condition::Unserved };
            duty.ledger.set(volume, Some(condition));
        }
        controller.events.warning(Note { about, from: provisioner, reason, message: &error.message }).await;
    }
    // The backend's recovery brings the last two back.
    let must_wait = error.kind.waits_for_change() || post.site.is_err() || post.standing != Standing::Leading;
    if must_wait { Next::Rest } else { Next::BackOff }
}

async fn look(controller: &Controller, duty: &Duty, post: &Post, volume: &str, subject: &Subject) -> Result<()> {
    if post.standing == Standing::Following {
        return Ok(());
    }
    if let Some(grant) = &post.backend.config.grants.csi {
        return csi::look(controller, duty, post, grant, volume, subject).await;
    }
    if matches!(subject, Subject::Pv(pv, _) if pv.is_static) {
        return Ok(());
    }
    let condition = duty.ledger.get(volume);
    let order = match subject {
        Subject::Waiting(claim) => order::take(controller, duty, post, claim, condition.is_some()).await.transpose(),
        Subject::Pv(..) | Subject::Nothing => None,
    };
    let (Ok(site), Standing::Leading) = (&post.site, post.standing) else {
        // Nothing can be done, but whoever waits for this host is told why.
        return match subject {
            Subject::Pv(pv, None) if !pv.orders_deletion() => post.site.as_ref().map(drop).map_err(Clone::clone),
            Subject::Pv(..) => post.check_able(),
            Subject::Waiting(_) | Subject::Nothing => order.map_or(Ok(()), |order| order.and(post.check_able())),
        };
    };
    // Reading a mark may cost a run of lvm, so it is spared where it could change nothing.
    match (subject, &order, condition) {
        (Subject::Pv(pv, None), _, Some(Condition::Sound(gist)))
            if pv.lies_in(&site.ids)
                && is_at_rest(pv)
                && !expand::is_outgrown(pv, gist.bytes)
                && pv.bound_claim().is_none_or(|claim| gist.has_claim(&claim)) =>
        {
            return Ok(());
        }
        (Subject::Waiting(_) | Subject::Nothing, None, None) => return Ok(()),
        (_, Some(Err(error)), None) => return Err(error.clone()),
        (_, _, Some(Condition::Missing | Condition::Unserved)) => {}
        _ => duty.ledger.set(volume, Some(Condition::Unsettled)),
    }
    let started = Instant::now();
    let hold = site.store.hold(post.access(site), volume).await.inspect_err(|error| {
        if error.kind != Kind::Busy {
            duty.doubt.notify_one();
        }
    })?;
    let mut task = Task { controller, duty, post, backend: &post.backend, site, name: volume, hold, started };
    let result = task.run(subject, order).await;
    if task.state() != Some(State::Making) {
        duty.ledger.set_making(volume, false);
    }
    // After a failure that is not final there may be a mark that nobody has read.
    match (task.state(), &result) {
        (Some(State::Published), Ok(())) => duty.ledger.set(volume, Some(Condition::Sound(Gist::of(&task.mark()?)))),
        (None | Some(State::Kept | State::Importing), Ok(())) => duty.ledger.set(volume, None),
        (None, Err(error)) if !matches!(subject, Subject::Pv(..)) && error.kind != Kind::Retry => {
            duty.ledger.set(volume, None)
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
    controller: &'a Controller,
    duty: &'a Duty,
    post: &'a Post,
    backend: &'a Backend,
    site: &'a Site,
    name: &'a str,
    hold: Hold,
    started: Instant,
}

impl Task<'_> {
    async fn run(&mut self, subject: &Subject, order: Option<Result<Order>>) -> Result<()> {
        if let Some(mark) = self.hold.mark()
            && let Err(error) = self.check_ours(mark)
        {
            return if matches!(subject, Subject::Nothing) { Ok(()) } else { Err(error) };
        }
        // First finish what was begun. Only then does the cache get a say.
        match self.state() {
            Some(State::Undoing) => self.undo().await?,
            // It is the operator's, to run again or to cancel.
            Some(State::Importing) => return order.map_or(Ok(()), |order| order.map(drop)),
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
            (Subject::Pv(pv, _), Some(State::Making)) if !pv.lies_in(&self.site.ids) => self.undo().await,
            (Subject::Pv(pv, claim), _) => self.tend(pv, claim.as_deref()).await,
            (Subject::Waiting(_), Some(State::Published)) => self.settle_offer().await,
            (_, Some(State::Published | State::Kept)) => Ok(()),
            (Subject::Waiting(_) | Subject::Nothing, _) => self.provision(order).await,
        }
    }

    fn check_ours(&self, mark: &Mark) -> Result<()> {
        let expected = [
            ("volume", &*mark.volume, self.name),
            ("store", &mark.store, self.site.ids.iter().find(|id| **id == mark.store).map_or("another", |id| id)),
            ("cluster", &mark.cluster, &self.site.cluster),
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
        self.backend.config.new_mark(self.name, &self.site.cluster, &self.controller.node_name, request)
    }

    fn state(&self) -> Option<State> {
        self.hold.mark().map(|mark| mark.state)
    }

    fn mark(&self) -> Result<Mark> {
        self.hold.mark().cloned().ok_or_else(|| Kind::Retry.error("the volume has no mark"))
    }

    async fn advance(&mut self, state: State) -> Result<()> {
        self.hold.step(move |volume| volume.update(|mark| mark.state = state)).await
    }

    async fn call(&mut self, operation: Operation) -> Result<Outcome> {
        self.post.check_able()?;
        self.backend.call(&mut self.hold, operation, self.controller.surroundings()).await
    }

    /// Sees to it that the volume is served, and that its Secret is there.
    async fn restore(&mut self) -> Result<()> {
        self.controller.live.restore(&mut self.hold, &self.post.fence, &self.controller.node_name).await
    }

    /// The API server, for a write: a host that has lost its Lease sends none.
    fn writer(&self) -> Result<&api::Live> {
        self.post.fence.check().map(|()| &self.controller.live)
    }

    fn note<'a>(&'a self, about: impl Into<ObjectReference>, reason: &'a str, message: &'a str) -> Note<'a> {
        Note { about: about.into(), from: &self.backend.config.provisioner, reason, message }
    }

    async fn tell(&self, about: impl Into<ObjectReference>, reason: &str, message: &str) {
        self.controller.events.normal(self.note(about, reason, message)).await;
    }
}
