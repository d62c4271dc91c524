//! Works out an import, and refuses one that could do harm. Changes no object and no data.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Api, ResourceExt};
use wharfinger_storage::import::Contents;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::place::Place;
use wharfinger_storage::model::request::{Policy, Request, VolumeMode};
use wharfinger_storage::model::size;
use wharfinger_storage::model::source::FsType;
use wharfinger_storage::model::text::is_dns_name;

use super::predecessor::Predecessor;
use super::takeover::{Import, PATIENCE, Wanted};
use super::{drivers, mention, pods};
use crate::admin::local_backend::LocalBackend;
use crate::cluster::admission;
use crate::cluster::api::{KubeApi, find, list};
use crate::cluster::objects::{Claim, ClaimSpec, Class, Pv, volume_name};

/// Leaves room in an LV's name for its group and its helper, and in an IQN for the rest.
const MAX_LV_NAME: usize = 80;

fn refuse<T>(problem: String) -> Result<T> {
    Err(Kind::Invalid.error(problem))
}

impl<'a> Import<'a> {
    pub async fn plan(local: &'a LocalBackend<'a>, wanted: Wanted) -> Result<Self> {
        let (kube, storage, named) =
            (local.kube, wanted.storage.clone(), format!("{}/{}", wanted.namespace, wanted.claim));
        let claims = Api::<PersistentVolumeClaim>::namespaced(kube.client.clone(), &wanted.namespace);
        let Some(object) = find("read the claim", claims.get(&wanted.claim)).await? else {
            return refuse(format!(
                "claim {named} does not exist: create it, with the annotation wharfinger.dev/import"
            ));
        };
        let claim = Claim::from(object.clone());
        if claim.is_deleting {
            return refuse(format!("claim {named} is being deleted: make it again"));
        }
        let volume = claim.volume.clone().unwrap_or_else(|| volume_name(&claim.id.uid));
        // Kubernetes takes any text for it.
        if !is_dns_name(&volume) {
            return refuse(format!("the volumeName of claim {named} is no name for a PV: make the claim again"));
        }
        if storage.lv_name().is_some() && volume.len() > MAX_LV_NAME {
            return refuse(format!(
                "the name of the claim's PV is too long for an LV: the most is {MAX_LV_NAME} characters"
            ));
        }
        if !matches!(storage.place, Place::Group(_)) && !std::path::Path::new(&storage.name).is_dir() {
            return refuse(format!("{} is no directory: check the path", storage.name));
        }
        let store = local.verify_store().await?;
        if let Some(other) =
            local.unfinished_imports(&storage).await?.iter().find(|mark| mark.request.claim != claim.id)
        {
            return refuse(format!(
                "an import of {} into claim {} is unfinished: run that again, or end it with --cancel",
                storage.name,
                other.request.claim.full_name()
            ));
        }

        let mut locked = local.lock_volume(&store.ids, &volume).await?;
        let is_this_import = |mark: &Mark| {
            matches!(mark.state, State::Importing | State::Published)
                && (mark.imported.as_ref(), &mark.request.claim, &mark.cluster)
                    == (Some(&storage.name), &claim.id, &store.cluster)
                && (mark.place.as_ref() == Some(&storage.place) && local.backend.config.owns(mark))
        };
        let earlier = locked.mark().cloned();
        let pv = find("read the PV", kube.volumes().get(&volume)).await?;
        let is_ours = pv.clone().is_some_and(|pv| Pv::from(pv).record.is_ok());
        if earlier.as_ref().map_or(is_ours, |mark| !is_this_import(mark)) {
            return refuse(format!(
                "claim {named} has a volume of ours already: make a new claim, with the annotation wharfinger.dev/import"
            ));
        }
        let (looked_at, name, importer) = (storage.clone(), volume.clone(), store.handle.importer()?);
        let checks_idle = earlier.is_none() && !wanted.is_still_served;
        let contents = locked.lend(PATIENCE, move |mut held| {
            let contents = importer.inspect(&mut held, &looked_at, &name)?;
            if checks_idle { importer.check_idle(&mut held, &looked_at).map(|()| contents) } else { Ok(contents) }
        });
        let contents = contents.await?;
        drop(locked);

        let predecessor = pv.filter(|_| !is_ours).map(|pv| Predecessor::new(pv, object)).transpose()?;
        if let Some(old) = &predecessor {
            if earlier.is_none()
                && !wanted.assume_same
                && !mention::names(&old.object, &storage, &local.backend.config.grants, &local.node)
            {
                return refuse(format!(
                    "the claim's PV does not seem to lead to {} on this node: see `wharfinger volumes`, or give --assume-same",
                    storage.name
                ));
            }
            old.check_unused(kube).await?;
            if !wanted.assume_stopped {
                check_stopped(kube, old.provisioner()).await?;
            }
        }
        if earlier.is_none() {
            // Others may use a share, so long as none would delete it.
            let matters = |pv: &Pv| {
                pv.record.is_err() && (pv.policy == Policy::Delete || !matches!(storage.place, Place::Share(_)))
            };
            let names_it = |pv: PersistentVolume| {
                let is_rival =
                    pv.name_any() != volume && mention::names(&pv, &storage, &local.backend.config.grants, &local.node);
                is_rival.then(|| Pv::from(pv)).filter(matters).map(|pv| pv.name)
            };
            if let Some(pv) = list("list the PVs", &kube.volumes(), "", names_it).await?.first() {
                return refuse(format!(
                    "{} is the storage of PV {pv}: name that one's claim, or set it to Retain and delete it",
                    storage.name
                ));
            }
        }
        let mark = match earlier {
            Some(mark) => mark,
            None => {
                let request = request(local, &wanted, &claim, predecessor.as_ref(), &contents).await?;
                let filesystem = filesystem(&wanted, &request, &contents)?;
                Mark { filesystem, ..local.backend.config.new_mark(&volume, &store.cluster, &local.node.name, request) }
            }
        };
        let usual = local
            .backend
            .config
            .grants
            .root()
            .map_or("/var/lib/wharfinger".into(), |root| format!("{root}/.wharfinger"));
        let save_in = wanted.save_in.clone().unwrap_or_else(|| PathBuf::from(usual).join("imports"));
        let finalizers =
            predecessor.iter().flat_map(Predecessor::finalizers_on_claim).chain(wanted.finalizers.clone()).collect();
        Ok(Self { local, store, wanted, claim, mark, predecessor, finalizers, save_in, is_done: is_ours })
    }
}

