//! The little that a host remembers of every PV in the cluster, whoever made it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::runtime::watcher::Event;
use tokio::sync::watch;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::request::ClaimRef;

use super::api::{KubeApi, list};
use super::objects::{Leads, Pv};

/// How long the watch may take to bring a change that the API server has confirmed.
const WATCH_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct IndexedPv {
    pub name: String,
    pub version: String,
    pub leads: Arc<Leads>,
    /// Whether it has a record that was written for it, so that its leads are in our own spelling.
    pub is_ours: bool,
    /// The one node that reaches its storage, if it names one.
    pub node: Option<String>,
    /// Kept only if it is ours.
    pub claim: Option<ClaimRef>,
    pub is_bound: bool,
    /// Whether the watch has shown it Bound to that claim, now or before.
    pub was_bound: bool,
    pub is_terminating: bool,
    pub has_finalizer: bool,
    /// The provisioner that it orders to destroy its storage.
    pub order_for: Option<String>,
}

impl From<&Pv> for IndexedPv {
    fn from(pv: &Pv) -> Self {
        Self {
            name: pv.name.clone(),
            version: pv.version.clone(),
            leads: pv.leads.clone(),
            is_ours: pv.record.is_ok(),
            node: pv.node().cloned(),
            claim: pv.claim.clone().filter(|_| pv.record.is_ok()),
            is_bound: pv.is_bound(),
            was_bound: pv.is_bound(),
            is_terminating: pv.is_terminating,
            has_finalizer: pv.has_finalizer,
            order_for: pv.orders_deletion().then(|| pv.provisioner.clone()),
        }
    }
}

type Rows = HashMap<String, Box<IndexedPv>>;

#[derive(Default)]
struct Contents {
    rows: Rows,
    /// A list that is still coming in.
    next: Rows,
    lists: u64,
}

#[derive(Clone, Default)]
pub struct PvIndex(watch::Sender<Contents>);

impl PvIndex {
    /// Of the PVs with these labels, as they are now.
    pub async fn read(kube: &KubeApi, labels: &str) -> Result<Self> {
        let row = |pv| Some(Box::new(IndexedPv::from(&Pv::from(pv))));
        let rows = list("list the PVs", &kube.volumes(), labels, row).await?;
        let rows = rows.into_iter().map(|row| (row.name.clone(), row)).collect();
        Ok(Self(watch::Sender::new(Contents { rows, next: Rows::new(), lists: 1 })))
    }

    /// Takes in all that the watch of PVs brings.
    pub fn observe(&self, event: &Event<Pv>) {
        self.0.send_modify(|Contents { rows, next, lists }| match event {
            Event::Init => next.clear(),
            Event::InitApply(pv) => drop(next.insert(pv.name.clone(), Box::new(pv.into()))),
            Event::InitDone => {
                *rows = std::mem::take(next);
                *lists += 1;
            }
            Event::Apply(pv) => {
                let mut row = IndexedPv::from(pv);
                row.was_bound |= rows.get(&pv.name).is_some_and(|old| old.was_bound && old.claim == row.claim);
                rows.insert(pv.name.clone(), row.into());
            }
            Event::Delete(pv) => drop(rows.remove(&pv.name)),
        });
    }

    /// How often the PVs have been listed.
    pub fn lists(&self) -> u64 {
        self.0.borrow().lists
    }

    pub fn get(&self, name: &str) -> Option<IndexedPv> {
        self.0.borrow().rows.get(name).map(|row| IndexedPv::clone(row))
    }

    /// The name of a PV that is wanted: the first of them, so that a Warning stays the same.
    pub fn find(&self, is_wanted: impl Fn(&IndexedPv) -> bool) -> Result<Option<String>> {
        let contents = self.0.borrow();
        if contents.lists == 0 {
            return Err(Kind::Pending.error("the PVs have not been listed yet"));
        }
        Ok(contents.rows.values().filter(|row| is_wanted(row)).map(|row| &row.name).min().cloned())
    }

    /// Waits until a PV is gone, or shows a change that was made to it. All earlier changes to PVs are in by then.
    pub async fn catch_up(&self, name: &str, shows_change: impl Fn(&IndexedPv) -> bool) -> Result<()> {
        let mut contents = self.0.subscribe();
        let caught_up = contents.wait_for(|contents| contents.rows.get(name).is_none_or(|row| shows_change(row)));
        match tokio::time::timeout(WATCH_PATIENCE, caught_up).await {
            Ok(_) => Ok(()),
            Err(_) => Err(Kind::Retry.error("the watch of PVs is behind, so another PV may lead to this storage")),
        }
    }
}
