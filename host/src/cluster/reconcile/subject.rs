//! What the cache shows of a volume.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use wharfinger_storage::config::BackendConfig;

use crate::cluster::context::Context;
use crate::cluster::objects::{Claim, DataSource, Pv, claim_reference, volume_name};

pub const UNHEALTHY: &str = "VolumeUnhealthy";

pub enum Subject {
    /// Its PV, and its claim if that is being resized.
    Pv(Arc<Pv>, Option<Arc<Claim>>),
    Waiting(Arc<Claim>),
    /// At most a mark.
    Nothing,
}

impl Subject {
    pub fn of(context: &Context, backend: &BackendConfig, volume: &str) -> Self {
        let (cache, provisioner) = (&context.cache, backend.provisioner.as_str());
        let is_here = |pv: &Pv| pv.node().is_none_or(|node| *node == context.node_name);
        if let Some(pv) = cache.pvs.get(volume).filter(|pv| pv.provisioner == provisioner && is_here(pv)) {
            if pv.record.as_ref().is_ok_and(|record| backend.leaves_to_sibling(&record.backend)) {
                return Self::Nothing;
            }
            let claim = pv.claim.as_ref().and_then(|claim| cache.claims.get(&volume_name(&claim.uid)));
            return Self::Pv(pv, claim.filter(|claim| claim.volume.as_deref() == Some(volume) && claim.is_resizing()));
        }
        let is_ours = |claim: &Arc<Claim>| {
            claim.is_waiting()
                && claim.spec.provisioner == provisioner
                && claim.spec.data_source != Some(DataSource::Populator)
        };
        cache.claims.get(volume).filter(is_ours).map_or(Self::Nothing, Self::Waiting)
    }

    pub fn operation(&self) -> Option<&'static str> {
        match self {
            Self::Pv(pv, _) if pv.orders_deletion() => Some("delete"),
            Self::Pv(_, resizing) => resizing.as_ref().map(|_| "expand"),
            Self::Waiting(_) => Some("provision"),
            Self::Nothing => None,
        }
    }

    /// Who is warned of a failure, and under which reason.
    pub fn audience(&self) -> Option<(ObjectReference, &'static str)> {
        match self {
            Self::Pv(pv, _) if pv.orders_deletion() => Some((pv.reference(), "VolumeFailedDelete")),
            Self::Pv(_, Some(claim)) => Some((claim_reference(&claim.id), "VolumeResizeFailed")),
            Self::Pv(pv, None) => Some((pv.reference(), UNHEALTHY)),
            Self::Waiting(claim) => Some((claim_reference(&claim.id), "ProvisioningFailed")),
            Self::Nothing => None,
        }
    }
}
