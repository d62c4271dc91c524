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
use wharfinger_storage::model::request::Request;
use wharfinger_storage::stores::csi;
use wharfinger_storage::stores::csi::CallContext;
use wharfinger_storage::{Access, LockedVolume, Reading};

use crate::backend::loaded::Backend;
use crate::capabilities::{Operation, SizeRange};
use crate::runtime::Outcome;

/// No host takes these marks for its own.
pub const CLUSTER: &str = "plugin-test";
const PATIENCE: Duration = Duration::from_mins(10);

pub struct TestVolume<'a> {
    backend: &'a Backend,
    access: Access,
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

    /// Each step starts from what is stored, as after a restart.
    async fn lock_volume(&self, backend: Arc<BackendConfig>) -> Result<LockedVolume> {
        let mut locked =
            self.backend.store()?.lock_volume(Access { backend, ..self.access.clone() }, &self.name).await?;
        let config = &self.backend.config;
        let fresh = config.new_mark(&self.name, CLUSTER, CLUSTER, self.request.clone());
        let context = CallContext { enter: Some(Box::new(|_| async { Ok(()) }.boxed())), ..Default::default() };
        locked.touch(|volume| match config.grants.csi {
            Some(_) => csi::assume(volume, self.intent.clone().unwrap_or(fresh), context),
            None => volume.begin(fresh),
        })?;
        Ok(locked)
    }

    /// With `host_calls`, the plugin is stopped once it has made that many. It then gives `None`.
    async fn call(
        &mut self,
        operation: Operation,
        size: Option<SizeRange>,
        host_calls: Option<usize>,
    ) -> Result<Option<(Outcome, LockedVolume)>> {
        let mut config = (*self.backend.config).clone();
        config.limits.host_calls = host_calls.unwrap_or(config.limits.host_calls);
        let (config, started) = (Arc::new(config), Instant::now());
        let node_info = NodeInfo { address: Some(Ipv4Addr::LOCALHOST.into()), namespace: CLUSTER.into() };
        loop {
            let mut locked = self.lock_volume(config.clone()).await?;
            if operation == Operation::Delete {
                locked.step(|volume| volume.update(end)).await?;
            }
            let result = self.backend.call(&mut locked, operation, size, node_info.clone()).await;
            self.intent = locked.mark().cloned();
            if operation == Operation::Provision && config.grants.csi.is_some() {
                let is_unnamed = self.intent.as_ref().is_some_and(|mark| mark.place.is_none() && mark.csi.is_some());
                self.is_in_doubt = is_unnamed && result.as_ref().is_err_and(|error| !error.kind.is_final());
            }
            match result {
                Ok(outcome) => return Ok(Some((outcome, locked))),
                Err(error) if host_calls.is_some() && error.cause == Some(Cause::TooManyHostCalls) => {
                    return Ok(None);
                }
                Err(error) if error.kind == Kind::Pending && started.elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn provision(&mut self, host_calls: Option<usize>) -> Result<Option<Offer>> {
        let Some((outcome, mut locked)) = self.call(Operation::Provision, None, host_calls).await? else {
            return Ok(None);
        };
        let source = outcome.source.ok_or_else(|| Kind::Failed.error("the plugin gave no source"))?;
        locked.step(|volume| volume.check_made()).await?;
        Ok(Some(Offer { bytes: outcome.bytes, size_enforced: false, source }))
    }

    pub async fn mark_published(&mut self, offer: Offer) -> Result<()> {
        self.update(|mark| (mark.state, mark.offer) = (State::Offered, Some(offer))).await?;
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
        let Some((outcome, mut locked)) =
            self.call(Operation::Expand, Some(SizeRange { least: bytes, most: None }), host_calls).await?
        else {
            return Ok(None);
        };
        locked.step(|volume| volume.check_present()).await.map(|()| Some(outcome.bytes))
    }

    /// Has the plugin delete, with no notes, and leaves the host's part undone. `false` if it was stopped.
    pub async fn ask_to_delete(&mut self, host_calls: Option<usize>) -> Result<bool> {
        let Some((_, mut locked)) = self.call(Operation::Delete, None, host_calls).await? else { return Ok(false) };
        locked.step(|volume| volume.check_given_up()).await.map(|()| true)
    }

    /// Deletes for good, and checks that nothing is left.
    pub async fn delete(&mut self) -> Result<()> {
        if let Some((_, mut locked)) = self.call(Operation::Delete, None, None).await? {
            let has_archives = self.backend.config.grants.dirs.is_some();
            locked
                .lend(PATIENCE, move |mut volume| {
                    volume.destroy().and_then(|()| volume.forget())?;
                    if has_archives { volume.destroy_archive() } else { Ok(()) }
                })
                .await?;
        }
        self.intent = None;
        match self.is_left().await? {
            true => Err(Kind::Failed.error("the volume's mark is still there")),
            false => Ok(()),
        }
    }

    pub async fn is_left(&self) -> Result<bool> {
        let marks =
            self.backend.store()?.marks(self.access.clone(), Reading::Fresh, |mark| mark.cluster == CLUSTER).await?;
        Ok(marks.iter().any(|mark| mark.volume == self.name)
            || (self.backend.config.grants.csi.is_some() && self.intent.is_some()))
    }
}

fn end(mark: &mut Mark) {
    mark.state =
        if matches!(mark.state, State::Published | State::Deleting) { State::Deleting } else { State::Undoing };
    mark.notes.clear();
}
