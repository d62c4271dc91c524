//! A blocking client that speaks plain JSON.

use std::path::Path;

use anyhow::Result;
use kube::api::{DeleteParams, Patch};
use kube::config::Kubeconfig;
use kube::core::Request;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::saw;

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
        let object = match self.runtime.block_on(self.client.request(request)) {
            Err(kube::Error::Api(status)) if status.is_not_found() => Value::Null,
            answer => answer?,
        };
        saw(|| format!("{collection}/{name}: {}{}", in_short(&object), self.events_of(&object)));
        Ok(object)
    }

    /// A line for each.
    fn events_of(&self, object: &Value) -> String {
        let Some(uid) = object["metadata"]["uid"].as_str() else { return String::new() };
        let events = self.list("/api/v1/events", &format!("involvedObject.uid={uid}")).unwrap_or_default();
        events.iter().map(|event| format!("\n{}", in_short(event))).collect()
    }

    pub fn list(&self, collection: &str, fields: &str) -> Result<Vec<Value>> {
        let request = Request::new(collection).list(&kube::api::ListParams::default().fields(fields))?;
        let mut list: Value = self.runtime.block_on(self.client.request(request))?;
        let items: Vec<Value> = serde_json::from_value(list["items"].take())?;
        saw(|| {
            let lines: String = items.iter().map(|item| format!("\n{}", in_short(item))).collect();
            format!("{} of {collection} {fields}{lines}", items.len())
        });
        Ok(items)
    }

    pub fn create(&self, collection: &str, object: &Value) -> Result<Value> {
        let request = Request::new(collection).create(&Default::default(), serde_json::to_vec(object)?)?;
        let answer = self.runtime.block_on(self.client.request(request));
        Ok(answer.inspect_err(|error| saw(|| format!("a refusal to create in {collection}: {error}")))?)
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

/// An object on one line, without the API server's bookkeeping.
fn in_short(object: &Value) -> String {
    if let (Some(reason), Some(message)) = (object["reason"].as_str(), object["message"].as_str()) {
        return format!("event {reason}: {message}");
    }
    let mut object = object.clone();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    object.to_string()
}
