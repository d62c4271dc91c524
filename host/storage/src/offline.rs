//! Serves a node's volumes from their marks while there is no API server. Makes, grows and destroys nothing.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::access::Access;
use crate::config::{BackendConfig, Settings};
use crate::exports::iscsi;
use crate::handle::StoreHandle;
use crate::model::error::{Kind, Result};
use crate::model::fence::Fence;
use crate::model::mark::State;
use crate::system::lock::{Lock, node_folder};
use crate::{exports, node_state, shutdown};

/// A disk may come late at boot.
const RETRY_AFTER: Duration = Duration::from_secs(5);
const LOOK_FOR_HOST_AFTER: Duration = Duration::from_secs(2);

/// One for each backend that this process has served with a cluster. They tell a [stand-in](stand_in) to go.
static PRESENCES: Mutex<Vec<Lock>> = Mutex::new(Vec::new());

/// `None` if a host has it, be that this process.
fn take_presence(backend: &BackendConfig, node: &str) -> io::Result<Option<Lock>> {
    Lock::try_take(&node_folder()?, &format!("host {node} {}", backend.name))
}

/// Readies the node for its next shutdown and boot. A host does this whenever it has verified the backend's store.
pub async fn prepare(backend: &Arc<BackendConfig>, cluster: &str, node: &str) {
    if !backend.grants.is_tied_to_node() {
        return;
    }
    let (backend, cluster, node) = (backend.clone(), cluster.to_string(), node.to_string());
    let _ = spawn_blocking(move || {
        let presence = take_presence(&backend, &node).ok().flatten();
        PRESENCES.lock().unwrap_or_else(PoisonError::into_inner).extend(presence);
        node_state::save_cluster(&backend.name, &cluster);
        shutdown::ensure_order(&backend.grants);
    })
    .await;
}

/// `None` for a backend that has never served on this node, or whose volumes need nothing of it.
fn last_cluster(backend: &BackendConfig, settings: &Settings) -> Option<String> {
    if !backend.grants.is_tied_to_node() {
        return None;
    }
    settings.cluster_id.clone().or_else(|| node_state::cluster(&backend.name))
}

/// Serves until a host with a cluster takes the backend over. Its config may be newer, and the two must not take turns.
pub async fn stand_in(backend: &BackendConfig, settings: &Settings, node: &str) {
    if let Some(problem) = &backend.unread {
        return warn!("nothing is served: {}", problem.without_line());
    }
    let (Some(store), Some(_)) = (StoreHandle::without_cluster(&backend.grants), last_cluster(backend, settings))
    else {
        return info!("there is nothing to serve");
    };
    let backend = Arc::new(backend.clone());
    let host_comes = async {
        while !matches!(take_presence(&backend, node), Ok(None)) {
            sleep(LOOK_FOR_HOST_AFTER).await;
        }
    };
    tokio::select! {
        biased;
        () = host_comes => info!("a host has taken over"),
        never = keep_serving(&store, &backend, settings, node) => match never {},
    }
}

pub async fn keep_serving(
    store: &StoreHandle,
    backend: &Arc<BackendConfig>,
    settings: &Settings,
    node: &str,
) -> Infallible {
    let Some(cluster) = last_cluster(backend, settings) else { return std::future::pending().await };
    let grants = backend.grants.clone();
    let _ = spawn_blocking(move || shutdown::ensure_order(&grants)).await;
    let mut last = None;
    loop {
        let lost_targets = iscsi::targets_are_lost(&backend.grants);
        let served = serve(store, backend, &cluster, node).await;
        match &served {
            _ if last.as_ref() == Some(&served) => {}
            Ok(count) => info!(count, "with no API server, the volumes are served from their marks"),
            Err(error) => warn!("with no API server, not all volumes are served: {error}"),
        }
        let _ = timeout(if served.is_ok() { settings.resync } else { RETRY_AFTER }, lost_targets).await;
        last = Some(served);
    }
}

/// Returns how many volumes there are. One that fails holds up no other.
async fn serve(store: &StoreHandle, backend: &Arc<BackendConfig>, cluster: &str, node: &str) -> Result<usize> {
    let health = store.health(backend).await;
    let ids = health.ids?;
    if ids.is_empty() {
        return Err(Kind::Retry.error(format!("{} holds no store: mount it", store.name())));
    }
    let access = Access { ids, backend: backend.clone(), fence: Fence::always_open() };
    let chaps = spawn_blocking(node_state::chaps).await.unwrap_or_default();
    let mut listed = store.sweep(access.clone(), cluster.into(), node.into(), chaps.clone()).await?;
    listed.retain(|found| found.state == State::Published && found.snapshot_bytes.is_none());
    let chaps = Arc::new(chaps);
    // A volume group may be missing, with volumes that nothing here knows of.
    let mut outcome = health.findings.into_iter().try_for_each(|finding| finding.result);
    for found in listed.iter().filter(|found| !found.is_sound) {
        let (chaps, node) = (chaps.clone(), node.to_string());
        let restore = async {
            let mut locked = store.lock_volume(access.clone(), &found.volume).await?;
            let Some(mark) = locked.mark().filter(|mark| mark.state == State::Published) else { return Ok(()) };
            if mark.host != node {
                return Err(
                    Kind::Retry.error(format!("node {} marked it, and this is {node}: check --node", mark.host))
                );
            }
            match locked.step(move |volume| exports::restore_with_known_chap(volume, &chaps)).await? {
                true => Ok(()),
                false => Err(Kind::Retry.error("this node has no copy of its CHAP Secret, so its target waits")),
            }
        };
        outcome = outcome.and(restore.await.map_err(|error| error.kind.error(format!("{}: {error}", found.volume))));
    }
    outcome.map(|()| listed.len())
}
