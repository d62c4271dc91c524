//! The claim that a new volume is copied from: its checks, and the finalizer that keeps it meanwhile.

use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::request::{Request, VolumeMode};
use wharfinger_storage::model::size;

use super::api::KubeApi;
use super::objects::{Claim, Pv};

pub fn unfit(kind: &str, name: &str, problem: impl std::fmt::Display) -> Error {
    Kind::Failed.error(format!("the source {kind} {name} {problem}"))
}

pub fn check_fits(kind: &str, name: &str, size: &str, request: &Request) -> Result<()> {
    match size::parse(size) {
        Ok(bytes) if bytes > request.bytes => Err(unfit(kind, name, format!("has {size}: ask for at least that"))),
        _ => Ok(()),
    }
}

/// A claim, and the PV that it is bound to.
pub async fn bound_claim(kube: &KubeApi, namespace: &str, name: &str) -> Result<(Claim, Pv)> {
    let claim =
        kube.claim_named(namespace, name).await?.ok_or_else(|| unfit("claim", name, "does not exist: create it"))?;
    let pv = match &claim.volume {
        Some(volume) if claim.resize.is_some() => kube.pv(volume).await?,
        _ => None,
    };
    match pv.filter(|pv| pv.is_bound() && pv.claim.as_ref() == Some(&claim.id)) {
        Some(pv) => Ok((claim, pv)),
        None => Err(unfit("claim", name, "is not Bound: wait for it")),
    }
}

/// Checks that the request can be a copy of the claim, and keeps that claim from going.
pub async fn protect(kube: &KubeApi, claim: &Claim, request: &Request) -> Result<()> {
    let name = &claim.id.name;
    if claim.is_deleting && !claim.is_protected {
        return Err(unfit("claim", name, "is being deleted: choose another"));
    }
    let mode = if claim.spec.mode.as_deref() == Some("Block") { VolumeMode::Block } else { VolumeMode::Filesystem };
    if mode != request.mode {
        return Err(unfit("claim", name, format!("has volumeMode {mode:?}: ask for the same")));
    }
    check_fits("claim", name, &claim.spec.size, request)?;
    if claim.is_protected { Ok(()) } else { kube.protect_claim(claim, true).await }
}

pub fn is_of(backend: &BackendConfig, pv: &Pv) -> bool {
    pv.provisioner == backend.provisioner
        && pv.record.as_ref().is_ok_and(|record| !backend.leaves_to_sibling(&record.backend))
}
