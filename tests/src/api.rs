//! A blocking client that speaks plain JSON.

use std::path::Path;

use anyhow::Result;
use kube::api::{DeleteParams, Patch};
use kube::config::Kubeconfig;
use kube::core::Request;
use serde_json::Value;
use tokio::runtime::Runtime;

/// Collections are named by their URL path, such as `/api/v1/persistentvolumes`.
pub struct Api {
    client: kube::Client,
    runtime: Runtime,
}

impl Api {
    pub fn new(kubeconfig: &Path) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let client = runtime.block_on(async {
            let config = Kubeconfig::read_from(kubeconfig)?;
            anyhow::Ok(kube::Config::from_custom_kubeconfig(config, &Default::default()).await?.try_into()?)
        })?;
        Ok(Self { client, runtime })
    }

    /// Null if there is no such object.
    pub fn get(&self, collection: &str, name: &str) -> Result<Value> {
        let request = Request::new(collection).get(name, &Default::default())?;
        match self.runtime.block_on(self.client.request(request)) {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(Value::Null),
            answer => Ok(answer?),
        }
    }

    pub fn list(&self, collection: &str, fields: &str) -> Result<Vec<Value>> {
        let request = Request::new(collection).list(&kube::api::ListParams::default().fields(fields))?;
        let mut list: Value = self.runtime.block_on(self.client.request(request))?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    pub fn create(&self, collection: &str, object: &Value) -> Result<Value> {
        let request = Request::new(collection).create(&Default::default(), serde_json::to_vec(object)?)?;
        Ok(self.runtime.block_on(self.client.request(request))?)
    }

    /// A merge patch. `name` may end in a subresource.
    pub fn patch(&self, collection: &str, name: &str, patch: &Value) -> Result<Value> {
        let (request, params, patch) = (Request::new(collection), Default::default(), Patch::Merge(patch));
        let request = match name.split_once('/') {
            Some((name, part)) => request.patch_subresource(part, name, &params, &patch)?,
            None => request.patch(name, &params, &patch)?,
        };
        Ok(self.runtime.block_on(self.client.request(request))?)
    }

    /// With no grace period, since there is no kubelet to end a pod.
    pub fn delete(&self, collection: &str, name: &str) -> Result<Value> {
        let request = Request::new(collection).delete(name, &DeleteParams::default().grace_period(0))?;
        Ok(self.runtime.block_on(self.client.request(request))?)
    }
}
