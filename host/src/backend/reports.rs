//! Asks a plugin how its store stands: whether it is fit for work, and how much room it has.

use wharfinger_storage::health::{Finding, Pool, StoreHealth};
use wharfinger_storage::model::error::{Cause, Kind, Result};
use wharfinger_storage::model::size;

use super::loaded::Backend;
use crate::capabilities::StoreCall;
use crate::runtime::{Allowance, Question, Room};

impl Backend {
    /// What the host finds, and what the plugin adds to that. Changes nothing.
    pub async fn health(&self) -> Result<StoreHealth> {
        let mut health = self.store()?.health(&self.config).await;
        let Ok(plugin) = self.equipped() else { return Ok(health) };
        if health.findings.iter().any(|finding| finding.result.is_err()) {
            return Ok(health);
        }
        if plugin.code.can_answer(Question::Health) {
            health
                .findings
                .push(Finding::new("the plugin's check of its store", self.ask(Question::Health).await.map(drop)));
        }
        if health.pools.is_empty() {
            match self.room().await {
                Ok(Some(Room { free, total })) => {
                    health.room = free;
                    health.pools.push(Pool { name: self.config.name.clone(), free, bytes: total, metadata: None });
                }
                Ok(None) => {}
                Err(error) => tracing::warn!("cannot tell how much room the store has: {error}"),
            }
        }
        Ok(health)
    }

    /// `None` if the plugin does not tell, or lacks the template by which it would.
    pub(super) async fn room(&self) -> Result<Option<Room>> {
        if !self.equipped()?.code.can_answer(Question::Capacity) {
            return Ok(None);
        }
        match self.ask(Question::Capacity).await {
            Err(error) if [Kind::Unsupported, Kind::Denied].contains(&error.kind) => Ok(None),
            // It says nothing of any volume.
            Err(error) => Err(Kind::Retry.error(error.message)),
            Ok(room) => {
                Ok(room.map(|Room { free, total }| Room { free: free.min(size::MAX), total: total.min(size::MAX) }))
            }
        }
    }

    async fn ask(&self, question: Question) -> Result<Option<Room>> {
        let (plugin, config) = (self.equipped()?, &self.config);
        let ask = async |memory: Allowance| {
            let (plugin, backend) = (plugin.clone(), config.clone());
            let call =
                move |reader, deadline| plugin.code.answer(question, StoreCall::new(backend, reader, deadline), memory);
            self.store()?.read(config, call).await
        };
        match ask(plugin.memory.reserve_likely(&config.name, "", config.limits.memory).await?).await {
            Err(error) if error.cause == Some(Cause::NoMemory) => {
                ask(plugin.memory.reserve_all(&config.name, "", config.limits.memory).await?).await
            }
            answered => answered,
        }
    }
}
