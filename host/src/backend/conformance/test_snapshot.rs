//! One snapshot under test, taken and deleted as the host would, but with no cluster.

use std::sync::Arc;

use wharfinger_storage::model::error::{Cause, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::snapshot::{self, Snapshot};
use wharfinger_storage::{Access, LockedVolume};

use super::test_volume::{CLUSTER, TestVolume, steps_of};
use crate::backend::loaded::Backend;

pub struct TestSnapshot<'a> {
    backend: &'a Backend,
    access: Access,
    pub name: String,
    fresh: Mark,
}

impl<'a> TestSnapshot<'a> {
    /// Takes nothing yet.
    pub async fn of(volume: &TestVolume<'a>) -> Result<Self> {
        let name = snapshot::name_for(&uuid::Uuid::new_v4().to_string());
        let fresh = volume.mark().await?.for_snapshot(&name, CLUSTER, Snapshot::new(&name, CLUSTER, &name));
        Ok(Self { backend: volume.backend, access: volume.access.clone(), name, fresh })
    }

    async fn lock(&self, host_calls: usize) -> Result<LockedVolume> {
        let mut config = (*self.backend.config).clone();
        config.limits.host_calls = host_calls;
        let access = Access { backend: Arc::new(config), ..self.access.clone() };
        let mut locked = self.backend.store()?.lock_volume(access, &self.name).await?;
        locked.touch(|snapshot| snapshot.begin(self.fresh.clone()))?;
        Ok(locked)
    }

    /// `false` if the plugin was stopped, after so many host calls.
    pub async fn take(&mut self, host_calls: usize) -> Result<bool> {
        let most = self.backend.config.limits.host_calls;
        match steps_of(self.backend).take_snapshot(&mut self.lock(host_calls.min(most)).await?).await {
            Err(error) if error.cause == Some(Cause::TooManyHostCalls) && host_calls < most => Ok(false),
            taken => taken.map(|()| true),
        }
    }

    pub async fn delete(&mut self) -> Result<()> {
        let mut locked = self.lock(self.backend.config.limits.host_calls).await?;
        let end = |mark: &mut Mark| {
            let was_whole = matches!(mark.state, State::Published | State::Deleting);
            mark.state = if was_whole { State::Deleting } else { State::Undoing };
        };
        locked.step(move |snapshot| snapshot.update(end)).await?;
        steps_of(self.backend).destroy_snapshot(&mut locked).await
    }
}
