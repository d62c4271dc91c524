//! What each host tells the others about one node-scope backend, in a Lease of its own.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::text::sha256;

/// A hash of the provisioner's name.
pub const ADVERT_LABEL: &str = "wharfinger.dev/provisioner";
const ANNOTATION: &str = "wharfinger.dev/host";
/// A host that has not renewed for this long counts as gone.
const DURATION: Duration = Duration::from_secs(40);
/// Clocks are taken to agree this well, so that a starting host need not wait out long-dead ones.
const CLOCK_SKEW_SECONDS: i64 = 600;

/// Hosts of different releases read each other's, so every field is optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Advert {
    pub node: String,
    pub provisioner: String,
    /// Why it cannot serve.
    pub problem: Option<String>,
    pub room: u64,
    /// The classes whose allowedTopologies leave its node out.
    pub outside: Vec<String>,
    /// The volumes that it has been making for a while.
    pub making: Vec<String>,
    /// The kinds of claim that it has lately had no room or no grant for.
    pub refusals: BTreeMap<String, Refusal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// This size or more.
    pub bytes: u64,
    pub reason: String,
}

pub fn advert_label(provisioner: &str) -> String {
    sha256(provisioner)[..32].into()
}

/// A valid name that people can read, and that differs for any two `words`.
pub fn lease_name(words: &str) -> String {
    let readable = words.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("wharfinger-{readable:.100}-{:.8}", sha256(words))
}

impl Advert {
    pub const RENEW_AFTER: Duration = Duration::from_secs(10);

    pub fn lease_name(&self) -> String {
        lease_name(&format!("host {} {}", self.node, self.provisioner))
    }

    pub fn lease(&self) -> Value {
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": self.lease_name(),
                "labels": { ADVERT_LABEL: advert_label(&self.provisioner) },
                "annotations": { ANNOTATION: json!(self).to_string() },
            },
            "spec": {
                "holderIdentity": self.node,
                "leaseDurationSeconds": DURATION.as_secs(),
                "renewTime": MicroTime(Timestamp::now()),
            },
        })
    }
}

#[derive(Debug, PartialEq)]
pub struct Peer {
    pub lease: String,
    pub advert: Option<Advert>,
    seen: Instant,
}

impl From<Lease> for Peer {
    fn from(lease: Lease) -> Self {
        let renewed = lease.spec.and_then(|spec| spec.renew_time).map_or(0, |time| time.0.as_second());
        let is_recent = Timestamp::now().as_second() - renewed < CLOCK_SKEW_SECONDS;
        let json = lease.metadata.annotations.and_then(|mut all| all.remove(ANNOTATION)).filter(|_| is_recent);
        Self {
            lease: lease.metadata.name.unwrap_or_default(),
            advert: json.and_then(|json| serde_json::from_str(&json).ok()),
            seen: Instant::now(),
        }
    }
}

impl Peer {
    pub fn live(&self) -> Option<&Advert> {
        self.advert.as_ref().filter(|_| self.seen.elapsed() < DURATION)
    }
}
