//! Holds a sweep against the VolumeSnapshotContents.

use std::collections::HashSet;
use std::sync::Arc;

use wharfinger_storage::Listed;

use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::objects::Content;
use crate::cluster::queue::{Key, Urgency};
use crate::cluster::verified_store::VerifiedStore;
use crate::cluster::volume_index::Condition;
use crate::cluster::workers::Workers;

/// A snapshot that is whole, and whose content says so, needs no look.
pub fn enqueue_doubtful(
    workers: &Arc<Workers>,
    state: &BackendState,
    status: &BackendStatus,
    store: &VerifiedStore,
    swept: &[Listed],
) {
    let (context, config) = (&workers.context, &status.backend.config);
    let snapshots = || swept.iter().filter(|found| found.snapshot_bytes.is_some());
    let whole: HashSet<&String> = snapshots().filter(|found| found.is_sound).map(|found| &found.volume).collect();
    let own_node = store.is_node_bound.then_some(&context.node_name);
    let has_moved = |content: &Content| {
        content.node.as_ref() != own_node && content.node.as_ref().is_none_or(|node| !context.cache.has_host_on(node))
    };
    let is_doubtful = |content: &Content| match whole.contains(&content.snapshot) {
        true => has_moved(content),
        // A sibling that shares the store sweeps its own, and lists none of this backend's.
        false => content.node.as_ref() == own_node && !config.has_siblings(),
    };
    let is_here = |content: &Content| content.store.as_ref().is_none_or(|id| store.ids.contains(id));
    let contents = context.cache.contents.filter(|content| content.driver == config.provisioner && is_here(content));
    let doubtful =
        contents.iter().filter(|content| !content.is_due() && is_doubtful(content)).map(|content| &content.snapshot);
    let unfinished = snapshots().filter(|found| !found.is_sound).map(|found| &found.volume);
    for name in doubtful.chain(unfinished) {
        state.index.set(name, Some(Condition::Unsettled));
        workers.enqueue(Key::new(&config.key(), name), Urgency::InTurn);
    }
}
