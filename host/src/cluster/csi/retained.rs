//! The handles of CSI volumes that may outlive their PVs. Such a PV has no finalizer, and can go while no host runs,
//! so its handle is written down beforehand. A record whose PV is gone is an orphan.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch};
use kube::{Api, Client};
use serde_json::json;
use tracing::warn;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{self, Mark};
use wharfinger_storage::model::place::Place;
use wharfinger_storage::model::request::ClaimRef;
use wharfinger_storage::model::size;
use wharfinger_storage::model::text::sha256;

use crate::cluster::api::{ask, find};
use crate::cluster::objects::Pv;

const LABEL: &str = "wharfinger.dev/retained";
/// One ConfigMap for each first digit of a key, since each holds only 1 MiB.
const SHARDS: &str = "0123456789abcdef";
/// Then a ConfigMap is read again, in case it has been deleted or restored.
const TRUSTED_FOR: Duration = Duration::from_mins(10);

pub struct Retained {
    api: Api<ConfigMap>,
    name: String,
    shards: BTreeMap<char, Shard>,
}

#[derive(Default)]
struct Shard {
    /// Held during each request, so that a read never hides a later write.
    turn: tokio::sync::Mutex<()>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    read_at: Option<Instant>,
    /// By key: the PV's name, and a digest of what its record says of it.
    records: BTreeMap<String, (String, u64)>,
}

impl Shard {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_current(&self) -> bool {
        self.known().read_at.is_some_and(|time| time.elapsed() < TRUSTED_FOR)
    }
}

/// What the keys of one volume start with. Several PVs may name it, and a PV's name may be used again for another.
fn prefix(driver: &str, handle: &str) -> String {
    format!("{:.32}.", sha256(format!("{driver} {handle}")))
}

fn prefix_of(mark: &Mark) -> Option<String> {
    let Some(Place::Handle(handle)) = &mark.place else { return None };
    Some(prefix(&mark.store, handle))
}

fn key(prefix: &str, volume: &str) -> String {
    format!("{prefix}{:.16}", sha256(volume))
}

fn digest(cluster: &str, claim: &ClaimRef, bytes: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((cluster, &claim.uid, bytes))
}

fn summary(mark: &Mark) -> (String, u64) {
    (mark.volume.clone(), digest(&mark.cluster, &mark.request.claim, mark.request.bytes))
}

impl Retained {
    /// They lie beside the journal of this name.
    pub fn new(client: Client, journal: &str) -> Self {
        Self {
            api: Api::default_namespaced(client),
            name: journal.replacen("journal", "retained", 1),
            shards: SHARDS.chars().map(|digit| (digit, Shard::default())).collect(),
        }
    }

    /// Whether the PV's record needs no write. It keeps its last claim while the PV has none.
    pub async fn has(&self, pv: &Pv, cluster: &str) -> Result<bool> {
        let Some(csi) = &pv.csi else { return Ok(false) };
        let key = key(&prefix(&csi.driver, &csi.handle), &pv.name);
        let (_, shard) = self.shard(&key).await?;
        let wanted = pv.claim.as_ref().map(|claim| digest(cluster, claim, size::parse(&pv.capacity).unwrap_or(0)));
        Ok(shard.known().records.get(&key).is_some_and(|(_, found)| wanted.is_none_or(|wanted| wanted == *found)))
    }

    pub async fn record(&self, mark: &Mark) -> Result<()> {
        let Some(key) = prefix_of(mark).map(|prefix| key(&prefix, &mark.volume)) else { return Ok(()) };
        let (name, shard) = self.shard(&key).await?;
        let _turn = shard.turn.lock().await;
        let data = BTreeMap::from([(key.clone(), json!(mark).to_string())]);
        if !self.patch(&name, json!(data)).await? {
            let labels = Some([(LABEL.into(), "true".into())].into());
            let metadata = ObjectMeta { name: Some(name), labels, ..Default::default() };
            let object = ConfigMap { metadata, data: Some(data), ..Default::default() };
            ask("write the retained volumes", self.api.create(&Default::default(), &object)).await?;
        }
        shard.known().records.insert(key, summary(mark));
        Ok(())
    }

