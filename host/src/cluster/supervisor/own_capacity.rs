//! Publishes the room of a backend with `csiDriver`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;
use wharfinger_storage::model::csi::Segment;
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::parameters::NODES;
use wharfinger_storage::model::size;
use wharfinger_storage::model::text::comma_list;

use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::beat::sleep_about;
use crate::cluster::capacities::{Capacities, Figures};
use crate::cluster::context::Context;
use crate::cluster::objects::{Class, HOSTNAME_LABEL, Node};

const TICK: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
struct Report {
    classes: BTreeSet<String>,
    node: Arc<Node>,
    room: u64,
}

pub async fn report_for_ever(context: Arc<Context>, state: Arc<BackendState>) {
    let (mut last, mut failures): (Option<(Report, Instant)>, u32) = (None, 0);
    loop {
        let backoff = state.backend.borrow().settings.backoff.after(failures);
        sleep_about(TICK.max(backoff)).await;
        let status = state.status().filter(|status| context.cache.is_synced() && context.is_current(status));
        let Some((status, report)) = status.and_then(|status| Some((status.clone(), Report::of(&context, &status)?)))
        else {
            continue;
        };
        let is_due = match &last {
            Some((old, time)) => {
                *old != report || (!old.classes.is_empty() && time.elapsed() > status.backend.settings.resync)
            }
            None => !report.classes.is_empty(),
        };
        if !is_due {
            continue;
        }
        match report.publish(&context, &status).await {
            Ok(()) => {
                last = Some((report, Instant::now()));
                failures = 0;
            }
            Err(error) => {
                warn!("cannot publish this node's room, without which no pod with a new claim is scheduled: {error}");
                failures = failures.saturating_add(1);
            }
        }
    }
}

/// Keeps the highest seven bits, so that a pod's every write is no write to the API server. It rounds up, since a
/// claim that does not fit is handed back, while one that the scheduler refuses is never tried.
fn coarse(bytes: u64) -> u64 {
    bytes.next_multiple_of(1 << bytes.max(1).ilog2().saturating_sub(6)).min(size::MAX)
}

impl Report {
    fn of(context: &Context, status: &BackendStatus) -> Option<Self> {
        let (config, node) = (&status.backend.config, context.cache.nodes.get(&context.node_name)?);
        let is_on_node = status.backend.known_scope().ok()? == Scope::Node;
        // The scheduler asks only about classes that wait for it.
        let is_served = |class: &Class| {
            let nodes =
                config.class_match.parameters(&class.parameters).remove(NODES).or(config.defaults().remove(NODES));
            class.provisioner == config.provisioner
                && class.waits_for_consumer
                && config.taker(&class.parameters) == Ok(&config.name)
                && nodes.is_none_or(|nodes| comma_list(&nodes).any(|name| name == node.name))
        };
        let classes = context.cache.classes.filter(|class| config.is_csi_driver && is_served(class));
        let room = match status.check_able() {
            Err(_) => 0,
            // Its store does not tell, or no choice of node would help.
            Ok(()) if status.pools.is_empty() || !is_on_node => size::MAX,
            Ok(()) => coarse(status.room.min(size::MAX)),
        };
        let room = if classes.is_empty() { 0 } else { room };
        Some(Self { classes: classes.iter().map(|class| class.name.clone()).collect(), node, room })
    }

    async fn publish(&self, context: &Context, status: &BackendStatus) -> Result<()> {
        let config = &status.backend.config;
        // With no labels it counts for every node.
        let segment = match config.grants.serves_over_network() {
            true => Segment::new(),
            false => Segment::from([(HOSTNAME_LABEL.into(), self.node.hostname().into())]),
        };
        let (key, node) = (config.key(), Some(&*self.node.name));
        let mut capacities = Capacities::read(&context.kube, &key, node, &config.provisioner, &status.fence).await?;
        capacities.node = Some(&self.node);
        for class in &self.classes {
            capacities.publish(class, &segment, Figures { free: self.room, largest_volume: None }).await?;
        }
        capacities.keep_only(self.classes.iter().map(|class| (class, &segment)).collect()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_never_too_low_and_at_most_two_percent_too_high() {
        for bytes in [0, 1, 127, 129, (1 << 30) - 1, 1 << 30, (1 << 30) + 1, 999_999_999_999, size::MAX] {
            assert!((bytes..=bytes + bytes / 50).contains(&coarse(bytes)), "{bytes}");
        }
        assert_eq!(coarse((100 << 30) - 4096), coarse((100 << 30) - (1 << 20)));
    }
}
