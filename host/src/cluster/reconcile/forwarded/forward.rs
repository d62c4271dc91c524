//! Work on a CSI volume whose lock is held.

use std::sync::Arc;

use tracing::warn;
use wharfinger_storage::config::grants::CsiGrant;
use wharfinger_storage::model::csi::Credentials;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::stores::csi::{self, CallContext};

use crate::cluster::csi::CsiState;
use crate::cluster::objects::Pv;
use crate::cluster::reconcile::task::Task;

pub struct Forward<'a> {
    pub task: Task<'a>,
    pub csi_state: &'a Arc<CsiState>,
    pub grant: &'a CsiGrant,
}

impl Forward<'_> {
    /// Ends the intent of a volume that has a PV.
    pub fn close(&self, intent: &Mark) {
        self.csi_state.journal.forget(self.task.name);
        if intent.state == State::Offered {
            self.task.announce(&intent.request.claim);
        }
    }

    /// The same name gives the same volume, so a PV of this name and driver names ours.
    pub fn is_here(&self, pv: &Pv) -> bool {
        self.csi_state.is_here(pv, &self.task.context.node()) == Ok(true)
    }

    pub fn assume(&mut self, mark: Mark, credentials: Credentials) -> Result<()> {
        self.task.locked.touch(|volume| csi::assume(volume, mark, CallContext { credentials, enter: None }))
    }

    pub fn name_is_taken(&self) -> Error {
        let name = self.task.name;
        Kind::Invalid.error(format!(
            "another claim's volume is named {name}: make the claim again, or raise volumeNameUIDLength"
        ))
    }

    /// A Secret often goes with its claim's namespace, and a driver may not need it.
    pub async fn destroy(&mut self, mark: Mark, credentials: Result<Credentials>) -> Result<()> {
        let (credentials, lack) = match credentials {
            Ok(credentials) => (credentials, None),
            Err(error) if error.kind == Kind::Missing => {
                warn!("trying to delete without it: {error}");
                (Credentials::default(), Some(error))
            }
            Err(error) => return Err(error),
        };
        self.assume(mark, credentials)?;
        self.task.destroy_storage().await.map_err(|error| match lack {
            Some(lack) => error.kind.error(format!("{lack}. Without it, {error}")),
            None => error,
        })
    }
}
