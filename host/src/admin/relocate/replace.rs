//! Carries out a mending. It destroys no storage, and can be run again from wherever it stopped.

use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::{Value, json};
use wharfinger_storage::exports::pv_source;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::holder::Holder;
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::{LockedVolume, fault};

use super::plan::{Mending, Step};
use crate::cluster::api::find;
use crate::cluster::guard;
use crate::cluster::objects::{Pv, new_pv};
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

        let old = self.read_pv().await?.map(Pv::from);
        let must_retain = self.must_retain(&mark, old.as_ref()).await?;
        if old.as_ref().is_some_and(Pv::orders_deletion) && !must_retain {
            // The order is current, which only the old PV can show.
            mark.set_holder(Holder { retained_at: None, ..mark.holder() });
        }
        let mark = Mark { state: State::Published, host: local.node.name.clone(), ..with_source(mark, &self.source) };
        let target = Target { fresh: new_pv(&mark, &local.node, &store.location, store.is_node_bound)?, must_retain };
        // Each node has a list of its own.
        local.known_volumes().add(&mark.store, &mark.volume, &mark.holder().claim.uid).await?;

        match old.filter(|_| self.step == Step::Update) {
            Some(old) => {
                store_mark(&mut locked, mark).await?;
                self.update_pv(&old, &target).await?;
            }
            None => {
                let next = self.remove_pv(&target).await?;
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

    /// `None` if it is gone.
    async fn read_pv(&self) -> Result<Option<PersistentVolume>> {
        match find("read the PV", self.local.kube.volumes().get(&self.pv.name)).await? {
            Some(found) if found.uid().as_ref() != Some(&self.pv.uid) => Err(changed("PV")),
            found => Ok(found),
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

    /// Returns the PV that is to take its place, which is saved by then. The old one keeps its policy, since a later
    /// run could not tell a Retain of ours from the operator's.
    async fn remove_pv(&self, target: &Target) -> Result<PersistentVolume> {
        let kube = self.local.kube;
        let mut next = self.saved.as_ref().map(|saved| self.renewed(saved, target)).transpose()?;
        for _ in 0..50 {
            let Some(object) = self.read_pv().await? else { return next.ok_or_else(|| changed("PV")) };
            successor::save(kube, next.insert(self.renewed(&object, target)?), &self.mark).await?;
            // Either write fails unless the PV is still as it was saved.
            let old = Pv::from(object);
            let removed = if old.is_terminating {
                let patch = json!({ "metadata": { "resourceVersion": old.version, "finalizers": null } });
                kube.patch_pv(&old, patch).await.map(drop)
            } else {
                kube.delete_pv(&old).await.map(drop)
            };
            match removed {
                Err(error) if error.kind == Kind::Busy => tokio::time::sleep(Duration::from_millis(100)).await,
                other => other?,
            }
        }
        Err(Kind::Busy.error("something keeps changing its PV: stop that"))
    }

    /// All but where the volume lies is as in `old`.
    fn renewed(&self, old: &PersistentVolume, Target { fresh, must_retain }: &Target) -> Result<PersistentVolume> {
        let unknown = || Kind::Unsupported.error("its PV has a kind of source that cannot be written again");
        let old_source = self.pv.source.as_ref().and_then(pv_source).ok_or_else(unknown)?;
        let source = pv_source(&self.source).ok_or_else(unknown)?;
        let mut spec = json!(old.spec);
        spec[old_source.kind] = Value::Null;
        spec[source.kind] = source.fields;
        if source.is_local {
            spec["nodeAffinity"] = json!(fresh.spec.as_ref().map(|spec| &spec.node_affinity));
        }
        if *must_retain {
            spec[POLICY] = json!("Retain");
        }
        let (mut labels, mut annotations) = (old.labels().clone(), old.annotations().clone());
        labels.extend(fresh.labels().clone());
        annotations.extend(fresh.annotations().clone());
        let metadata = json!({
            "name": old.name_any(),
            "labels": labels,
            "annotations": annotations,
            "finalizers": old.finalizers(),
            "ownerReferences": old.metadata.owner_references,
        });
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec }))
            .map_err(|error| Kind::Failed.error(format!("cannot build the PV: {error}")))
    }
}

async fn store_mark(locked: &mut LockedVolume, mark: Mark) -> Result<()> {
    locked.step(move |volume| volume.update(|stored| *stored = mark)).await
}

fn changed(what: &str) -> Error {
    Kind::Busy.error(format!("its {what} has changed meanwhile"))
}
