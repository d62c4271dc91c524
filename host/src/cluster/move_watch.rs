//! While moves are on, watches the records of those that this host takes part in, and removes them in the end.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::Api;
use tracing::warn;

use super::beat::sleep_about;
use super::context::Context;
use super::listing::Query;
use super::moves::records::Records;
use super::objects::{Lease, MOVE, Move, SeenMove};
use super::queue::{Key, Urgency};
use super::workers::Workers;

/// How long `claim status` can tell how a move ended.
const KEPT_FOR: Duration = Duration::from_hours(1);
const TICK: Duration = Duration::from_secs(1);
const TIDY_AFTER: Duration = Duration::from_secs(30);

pub async fn watch(workers: &Arc<Workers>, resync: Duration) {
    let context = &*workers.context;
    let are_on = || context.all_backends().iter().any(|state| state.backend.borrow().settings.moves.is_some());
    let mut ended = HashMap::new();
    loop {
        let (round, was_on) = (context.cache.round(), are_on());
        let switch = async {
            while are_on() == was_on {
                sleep_about(TICK).await;
            }
        };
        if !was_on {
            context.cache.moves.clear();
            context.move_server.retain(|_, _| false);
        }
        tokio::select! {
            // What makes the host doubt its own tables holds for this one too.
            () = context.cache.round_ends(round) => {}
            () = switch => {}
            _ = futures::future::join(follow(workers, resync), tidy_for_ever(context, &mut ended)), if was_on => {}
        }
    }
}

async fn follow(workers: &Arc<Workers>, resync: Duration) {
    let context = &workers.context;
    let keep = |SeenMove(found): &SeenMove| match found {
        Some(found) => (found.volume.clone(), [&found.from, &found.to].contains(&&context.node_name)),
        None => (String::new(), false),
    };
    let changed = |old: Option<&SeenMove>, new: Option<&SeenMove>| {
        let [old, new] = [old, new].map(|seen| seen?.0.as_ref());
        if !old.zip(new).is_some_and(|(old, new)| old.is_as_far_as(new)) {
            for found in old.into_iter().chain(new) {
                workers.enqueue(Key::new(&found.backend, &found.volume), Urgency::Now);
            }
        }
    };
    let leases = Api::<Lease>::default_namespaced(context.kube.client.clone());
    context.cache.moves.follow(leases, Query::all(resync).labels(MOVE), keep, changed).await;
}

/// `ended` has the time at which each move was first seen to have ended.
async fn tidy_for_ever(context: &Context, ended: &mut HashMap<String, Instant>) {
    loop {
        tokio::time::sleep(TIDY_AFTER).await;
        let backends = context.backends.borrow().clone();
        context.move_server.retain(|backend, _| backends.contains_key(backend));
        let all = context.cache.moves.all();
        let earlier = std::mem::take(ended);
        for found in all.iter().filter_map(|seen| seen.0.as_ref()) {
            let since = earlier.get(&found.id).copied().unwrap_or_else(Instant::now);
            ended.extend(found.phase.has_ended().then(|| (found.id.clone(), since)));
            if (since.elapsed() > KEPT_FOR || is_unwanted_clone(context, found))
                && let Err(error) = Records::of(&context.kube).remove(found).await
            {
                warn!("{error}");
            }
        }
    }
}

/// Its new node may be down.
fn is_unwanted_clone(context: &Context, found: &Move) -> bool {
    let claims = &context.cache.claims;
    found.is_clone() && claims.is_synced() && claims.get(&found.volume).is_none_or(|claim| !claim.is_waiting())
}
