//! The intents of CSI volumes that have no PV yet, in one ConfigMap. Whatever has gathered while one
//! write was under way goes out in the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, ObjectReference};
use kube::api::{ObjectMeta, Patch};
use kube::{Api, Client};
use serde_json::json;
use tracing::{info, warn};
use wharfinger_storage::fault;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::{mark, size};

use super::retained::Retained;
use crate::cluster::api::{ask, find};
use crate::cluster::listing::MAX_LAG;
use crate::cluster::objects::lease_name;

const LABEL: &str = "wharfinger.dev/journal";
/// Names the one host that may write.
const EPOCH: &str = "wharfinger.dev/epoch";

// A ConfigMap holds 1 MiB, and an intent grows a little on its way out.
const MAX_INTENT_BYTES: usize = 64 << 10;
const MAX_NAMESPACE_BYTES: usize = 192 << 10;
const MAX_BYTES: usize = 768 << 10;

const LONGEST_REST: Duration = Duration::from_millis(250);

/// What a host knows of a volume. That may be more than it has written.
#[derive(Clone)]
pub struct Intent {
    pub mark: Mark,
    /// For one that was inherited: when the last call of its old holder has run out.
    pub quiet_at: Option<Instant>,
    /// Whether an inherited volume has been deleted once already.
    pub is_undone: bool,
    /// Whether its Secret is gone. It then holds its origin no longer, which may be holding up their namespace.
    pub is_stuck: bool,
}

#[derive(Default)]
struct Entries {
    intents: BTreeMap<String, Intent>,
    /// What the ConfigMap should hold, with the entries that this host cannot read.
    wanted: BTreeMap<String, String>,
    /// The keys in which it may differ from that.
    dirty: BTreeSet<String>,
    /// No other host has served a claim that came after this.
    since: Option<Instant>,
    /// Until then, changes gather for the next write.
    rests_until: Option<Instant>,
}

pub struct Journal {
    api: Api<ConfigMap>,
    name: String,
    epoch: String,
    entries: Mutex<Entries>,
    /// Held during a write. `None` if the ConfigMap has to be read before the next.
    version: tokio::sync::Mutex<Option<String>>,
}

/// `node` is given under node scope.
pub fn name(provisioner: &str, node: Option<&str>) -> String {
    lease_name(&["journal", provisioner].into_iter().chain(node).collect::<Vec<_>>().join(" "))
}

/// For a command that runs beside the journal's holder: the volumes that have been kept, and those that would be if
/// their PVs went.
pub async fn read_kept(client: &Client, journal: &str) -> Result<Vec<Mark>> {
    let mut kept = Retained::new(client.clone(), journal).marks().await?;
    let journal = Journal::new(client.clone(), journal.into(), "");
    let data = journal.read().await?.and_then(|found| found.data).unwrap_or_default();
    let marks = data.iter().filter_map(|(volume, json)| journal.decode(volume, json).ok());
    for mark in marks.filter(|mark| mark.state == State::Kept) {
        kept.retain(|other| other.place != mark.place);
        kept.push(mark);
    }
    Ok(kept)
}

/// For one of [`read_kept`] that has been deleted.
pub async fn remove_kept(client: &Client, journal: &str, mark: &Mark) -> Result<()> {
    Retained::new(client.clone(), journal).remove(mark).await?;
    let journal = Journal::new(client.clone(), journal.into(), "");
    let json = journal.read().await?.and_then(|found| found.data?.remove(&mark.volume));
    if json.is_some_and(|json| journal.decode(&mark.volume, &json).is_ok_and(|intent| intent.place == mark.place)) {
        journal.patch(json!({ "data": { &mark.volume: null } })).await?;
    }
    Ok(())
}

impl Entries {
    /// The one change that others may make.
    fn drop_purged(&mut self, found: &ConfigMap) {
        let is_there = |volume: &String| found.data.as_ref().is_some_and(|data| data.contains_key(volume));
        let is_purged = |volume: &String, intent: &mut Intent| {
            intent.mark.state == State::Kept && !is_there(volume) && !self.dirty.contains(volume)
        };
        for (volume, _) in self.intents.extract_if(.., is_purged) {
            self.wanted.remove(&volume);
        }
    }
}

impl Journal {
    pub fn new(client: Client, name: String, node: &str) -> Self {
        let epoch = format!("{node}_{}", uuid::Uuid::new_v4());
        Self {
            api: Api::default_namespaced(client),
            name,
            epoch,
            entries: Mutex::default(),
            version: Default::default(),
        }
    }

