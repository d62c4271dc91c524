//! What the watches have shown of the objects that this host may act on.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::objects::{Claim, Class, Node, Peer, Pv};

/// Up to this age a claim is taken to be as the cache shows it, unless it has been seen to have a PV.
const YOUNG: Duration = Duration::from_mins(5);
/// Kubernetes binds the PV first and the claim next, and retries a failure of that within 15 s.
const BINDING: Duration = Duration::from_secs(20);

/// A watch that stays silent past its time-out is given up and begun again. The pages are small because each
/// is held whole, with other provisioners' objects in it.
pub fn watch_config(resync: Duration) -> watcher::Config {
    watcher::Config::default().page_size(100).timeout((resync.as_secs() as u32 * 2).clamp(2, 290))
}

#[derive(Default)]
pub struct Cache {
    /// Claims that wait, grow or are being cloned, by `pvc-<uid>`.
    pub claims: Table<Claim>,
    pub pvs: Table<Pv>,
    pub classes: Table<Class>,
    /// This host's node alone.
    pub nodes: Table<Node>,
    /// The hosts of the provisioners that this one serves, by Lease name.
    pub peers: Table<Peer>,
    /// The UIDs of the claims that have lately been seen to have a PV.
    served: Mutex<HashMap<uuid::Uuid, Instant>>,
    /// By claim, the PV of ours that is reserved for it, and since when it no longer is.
    reserved: Mutex<HashMap<String, (String, Option<Instant>)>>,
}

pub enum Reservation {
    Open(String),
    /// The claim may be about to show that it has been bound.
    JustEnded,
}

impl Cache {
    fn reserved(&self) -> MutexGuard<'_, HashMap<String, (String, Option<Instant>)>> {
        self.reserved.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_reservation(&self, old: Option<&Pv>, new: Option<&Pv>) {
        for (pv, ended) in [(old, Some(Instant::now())), (new, None)] {
            self.reserved().extend(pv.and_then(|pv| Some((pv.reserved_for.clone()?, (pv.name.clone(), ended)))));
        }
    }

    pub fn reservation(&self, claim: &str) -> Option<Reservation> {
        match self.reserved().get(claim)? {
            (pv, None) => Some(Reservation::Open(pv.clone())),
            (_, Some(ended)) => (ended.elapsed() < BINDING).then_some(Reservation::JustEnded),
        }
    }

    fn served(&self) -> MutexGuard<'_, HashMap<uuid::Uuid, Instant>> {
        self.served.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_served(&self, claim_uid: &str) {
        self.served().extend(claim_uid.parse().ok().map(|uid| (uid, Instant::now())));
    }

    /// Whether a waiting claim can be served with no live read. One that has had a PV may be long gone, and
    /// only a late event says otherwise.
    pub fn is_fresh(&self, claim: &Claim) -> bool {
        let is_young = Timestamp::now().as_second().abs_diff(claim.created) < YOUNG.as_secs();
        // Silent peers may mean that it is our own watches that have stalled.
        let is_in_touch = self.peers.find(|peer| peer.alive().is_none()).is_none();
        is_young && is_in_touch && claim.id.uid.parse().is_ok_and(|uid| !self.served().contains_key(&uid))
    }

    pub fn expire(&self) {
        self.served().retain(|_, seen| seen.elapsed() < YOUNG * 2);
        self.reserved().retain(|_, (_, ended)| ended.is_none_or(|ended| ended.elapsed() < BINDING));
    }

    fn flags(&self) -> [&watch::Sender<bool>; 5] {
        [
            &self.claims.is_synced,
            &self.pvs.is_synced,
            &self.classes.is_synced,
            &self.nodes.is_synced,
            &self.peers.is_synced,
        ]
    }

    pub fn is_synced(&self) -> bool {
        self.flags().iter().all(|flag| *flag.borrow())
    }

    pub async fn synced(&self) {
        while let Some(flag) = self.flags().into_iter().find(|flag| !*flag.borrow()) {
            let _ = flag.subscribe().wait_for(|is_synced| *is_synced).await;
        }
    }

    /// Holds work back until every table has been listed again.
    pub fn invalidate(&self) {
        for flag in self.flags() {
            flag.send_replace(false);
        }
    }
}

type Rows<V> = HashMap<String, Arc<V>>;

pub struct Table<V> {
    rows: Mutex<Rows<V>>,
    is_synced: watch::Sender<bool>,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { rows: Mutex::default(), is_synced: watch::Sender::new(false) }
    }
}

impl<V: PartialEq> Table<V> {
    fn rows(&self) -> MutexGuard<'_, Rows<V>> {
        self.rows.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, key: &str) -> Option<Arc<V>> {
        self.rows().get(key).cloned()
    }

    #[cfg(test)]
    pub fn set(&self, key: &str, row: Option<V>) {
        match row {
            Some(row) => self.rows().insert(key.into(), row.into()),
            None => self.rows().remove(key),
        };
    }

    pub fn is_synced(&self) -> bool {
        *self.is_synced.borrow()
    }

    pub async fn synced(&self) {
        let _ = self.is_synced.subscribe().wait_for(|is_synced| *is_synced).await;
    }

    pub fn find(&self, is_wanted: impl Fn(&V) -> bool) -> Option<Arc<V>> {
        self.rows().values().find(|row| is_wanted(row)).cloned()
    }

    pub fn all(&self) -> Vec<Arc<V>> {
        self.rows().values().cloned().collect()
    }

    /// Keeps the table current for ever. `key` gives a row's key, and whether to keep the row.
    /// `changed` gets the old and the new row.
    pub async fn follow<K>(
        &self,
        api: Api<K>,
        config: watcher::Config,
        key: impl Fn(&V) -> (String, bool),
        changed: impl Fn(Option<&V>, Option<&V>),
    ) where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
        V: From<K>,
    {
        let report = |old: Option<&Arc<V>>, new: Option<&Arc<V>>| {
            if old != new {
                changed(old.map(Arc::as_ref), new.map(Arc::as_ref));
            }
        };
        let trim = |object: K| {
            let row = V::from(object);
            let (key, is_kept) = key(&row);
            (key, is_kept.then(|| Arc::new(row)))
        };
        let mut listed = Rows::new();
        let mut events = watcher::watcher(api, config).default_backoff().boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => {
                    let (key, row) = trim(object);
                    listed.extend(row.map(|row| (key, row)));
                }
                Ok(Event::InitDone) => {
                    let new = std::mem::take(&mut listed);
                    let mut old = std::mem::replace(&mut *self.rows(), new.clone());
                    self.is_synced.send_replace(true);
                    new.iter().for_each(|(key, row)| report(old.remove(key).as_ref(), Some(row)));
                    old.values().for_each(|row| report(Some(row), None));
                }
                Ok(Event::Apply(object)) => {
                    let (key, new) = trim(object);
                    let old = match &new {
                        Some(row) => self.rows().insert(key, row.clone()),
                        None => self.rows().remove(&key),
                    };
                    report(old.as_ref(), new.as_ref());
                }
                Ok(Event::Delete(object)) => {
                    let old = self.rows().remove(&trim(object).0);
                    report(old.as_ref(), None);
                }
                Err(error) => tracing::warn!("cannot watch {}, and will try again: {error}", K::plural(&())),
            }
        }
    }
}
