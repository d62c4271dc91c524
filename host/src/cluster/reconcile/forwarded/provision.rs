//! From a waiting claim to a CSI volume's PV, and back to nothing if no PV comes of it.

use std::time::{Duration, Instant};

use futures::FutureExt;
use k8s_openapi::api::storage::v1::VolumeAttributesClass;
use kube::Api;
use tracing::{info, warn};
use wharfinger_csi::controller::{CLONE_VOLUME, CREATE_DELETE_SNAPSHOT, MODIFY_VOLUME};
use wharfinger_storage::model::csi::{Credentials, OriginKind, Purpose, Terms};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::place::Place;
use wharfinger_storage::model::request::Request;
use wharfinger_storage::stores::csi::{self, CallContext};

use super::forward::Forward;
use crate::cluster::api::find;
use crate::cluster::csi::secrets::Names;
use crate::cluster::csi::{Intent, secrets, topology};
use crate::cluster::guard::Reason;
use crate::cluster::objects::{DataSource, Pv, new_csi_pv, volume_name};
use crate::cluster::placement::Chooser;
use crate::cluster::pv_index::PvIndex;
use crate::cluster::reconcile::assignment::Assignment;
use crate::cluster::reconcile::decide::{self, FoundClaim, FoundPv, Settlement};

impl Forward<'_> {
    /// For a volume that has no intent.
    pub(super) async fn provision(&mut self, assignment: Assignment) -> Result<()> {
        let (context, name) = (self.task.context, self.task.name);
        // A shortened name could be another tenant's volume, which the driver would hand over.
        let namesake = match self.grant.uid_length {
            Some(_) => context.kube.pv(name).await?.map(Into::into),
            None => context.cache.pvs.get(name),
        };
        if let Some(pv) = namesake {
            return if pv.claim.as_ref() == Some(&assignment.claim.id) { Ok(()) } else { Err(self.name_is_taken()) };
        }
        let Some((mut assignment, request)) = self.task.admit(assignment).await? else { return Ok(()) };
        self.task.state.index.set_making(&volume_name(&assignment.claim.id.uid), true);
        let made = match self.terms(&assignment, &request).await {
            Ok(terms) => {
                let mark = Mark {
                    store: self.csi_state.driver.clone(),
                    csi: Some(terms.into()),
                    ..self.task.new_mark(request)
                };
                self.make(mark, true).await
            }
            Err(error) => Err(error),
        };
        match made {
            Err(error) if error.kind == Kind::NoSpace => {
                // Another node may do, if the driver tells nodes apart.
                if self.csi_state.node.is_none()
                    && self.csi_state.has_topology
                    && assignment.claim.spec.selected_node.is_some()
                {
                    assignment.chooser = Chooser::Scheduler;
                }
                self.task.pass_on(&assignment, error).await
            }
            made => made,
        }
    }

    /// All that the host fills in. Protecting the origin comes last, since it is the only effect.
    async fn terms(&self, Assignment { claim, class, .. }: &Assignment, request: &Request) -> Result<Terms> {
        let (Self { task, csi_state, grant }, spec) = (self, &claim.spec);
        let (kube, driver) = (&task.context.kube, task.store.handle.driver(&task.store.ids).await?);
        let require = |capability: i32, what: &str| {
            let lack =
                || Kind::Unsupported.error(format!("driver {} cannot {what}, or use another class", driver.name));
            driver.can(capability).then_some(()).ok_or_else(lack)
        };
        let names = Names { volume: task.name, claim: &claim.id, annotations: &claim.annotations };
        let mut terms = Terms { secrets: secrets::resolve_all(&request.parameters, &names)?, ..Default::default() };
        if let Some(name) = &spec.attributes_class {
            require(MODIFY_VOLUME, "take attributes: remove volumeAttributesClassName")?;
            let classes = Api::<VolumeAttributesClass>::all(kube.client.clone());
            let found = find("read the VolumeAttributesClass", classes.get(name)).await?;
            let found = found.filter(|found| found.driver_name == driver.name).ok_or_else(|| {
                Kind::Failed.error(format!(
                    "driver {} has no VolumeAttributesClass {name}: create it, which needs Kubernetes 1.34 or later",
                    driver.name
                ))
            })?;
            terms.attributes_class = Some(name.clone());
            terms.attributes = found.parameters.unwrap_or_default();
        }
        if csi_state.has_topology {
            let case = topology::Case {
                claim_name: &claim.id.name,
                allowed: &class.topology,
                selected_node: csi_state.node.as_deref().or(spec.selected_node.as_deref()),
                is_strict: grant.strict_topology || csi_state.node.is_some(),
                is_immediate: grant.immediate_topology,
            };
            terms.spread = topology::spread(&case, &csi_state.sites().await?)?;
        }
        if let Some(DataSource::Copy(kind, name)) = &spec.data_source {
            match kind {
                OriginKind::Claim => require(CLONE_VOLUME, "clone a claim: remove dataSource")?,
                OriginKind::Snapshot => require(CREATE_DELETE_SNAPSHOT, "restore a snapshot: remove dataSource")?,
            }
            task.writer()?;
            terms.origin = Some(csi_state.guard.protect(kube, &driver.name, *kind, name, request).await?);
        }
        Ok(terms)
    }

    async fn credentials(&self, mark: &Mark) -> Result<Credentials> {
        let secret = mark.csi.as_ref().and_then(|terms| terms.secrets.get(&Purpose::Provisioner));
        secrets::read(&self.task.context.kube, secret).await
    }

    /// Has the plugin create the volume, and creates its PV.
    async fn make(&mut self, intent: Mark, is_new: bool) -> Result<()> {
        let (csi_state, name) = (self.csi_state.clone(), self.task.name);
        let enter = move |mark| {
            let csi_state = csi_state.clone();
            async move { csi_state.journal.enter(mark).await }.boxed()
        };
        let context =
            CallContext { credentials: self.credentials(&intent).await?, enter: is_new.then(|| Box::new(enter) as _) };
        self.task.locked.touch(|volume| csi::assume(volume, Mark { state: State::Making, ..intent }, context))?;
        let made = self.task.make_storage().await;
        let (journal, mark) = (&self.csi_state.journal, self.task.mark()?);
        let error = match made {
            Ok(offer) => {
                let mark = Mark { state: State::Offered, offer: Some(offer), ..mark };
                journal.note(name, |intent| intent.mark = mark.clone());
                return self.create_pv(&mark).await;
            }
            Err(error) => error,
        };
        journal.note(name, |intent| intent.mark.place.clone_from(&mark.place));
        if self.task.locked.touch(|volume| csi::may_exist(volume)) == Ok(false)
            && journal.get(name)?.is_none_or(|intent| is_quiet(&intent))
        {
            journal.forget(name);
        } else if mark.place.is_none() {
            // Whatever the plugin says, the outcome is unknown.
            return Err(Kind::Retry.error(error.message));
        } else if let Some(intent) = journal.get(name)?.filter(|intent| error.kind.is_final() && is_quiet(intent)) {
            self.undo(intent).await.map_err(|undo| undo.kind.error(format!("{error}; and then: {undo}")))?;
        }
        Err(error)
    }

    /// The intent stays until the cache shows the PV, so that the claim is not served twice.
    async fn create_pv(&mut self, mark: &Mark) -> Result<()> {
        let pv = new_csi_pv(mark, &self.csi_state.identity, self.csi_state.node.as_deref())?;
        self.task.writer()?.create_pv(&pv).await?;
        self.csi_state.journal.note(self.task.name, |intent| intent.mark.state = State::Published);
        self.task.announce(&mark.request.claim);
        Ok(())
    }

    /// For an intent whose PV the cache does not show.
    pub(super) async fn settle(&mut self, intent: Intent) -> Result<()> {
        let (kube, name, mark) = (&self.task.context.kube, self.task.name, &intent.mark);
        if intent.is_undone && !is_quiet(&intent) {
            return Err(Kind::Pending.error("waiting for the last holder's calls to run out"));
        }
        if mark.state == State::Undoing {
            return self.undo(intent).await.and(Err(Kind::Pending.error("the claim may still wait")));
        }
        let claim = FoundClaim::of(kube.claim(&mark.request.claim).await?.as_ref(), name);
        let pv = kube.pv(name).await?.map_or(FoundPv::None, |pv| self.whose(&pv));
        match decide::settle_offer(mark.state, mark.request.policy, pv, claim) {
            Settlement::Publish => {
                self.close(mark);
                Ok(())
            }
            Settlement::CreatePv if mark.offer.is_some() => self.create_pv(mark).await,
            Settlement::CreatePv => match self.make(intent.mark, false).await {
                // The intent is gone, and a fresh try knows what to do about the lack of room.
                Err(error) if error.kind == Kind::NoSpace => Err(Kind::Pending.error(error.message)),
                made => made,
            },
            Settlement::Leave => {
                self.csi_state.journal.forget(name);
                Ok(())
            }
            Settlement::Blocked => Err(decide::name_is_a_strangers(name)),
            Settlement::Keep => self.keep(intent.mark).await,
            // This undo always looks for such a PV.
            Settlement::Undo | Settlement::UndoUnlessAPvLeadsToIt => self.undo(intent).await,
        }
    }

    fn whose(&self, pv: &Pv) -> FoundPv {
        if self.is_here(pv) {
            FoundPv::Ours
        } else if pv.csi.as_ref().is_some_and(|csi| csi.driver == self.csi_state.driver) {
            FoundPv::Rival
        } else {
            FoundPv::Stranger
        }
    }

    /// The volume's id, or `None` if it was never made.
    async fn locate(&mut self, mark: &Mark) -> Result<Option<String>> {
        if let Some(Place::Handle(handle)) = &mark.place {
            return Ok(Some(handle.clone()));
        }
        let credentials = self.credentials(mark).await;
        let lack = credentials.as_ref().err().filter(|error| error.kind == Kind::Missing).cloned();
        self.csi_state.journal.note(self.task.name, |intent| intent.is_stuck = lack.is_some());
        self.assume(mark.clone(), if lack.is_some() { Credentials::default() } else { credentials? })?;
        let patience = self.task.backend.config.limits.timeout;
        let found = self
            .task
            .locked
            .lend(patience + Duration::from_secs(2), move |mut volume| csi::calls::replay(&mut volume, patience))
            .await;
        match (found, lack) {
            // A driver that misses its Secret has not looked for the volume.
            (Ok(None) | Err(_), Some(lack)) => Err(lack),
            (found, _) => found,
        }
    }

    async fn keep(&mut self, mark: Mark) -> Result<()> {
        let Some(handle) = self.locate(&mark).await? else {
            self.csi_state.journal.forget(self.task.name);
            return Ok(());
        };
        warn!(handle, "keeping the volume, which has no PV but may hold data");
        self.task.writer()?;
        // Deleting it will need no more than its Secret.
        let csi = mark.csi.map(|terms| Terms { secrets: terms.secrets, ..Default::default() }.into());
        self.csi_state
            .journal
            .rewrite(Mark { state: State::Kept, place: Some(Place::Handle(handle)), offer: None, csi, ..mark })
            .await
    }

    /// Such a PV holds the handle from now on. Before an undo begins, a watch that lags will not do.
    async fn is_named_by_a_pv(&self, mark: &Mark, has_undo_begun: bool) -> Result<bool> {
        let (context, guard) = (self.task.context, self.task.guard());
        let live = if has_undo_begun { None } else { Some(PvIndex::read(&context.kube, "").await?) };
        let (pvs, footprint) = (live.as_ref().unwrap_or(&context.cache.all_pvs), guard.footprint(mark));
        Ok(pvs.find(|pv| footprint.is_reached_by(pv))?.is_some())
    }

    async fn undo(&mut self, intent: Intent) -> Result<()> {
        let (journal, name) = (&self.csi_state.journal, self.task.name);
        // Only a pass that began after the old holder's last call can be the last.
        let is_last = is_quiet(&intent);
        if let Some(handle) = self.locate(&intent.mark).await? {
            let has_begun = intent.mark.state == State::Undoing;
            let mark = Mark { state: State::Undoing, place: Some(Place::Handle(handle)), offer: None, ..intent.mark };
            if self.is_named_by_a_pv(&mark, has_begun).await? {
                journal.forget(name);
                return Ok(());
            }
            self.assume(mark.clone(), Credentials::default())?;
            self.task.check_may_destroy(Reason::Mark).await?;
            self.task.writer()?;
            journal.rewrite(mark.clone()).await?;
            let credentials = self.credentials(&mark).await;
            self.destroy(mark, credentials).await?;
            info!("undid a provision that gave no PV");
        }
        if is_last {
            journal.forget(name);
            return Ok(());
        }
        journal.note(name, |intent| {
            intent.is_undone = true;
            intent.mark.state = State::Undoing;
            intent.mark.place = None;
        });
        Err(Kind::Pending.error("the last holder may yet create the volume"))
    }
}

fn is_quiet(intent: &Intent) -> bool {
    intent.quiet_at.is_none_or(|time| time < Instant::now())
}
