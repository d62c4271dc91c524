//! Reads a claim of the command's namespace.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Api;
use wharfinger_storage::model::size;

use crate::cluster::api::KubeApi;
use crate::cluster::objects::Claim;

pub fn claims(kube: &KubeApi) -> Api<PersistentVolumeClaim> {
    Api::default_namespaced(kube.client.clone())
}

pub fn no_such_claim(kube: &KubeApi, name: &str) -> String {
    format!("there is no claim {name} in namespace {}: check -n", kube.client.default_namespace())
}

pub async fn read(kube: &KubeApi, name: &str) -> Result<Claim> {
    kube.claim_named(kube.client.default_namespace(), name).await?.with_context(|| no_such_claim(kube, name))
}

/// `None` until it is Bound.
pub fn capacity(claim: &Claim) -> Option<u64> {
    size::parse(claim.resize.as_ref()?.capacity.as_ref()?).ok()
}
