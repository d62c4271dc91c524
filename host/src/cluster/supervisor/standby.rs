//! What a host does while another has the Lease.

use wharfinger_storage::Reading;
use wharfinger_storage::exports::foreign_target::{self, LEAVE_PATIENCE};
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::mark::Mark;

use crate::cluster::backend_state::BackendStatus;
use crate::cluster::verified_store::VerifiedStore;

/// Logs out of the remote disks that this node had begun to format. The leader waits for that.
pub async fn leave_targets(status: &BackendStatus, store: &VerifiedStore, node: &str) -> Result<()> {
    if status.backend.config.grants.remote.as_ref().is_none_or(|remote| remote.iscsi.is_none()) {
        return Ok(());
    }
    let node = node.to_string();
    let is_ours = move |mark: &Mark| mark.formatter.as_ref() == Some(&node);
    for mark in store.handle.marks(status.access(store), Reading::Fresh, is_ours.clone()).await? {
        let mut locked = store.handle.lock_volume(status.access(store), &mark.volume).await?;
        if locked.mark().is_some_and(&is_ours) {
            locked.lend(LEAVE_PATIENCE, |mut volume| foreign_target::leave(&mut volume)).await?;
        }
    }
    Ok(())
}
