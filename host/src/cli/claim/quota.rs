//! Tells whoever asks for a size that nothing will hold the volume to it.

use anyhow::Result;
use wharfinger_storage::model::{class_match, size};

use super::lookup::read;
use crate::cli::{hosts, volumes};
use crate::cluster::api::{KubeApi, find};

/// A tenant who may read neither PVs nor Leases is told nothing.
pub async fn note_if_unenforced(kube: &KubeApi, name: &str) {
    if let Ok(Some(note)) = note(kube, name).await {
        eprintln!("{note}");
    }
}

async fn note(kube: &KubeApi, name: &str) -> Result<Option<String>> {
    let claim = read(kube, name).await?;
    let mut its_hosts = kube.adverts(None).await.unwrap_or_default();
    let is_unenforced = match &claim.volume {
        Some(name) => {
            let Some(volume) = find("read the PV", kube.volumes().get(name)).await? else { return Ok(None) };
            let volumes::Row { provisioner, node, size_enforced, .. } = volume.into();
            let provisioner = provisioner.unwrap_or_default();
            its_hosts.retain(|(_, advert, _)| hosts::looks_after(advert, &provisioner, node.as_ref()));
            size_enforced == Some(false)
        }
        None => {
            let Some(class) = kube.class(&claim.spec.class).await? else { return Ok(None) };
            its_hosts.retain(|(_, advert, _)| {
                advert.provisioner == class.provisioner
                    && class_match::takes(&advert.class_match.when, &class.parameters)
            });
            !its_hosts.is_empty() && its_hosts.iter().all(|(_, advert, _)| advert.has_no_quota)
        }
    };
    let room = its_hosts.iter().map(|(_, advert, _)| advert.room).max();
    let shortage = room.filter(|room| (1..claim.spec.bytes()).contains(room));
    let shortage = shortage.map(|room| format!(" Only {} of that is free.", size::roughly(room))).unwrap_or_default();
    Ok(is_unenforced.then(|| format!("{}{shortage}", volumes::NOT_ENFORCED)))
}
