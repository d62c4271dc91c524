//! What the host watches only while it has a backend with `csiDriver`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::Api;

use super::context::Context;
use super::listing::Query;
use super::objects::Attachment;
use super::queue::Urgency;
use super::workers::Workers;

pub async fn watch(workers: &Arc<Workers>, resync: Duration) {
    let (context, cache) = (&*workers.context, &workers.context.cache);
    let mut backends = context.backends.subscribe();
    loop {
        let (round, drivers) = (cache.round(), drivers_of(context));
        let drivers_change = async {
            while drivers_of(context) == drivers {
                let _ = backends.changed().await;
            }
        };
        cache.attachments.is_synced.send_replace(false);
        tokio::select! {
            // What makes the host doubt its own tables holds for these too.
            () = cache.round_ends(round) => {}
            () = drivers_change => {}
            () = follow_attachments(workers, &drivers, resync), if !drivers.is_empty() => {}
        }
    }
}

fn drivers_of(context: &Context) -> BTreeSet<String> {
    let configs = context.all_backends().into_iter().map(|state| state.backend.borrow().config.clone());
    configs.filter(|config| config.is_csi_driver).map(|config| config.provisioner.clone()).collect()
}

async fn follow_attachments(workers: &Arc<Workers>, drivers: &BTreeSet<String>, resync: Duration) {
    let context = &workers.context;
    let keep = |found: &Attachment| (found.name.clone(), drivers.contains(&found.driver));
    let changed = |old: Option<&Attachment>, new: Option<&Attachment>| {
        // Our own writes must not cut a backoff short.
        let is_same_wish = old.zip(new).is_some_and(|(old, new)| old.is_deleting == new.is_deleting);
        let urgency = if is_same_wish { Urgency::InTurn } else { Urgency::Now };
        if let Some(Attachment { driver, volume: Some(volume), .. }) = new.or(old) {
            workers.enqueue_for(driver, volume, urgency);
        }
    };
    let api = Api::<VolumeAttachment>::all(context.kube.client.clone());
    context.cache.attachments.follow(api, Query::all(resync), keep, changed).await;
}
