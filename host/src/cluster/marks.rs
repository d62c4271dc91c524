//! The marks of storage that is elsewhere: a Lease for each, in the host's namespace. And its grant's Secret.
//!
//! Not ConfigMaps, since the right to write those would let any host rewrite the config of a privileged one.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ObjectMeta, Preconditions};
use kube::{Api, Client};
use wharfinger_storage::cluster::{Cluster, StoredMark};
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::wait;

use super::api::{ask, find, list};

/// The store's id.
const LABEL: &str = "wharfinger.dev/marks";
const ANNOTATION: &str = "wharfinger.dev/mark";

pub struct ClusterMarks {
    leases: Api<Lease>,
    secrets: Api<Secret>,
}

impl ClusterMarks {
    pub fn of(client: &Client) -> Arc<dyn Cluster> {
        Arc::new(Self {
            leases: Api::default_namespaced(client.clone()),
            secrets: Api::default_namespaced(client.clone()),
        })
    }
}

fn name(store: &str, volume: &str) -> String {
    format!("wharfinger-mark-{store:.12}-{volume}")
}

fn stored(store: &str, lease: Lease) -> StoredMark {
    let own_name = lease.metadata.name.unwrap_or_default();
    StoredMark {
        volume: own_name.trim_start_matches(&name(store, "")).into(),
        json: lease.metadata.annotations.and_then(|mut all| all.remove(ANNOTATION)).unwrap_or_default(),
        version: [lease.metadata.uid, lease.metadata.resource_version].map(Option::unwrap_or_default).join("/"),
    }
}

/// Without the UID, an update of a Lease that has gone would create it.
fn preconditions(version: Option<&str>) -> Preconditions {
    let (uid, resource_version) = version.and_then(|version| version.split_once('/')).unzip();
    Preconditions { uid: uid.map(String::from), resource_version: resource_version.map(String::from) }
}

/// A mark that has changed or gone since it was read has met another writer.
fn as_conflict(error: Error) -> Error {
    match error.kind {
        Kind::Busy | Kind::Missing => {
            Kind::Busy.error(format!("another host or command is at work on the volume ({error})"))
        }
        _ => error,
    }
}

impl Cluster for ClusterMarks {
    fn read_mark(&self, store: &str, volume: &str) -> Result<Option<StoredMark>> {
        let (leases, name) = (self.leases.clone(), name(store, volume));
        Ok(wait(async move { find("read the mark", leases.get(&name)).await })??.map(|lease| stored(store, lease)))
    }

    fn list_marks(&self, store: &str) -> Result<Vec<StoredMark>> {
        let (leases, store) = (self.leases.clone(), store.to_string());
        wait(async move {
            list("list the marks", &leases, &format!("{LABEL}={store}"), |lease| Some(stored(&store, lease))).await
        })?
    }

    fn write_mark(&self, store: &str, volume: &str, json: String, version: Option<&str>) -> Result<String> {
        let (leases, name) = (self.leases.clone(), name(store, volume));
        let Preconditions { uid, resource_version } = preconditions(version);
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some([(LABEL.into(), store.into())].into()),
            annotations: Some([(ANNOTATION.into(), json)].into()),
            uid,
            resource_version,
            ..Default::default()
        };
        let lease = Lease { metadata, spec: None };
        let written = wait(async move {
            match lease.metadata.resource_version {
                Some(_) => ask("write the mark", leases.replace(&name, &Default::default(), &lease)).await,
                None => ask("write the mark", leases.create(&Default::default(), &lease)).await,
            }
        });
        Ok(stored(store, written?.map_err(as_conflict)?).version)
    }

    fn remove_mark(&self, store: &str, volume: &str, version: &str) -> Result<()> {
        let (leases, name) = (self.leases.clone(), name(store, volume));
        let exactly = DeleteParams::default().preconditions(preconditions(Some(version)));
        wait(async move { find("remove the mark", leases.delete(&name, &exactly)).await })?
            .map(drop)
            .map_err(as_conflict)
    }

    fn secret(&self, name: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        let (secrets, wanted) = (self.secrets.clone(), name.to_string());
        let found = wait(async move { find(format!("read Secret {wanted}"), secrets.get(&wanted)).await })??;
        let namespace = self.secrets.namespace().unwrap_or_default();
        let secret =
            found.ok_or_else(|| Kind::Retry.error(format!("there is no Secret {namespace}/{name}: create it")))?;
        Ok(secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect())
    }
}
