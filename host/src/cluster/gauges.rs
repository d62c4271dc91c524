//! The metrics that describe how things stand.

use super::controller::Controller;
use crate::metrics::Scrape;
use crate::model::mark::State;

/// For each backend: the fullest volumes.
const MAX_VOLUMES: usize = 500;

impl Controller {
    pub fn metrics(&self) -> String {
        let mut scrape = Scrape::begin();
        let ready = scrape.gauges("backend_ready", "Whether this host could serve the backend");
        let queue = scrape.gauges("queue_depth", "Volumes that wait for work, are at work, or back off");
        let free = scrape.gauges("pool_free_bytes", "Free space of a root, a volume group or a thin pool");
        let size = scrape.gauges("pool_size_bytes", "Size of a root, a volume group or a thin pool");
        let used = scrape.gauges("volume_used_bytes", "Space that a volume uses");
        let unhealthy =
            scrape.gauges("unhealthy_volumes", "Volumes with a PV whose storage is missing or cannot be restored");
        let orphans = scrape.gauges("orphans", "Volumes that are kept, and have no PV");
        for duty in self.duties.borrow().values() {
            let (config, post) = (duty.backend.borrow().config.clone(), duty.post());
            let backend = ("backend", config.name.as_str());
            ready.set(&[backend], post.as_ref().is_some_and(|post| post.check_able().is_ok()).into());
            queue.set(&[backend], self.queue.depth(&config.duty()) as u64);
            for pool in post.iter().flat_map(|post| &post.pools) {
                free.set(&[backend, ("pool", &pool.name)], pool.free);
                size.set(&[backend, ("pool", &pool.name)], pool.bytes);
            }
            let (missing, unserved) = duty.ledger.count_unhealthy();
            unhealthy.set(&[backend, ("reason", "missing")], missing as u64);
            unhealthy.set(&[backend, ("reason", "unserved")], unserved as u64);

            let stock = duty.stock.borrow();
            let mut fullest: Vec<_> = stock.iter().filter_map(|found| Some((found.used?, found))).collect();
            fullest.sort_by_key(|(used, found)| std::cmp::Reverse(*used / found.gist.bytes.div_ceil(1000).max(1)));
            for (bytes, found) in fullest.into_iter().take(MAX_VOLUMES) {
                used.set(&[backend, ("volume", &found.volume)], bytes);
            }
            let is_orphan = |state, volume: &str| {
                state == State::Kept
                    || (state == State::Published
                        && self.cache.pvs.get(volume).is_none()
                        && duty.ledger.get(volume).is_some())
            };
            let intents = post.iter().flat_map(|post| &post.desk).flat_map(|desk| desk.journal.marks());
            let count = stock.iter().filter(|found| is_orphan(found.state, &found.volume)).count();
            orphans.set(&[backend], (count + intents.filter(|mark| mark.state == State::Kept).count()) as u64);
        }
        scrape.finish()
    }
}
