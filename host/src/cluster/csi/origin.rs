//! The claim or snapshot that a new volume is copied from: its checks, and the finalizer that keeps it meanwhile.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use kube::ResourceExt;
use kube::api::{DynamicObject, ListParams, Patch};
use serde_json::json;
use tokio::sync::OwnedMutexGuard;
use wharfinger_storage::model::csi::{Origin, OriginKind};
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::request::Request;

use crate::cluster::api::{KubeApi, ask};
use crate::cluster::objects::caps::{MORE, SNAPSHOT_FINALIZERS};
use crate::cluster::origins::{self, bound_claim, unfit};
use crate::cluster::snapshot_api;
use crate::cluster::snapshot_source::{self, ReadySnapshot, content_of};

const SNAPSHOT_FINALIZER: &str = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection";

#[derive(Default)]
pub struct Guard {
    protected: Mutex<Protected>,
    turns: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

#[derive(Default)]
pub struct Protected {
    /// By namespace and name. They are not watched, since their CRD may be absent.
    pub snapshots: BTreeSet<(String, String)>,
    pub has_listed: bool,
    /// The UIDs of the protected claims that are for another driver or node to free.
    pub others: BTreeSet<String>,
}

fn is_protected(snapshot: &DynamicObject) -> bool {
    snapshot.finalizers().iter().any(|finalizer| finalizer == SNAPSHOT_FINALIZER)
}

/// Its finalizers are written back as one list, so one whose list was not read whole is left alone.
pub async fn protect_snapshot(kube: &KubeApi, snapshot: &DynamicObject, wanted: bool) -> Result<()> {
    if is_protected(snapshot) == wanted || snapshot.finalizers().iter().any(|name| name == MORE) {
        return Ok(());
    }
    let others = snapshot.finalizers().iter().map(String::as_str).filter(|name| *name != SNAPSHOT_FINALIZER);
    let finalizers: Vec<&str> = others.chain(wanted.then_some(SNAPSHOT_FINALIZER)).collect();
    let patch = json!({ "metadata": { "resourceVersion": snapshot.resource_version(), "finalizers": finalizers } });
    let api = snapshot_api::snapshots(kube, snapshot.metadata.namespace.as_deref());
    ask("update the source's finalizers", api.patch(&snapshot.name_any(), &Default::default(), &Patch::Merge(patch)))
        .await
        .map(drop)
}

impl Guard {
    pub fn protected(&self) -> MutexGuard<'_, Protected> {
        self.protected.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Held while a source is protected or freed, so that the two never cross. A copy lies in its source's namespace.
    pub async fn lock(&self, namespace: &str) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(namespace).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(namespace.into(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    /// Another host may have protected snapshots meanwhile.
    pub fn recheck(&self) {
        self.protected().has_listed = false;
    }

    /// Checks the source, and keeps it for as long as a waiting claim or an intent names it.
    pub async fn protect(
        &self,
        kube: &KubeApi,
        driver: &str,
        kind: OriginKind,
        name: &str,
        request: &Request,
    ) -> Result<Origin> {
        let _turn = self.lock(&request.claim.namespace).await;
        let handle = match kind {
            OriginKind::Claim => Self::protect_claim(kube, driver, name, request).await?,
            OriginKind::Snapshot => {
                let (snapshot, handle) = Self::check_snapshot(kube, driver, name, request).await?;
                self.protected().snapshots.insert((request.claim.namespace.clone(), name.into()));
                protect_snapshot(kube, &snapshot, true).await?;
                handle
            }
        };
        Ok(Origin { kind, name: name.into(), handle })
    }

    async fn protect_claim(kube: &KubeApi, driver: &str, name: &str, request: &Request) -> Result<String> {
        let (claim, pv) = bound_claim(kube, &request.claim.namespace, name).await?;
        let csi = pv.csi.filter(|csi| csi.driver == driver);
        let csi = csi.ok_or_else(|| unfit("claim", name, "is another driver's: use its class"))?;
        origins::protect(kube, &claim, request).await?;
        Ok(csi.handle)
    }

    async fn check_snapshot(
        kube: &KubeApi,
        driver: &str,
        name: &str,
        request: &Request,
    ) -> Result<(DynamicObject, String)> {
        let unfit = |problem: &str| unfit("snapshot", name, problem);
        let snapshot = snapshot_source::require(kube, &request.claim.namespace, name).await?;
        if snapshot.metadata.deletion_timestamp.is_some() && !is_protected(&snapshot) {
            return Err(unfit("is being deleted: choose another"));
        }
        if snapshot.finalizers().iter().filter(|name| *name != SNAPSHOT_FINALIZER).count() >= SNAPSHOT_FINALIZERS {
            return Err(unfit(&format!("has {SNAPSHOT_FINALIZERS} finalizers or more: remove some")));
        }
        let ready = ReadySnapshot::of(kube, snapshot, driver).await?;
        ready.check_fits(request, true)?;
        Ok((ready.snapshot, ready.handle))
    }
}

pub async fn list_protected(kube: &KubeApi, driver: &str) -> Result<Vec<(String, String)>> {
    let (api, mut params, mut found) =
        (snapshot_api::snapshots(kube, None), ListParams::default().limit(500), Vec::new());
    loop {
        let page = async {
            match api.list(&params).await {
                // The cluster has no snapshots at all.
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                page => page.map(Some),
            }
        };
        let Some(page) = ask("list the VolumeSnapshots", page).await? else { return Ok(found) };
        for snapshot in page.items.iter().filter(|snapshot| is_protected(snapshot)) {
            if content_of(kube, snapshot).await?.is_some_and(|content| content.data["spec"]["driver"] == driver) {
                found.push((snapshot.namespace().unwrap_or_default(), snapshot.name_any()));
            }
        }
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(found),
        }
    }
}
