//! Carries out an import. The mark says how far that has got, so it can be run again.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::json;
use wharfinger_storage::import::Existing;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::request::{Parameters, Policy};
use wharfinger_storage::{LockedVolume, fault, import};

use super::predecessor::Predecessor;
use crate::admin::local_backend::LocalBackend;
use crate::cluster::objects::{Claim, IMPORT, Mounter, new_pv};
use crate::cluster::verified_store::VerifiedStore;

/// Measuring a tree, or putting it under a quota, takes as long as it takes.
pub(super) const PATIENCE: Duration = Duration::from_hours(24);

pub struct Wanted {
    pub storage: Existing,
    pub namespace: String,
    pub claim: String,
    pub parameters: Parameters,
    pub save_in: Option<PathBuf>,
    /// To take off the claim, beside those that are plainly the old provisioner's.
    pub finalizers: Vec<String>,
    pub assume_stopped: bool,
    pub assume_same: bool,
    /// The caller will take the storage from its old server, once the old PV is safe.
    pub is_still_served: bool,
}

pub struct Import<'a> {
    pub(super) local: &'a LocalBackend<'a>,
    pub(super) store: VerifiedStore,
    pub wanted: Wanted,
    pub(super) claim: Claim,
    pub mark: Mark,
    pub(super) predecessor: Option<Predecessor>,
    pub finalizers: Vec<String>,
    pub(super) save_in: PathBuf,
    pub is_done: bool,
}

impl Import<'_> {
    /// The PV that is to be replaced, and the file that it is saved in.
    pub fn replaces(&self) -> Option<(&PersistentVolume, PathBuf)> {
        self.predecessor.as_ref().map(|old| (&old.object, old.file(&self.save_in)))
    }

    /// Whether the storage is marked as this volume's already.
    pub fn has_begun(&self) -> bool {
        self.mark.imported.is_some()
    }

    /// `let_go` runs when the old PV can do no more harm, and before the storage is touched.
    pub async fn carry_out(&self, policy: Policy, let_go: impl FnOnce() -> Result<()>) -> Result<()> {
        fault::working_on(&self.mark.volume, self.take_steps(policy, let_go)).await
    }

    async fn take_steps(&self, policy: Policy, let_go: impl FnOnce() -> Result<()>) -> Result<()> {
        let LocalBackend { kube, node, access, .. } = self.local;
        if self.claim.volume.is_none() {
            kube.edit_claim(&self.claim.id, json!({ "annotations": { IMPORT: self.wanted.storage.name } })).await?;
        }
        if let Some(old) = &self.predecessor {
            old.save(&self.save_in)?;
            old.retain(kube).await?;
            // The answer may have been long in coming.
            old.check_unused(kube).await?;
        }
        let mut locked = self.local.lock_volume(&self.store.ids, &self.mark.volume).await?;
        match locked.mark() {
            None => let_go()?,
            Some(mark) if mark.imported.as_ref() == Some(&self.wanted.storage.name) => {}
            Some(_) => return Err(self.was_overtaken()),
        }
        if locked.mark().is_none_or(|mark| mark.state == State::Importing) {
            self.serve(&mut locked).await?;
        }
        kube.restore(&mut locked, &access.fence, &node.name).await?;

        if !self.finalizers.is_empty() {
            kube.edit_claim(&self.claim.id, json!({ "$deleteFromPrimitiveList/finalizers": self.finalizers })).await?;
        }
        if let Some(old) = &self.predecessor {
            old.check_unused(kube).await?;
            old.remove(kube).await?;
        }
        let mut mark = locked.mark().cloned().ok_or_else(|| Kind::Retry.error("the volume has no mark"))?;
        mark.request.policy = policy;
        let mounter = Mounter::of_new_volumes(&access.backend);
        match kube.create_pv(&new_pv(&mark, node, &self.store.location, self.store.is_node_bound, mounter)?).await {
            // A host may have made it from the mark.
            Err(error) if error.kind == Kind::Busy => match kube.pv(&mark.volume).await? {
                Some(pv) if pv.record.is_ok() && pv.source.as_ref() == mark.source() => Ok(()),
                _ => Err(self.was_overtaken()),
            },
            created => created,
        }
    }

    fn was_overtaken(&self) -> wharfinger_storage::model::error::Error {
        Kind::Failed.error(format!(
            "the claim has got another volume meanwhile: make a new claim, with the annotation {IMPORT}"
        ))
    }

    /// Has the plugin serve the storage as if it had made it. Ends in `published`, so that it is never undone.
    async fn serve(&self, locked: &mut LockedVolume) -> Result<()> {
        let (storage, mark, is_new) = (self.wanted.storage.clone(), self.mark.clone(), locked.mark().is_none());
        let importer = self.store.handle.importer()?;
        let adopt = locked.lend(PATIENCE, move |mut volume| {
            if is_new {
                importer.inspect(&mut volume, &storage, &mark.volume)?;
                importer.check_idle(&mut volume, &storage)?;
            }
            fault::around(&mark.volume.clone(), "adopt", || import::adopt(importer, &mut volume, &storage, mark))
        });
        let offered = match adopt.await {
            Ok(()) => self.offer(locked).await,
            Err(error) => Err(error),
        };
        match offered {
            Err(error) if error.kind.is_final() && locked.mark().is_some() => {
                let storage = self.wanted.storage.clone();
                locked.step(move |volume| import::disown(importer, volume, &storage)).await.and(Err(error))
            }
            other => other,
        }
    }

    async fn offer(&self, locked: &mut LockedVolume) -> Result<()> {
        let importer = self.store.handle.importer()?;
        let started = Instant::now();
        let offer = loop {
            match self.local.steps().make(locked).await {
                Err(error) if error.kind == Kind::Pending && started.elapsed() < Duration::from_mins(5) => {
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
                result => break result?,
            }
        };
        if self.predecessor.is_none() && self.local.kube.pv(&self.mark.volume).await?.is_some() {
            return Err(self.was_overtaken());
        }
        locked.step(move |volume| import::finish(importer, volume, offer)).await
    }

    /// Kubernetes looks at each claim every 15 s.
    pub async fn is_bound_soon(&self) -> Result<bool> {
        for _ in 0..240 {
            let is_bound = self.local.kube.pv(&self.mark.volume).await?.is_some_and(|pv| pv.is_bound());
            if is_bound && self.local.kube.claim(&self.claim.id).await?.is_some_and(|claim| claim.resize.is_some()) {
                return Ok(true);
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        Ok(false)
    }
}

impl LocalBackend<'_> {
    pub async fn unfinished_imports(&self, storage: &Existing) -> Result<Vec<Mark>> {
        let is_its = |mark: &Mark| mark.state == State::Importing && mark.imported.as_ref() == Some(&storage.name);
        Ok(self.marks().await?.into_iter().filter(is_its).collect())
    }

    pub async fn cancel_import(&self, mark: &Mark) -> Result<()> {
        let (Some(name), Some(place)) = (mark.imported.clone(), mark.place.clone()) else { return Ok(()) };
        let importer = self.backend.store()?.importer()?;
        self.lock_volume(&self.access.ids, &mark.volume)
            .await?
            .step(move |volume| import::disown(importer, volume, &Existing { name, place }))
            .await
    }
}