    /// For a Warning about a volume that has neither a claim nor a PV.
    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("ConfigMap".into()),
            namespace: self.api.namespace().map(String::from),
            name: Some(self.name.clone()),
            ..Default::default()
        }
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Shuts out whoever wrote last, and takes in its intents, unless that was this host, and says which.
    /// No call of the old holder's lasts longer than `timeout`.
    pub async fn take_over(&self, timeout: Duration, fence: &Fence) -> Result<bool> {
        let mut version = self.version.lock().await;
        let found = match self.read().await? {
            Some(found) if self.is_ours(&found) => {
                self.entries().drop_purged(&found);
                return Ok(false);
            }
            Some(found) => found,
            None => {
                *version = self.create().await?;
                self.entries().since = Some(Instant::now());
                return Ok(true);
            }
        };
        // After the read: should the Lease pass on from here, its next holder's write spoils ours.
        fence.check()?;
        *version = None;
        let claim = json!({ "resourceVersion": found.metadata.resource_version, "annotations": { EPOCH: self.epoch } });
        let (wanted, quiet_at) = (found.data.unwrap_or_default(), Some(Instant::now() + timeout));
        let inherit = |(name, json): (&String, &String)| {
            let mut mark = self.decode(name, json).inspect_err(|error| warn!("{error}")).ok()?;
            // Its PV may have been asked for.
            mark.state = if mark.state == State::Making { State::Offered } else { mark.state };
            Some((name.clone(), Intent { mark, quiet_at, is_undone: false, is_stuck: false }))
        };
        let intents: BTreeMap<String, Intent> = wanted.iter().filter_map(inherit).collect();
        info!(journal = self.name, intents = intents.len(), "taking over the journal");
        // First, since the write may succeed and its reply be lost.
        *self.entries() = Entries {
            intents,
            wanted,
            dirty: BTreeSet::new(),
            since: Some(Instant::now() + MAX_LAG),
            rests_until: None,
        };
        *version = self.patch(json!({ "metadata": claim })).await?;
        Ok(true)
    }

    pub fn get(&self, volume: &str) -> Result<Option<Intent>> {
        let entries = self.entries();
        match (entries.intents.get(volume), entries.wanted.get(volume)) {
            (None, Some(unreadable)) => self.decode(volume, unreadable).map(|_| None),
            (intent, _) => Ok(intent.cloned()),
        }
    }

    /// Whether the ConfigMap may still hold an intent for this volume.
    pub fn may_hold(&self, volume: &str) -> bool {
        let entries = self.entries();
        entries.wanted.contains_key(volume) || entries.dirty.contains(volume)
    }

    pub fn was_ours_at(&self, time: Instant) -> bool {
        self.entries().since.is_some_and(|since| since < time)
    }

    pub fn marks(&self) -> Vec<Mark> {
        self.entries().intents.values().map(|intent| intent.mark.clone()).collect()
    }

    /// The volume of the first intent that `is_wanted` picks.
    pub fn find(&self, is_wanted: impl Fn(&Intent) -> bool) -> Option<String> {
        self.entries().intents.values().find(|intent| is_wanted(intent)).map(|intent| intent.mark.volume.clone())
    }

    /// Makes a new intent durable, if there is room for it.
    pub async fn enter(&self, mark: Mark) -> Result<()> {
        fault::around_async(Some(&mark.volume.clone()), "enter the intent", self.add(mark)).await
    }

    async fn add(&self, mark: Mark) -> Result<()> {
        let json = json!(mark).to_string();
        {
            let mut entries = self.entries();
            self.check_room(&entries, &mark.request.claim.namespace, json.len())?;
            entries.wanted.insert(mark.volume.clone(), json.clone());
            entries.dirty.insert(mark.volume.clone());
            entries.intents.insert(
                mark.volume.clone(),
                Intent { mark: mark.clone(), quiet_at: None, is_undone: false, is_stuck: false },
            );
        }
        self.store(&mark.volume, &json).await
    }

    /// Changes an intent durably, which also proves that the journal is still this host's.
    pub async fn rewrite(&self, mark: Mark) -> Result<()> {
        fault::around_async(Some(&mark.volume.clone()), "rewrite the intent", self.replace(mark)).await
    }

    async fn replace(&self, mark: Mark) -> Result<()> {
        let (volume, json) = (mark.volume.clone(), json!(mark).to_string());
        {
            let mut entries = self.entries();
            entries.wanted.insert(volume.clone(), json.clone());
            entries.dirty.insert(volume.clone());
        }
        self.note(&volume, |intent| intent.mark = mark);
        self.store(&volume, &json).await
    }

    async fn store(&self, volume: &str, json: &String) -> Result<()> {
        self.flush_volume(volume).await?;
        // A takeover drops what was waiting to be written.
        let is_stored = self.entries().wanted.get(volume) == Some(json);
        is_stored.then_some(()).ok_or_else(|| Kind::Busy.error("the journal has changed hands"))
    }

    /// Changes an intent in memory alone.
    pub fn note(&self, volume: &str, change: impl FnOnce(&mut Intent)) {
        self.entries().intents.get_mut(volume).map(change);
    }

    /// Takes effect in the ConfigMap with the next write.
    pub fn forget(&self, volume: &str) {
        let mut entries = self.entries();
        if entries.intents.remove(volume).is_some() {
            entries.wanted.remove(volume);
            entries.dirty.insert(volume.into());
        }
    }

    pub async fn flush(&self) -> Result<()> {
        self.flush_if(|dirty| !dirty.is_empty()).await
    }

    pub async fn flush_volume(&self, volume: &str) -> Result<()> {
        self.flush_if(|dirty| dirty.contains(volume)).await
    }

    async fn flush_if(&self, is_due: impl Fn(&BTreeSet<String>) -> bool) -> Result<()> {
        let mut version = self.version.lock().await;
        if !is_due(&self.entries().dirty) {
            return Ok(());
        }
        if let Some(time) = { self.entries().rests_until } {
            tokio::time::sleep_until(time.into()).await;
        }
        let began = Instant::now();
        let known = match version.take() {
            Some(known) => Some(known),
            None => self.reread().await?,
        };
        let changes: BTreeMap<String, Option<String>> = {
            let entries = self.entries();
            entries.dirty.iter().map(|key| (key.clone(), entries.wanted.get(key).cloned())).collect()
        };
        *version = match known {
            Some(known) => self.patch(json!({ "metadata": { "resourceVersion": known }, "data": changes })).await?,
            None => self.create().await?,
        };
        let Entries { wanted, dirty, rests_until, .. } = &mut *self.entries();
        // A busy API server gets fewer writes, with more in each.
        *rests_until = Some(Instant::now() + (began.elapsed() * 3).min(LONGEST_REST));
        dirty.retain(|key| changes.get(key).is_none_or(|written| written.as_ref() != wanted.get(key)));
        Ok(())
    }

    /// The ConfigMap's version, if there is one.
    async fn reread(&self) -> Result<Option<String>> {
        let Some(found) = self.read().await? else { return Ok(None) };
        if !self.is_ours(&found) {
            return Err(Kind::Busy.error("another host has taken over the journal"));
        }
        self.entries().drop_purged(&found);
        let (data, Entries { wanted, dirty, .. }) = (found.data.unwrap_or_default(), &mut *self.entries());
        dirty.extend(data.keys().chain(wanted.keys()).filter(|key| data.get(*key) != wanted.get(*key)).cloned());
        Ok(found.metadata.resource_version)
    }

    async fn read(&self) -> Result<Option<ConfigMap>> {
        find("read the journal", self.api.get(&self.name)).await
    }

    async fn patch(&self, patch: serde_json::Value) -> Result<Option<String>> {
        let written =
            ask("write the journal", self.api.patch_metadata(&self.name, &Default::default(), &Patch::Merge(patch)))
                .await;
        // If someone has deleted it, the next write makes it again.
        let gone = |error: Error| if error.kind == Kind::Missing { Kind::Busy.error(error.message) } else { error };
        Ok(written.map_err(gone)?.metadata.resource_version)
    }

    async fn create(&self) -> Result<Option<String>> {
        let metadata = ObjectMeta {
            name: Some(self.name.clone()),
            labels: Some([(LABEL.into(), "true".into())].into()),
            annotations: Some([(EPOCH.into(), self.epoch.clone())].into()),
            ..Default::default()
        };
        let object = ConfigMap { metadata, data: Some(self.entries().wanted.clone()), ..Default::default() };
        Ok(ask("create the journal", self.api.create(&Default::default(), &object)).await?.metadata.resource_version)
    }

    fn is_ours(&self, found: &ConfigMap) -> bool {
        found.metadata.annotations.as_ref().and_then(|all| all.get(EPOCH)) == Some(&self.epoch)
    }

    fn decode(&self, volume: &str, json: &str) -> Result<Mark> {
        mark::decode(json.as_bytes(), Mark::VERSION, &format!("{volume} in the ConfigMap {}", self.name))
    }

    fn check_room(&self, entries: &Entries, namespace: &str, bytes: usize) -> Result<()> {
        if bytes > MAX_INTENT_BYTES {
            return Err(Kind::Invalid.error(format!(
                "the request is larger than {}: shorten its parameters, or narrow its topology with allowedTopologies, \
                 strictTopology or immediateTopology",
                size::format(MAX_INTENT_BYTES as u64)
            )));
        }
        let is_neighbour =
            |key: &str| entries.intents.get(key).is_some_and(|intent| intent.mark.request.claim.namespace == namespace);
        let used = |counts: &dyn Fn(&str) -> bool| -> usize {
            entries.wanted.iter().filter(|(key, _)| counts(key)).map(|(key, json)| key.len() + json.len()).sum()
        };
        let whose = if used(&is_neighbour) + bytes > MAX_NAMESPACE_BYTES {
            "this namespace's share of the journal"
        } else if used(&|_| true) + bytes > MAX_BYTES {
            "the journal"
        } else {
            return Ok(());
        };
        Err(Kind::Busy
            .error(format!("{whose} is full of unfinished volumes: see to those in the ConfigMap {}", self.name)))
    }
}