    /// For a volume that has been deleted: removes its records, whichever PVs they were for.
    pub async fn remove(&self, mark: &Mark) -> Result<()> {
        let Some(prefix) = prefix_of(mark) else { return Ok(()) };
        let (name, shard) = self.shard(&prefix).await?;
        let _turn = shard.turn.lock().await;
        let keys: BTreeMap<String, ()> =
            shard.known().records.keys().filter(|key| key.starts_with(&prefix)).map(|key| (key.clone(), ())).collect();
        if !keys.is_empty() {
            self.patch(&name, json!(keys)).await?;
            shard.known().records.retain(|key, _| !keys.contains_key(key));
        }
        Ok(())
    }

    /// One for each volume, read live.
    pub async fn marks(&self) -> Result<Vec<Mark>> {
        let (mut marks, mut seen) = (Vec::new(), BTreeSet::new());
        for digit in SHARDS.chars() {
            let records = self.read(&format!("{}-{digit}", self.name)).await?;
            marks.extend(records.into_values().filter(|mark| seen.insert(prefix_of(mark))));
        }
        Ok(marks)
    }

    /// The names of the PVs on record, as far as they have been read.
    pub fn volumes(&self) -> Vec<String> {
        let names = |shard: &Shard| Vec::from_iter(shard.known().records.values().map(|(name, _)| name.clone()));
        self.shards.values().flat_map(names).collect()
    }

    /// Reads whichever ConfigMaps are due.
    pub async fn refresh(&self) -> Result<()> {
        for digit in SHARDS.chars() {
            self.shard(&digit.to_string()).await?;
        }
        Ok(())
    }

    /// Another host may have written meanwhile, or the cluster gone back in time.
    pub fn distrust(&self) {
        self.shards.values().for_each(|shard| shard.known().read_at = None);
    }

    /// The name of a key's ConfigMap, and what it holds.
    async fn shard(&self, key: &str) -> Result<(String, &Shard)> {
        let found = key.chars().next().and_then(|digit| self.shards.get_key_value(&digit));
        let (digit, shard) = found.ok_or_else(|| Kind::Retry.error(format!("{key} is no key of a retained volume")))?;
        let name = format!("{}-{digit}", self.name);
        if !shard.is_current() {
            let _turn = shard.turn.lock().await;
            if !shard.is_current() {
                let records = self.read(&name).await?.into_iter().map(|(key, mark)| (key, summary(&mark))).collect();
                *shard.known() = Known { read_at: Some(Instant::now()), records };
            }
        }
        Ok((name, shard))
    }

    /// A record that cannot be read is logged, and holds up nothing.
    async fn read(&self, name: &str) -> Result<BTreeMap<String, Mark>> {
        let found = find("read the retained volumes", self.api.get(name)).await?;
        let decode = |(key, json): (String, String)| {
            let mark = mark::decode(json.as_bytes(), Mark::VERSION, &format!("{key} in the ConfigMap {name}"));
            Some((key, mark.inspect_err(|error| warn!("{error}")).ok()?))
        };
        Ok(found.and_then(|found| found.data).into_iter().flatten().filter_map(decode).collect())
    }

    /// `false` if there is no such ConfigMap.
    async fn patch(&self, name: &str, data: serde_json::Value) -> Result<bool> {
        let (params, patch) = (Default::default(), Patch::Merge(json!({ "data": data })));
        Ok(find("write the retained volumes", self.api.patch_metadata(name, &params, &patch)).await?.is_some())
    }
}

#[cfg(test)]
mod tests {
    use hyper::{Request, Response};
    use kube::client::Body;

    use super::*;
    use crate::cluster::csi::journal;

    #[tokio::test]
    async fn version_1_is_read_whole_and_its_names_and_keys_stay() {
        const SAMPLE: &str = include_str!("../../../../tests/fixtures/retained-v1.json");
        let sample: ConfigMap = serde_json::from_str(SAMPLE).unwrap();
        let name = sample.metadata.name.unwrap();
        let server = tower::service_fn(move |request: Request<Body>| {
            let text = if request.uri().path().ends_with(&name) { SAMPLE } else { "{}" };
            std::future::ready(Ok::<_, std::convert::Infallible>(Response::new(Body::from(text.as_bytes().to_vec()))))
        });
        let retained = Retained::new(Client::new(server, "wharfinger"), &journal::name("csi.example.com", None));

        let [mark] = retained.marks().await.unwrap().try_into().unwrap();

        let written = (key(&prefix_of(&mark).unwrap(), &mark.volume), json!(mark));
        let (key, json) = sample.data.unwrap().pop_first().unwrap();
        assert_eq!(written, (key, serde_json::from_str(&json).unwrap()));
    }
}
