//! The source of a copy that the host makes itself: a claim to clone, or a snapshot to restore.

use kube::ResourceExt;
use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::model::csi_handle::CsiHandle;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::request::{Origin, Request};
use wharfinger_storage::model::snapshot;

use super::api::KubeApi;
use super::objects::{Claim, NODE, Pv};
use super::origins::{self, bound_claim, is_of, unfit};
use super::snapshot_source::{self, ReadySnapshot};

pub enum Source {
    Claim(Box<Claim>, Box<Pv>),
    Snapshot(Box<ReadySnapshot>, CsiHandle),
}

impl Source {
    pub async fn claim(kube: &KubeApi, backend: &BackendConfig, namespace: &str, name: &str) -> Result<Self> {
        match bound_claim(kube, namespace, name).await? {
            (claim, pv) if is_of(backend, &pv) => Ok(Self::Claim(claim.into(), pv.into())),
            _ => Err(unfit("claim", name, "is another backend's: use its class")),
        }
    }

    pub async fn snapshot(kube: &KubeApi, backend: &BackendConfig, namespace: &str, name: &str) -> Result<Self> {
        let snapshot = snapshot_source::require(kube, namespace, name).await?;
        let ready = ReadySnapshot::of(kube, snapshot, &backend.provisioner).await?;
        let handle = CsiHandle::parse(&ready.handle).filter(|handle| snapshot::is_name(&handle.name));
        let handle =
            handle.ok_or_else(|| unfit("snapshot", name, "has no handle of Wharfinger's: correct its content"))?;
        Ok(Self::Snapshot(ready.into(), handle))
    }

    /// The one node that can copy it, if there is one.
    pub fn node(&self) -> Option<&String> {
        match self {
            Self::Claim(_, pv) => pv.node(),
            Self::Snapshot(ready, _) => ready.content.annotations().get(NODE),
        }
    }

    pub fn origin(&self) -> Origin {
        match self {
            Self::Claim(claim, pv) => Origin { claim: claim.id.name.clone(), volume: pv.name.clone() },
            Self::Snapshot(ready, handle) => Origin { claim: ready.snapshot.name_any(), volume: handle.name.clone() },
        }
    }

    /// Checks that the request can be a copy of it, and keeps it from going.
    pub async fn protect(&self, kube: &KubeApi, request: &Request) -> Result<()> {
        match self {
            Self::Claim(claim, _) => origins::protect(kube, claim, request).await,
            // snapshot-controller keeps it while a waiting claim names it.
            Self::Snapshot(ready, _) => ready.check_fits(request, false),
        }
    }
}
