//! One volume under test, taken through its life as the host would take it, but with no cluster.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::examination::{self, Contents};
use wharfinger_storage::model::error::{Cause, Kind, Result};
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::mark::{Mark, Offer, State};
use wharfinger_storage::model::node::NodeInfo;
use wharfinger_storage::model::place::Place;
use wharfinger_storage::model::request::{Origin, Request};
use wharfinger_storage::stores::csi::{self, CallContext};
use wharfinger_storage::{Access, LockedVolume, Reading, Volume};

use super::report::{Progress, Report, broken};
use super::rules::Rule;
use crate::backend::loaded::Backend;
use crate::backend::steps::Steps;
use crate::capabilities::SizeRange;
use crate::runtime::Outcome;

/// No host takes these marks for its own.
pub const CLUSTER: &str = "plugin-test";
const STEP_PATIENCE: Duration = Duration::from_mins(10);

pub struct TestVolume<'a> {
    pub backend: &'a Backend,
    pub access: Access,
    pub name: String,
    request: Request,
    /// A CSI volume's mark, as the journal would keep it.
    intent: Option<Mark>,
    /// Whether a driver may have made the volume, and not said under which id.
    is_in_doubt: bool,
    /// Known once it has been provisioned.
    pub contents: Option<Contents>,
    /// Another version's notes are a part of what is tried.
    keeps_notes: bool,
    /// How long a call may stay pending.
    patience: Duration,
}

impl<'a> TestVolume<'a> {
    pub fn new(backend: &'a Backend, ids: &[String], mut request: Request, patience: Duration) -> Self {
        request.claim.uid = uuid::Uuid::new_v4().to_string();
        request.claim.name = format!("test-{:.8}", request.claim.uid);
        let access = Access { ids: ids.into(), backend: backend.config.clone(), fence: Fence::always_open() };
        let name = format!("pvc-{}", request.claim.uid);
        Self {
            backend,
            access,
            name,
            request,
            intent: None,
            is_in_doubt: false,
            contents: None,
            keeps_notes: false,
            patience,
        }
    }

    /// Of a volume or a snapshot.
    pub fn copy_of(&self, name: &str, bytes: u64) -> Self {
        let origin = Some(Origin { claim: name.into(), volume: name.into() });
        Self::new(self.backend, &self.access.ids, Request { origin, bytes, ..self.request.clone() }, self.patience)
    }

    /// To another version of the plugin.
    pub fn hand_to(&mut self, backend: &'a Backend) {
        self.backend = backend;
        self.keeps_notes = true;
    }

    pub fn can_expand(&self) -> bool {
        self.backend.plugin.as_ref().is_ok_and(|plugin| plugin.code.can_expand())
    }

    /// As templates are told it.
    pub fn rounded(&self, bytes: u64) -> u64 {
        let unit = self.backend.config.grants.templates().map_or(1, |templates| templates.round_to);
        bytes.checked_next_multiple_of(unit).unwrap_or(bytes)
    }

