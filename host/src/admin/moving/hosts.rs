//! Whether a volume can move, and where to, as far as the hosts' adverts tell. Each `Err` is a reason, for people.

use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::place::Place;

use crate::cluster::api::KubeApi;
use crate::cluster::objects::{Advert, Pv};

pub struct Host {
    pub namespace: String,
    pub advert: Advert,
}

/// Those that are alive.
pub struct Hosts(pub Vec<Host>);

impl Host {
    fn check_able(&self) -> Result<&Self, String> {
        let node = &self.advert.node;
        if self.advert.moves.is_none() {
            return Err(format!("moves are off on node {node}: upgrade the chart with `moves.enabled: true`"));
        }
        self.advert.problem.as_ref().map_or(Ok(self), |problem| Err(format!("node {node} cannot serve: {problem}")))
    }

    /// Whether it serves the same classes.
    fn is_peer_of(&self, other: &Self) -> bool {
        let (own, other_advert) = (&self.advert, &other.advert);
        self.namespace == other.namespace
            && own.node != other_advert.node
            && own.provisioner == other_advert.provisioner
            && own.class_match.when == other_advert.class_match.when
    }

    /// `None` for a store that does not tell.
    pub fn room(&self) -> Option<u64> {
        Some(self.advert.room).filter(|room| *room > 0)
    }
}

impl Hosts {
    pub async fn read(kube: &KubeApi) -> Result<Self> {
        let alive = kube.adverts(None).await?.into_iter().filter(|(_, _, age)| !Advert::is_silent(*age));
        Ok(Self(alive.map(|(namespace, advert, _)| Host { namespace, advert }).collect()))
    }

    /// The host that would send it.
    pub fn source_of(&self, pv: &Pv) -> Result<&Host, String> {
        let Ok(record) = &pv.record else {
            return Err("Wharfinger does not hold its storage, so only its own driver could move it".into());
        };
        let node = record.node.as_ref().ok_or("it lies on no one node, so any node can serve it as it is")?;
        if matches!(record.place, Place::Share(_)) {
            return Err("it is a share, which other claims use too: copy its files by hand".into());
        }
        if !pv.is_bound() || pv.is_terminating {
            return Err("it is not Bound, or is being deleted: give it a claim, or delete it".into());
        }
        let there = self.0.iter().filter(|host| host.advert.node == *node && host.advert.provisioner == pv.provisioner);
        let host = there.max_by_key(|host| host.advert.backend == record.backend);
        let host = host.ok_or_else(|| format!("its host on node {node} is down: start that"))?;
        if host.advert.unhealthy.contains(&pv.name) {
            return Err(format!("it is unhealthy: see `kubectl describe pv {}`", pv.name));
        }
        host.check_able()
    }

    /// Each other host of the backend, or why it cannot take a volume of this class.
    pub fn targets<'a>(
        &'a self,
        source: &'a Host,
        class: &'a str,
    ) -> impl Iterator<Item = (&'a str, Result<&'a Host, String>)> {
        let judge = move |host: &'a Host| match host.advert.outside.iter().any(|outside| outside == class) {
            true => Err(format!("the allowedTopologies of class {class} leave node {} out", host.advert.node)),
            false => host.check_able(),
        };
        self.0.iter().filter(|host| host.is_peer_of(source)).map(move |host| (&*host.advert.node, judge(host)))
    }

    pub fn target<'a>(&'a self, source: &'a Host, class: &'a str, node: &str) -> Result<&'a Host, String> {
        let found = self.targets(source, class).find(|(its_node, _)| *its_node == node);
        let backend = &source.advert.backend;
        found.ok_or_else(|| format!("no host on node {node} serves backend {backend}: see `wharfinger status`"))?.1
    }
}
