//! Each move's record lies in a Lease in the hosts' namespace, since for a while its volume has no PV. A volume has
//! one at most, and no write to it succeeds unless it is still in the phase that the writer saw.

use std::collections::BTreeSet;

use k8s_openapi::api::coordination::v1;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::json;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::text::sha256;

use crate::cluster::api::{KubeApi, ask, find, list};
use crate::cluster::objects::{ADVERT_LABEL, Lease, MOVE, Move};

/// The other host writes its progress or its notes now and then.
const TRIES: usize = 10;

pub struct Records {
    kube: kube::Client,
    namespace: String,
}

pub fn lease_name(volume: &str) -> String {
    format!("wharfinger-move-{:.32}", sha256(volume))
}

fn overtaken() -> Error {
    Kind::Pending.error("the move has gone on meanwhile")
}

impl Records {
    /// For a client that has the hosts' namespace as its own.
    pub fn of(kube: &KubeApi) -> Self {
        Self::within(kube, kube.client.default_namespace())
    }

    pub fn within(kube: &KubeApi, namespace: &str) -> Self {
        Self { kube: kube.client.clone(), namespace: namespace.into() }
    }

    /// Where a volume's record is, for a command that knows neither its PV nor its hosts.
    pub async fn locate(kube: &KubeApi, volume: &str) -> Result<Option<(Self, Move)>> {
        let named = ListParams::default().labels(MOVE).fields(&format!("metadata.name={}", lease_name(volume)));
        for lease in ask("read the move", Api::<Lease>::all(kube.client.clone()).list(&named)).await? {
            // A tenant may write such a Lease in a namespace of its own.
            let records = Self::within(kube, &lease.namespace().unwrap_or_default());
            let one_host = ListParams::default().labels(ADVERT_LABEL).limit(1);
            if !ask("list the hosts' Leases", records.leases().list(&one_host)).await?.items.is_empty() {
                return Ok(Some((records, Move::read(&lease)?)));
            }
        }
        Ok(None)
    }

    /// Each with its namespace. `namespaces` are the hosts', and may repeat.
    pub async fn across(kube: &KubeApi, namespaces: impl Iterator<Item = &String>) -> Result<Vec<(String, Move)>> {
        let mut moves = Vec::new();
        for namespace in namespaces.collect::<BTreeSet<_>>() {
            let all = Self::within(kube, namespace).all().await?;
            moves.extend(all.into_iter().map(|found| (namespace.clone(), found)));
        }
        Ok(moves)
    }

    fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.kube.clone(), &self.namespace)
    }

    async fn lease(&self, volume: &str) -> Result<Option<(Lease, Move)>> {
        let Some(lease) = find("read the move", self.leases().get(&lease_name(volume))).await? else { return Ok(None) };
        Move::read(&lease).map(|found| Some((lease, found)))
    }

    pub async fn read(&self, volume: &str) -> Result<Option<Move>> {
        Ok(self.lease(volume).await?.map(|(_, found)| found))
    }

    pub async fn all(&self) -> Result<Vec<Move>> {
        list("list the moves", &self.leases(), MOVE, |lease| Some(Move::read(&lease))).await?.into_iter().collect()
    }

    pub async fn create(&self, new: &Move) -> Result<()> {
        let metadata = ObjectMeta {
            name: Some(lease_name(&new.volume)),
            labels: Some([(MOVE.into(), String::new())].into()),
            annotations: Some([(MOVE.into(), json!(new).to_string())].into()),
            ..Default::default()
        };
        let (leases, lease) = (Api::namespaced(self.kube.clone(), &self.namespace), v1::Lease { metadata, spec: None });
        ask("record the move", leases.create(&Default::default(), &lease)).await.map(drop)
    }

    /// `pending` unless it is as far as `seen`, which becomes what is stored.
    pub async fn change(&self, seen: &mut Move, change: impl Fn(&mut Move)) -> Result<()> {
        for _ in 0..TRIES {
            let found = self.lease(&seen.volume).await?.filter(|(_, found)| found.is_as_far_as(seen));
            let (lease, old) = found.ok_or_else(overtaken)?;
            let mut new = old.clone();
            change(&mut new);
            if new != old {
                let what = match new.is_as_far_as(&old) {
                    true if new.pv != old.pv => "save the PV in the record".into(),
                    true => "note the move's progress".into(),
                    false => format!("set the move to {}", new.phase.name()),
                };
                let (version, json) = (&lease.metadata.resource_version, json!(new).to_string());
                let patch = json!({ "metadata": { "resourceVersion": version, "annotations": { MOVE: json } } });
                match ask(what, self.leases().patch(&lease.name_any(), &Default::default(), &Patch::Merge(patch))).await
                {
                    Err(error) if [Kind::Busy, Kind::Missing].contains(&error.kind) => continue,
                    written => written?,
                };
            }
            *seen = new;
            return Ok(());
        }
        Err(overtaken())
    }

    /// Leaves one that has gone on since it was seen.
    pub async fn remove(&self, seen: &Move) -> Result<()> {
        let Some((lease, _)) = self.lease(&seen.volume).await?.filter(|(_, found)| found.is_as_far_as(seen)) else {
            return Ok(());
        };
        let exactly = Preconditions { uid: lease.uid(), resource_version: lease.resource_version() };
        let params = DeleteParams::default().preconditions(exactly);
        find("remove the move's record", self.leases().delete(&lease.name_any(), &params)).await.map(drop)
    }
}
