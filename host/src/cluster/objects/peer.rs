//! A host of one of this host's provisioners, as its Lease shows it.

use std::sync::Arc;
use std::time::Instant;

use super::advert::Advert;
use super::lease::Lease;

/// The `renewTime` that a witness gives a silent host. Hosts of release 0.1.0 take that for long dead too.
pub const SILENT_TIME: &str = "1970-01-01T00:00:00.000000Z";

#[derive(Debug, PartialEq)]
pub struct Peer {
    pub lease: String,
    pub version: String,
    /// `None` in the Lease by which a witness tells that a host's own is gone.
    pub advert: Option<Arc<Advert>>,
    /// Whether this version is known to have stood still for too long.
    pub is_silent: bool,
    /// When this version came, by this host's clock.
    pub seen: Instant,
}

impl From<Lease> for Peer {
    fn from(lease: Lease) -> Self {
        Self {
            is_silent: lease.spec.renew_time == SILENT_TIME,
            advert: Advert::read(&lease).map(|advert| advert.for_peers().into()),
            lease: lease.metadata.name.unwrap_or_default(),
            version: lease.metadata.resource_version.unwrap_or_default(),
            seen: Instant::now(),
        }
    }
}

impl Peer {
    pub fn alive(&self) -> Option<&Arc<Advert>> {
        let is_heard = |advert: &&Arc<Advert>| advert.renews_quietly || self.seen.elapsed() < Advert::DURATION;
        self.advert.as_ref().filter(|_| !self.is_silent).filter(is_heard)
    }

    /// Set if it counts as alive until its witness says otherwise.
    pub fn witnessed(&self) -> Option<&Arc<Advert>> {
        self.alive().filter(|advert| advert.renews_quietly)
    }

    /// For a host with old data. That is there however long the host is silent.
    pub fn keeper(&self) -> Option<&Arc<Advert>> {
        self.advert.as_ref().filter(|advert| !advert.awaited.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::objects::QUIET_LABEL;

    fn long_after(lease: &Value) -> Peer {
        let peer = Peer::from(serde_json::from_value::<Lease>(lease.clone()).unwrap());
        Peer { seen: Instant::now() - Advert::DURATION, ..peer }
    }

    #[test]
    fn a_quiet_host_lives_until_its_witness_speaks_and_again_once_it_renews() {
        let mut lease = Advert { renews_quietly: true, ..Default::default() }.lease();
        assert!(long_after(&lease).alive().is_some());

        lease["spec"]["renewTime"] = json!(SILENT_TIME);
        assert!(long_after(&lease).alive().is_none());

        lease["spec"]["renewTime"] = json!("2020-01-01T00:00:00.000000Z");
        assert!(long_after(&lease).alive().is_some());
    }

    #[test]
    fn the_sample_is_read_and_written_as_it_was() {
        let mut sample: Value =
            serde_json::from_str(include_str!("../../../../tests/fixtures/host-lease-v1.json")).unwrap();
        assert_eq!(long_after(&sample).witnessed().map(|host| host.room), Some(1 << 30));

        let advert = Advert::read(&serde_json::from_value(sample.clone()).unwrap()).unwrap();
        assert_eq!(advert.exact_room, Some(1_100_000_000));
        let mut written = advert.lease();
        written["spec"]["renewTime"] = sample["spec"]["renewTime"].clone();
        assert!(sample["metadata"]["labels"].as_object_mut().unwrap().remove(QUIET_LABEL).is_some());
        assert_eq!(
            (&written["metadata"]["labels"], &written["spec"]),
            (&sample["metadata"]["labels"], &sample["spec"])
        );
        assert_eq!(written["metadata"]["name"], sample["metadata"]["name"]);
    }

    #[test]
    fn any_other_host_must_be_seen_to_renew() {
        assert!(long_after(&Advert::default().lease()).alive().is_none());
    }
}
