//! One look at one volume: compares its claim, its PV and its mark, and takes the steps that are due.

mod expand;
mod provision;
mod reclaim;

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use tracing::{debug, warn};

use super::controller::Controller;
use super::duty::{Duty, Post};
use super::events::Note;
use super::lease::Standing;
use super::objects::{Claim, Class, DataSource, Pv, volume_name};
use super::stores::Site;
use super::{api, placement};
use crate::capabilities::Hold;
use crate::model::error::{Kind, Result};
use crate::model::mark::{Mark, State};
use crate::model::request::Policy;
use crate::runtime::Backend;

/// A lock or a conflict that passes within this many tries is not worth a Warning.
const QUIET_TRIES: u32 = 4;

/// What the cache shows of a volume.
enum Subject {
    /// Its PV, and its claim if that is being resized.
    Pv(Arc<Pv>, Option<Arc<Claim>>),
    Waiting(Arc<Claim>),
    /// At most a mark.
    Nothing,
}

impl Subject {
    fn of(controller: &Controller, provisioner: &str, volume: &str) -> Self {
        let cache = &controller.cache;
        if let Some(pv) = cache.pvs.get(volume).filter(|pv| pv.provisioner == provisioner) {
            let claim = pv.claim_uid.as_ref().and_then(|uid| cache.claims.get(&volume_name(uid)));
            return Self::Pv(pv, claim.filter(|claim| claim.volume.as_deref() == Some(volume)));
        }
        let is_ours = |claim: &Arc<Claim>| {
            claim.is_waiting()
                && claim.wish.provisioner == provisioner
                && claim.wish.data_source != Some(DataSource::Populator)
        };
        cache.claims.get(volume).filter(is_ours).map_or(Self::Nothing, Self::Waiting)
    }

    /// Who is warned of a failure, and under which reason.
    fn audience(&self) -> Option<(ObjectReference, &'static str)> {
        match self {
            Self::Pv(pv, _) if pv.orders_deletion() => Some((pv.reference(), "VolumeFailedDelete")),
            Self::Pv(_, Some(claim)) => Some(((&claim.id).into(), "VolumeResizeFailed")),
            Self::Pv(pv, None) => Some((pv.reference(), "VolumeUnhealthy")),
            Self::Waiting(claim) => Some(((&claim.id).into(), "ProvisioningFailed")),
            Self::Nothing => None,
        }
    }
}

/// Returns `false` if the volume should be tried again after a backoff.
pub async fn attempt(controller: &Controller, duty: &Duty, volume: &str, failures: u32) -> bool {
    let Some(post) = duty.post() else { return true };
    let provisioner = &post.backend.config.provisioner;
    let subject = Subject::of(controller, provisioner, volume);
    let Err(error) = look(controller, duty, &post, volume, &subject).await else { return true };
    if error.kind == Kind::Pending || (error.kind == Kind::Busy && failures < QUIET_TRIES) {
        debug!("{error}");
        return false;
    }
    warn!(kind = ?error.kind, "{error}");
    if let Some((about, reason)) = subject.audience() {
        controller.events.warning(Note { about, from: provisioner, reason, message: &error.message }).await;
    }
    // Any change, the backend's recovery and each resync bring these back.
    error.kind.waits_for_change() || post.site.is_err() || post.standing != Standing::Leading
}

async fn look(controller: &Controller, duty: &Duty, post: &Post, volume: &str, subject: &Subject) -> Result<()> {
    if post.standing == Standing::Following {
        return Ok(());
    }
    let order = match subject {
        Subject::Waiting(claim) => place(controller, &post.backend, claim).await.transpose(),
        Subject::Pv(..) | Subject::Nothing => None,
    };
    let site = match (&post.site, post.standing) {
        (Ok(site), Standing::Leading) => site,
        // Nothing can be done, but whoever waits for this host is told why.
        _ => {
            return match subject {
                Subject::Pv(pv, None) if !pv.orders_deletion() => post.site.as_ref().map(drop).map_err(Clone::clone),
                Subject::Pv(..) => post.check_able(),
                Subject::Waiting(_) | Subject::Nothing => order.map_or(Ok(()), |order| order.and(post.check_able())),
            };
        }
    };
    if matches!(subject, Subject::Pv(pv, None) if is_at_rest(pv, site)) && duty.sound().contains(volume) {
        return Ok(());
    }
    duty.sound().remove(volume);
    let hold = site.store.hold(&site.id, volume, post.fence.clone()).await.inspect_err(|error| {
        if error.kind != Kind::Busy {
            duty.doubt.notify_one();
        }
    })?;
    let mut task = Task { controller, duty, post, backend: &post.backend, site, name: volume, hold };
    task.run(subject, order).await
}

/// A waiting claim that is this host's to serve.
struct Order {
    claim: Arc<Claim>,
    class: Arc<Class>,
}

async fn place(controller: &Controller, backend: &Backend, claim: &Arc<Claim>) -> Result<Option<Order>> {
    let name = &claim.wish.class;
    let class = match controller.cache.classes.get(name) {
        Some(class) => class,
        // It may be newer than the cache.
        None => match controller.live.class(name).await? {
            Some(class) => Arc::new(class),
            None => return Err(Kind::Invalid.error(format!("StorageClass {name:?} does not exist: create it"))),
        },
    };
    let is_ours = class.provisioner == backend.config.provisioner
        && placement::is_for(&controller.node(), backend.scope(), &claim.wish, &class, &backend.config.defaults())?;
    Ok(is_ours.then(|| Order { claim: claim.clone(), class }))
}

fn is_at_rest(pv: &Pv, site: &Site) -> bool {
    let has_right_finalizer = pv.has_finalizer == (pv.policy == Policy::Delete);
    pv.lies_in(&site.id) && has_right_finalizer && !pv.orders_deletion() && !pv.is_terminating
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
            Some(State::Deleting) => return self.finish_deletion().await,
            Some(State::Offered) => {
                self.settle_offer().await?;
                if self.state().is_none() {
                    return Ok(());
                }
            }
            Some(State::Making | State::Published) | None => {}
        }
        match (subject, self.state()) {
            (Subject::Pv(pv, _), Some(State::Making)) if !pv.lies_in(&self.site.id) => self.undo().await,
            (Subject::Pv(pv, claim), _) => self.tend(pv, claim.as_deref()).await,
            (Subject::Waiting(_), Some(State::Published)) => self.settle_offer().await,
            (Subject::Nothing, Some(State::Published)) => Ok(()),
            (Subject::Waiting(_) | Subject::Nothing, _) => self.provision(order).await,
        }
    }

    fn check_ours(&self, mark: &Mark) -> Result<()> {
        let expected = [
            ("volume", &*mark.volume, self.name),
            ("store", &mark.store, &self.site.id),
            ("cluster", &mark.cluster, &self.site.cluster),
            ("provisioner", &mark.provisioner, &self.backend.config.provisioner),
        ];
        match expected.iter().find(|(_, found, ours)| found != ours) {
            Some((what, found, ours)) => Err(Kind::Invalid.error(format!(
                "the storage is left alone, because its mark names {what} {found}, and this is {ours}: serve it with \
                 the config that made it"
            ))),
            None => Ok(()),
        }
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

    /// The API server, for a write: a host that has lost its Lease sends none.
    fn writer(&self) -> Result<&api::Live> {
        self.post.fence.check().map(|()| &self.controller.live)
    }

    async fn tell(&self, about: impl Into<ObjectReference>, reason: &str, message: &str) {
        let from = &self.backend.config.provisioner;
        self.controller.events.normal(Note { about: about.into(), from, reason, message }).await;
    }
}
