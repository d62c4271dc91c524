//! What the pods say about a takeover. They are listed for that alone, and never watched.

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::{Api, ResourceExt};
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::request::ClaimRef;

use super::drivers;
use crate::cluster::api::{KubeApi, list};
use crate::cluster::objects::{has_ended, may_use_claim};

/// The pods that have not ended, and that `is_wanted` picks.
async fn find(api: Api<Pod>, is_wanted: impl Fn(&Pod) -> bool) -> Result<Vec<String>> {
    let name = |pod: Pod| {
        (!has_ended(&pod) && is_wanted(&pod))
            .then(|| format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any()))
    };
    list("list the pods, which the chart's `allowImport` allows", &api, "", name).await
}

pub async fn using(kube: &KubeApi, claim: &ClaimRef) -> Result<Vec<String>> {
    find(Api::namespaced(kube.client.clone(), &claim.namespace), |pod| may_use_claim(pod, &claim.name)).await
}

pub async fn running(kube: &KubeApi, provisioner: &str) -> Result<Vec<String>> {
    let runs_it =
        |pod: &Pod| pod.spec.iter().flat_map(|spec| &spec.containers).any(|container| is_of(container, provisioner));
    find(Api::all(kube.client.clone()), runs_it).await
}

/// Nothing ties a provisioner's name to a pod, but most are told theirs, or have an image that is named after it.
fn is_of(container: &Container, provisioner: &str) -> bool {
    let values = container.env.iter().flatten().filter_map(|variable| variable.value.as_ref());
    let mut words = values.chain(container.command.iter().flatten()).chain(container.args.iter().flatten());
    let short = provisioner.rsplit('/').next().unwrap_or_default();
    let image = container.image.as_deref().and_then(|image| image.rsplit('/').next()?.split([':', '@']).next());
    let known_images = drivers::named(provisioner).map_or(&[][..], |driver| driver.images);
    !provisioner.is_empty()
        && (words.any(|word| word.rsplit('=').next() == Some(provisioner))
            || image.is_some_and(|image| {
                image == short || known_images.contains(&image) || image.strip_suffix("-provisioner") == Some(short)
            }))
}
