//! One volume under test, taken through its life as the host would take it, but with no cluster.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::model::error::{Cause, Kind, Result};
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::mark::{Mark, Offer, State};
use wharfinger_storage::model::node::NodeInfo;
use wharfinger_storage::model::request::{Origin, Request};
use wharfinger_storage::stores::csi::{self, CallContext};
use wharfinger_storage::{Access, LockedVolume, Reading};

use crate::backend::loaded::Backend;
use crate::backend::steps::Steps;
use crate::capabilities::SizeRange;

/// No host takes these marks for its own.
pub const CLUSTER: &str = "plugin-test";
const PATIENCE: Duration = Duration::from_mins(10);

pub struct TestVolume<'a> {
    pub backend: &'a Backend,
    pub access: Access,
    pub name: String,
    request: Request,
    /// A CSI volume's mark, as the journal would keep it.
    intent: Option<Mark>,
    /// Whether a driver may have made the volume, and not said under which id.
    pub is_in_doubt: bool,
}

impl<'a> TestVolume<'a> {
    pub fn new(backend: &'a Backend, ids: &[String], mut request: Request) -> Self {
        request.claim.uid = uuid::Uuid::new_v4().to_string();
        request.claim.name = format!("test-{:.8}", request.claim.uid);
        let access = Access { ids: ids.into(), backend: backend.config.clone(), fence: Fence::always_open() };
        Self { backend, access, name: format!("pvc-{}", request.claim.uid), request, intent: None, is_in_doubt: false }
    }

    pub fn restored_from(&self, snapshot: &str, bytes: u64) -> Self {
        let origin = Some(Origin { claim: snapshot.into(), volume: snapshot.into() });
        Self::new(self.backend, &self.access.ids, Request { origin, bytes, ..self.request.clone() })
    }

    pub async fn mark(&self) -> Result<Mark> {
        self.lock_volume(self.backend.config.clone()).await?.touch(|volume| volume.mark().cloned())
    }

    /// Whether a snapshot would go with it.
    pub async fn is_needed(&self) -> Result<bool> {
        match self.lock_volume(self.backend.config.clone()).await?.step(|volume| volume.check_not_needed()).await {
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
                Err(error) if error.kind == Kind::Pending && started.elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn provision(&mut self, host_calls: Option<usize>) -> Result<Option<Offer>> {
        self.attempt(host_calls, async |steps, locked| steps.make(locked).await).await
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

    /// Returns the new size.
    pub async fn expand(&mut self, bytes: u64, host_calls: Option<usize>) -> Result<Option<u64>> {
        let size = SizeRange { least: bytes, most: None };
        self.attempt(host_calls, async |steps, locked| Ok(steps.grow(locked, size).await?.bytes)).await
    }

    /// Has the plugin delete, with no notes, and leaves the host's part undone. `false` if it was stopped.
    pub async fn ask_to_delete(&mut self, host_calls: Option<usize>) -> Result<bool> {
        let asked = self.attempt(host_calls, async |steps, locked| {
            locked.step(|volume| volume.update(end)).await?;
            steps.ask_to_delete(locked).await?;
            locked.step(|volume| volume.check_given_up()).await
        });
        Ok(asked.await?.is_some())
    }

    /// Deletes for good, and checks that nothing is left.
    pub async fn delete(&mut self) -> Result<()> {
        let has_archives = self.backend.features().has_archives;
        let deleted = self.attempt(None, async |steps, locked| {
            locked.step(|volume| volume.update(end)).await?;
            // With no cluster, no Secret was made.
            steps.destroy(locked, PATIENCE, |_| async { Ok(()) }).await?;
            locked.step(|volume| volume.forget()).await?;
            if has_archives {
                locked.lend(PATIENCE, |mut volume| volume.destroy_archive()).await?;
            }
            Ok(())
        });
        deleted.await?;
        match self.is_left().await? {
            true => Err(Kind::Failed.error("the volume's mark is still there")),
            false => Ok(()),
        }
    }

    pub async fn is_left(&self) -> Result<bool> {
        let marks =
            self.backend.store()?.marks(self.access.clone(), Reading::Fresh, |mark| mark.cluster == CLUSTER).await?;
        Ok(marks.iter().any(|mark| mark.volume == self.name)
            || (self.backend.features().is_forwarded() && self.intent.is_some()))
    }
}

fn end(mark: &mut Mark) {
    mark.state =
        if matches!(mark.state, State::Published | State::Deleting) { State::Deleting } else { State::Undoing };
    mark.notes.clear();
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
