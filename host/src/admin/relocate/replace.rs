//! Carries out a mending. It destroys no storage, and can be run again from wherever it stopped.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::json;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::holder::Holder;
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::{LockedVolume, fault};

use super::plan::{Mending, Step};
use crate::cluster::guard;
use crate::cluster::objects::{Pv, new_pv};
use crate::cluster::relocation::pv_swap::{self, changed};
use crate::cluster::relocation::{successor, with_source};

const POLICY: &str = "persistentVolumeReclaimPolicy";

/// What every form of the mended PV is made from.
struct Target {
    /// The PV that a new volume in this place would get.
    fresh: PersistentVolume,
    /// Whether to put it under Retain, since Delete would be an order that nobody has given.
    must_retain: bool,
}

impl Mending<'_> {
    pub async fn carry_out(&self) -> Result<()> {
        fault::working_on(&self.mark.volume, self.take_steps()).await
    }

    async fn take_steps(&self) -> Result<()> {
        let (local, store) = (self.local, self.local.verify_store().await?);
        // Held to the end, so that no host here acts on what it sees meanwhile.
        let mut locked = local.lock_volume(&store.ids, &self.mark.volume).await?;
        // A host has carried out its order.
        let Some(mut mark) = locked.mark().cloned() else { return Ok(()) };
        let planned = &self.mark;
        if (&mark.created, &mark.host, mark.state) != (&planned.created, &planned.host, planned.state) {
            return Err(changed("mark"));
        }
        self.check_still_possible().await?;

        let old = pv_swap::read(local.kube, &self.pv).await?.map(Pv::from);
        let must_retain = self.must_retain(&mark, old.as_ref()).await?;
        if old.as_ref().is_some_and(Pv::orders_deletion) && !must_retain {
            // The order is current, which only the old PV can show.
            mark.set_holder(Holder { retained_at: None, ..mark.holder() });
        }
        let mark = Mark { state: State::Published, host: local.node.name.clone(), ..with_source(mark, &self.source) };
        let fresh = new_pv(&mark, &local.node, &store.location, store.is_node_bound, self.pv.mounter)?;
        let target = Target { fresh, must_retain };
        // Each node has a list of its own.
        local.known_volumes().add(&mark.store, &mark.volume, &mark.holder().claim.uid).await?;

        match old.filter(|_| self.step == Step::Update) {
            Some(old) => {
                store_mark(&mut locked, mark).await?;
                self.update_pv(&old, &target).await?;
            }
            None => {
                let renew = |old: &PersistentVolume| self.renewed(old, &target);
                let next =
                    pv_swap::remove(local.kube, &self.pv, &self.mark.holder().claim.uid, self.saved.as_ref(), renew)
                        .await?;
                // While there is no PV, so that a host never sees a mark and a PV that disagree.
                store_mark(&mut locked, mark).await?;
                local.kube.create_pv(&next).await?;
            }
        }
        successor::discard(local.kube, &self.mark.volume).await
    }

    /// The operator's answer may have been long in coming.
    async fn check_still_possible(&self) -> Result<()> {
        let former = match self.former_node() {
            Some(node) => Some(self.local.presence_of(node).await?),
            None => None,
        };
        match self.hindrance(former).await {
            Some(Step::Skip(reason) | Step::Blocked(reason)) => Err(Kind::Busy.error(reason)),
            Some(Step::Update | Step::Replace) | None => Ok(()),
        }
    }

    async fn must_retain(&self, mark: &Mark, old: Option<&Pv>) -> Result<bool> {
        match (old, &self.pv.claim) {
            (Some(old), _) if old.orders_deletion() => Ok(guard::check_current(mark, old).is_err()),
            // Someone may have taken the finalizer off to save the data.
            (Some(old), _) => Ok(old.is_terminating && !old.has_finalizer),
            // The order that was saved may have been withdrawn before its PV went.
            (None, Some(claim)) => Ok(self.local.kube.claim(claim).await?.is_none()),
            (None, None) => Ok(false),
        }
    }

    async fn update_pv(&self, old: &Pv, Target { fresh, must_retain }: &Target) -> Result<()> {
        let mut patch = json!({ "metadata": { "labels": fresh.labels(), "annotations": fresh.annotations() } });
        if *must_retain {
            patch["spec"][POLICY] = json!("Retain");
        }
        self.local.kube.patch_pv(old, patch).await.map(drop)
    }

    /// All but where the volume lies is as in `old`.
    fn renewed(&self, old: &PersistentVolume, Target { fresh, must_retain }: &Target) -> Result<PersistentVolume> {
        let mut next = pv_swap::relocated(old, fresh)?;
        if let Some(spec) = next.spec.as_mut().filter(|_| *must_retain) {
            spec.persistent_volume_reclaim_policy = Some("Retain".into());
        }
        Ok(next)
    }
}

async fn store_mark(locked: &mut LockedVolume, mark: Mark) -> Result<()> {
    locked.step(move |volume| volume.update(|stored| *stored = mark)).await
}
