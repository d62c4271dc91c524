//! A store's way to its credential and to its server. It outlives calls, and reloads of the grant.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::cluster::Cluster;
use crate::config::read_capped;
use crate::config::templates::{Credential, Endpoint, Trust};
use crate::model::error::{IoResult, Result};
use crate::system::api::Client;
use crate::system::credential::Keys;

/// A system's whole bundle fits.
const MAX_AUTHORITIES_BYTES: u64 = 1 << 20;
const REMEMBER_FOR: Duration = Duration::from_hours(1);

pub struct Link {
    pub cluster: Arc<dyn Cluster>,
    client: Mutex<Option<Arc<Client>>>,
    /// By the id of each run that a mark calls started: when it can take effect no more.
    quiet_at: Mutex<HashMap<String, Instant>>,
}

impl Link {
    pub fn new(cluster: Arc<dyn Cluster>) -> Arc<Self> {
        Arc::new(Self { cluster, client: Mutex::default(), quiet_at: Mutex::default() })
    }

    /// Reads it afresh.
    pub fn keys(&self, credential: Option<&Credential>) -> Result<Keys> {
        let Some(credential) = credential else { return Ok(Keys::default()) };
        let step = format!("read the credential in {credential}");
        let values = match credential {
            Credential::Secret(name) => self.cluster.secret(name)?,
            Credential::File(path) => Keys::read_file(path).during(step)?,
            Credential::Folder(path) => Keys::read_folder(path).during(step)?,
        };
        Ok(Keys::new(credential.to_string(), values))
    }

    /// The same one, and so the same session, until the grant, the CA or the credential changes.
    pub fn client(&self, endpoint: &Endpoint, keys: &Keys) -> Result<Arc<Client>> {
        let authorities = match &endpoint.trust {
            Trust::Authorities(text) => text.clone().into_bytes(),
            Trust::AuthoritiesIn(file) => {
                read_capped(file, MAX_AUTHORITIES_BYTES).during(format_args!("read the CA in {}", file.display()))?
            }
            Trust::Loopback | Trust::Fingerprint(_) => Vec::new(),
        };
        let mut last = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = last.as_ref().filter(|client| client.was_made_from(endpoint, &authorities, keys)) {
            return Ok(client.clone());
        }
        Ok(last.insert(Client::new(endpoint, authorities, keys.clone())?.into()).clone())
    }

    /// `otherwise` is kept for a run that this host has not met before.
    pub fn quiet_at(&self, run: &str, otherwise: Instant) -> Instant {
        let mut all = self.quiet_at.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, time| time.elapsed() < REMEMBER_FOR);
        *all.entry(run.into()).or_insert(otherwise)
    }

    pub fn set_quiet_at(&self, run: &str, time: Option<Instant>) {
        let mut all = self.quiet_at.lock().unwrap_or_else(PoisonError::into_inner);
        all.remove(run);
        all.extend(time.map(|time| (run.into(), time)));
    }
}
