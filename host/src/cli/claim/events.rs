//! The one event about an object that says most.

use anyhow::Result;
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::ListParams;

use crate::cluster::api::{KubeApi, visit};

/// Among those that have these fields.
pub async fn latest(kube: &KubeApi, namespace: &str, fields: &str) -> Result<Option<Event>> {
    // Kubernetes repeats that it waits for the provisioner, which would hide what that said.
    let rank = |event: &Event| {
        // Its times are by its writer's clock.
        let version = event.metadata.resource_version.as_ref().and_then(|version| version.parse::<u64>().ok());
        (!event.reason.as_ref().is_some_and(|reason| reason.starts_with("External")), version)
    };
    let mut latest = None;
    let take = |event| latest = latest.take().into_iter().chain([event]).max_by_key(rank);
    let events = Api::namespaced(kube.client.clone(), namespace);
    visit("list the events", &events, ListParams::default().fields(fields), take).await?;
    Ok(latest)
}
