//! A claim or a PV on its way into the cache.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::Deserialize;

use super::claim::Claim;
use super::pv::Pv;

#[derive(Clone, Debug, Deserialize)]
pub struct Lean<K>(K);

impl From<Lean<PersistentVolumeClaim>> for Claim {
    fn from(Lean(claim): Lean<PersistentVolumeClaim>) -> Self {
        Self::from(claim).abridged()
    }
}

impl From<Lean<PersistentVolume>> for Pv {
    fn from(Lean(pv): Lean<PersistentVolume>) -> Self {
        pv.into()
    }
}

impl<K: Resource<DynamicType = ()>> Resource for Lean<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}
