//! The metrics that describe how things stand.

use std::collections::{BTreeMap, HashSet};

use wharfinger_storage::Listed;
use wharfinger_storage::model::fill::{Fill, Usage};
use wharfinger_storage::model::mark::State;

use super::context::Context;
use super::queue::Queue;
use crate::metrics::Scrape;

/// For each backend: the fullest volumes.
const MAX_VOLUMES: usize = 500;

fn thousandths(fill: Fill) -> u64 {
    fill.used / fill.bytes.div_ceil(1000).max(1)
}

pub fn scrape(context: &Context, waiting: &Queue) -> String {
    let mut scrape = Scrape::begin();
    let ready = scrape.gauges("backend_ready", "Whether this host could serve the backend");
    let queue = scrape.gauges("queue_depth", "Volumes that wait for work, are at work, or back off");
    let free = scrape.gauges("pool_free_bytes", "Free space of a root, a volume group or a thin pool");
    let size = scrape.gauges("pool_size_bytes", "Size of a root, a volume group or a thin pool");
    let metadata_used = scrape.gauges("pool_metadata_used_bytes", "Space that a thin pool's metadata uses");
    let metadata_size = scrape.gauges("pool_metadata_size_bytes", "Space that a thin pool has for its metadata");
    let volume_used = scrape.gauges("volume_used_bytes", "Space that a volume uses");
    let volume_size = scrape.gauges("volume_size_bytes", "Space that a volume can use");
    let unhealthy =
        scrape.gauges("unhealthy_volumes", "Volumes with a PV whose storage is missing or cannot be restored");
    let orphans = scrape.gauges("orphans", "Volumes that are kept and have no PV, and snapshots with no content");
    let snapshots = scrape.gauges("snapshots", "Snapshots in the store, by whether they are ready");
    let snapshots_size = scrape.gauges("snapshots_size_bytes", "The sizes of those that are ready, added up");
    let moves = scrape.gauges("moves", "Volumes that are being moved or cloned to this node or from it, by phase");
    let move_done = scrape.gauges("move_done_bytes", "How far the present pass over an arriving volume has got");
    let move_size = scrape.gauges("move_size_bytes", "How far that pass has to go in all");
    let named: HashSet<String> = context.cache.contents.all().iter().map(|content| content.snapshot.clone()).collect();
    for state in context.all_backends() {
        let (config, status) = (state.backend.borrow().config.clone(), state.status());
        let backend = ("backend", config.name.as_str());
        ready.set(&[backend], status.as_ref().is_some_and(|status| context.check_takes_claims(status).is_ok()).into());
        queue.set(&[backend], waiting.depth(&config.key()) as u64);
        for pool in status.iter().flat_map(|status| &status.pools) {
            let labels = [backend, ("pool", &pool.name)];
            free.set(&labels, pool.free);
            size.set(&labels, pool.bytes);
            if let Some(metadata) = pool.metadata {
                metadata_used.set(&labels, metadata.used);
                metadata_size.set(&labels, metadata.bytes);
            }
        }
        let mut counts = BTreeMap::new();
        let volumes = context.cache.moves.all().into_iter().filter_map(|seen| Some(seen.0.as_ref()?.volume.clone()));
        for found in volumes.filter_map(|volume| context.cache.move_of(&config, &volume)) {
            let is_arriving = found.to == context.node_name;
            *counts.entry((if is_arriving { "in" } else { "out" }, found.phase)).or_insert(0) += 1;
            if is_arriving {
                move_done.set(&[backend, ("volume", &found.volume)], found.progress.done);
                move_size.set(&[backend, ("volume", &found.volume)], found.progress.total);
            }
        }
        for ((direction, phase), count) in counts {
            moves.set(&[backend, ("direction", direction), ("phase", &phase.name())], count);
        }
        let (missing, unserved) = state.index.count_unhealthy();
        unhealthy.set(&[backend, ("reason", "missing")], missing as u64);
        unhealthy.set(&[backend, ("reason", "unserved")], unserved as u64);

        let last_sweep = state.last_sweep.borrow();
        let mut fullest: Vec<_> =
            last_sweep.iter().filter_map(|found| Some((found, found.measured.as_ref()?))).collect();
        fullest.sort_by_key(|(_, measured)| std::cmp::Reverse(thousandths(measured.usage.fill())));
        for (found, measured) in fullest.into_iter().take(MAX_VOLUMES) {
            let claim = context.cache.pvs.get(&found.volume).map(|_| &measured.claim);
            let measure = match measured.usage {
                Usage::Filesystem(_) => "filesystem",
                Usage::Allocated(_) => "allocated",
            };
            let labels = [
                backend,
                ("volume", &found.volume),
                ("claim", claim.map_or("", |claim| &claim.name)),
                // Prometheus gives `namespace` to the host's pod.
                ("claim_namespace", claim.map_or("", |claim| &claim.namespace)),
                ("measure", measure),
            ];
            volume_used.set(&labels, measured.usage.fill().used);
            volume_size.set(&labels, measured.usage.fill().bytes);
        }
        let is_orphan = |marked, volume: &str| {
            marked == State::Kept
                || (marked == State::Published
                    && context.cache.pvs.get(volume).is_none()
                    && state.index.get(volume).is_some())
        };
        let intents =
            status.iter().flat_map(|status| &status.csi_state).flat_map(|csi_state| csi_state.journal.marks());
        let count = last_sweep.iter().filter(|found| is_orphan(found.state, &found.volume)).count();
        let (ready, unfinished): (Vec<_>, Vec<_>) =
            last_sweep.iter().filter(|found| found.snapshot_bytes.is_some()).partition(|found| found.is_sound);
        if config.is_csi_driver {
            snapshots.set(&[backend, ("state", "ready")], ready.len() as u64);
            snapshots.set(&[backend, ("state", "unfinished")], unfinished.len() as u64);
            snapshots_size
                .set(&[backend], ready.iter().filter_map(|found| found.snapshot_bytes).fold(0, u64::saturating_add));
        }
        let is_unnamed = |found: &&&Listed| context.cache.contents.is_synced() && !named.contains(&found.volume);
        let count = count + ready.iter().filter(is_unnamed).count();
        let retained =
            status.iter().flat_map(|status| &status.csi_state).flat_map(|csi_state| csi_state.retained.volumes());
        let count = count + retained.filter(|volume| context.cache.pvs.get(volume).is_none()).count();
        orphans.set(&[backend], (count + intents.filter(|mark| mark.state == State::Kept).count()) as u64);
    }
    scrape.finish()
}
