//! Keeps this host's advert for one backend current. Each renewal also tests what the host hears of the cluster.

mod class_checks;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tracing::warn;
use wharfinger_storage::model::error::{Kind, Result};

use self::class_checks::ClassChecks;
use crate::cluster::api::{ask, find};
use crate::cluster::backend_state::BackendState;
use crate::cluster::beat::sleep_about;
use crate::cluster::context::{Context, UNHEARD};
use crate::cluster::objects::{Advert, Lease, Offered, QUIET_LABEL, Verdicts};

/// Changes that come closer together than this go out as one.
const TICK: Duration = Duration::from_millis(250);
/// For the changes that come with time alone.
const IDLE_TICK: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// How long the watch of its own Leases may take to show this host's own write.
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
    uid: Option<String>,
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
            let round = self.context.cache.round();
            self.listen_for_echo();
            if let Err(error) = self.renew_if_due(checks).await {
                warn!("{error}");
                tokio::time::sleep(RETRY_AFTER).await;
            }
            let rested = tokio::time::Instant::now() + TICK;
            tokio::select! {
                () = self.state.readvertise.notified() => {}
                () = self.context.cache.round_ends(round) => {}
                () = sleep_about(IDLE_TICK) => {}
            }
            tokio::time::sleep_until(rested).await;
        }
    }

    async fn renew_if_due(&mut self, checks: &ClassChecks) -> Result<()> {
        let cache = &self.context.cache;
        let (round, is_listening) = (cache.round(), cache.is_synced());
        let Some(status) = self.state.status() else { return Ok(()) };
        let plugin = status.backend.plugin.as_ref().ok().map(|plugin| Offered::new(plugin, status.backend.features()));
        let advert = Advert { plugin, ..self.context.advert(&self.state, &status) };
        let verdicts = checks.verdicts(&status.backend);
        let last = self.written.as_ref().filter(|last| last.round == round);
        // Only an echo shows that the trouble is over.
        let needs_echo = is_listening && self.unheard.is_none() && self.state.is_unheard.load(Ordering::Relaxed);
        let is_current = |last: &Written| {
            last.advert == advert && last.verdicts == verdicts && last.time.elapsed() < Advert::RENEW_AFTER
        };
        if last.is_some_and(is_current) && !needs_echo {
            return Ok(());
        }
        let sent = Instant::now();
        let lease = match (self.write(&advert, verdicts.as_ref(), last).await, last) {
            (Err(error), Some(last)) if error.kind == Kind::Busy => {
                // Peers take a renewal to mean that this host knows of any restore.
                if self.has_gone_back(last).await? {
                    cache.doubt("this host's Lease is older than it last wrote, as after a restore of etcd".into());
                    return Ok(());
                }
                // A witness may have told the peers that this host is gone.
                self.write(&advert, verdicts.as_ref(), None).await?
            }
            (written, _) => written?,
        };
        let (revision, uid) = (lease.revision(), lease.metadata.uid);
        self.written = Some(Written { advert, verdicts, time: Instant::now(), uid, revision, round });
        self.unheard = self.unheard.or(is_listening.then_some((sent, round)));
        Ok(())
    }

    async fn has_gone_back(&self, last: &Written) -> Result<bool> {
        let found = find("read this host's Lease", self.api.get(&last.advert.lease_name())).await?;
        Ok(found.is_none_or(|lease| lease.metadata.uid != last.uid || lease.revision() < last.revision))
    }

    /// An API server whose own watch of etcd is deaf ends our watches on time, with nothing in them.
    fn listen_for_echo(&mut self) {
        let cache = &self.context.cache;
        self.unheard = self.unheard.filter(|(_, round)| *round == cache.round());
        let (Some((sent, _)), Some(written)) = (self.unheard, &self.written) else { return };
        if cache.own_leases.get(&written.advert.lease_name()).is_some_and(|own| own.seen > sent) {
            self.state.is_unheard.store(false, Ordering::Relaxed);
            self.unheard = None;
        } else if sent.elapsed() > ECHO_PATIENCE {
            self.state.is_unheard.store(true, Ordering::Relaxed);
            cache.doubt(UNHEARD.into());
        }
    }

    async fn withdraw(mut self) -> Result<()> {
        let Some(Written { advert, .. }) = self.written.take() else { return Ok(()) };
        // Else the peers would not see the Lease go.
        let advert = Advert { renews_quietly: false, ..advert };
        if advert.awaited.is_empty() || advert.leadership.is_some() {
            let (told, name) = (self.write(&advert, None, None).await, advert.lease_name());
            find("withdraw this host's Lease", self.api.delete(&name, &Default::default())).await?;
            return told.map(drop);
        }
        // The others must go on holding those claims back.
        let stopped = Advert { problem: Some("its host has stopped".into()), is_behind: true, ..advert };
        self.write(&stopped, None, None).await.map(drop)
    }

    /// With `last`, it is `busy` unless the Lease is still that, and is quiet unless it has news for the peers.
    async fn write(&self, advert: &Advert, verdicts: Option<&Verdicts>, last: Option<&Written>) -> Result<Lease> {
        let mut lease = advert.lease();
        if let Some(verdicts) = verdicts {
            verdicts.add_to(&mut lease);
        }
        if let Some(last) = last {
            lease["metadata"]["uid"] = json!(last.uid);
            lease["metadata"]["resourceVersion"] = json!(last.revision.map(|revision| revision.to_string()));
            if last.advert.clone().for_peers() == advert.clone().for_peers() {
                lease["metadata"]["labels"][QUIET_LABEL] = json!("true");
            }
        }
        let (params, patch) = (PatchParams::apply(Advert::MANAGER).force(), Patch::Apply(lease));
        ask("publish this host's Lease", self.api.patch(&advert.lease_name(), &params, &patch)).await
    }
}