    /// One that calls no plugin.
    pub async fn step<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut Volume) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut locked = self.lock_volume(self.backend.config.clone()).await?;
        locked.lend(STEP_PATIENCE, |mut volume| step(&mut volume)).await
    }

    pub async fn is_share(&self) -> Result<bool> {
        Ok(matches!(self.mark().await?.place, Some(Place::Share(_))))
    }

    pub async fn write_witness(&self, text: &'static str) -> Result<()> {
        let Some(contents) = self.contents.clone() else { return Ok(()) };
        self.step(move |_| contents.write_witness(text)).await
    }

    pub async fn check_witness(&self, text: &'static str, if_lost: &str) -> Result<()> {
        let Some(contents) = self.contents.clone() else { return Ok(()) };
        self.step(move |_| contents.has_witness(text)).await?.then_some(()).ok_or_else(|| broken(if_lost))
    }

    pub async fn mark(&self) -> Result<Mark> {
        self.lock_volume(self.backend.config.clone()).await?.touch(|volume| volume.mark().cloned())
    }

    /// Whether a snapshot would go with it.
    pub async fn is_needed(&self) -> Result<bool> {
        match self.step(|volume| volume.check_not_needed()).await {
            Err(error) if error.kind == Kind::Busy => Ok(true),
            checked => checked.map(|()| false),
        }
    }

    /// Each step starts from what is stored, as after a restart.
    async fn lock_volume(&self, backend: Arc<BackendConfig>) -> Result<LockedVolume> {
        let mut locked =
            self.backend.store()?.lock_volume(Access { backend, ..self.access.clone() }, &self.name).await?;
        let config = &self.backend.config;
        let fresh = config.new_mark(&self.name, CLUSTER, CLUSTER, self.request.clone());
        let context = CallContext { enter: Some(Box::new(|_| async { Ok(()) }.boxed())), ..Default::default() };
        locked.touch(|volume| {
            if volume.features.is_forwarded() {
                csi::assume(volume, self.intent.clone().unwrap_or(fresh), context)
            } else {
                volume.begin(fresh)
            }
        })?;
        Ok(locked)
    }

    /// Takes a step, again and again while it is pending. With `host_calls`, the plugin is stopped once it has made
    /// that many, and this gives `None`.
    async fn attempt<T>(
        &mut self,
        host_calls: Option<usize>,
        step: impl AsyncFn(&Steps, &mut LockedVolume) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut config = (*self.backend.config).clone();
        config.limits.host_calls = host_calls.unwrap_or(config.limits.host_calls);
        let (config, started) = (Arc::new(config), Instant::now());
        let steps = steps_of(self.backend);
        loop {
            let mut locked = self.lock_volume(config.clone()).await?;
            let result = step(&steps, &mut locked).await;
            self.intent = locked.mark().cloned();
            if let Some(intent) = self.intent.as_ref().filter(|mark| mark.state == State::Making) {
                let is_unnamed = intent.place.is_none() && intent.csi.is_some();
                self.is_in_doubt = is_unnamed && result.as_ref().is_err_and(|error| !error.kind.is_final());
            }
            match result {
                Ok(value) => return Ok(Some(value)),
                Err(error) if host_calls.is_some() && error.cause == Some(Cause::TooManyHostCalls) => return Ok(None),
                Err(error) if error.kind == Kind::Pending && started.elapsed() < self.patience => {
                    tokio::time::sleep(
                        (started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_secs(1)),
                    )
                    .await
                }
                Err(error) if error.kind == Kind::Pending => {
                    let waited = humantime::format_duration(self.patience);
                    return Err(error.kind.error(format!("it is still pending after {waited} (--patience): {error}")));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// `None` if it was stopped.
    pub async fn try_to_provision(&mut self, host_calls: usize) -> Result<Option<Offer>> {
        self.attempt(Some(host_calls), async |steps, locked| steps.make(locked).await).await
    }

    pub async fn provision(&mut self) -> Result<Offer> {
        let offer = self.attempt(None, async |steps, locked| steps.make(locked).await).await?;
        self.contents = self.step(|volume| Contents::of(volume)).await?;
        offer.ok_or_else(|| broken("it was cut short"))
    }

    pub async fn publish(&mut self) -> Result<Offer> {
        let offer = self.provision().await?;
        self.mark_published(offer.clone()).await.map(|()| offer)
    }

    pub async fn mark_published(&mut self, offer: Offer) -> Result<()> {
        self.update(|mark| {
            mark.state = State::Offered;
            mark.offer = Some(offer);
        })
        .await?;
        self.update(|mark| mark.state = State::Published).await
    }

    async fn update(&mut self, change: impl FnOnce(&mut Mark) + Send + 'static) -> Result<()> {
        let mut locked = self.lock_volume(self.backend.config.clone()).await?;
        locked.step(|volume| volume.update(change)).await?;
        self.intent = locked.mark().cloned();
        Ok(())
    }

    /// `false` if it was stopped.
    pub async fn try_to_expand(&mut self, bytes: u64, host_calls: usize) -> Result<bool> {
        let size = SizeRange { least: bytes, most: None };
        Ok(self.attempt(Some(host_calls), async |steps, locked| steps.grow(locked, size).await).await?.is_some())
    }

    pub async fn expand(&mut self, bytes: u64) -> Result<Outcome> {
        let size = SizeRange { least: bytes, most: None };
        let grown = self.attempt(None, async |steps, locked| steps.grow(locked, size).await).await?;
        grown.ok_or_else(|| broken("it was cut short"))
    }

    /// Has the plugin delete, with no notes, and leaves the host's part undone. `false` if it was stopped.
    pub async fn ask_to_delete(&mut self, host_calls: Option<usize>) -> Result<bool> {
        let asked = self.attempt(host_calls, async |steps, locked| {
            locked.step(|volume| volume.update(|mark| end(mark, false))).await?;
            steps.ask_to_delete(locked).await?;
            locked.step(|volume| volume.check_given_up()).await
        });
        Ok(asked.await?.is_some())
    }

    /// Deletes for good, and checks that nothing is left.
    pub async fn delete(&mut self) -> Result<()> {
        let (has_archives, keeps_notes) = (self.backend.features().has_archives, self.keeps_notes);
        let deleted = self.attempt(None, async |steps, locked| {
            locked.step(move |volume| volume.update(|mark| end(mark, keeps_notes))).await?;
            // With no cluster, no Secret was made.
            steps.destroy(locked, STEP_PATIENCE, |_| async { Ok(()) }).await?;
            locked.step(|volume| volume.forget()).await?;
            if has_archives {
                locked.lend(STEP_PATIENCE, |mut volume| volume.destroy_archive()).await?;
            }
            Ok(())
        });
        deleted.await?;
        match self.is_left().await? {
            true => Err(Kind::Failed.error("the volume's mark is still there")),
            false => Ok(()),
        }
    }

    /// After a delete.
    pub async fn check_no_remains(&self, progress: &mut Progress<'_>) -> Result<()> {
        progress.at(Rule::LeavesNoRemains);
        let (name, contents) = (self.name.clone(), self.contents.clone());
        let found = tokio::task::spawn_blocking(move || examination::remains(&name, contents.as_ref())).await;
        match found.map_err(|crash| Kind::Retry.error(crash.to_string()))??.as_slice() {
            [] => Ok(()),
            remains => Err(broken(format!("the volume is deleted, and this is left: {}", remains.join("; ")))),
        }
    }

    /// After a failure.
    pub async fn clean_up(&mut self, report: &mut Report) {
        if (self.delete().await.is_err() && self.is_left().await != Ok(false)) || self.is_in_doubt {
            report.left.push(self.name.clone());
        }
    }

    async fn is_left(&self) -> Result<bool> {
        let marks =
            self.backend.store()?.marks(self.access.clone(), Reading::Fresh, |mark| mark.cluster == CLUSTER).await?;
        Ok(marks.iter().any(|mark| mark.volume == self.name)
            || (self.backend.features().is_forwarded() && self.intent.is_some()))
    }
}

fn end(mark: &mut Mark, keeps_notes: bool) {
    mark.state =
        if matches!(mark.state, State::Published | State::Deleting) { State::Deleting } else { State::Undoing };
    if !keeps_notes {
        mark.notes.clear();
    }
}

pub fn steps_of(backend: &Backend) -> Steps<'_> {
    Steps {
        backend,
        node_info: NodeInfo {
            name: CLUSTER.into(),
            address: Some(Ipv4Addr::LOCALHOST.into()),
            namespace: CLUSTER.into(),
        },
    }
}
