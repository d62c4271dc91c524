//! The objects of one kind, as a watch has shown them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kube::Api;
use kube::runtime::watcher::Event;
use tokio::sync::watch;
use wharfinger_storage::model::error::{Kind, Result};

use super::listing::{Listable, Pauses, Query, list_and_watch};

type Rows<V> = HashMap<String, Arc<V>>;

pub struct Table<V> {
    rows: Mutex<Rows<V>>,
    pub(super) is_synced: watch::Sender<bool>,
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

    pub fn clear(&self) {
        self.rows().clear();
    }

    pub fn is_synced(&self) -> bool {
        *self.is_synced.borrow()
    }

    pub async fn synced(&self) {
        let _ = self.is_synced.subscribe().wait_for(|is_synced| *is_synced).await;
    }

    /// Waits a while for a table that is not among the cache's own. `what` is the plural of its kind.
    pub async fn listed(&self, what: &str) -> Result<()> {
        let lack = |_| Kind::Retry.error(format!("cannot list the {what}: let the host list and watch them"));
        tokio::time::timeout(Duration::from_secs(10), self.synced()).await.map_err(lack)
    }

    pub fn filter(&self, is_wanted: impl Fn(&V) -> bool) -> Vec<Arc<V>> {
        self.rows().values().filter(|row| is_wanted(row)).cloned().collect()
    }

    pub fn find(&self, is_wanted: impl Fn(&V) -> bool) -> Option<Arc<V>> {
        self.rows().values().find(|row| is_wanted(row)).cloned()
    }

    pub fn all(&self) -> Vec<Arc<V>> {
        self.rows().values().cloned().collect()
    }

    /// Keeps the table current for ever. `key` gives a row's key, and whether to keep the row.
    /// `changed` gets the old and the new row.
    pub async fn follow<K: Listable>(
        &self,
        api: Api<K>,
        query: Query,
        key: impl Fn(&V) -> (String, bool),
        changed: impl Fn(Option<&V>, Option<&V>),
    ) where
        V: From<K>,
    {
        let mut pauses = Pauses::default();
        loop {
            let cause = self.follow_once(api.clone(), query.clone().apart(), |_| {}, &key, &changed).await;
            tracing::warn!("listing again, since {cause}");
            pauses.wait().await;
        }
    }

    /// Like [`Self::follow`], but returns when the watch breaks, with the cause. `observe` sees every event before
    /// the table does, whether or not its row is kept.
    pub async fn follow_once<K: Listable>(
        &self,
        api: Api<K>,
        query: Query,
        observe: impl Fn(&mut Event<V>),
        key: impl Fn(&V) -> (String, bool),
        changed: impl Fn(Option<&V>, Option<&V>),
    ) -> String
    where
        V: From<K>,
    {
        let report = |old: Option<&Arc<V>>, new: Option<&Arc<V>>| {
            if old != new {
                changed(old.map(Arc::as_ref), new.map(Arc::as_ref));
            }
        };
        let trim = |row: V| {
            let (key, is_kept) = key(&row);
            (key, is_kept.then(|| Arc::new(row)))
        };
        let mut listed = Rows::new();
        let take = |event| {
            let mut event = into_rows(event);
            observe(&mut event);
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(object) => {
                    let (key, row) = trim(object);
                    listed.extend(row.map(|row| (key, row)));
                }
                Event::InitDone => {
                    let new = std::mem::take(&mut listed);
                    let mut old = std::mem::replace(&mut *self.rows(), new.clone());
                    self.is_synced.send_replace(true);
                    new.iter().for_each(|(key, row)| report(old.remove(key).as_ref(), Some(row)));
                    old.values().for_each(|row| report(Some(row), None));
                }
                Event::Apply(object) => {
                    let (key, new) = trim(object);
                    let old = match &new {
                        Some(row) => self.rows().insert(key, row.clone()),
                        None => self.rows().remove(&key),
                    };
                    report(old.as_ref(), new.as_ref());
                }
                Event::Delete(object) => {
                    let old = self.rows().remove(&trim(object).0);
                    report(old.as_ref(), None);
                }
            }
        };
        self.is_synced.send_replace(false);
        let cause = list_and_watch(&api, &query, take).await;
        self.is_synced.send_replace(false);
        cause
    }
}

fn into_rows<K, V: From<K>>(event: Event<K>) -> Event<V> {
    match event {
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(object.into()),
        Event::InitDone => Event::InitDone,
        Event::Apply(object) => Event::Apply(object.into()),
        Event::Delete(object) => Event::Delete(object.into()),
    }
}
