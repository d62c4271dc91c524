//! Keeps this host's advert for one backend current. Each renewal also tests what the host hears of the cluster.

mod class_checks;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use kube::Api;
use kube::api::{Patch, PatchParams};
use tokio_util::sync::CancellationToken;
use tracing::warn;
use wharfinger_storage::model::error::Result;

use self::class_checks::ClassChecks;
use crate::cluster::api::{ask, find};
use crate::cluster::backend_state::BackendState;
use crate::cluster::context::{Context, UNHEARD};
use crate::cluster::objects::{Advert, Lease, Verdicts};

/// Changes that come closer together than this go out as one.
const TICK: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// How long the watch of peers may take to show this host's own write.
const ECHO_PATIENCE: Duration = Duration::from_secs(10);

/// When `end` fires the advert is withdrawn, so that the other hosts take over at once.
pub async fn advertise(context: Arc<Context>, state: Arc<BackendState>, end: CancellationToken) {
    let api = Api::default_namespaced(context.kube.client.clone());
    let mut advertiser =
        Advertiser { context: context.clone(), state: state.clone(), api, written: None, unheard: None };
    let checks = ClassChecks::default();
    let work = futures::future::join(advertiser.renew_for_ever(&checks), checks.keep_current(&context, &state));
    end.run_until_cancelled(work).await;
    if let Err(error) = advertiser.withdraw().await {
        warn!("{error}");
    }
}

struct Written {
    advert: Advert,
    verdicts: Option<Verdicts>,
    time: Instant,
    revision: Option<u64>,
    /// The cache's.
    round: u64,
}

struct Advertiser {
    context: Arc<Context>,
    state: Arc<BackendState>,
    api: Api<Lease>,
    written: Option<Written>,
    /// When the first write that the watch has yet to show was sent, and in which round.
    unheard: Option<(Instant, u64)>,
}

impl Advertiser {
    async fn renew_for_ever(&mut self, checks: &ClassChecks) {
        loop {
            self.listen_for_echo();
            if let Err(error) = self.renew_if_due(checks).await {
                warn!("{error}");
                tokio::time::sleep(RETRY_AFTER).await;
            }
            tokio::time::sleep(TICK).await;
        }
    }

    async fn renew_if_due(&mut self, checks: &ClassChecks) -> Result<()> {
        let cache = &self.context.cache;
        let (round, is_listening) = (cache.round(), cache.is_synced());
        let Some(status) = self.state.status() else { return Ok(()) };
        let advert = self.context.advert(&self.state, &status);
        let verdicts = checks.verdicts(&status.backend);
        if let Some(last) = self.written.as_ref().filter(|last| last.round == round) {
            // Only an echo shows that the trouble is over.
            let needs_echo = is_listening && self.unheard.is_none() && self.state.is_unheard.load(Ordering::Relaxed);
            let is_same = last.advert == advert && last.verdicts == verdicts;
            if is_same && last.time.elapsed() < Advert::RENEW_AFTER && !needs_echo {
                return Ok(());
            }
            // Peers take a renewal to mean that this host knows of any restore.
            if self.has_gone_back(last).await? {
                cache.doubt("this host's Lease is older than it last wrote, as after a restore of etcd".into());
                return Ok(());
            }
        }
        let sent = Instant::now();
        let revision = self.write(&advert, verdicts.as_ref()).await?.revision();
        self.written = Some(Written { advert, verdicts, time: Instant::now(), revision, round });
        self.unheard = self.unheard.or(is_listening.then_some((sent, round)));
        Ok(())
    }

    async fn has_gone_back(&self, last: &Written) -> Result<bool> {
        let found = find("read this host's Lease", self.api.get(&last.advert.lease_name())).await?;
        Ok(found.is_none_or(|lease| lease.revision() < last.revision))
    }

    /// An API server whose own watch of etcd is deaf ends our watches on time, with nothing in them.
    fn listen_for_echo(&mut self) {
        let cache = &self.context.cache;
        self.unheard = self.unheard.filter(|(_, round)| *round == cache.round());
        let (Some((sent, _)), Some(written)) = (self.unheard, &self.written) else { return };
        if cache.peers.get(&written.advert.lease_name()).is_some_and(|own| own.seen > sent) {
            self.state.is_unheard.store(false, Ordering::Relaxed);
            self.unheard = None;
        } else if sent.elapsed() > ECHO_PATIENCE {
            self.state.is_unheard.store(true, Ordering::Relaxed);
            cache.doubt(UNHEARD.into());
        }
    }

    async fn withdraw(mut self) -> Result<()> {
        let Some(Written { advert, .. }) = self.written.take() else { return Ok(()) };
        if advert.awaited.is_empty() || advert.leadership.is_some() {
            let name = advert.lease_name();
            return find("withdraw this host's Lease", self.api.delete(&name, &Default::default())).await.map(drop);
        }
        // The others must go on holding those claims back.
        self.write(&Advert { problem: Some("its host has stopped".into()), is_behind: true, ..advert }, None)
            .await
            .map(drop)
    }

    async fn write(&self, advert: &Advert, verdicts: Option<&Verdicts>) -> Result<Lease> {
        let mut lease = advert.lease();
        if let Some(verdicts) = verdicts {
            verdicts.add_to(&mut lease);
        }
        let (params, patch) = (PatchParams::apply(Advert::MANAGER).force(), Patch::Apply(lease));
        ask("publish this host's Lease", self.api.patch(&advert.lease_name(), &params, &patch)).await
    }
}