pub async fn check_stopped(kube: &KubeApi, provisioner: &str) -> Result<()> {
    match pods::running(kube, provisioner).await?.first() {
        Some(pod) => Err(Kind::Busy.error(format!(
            "pod {pod} seems to run {provisioner}, which could destroy the data: stop it, or give --assume-stopped"
        ))),
        None => Ok(()),
    }
}

async fn request(
    local: &LocalBackend<'_>,
    wanted: &Wanted,
    claim: &Claim,
    old: Option<&Predecessor>,
    contents: &Contents,
) -> Result<Request> {
    let (config, plugin) = (&local.backend.config, &local.backend.equipped()?.description);
    let found = if claim.spec.class.is_empty() { None } else { local.kube.class(&claim.spec.class).await? };
    let mut class = match found {
        Some(class) if class.is_for(config) => class.without_aliases(&config.class_match),
        found => Class {
            mount_options: found.map(|class| class.mount_options).unwrap_or_default(),
            ..Class::named(&claim.spec.class)
        },
    };
    class.parameters.extend(wanted.parameters.clone());
    if let (Place::Share(path), Some(_)) = (&wanted.storage.place, plugin.parameter("path")) {
        class.parameters.insert("path".into(), path.to_string());
    }
    // What it asks of an empty volume is beside the point.
    let spec = claim.clone().without_aliases(&config.class_match).spec;
    let spec = ClaimSpec { awaits_import: false, has_selector: false, data_source: None, limit: None, ..spec };
    let mut request = admission::admit(&Claim { spec, ..claim.clone() }, &class, &local.backend)?;

    let driver = old.and_then(|old| drivers::named(old.provisioner()));
    let old = old.and_then(|old| old.object.spec.clone()).unwrap_or_default();
    if wanted.storage.lv_name().is_none() {
        let had = old.capacity.and_then(|capacity| size::parse(&capacity.get("storage")?.0).ok()).unwrap_or(0);
        request.bytes = request.bytes.max(had).max(contents.bytes.next_multiple_of(1 << 20));
    } else if claim.resize.is_none() && old.claim_ref.is_none() && contents.bytes < request.bytes {
        return refuse(format!(
            "the LV has {}, and the claim asks for more: ask for no more than that",
            size::format(contents.bytes)
        ));
    } else {
        request.bytes = contents.bytes;
    }
    request.mount_options = old.mount_options.unwrap_or(request.mount_options);
    // Their clones are snapshots, which keep their origin's UUID.
    let may_have_twin = driver.is_some() && contents.format == "xfs";
    if may_have_twin
        && request.mode == VolumeMode::Filesystem
        && !request.mount_options.iter().any(|name| name == "nouuid")
    {
        request.mount_options.push("nouuid".into());
    }
    Ok(Request { policy: Policy::Retain, ..request })
}

fn filesystem(wanted: &Wanted, request: &Request, contents: &Contents) -> Result<Option<FsType>> {
    if wanted.storage.lv_name().is_none() || request.mode == VolumeMode::Block {
        return Ok(None);
    }
    FsType::parse(&contents.format).map(Some).or_else(|_| {
        let found = if contents.format.is_empty() { "no filesystem" } else { &contents.format };
        refuse(format!(
            "{} holds {found}, and not xfs or ext4: import it into a claim with volumeMode Block",
            wanted.storage.name
        ))
    })
}
