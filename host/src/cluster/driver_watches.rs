//! What the host watches only while it has a backend with `csiDriver`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::Api;
use tracing::warn;
use wharfinger_storage::model::csi::OriginKind;

use super::context::Context;
use super::listing::{Pauses, Query};
use super::objects::{Attachment, Content, DataSource};
use super::queue::Urgency;
use super::workers::Workers;
use super::{snapshot_api, unanswered};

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
        cache.contents.is_synced.send_replace(false);
        let follow = async {
            tokio::join!(
                follow_attachments(workers, &drivers, resync),
                follow_contents(workers, &drivers, resync),
                unanswered::warn_for_ever(context)
            )
        };
        tokio::select! {
            // What makes the host doubt its own tables holds for these too.
            () = cache.round_ends(round) => {}
            () = drivers_change => {}
            _ = follow, if !drivers.is_empty() => {}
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

async fn follow_contents(workers: &Arc<Workers>, drivers: &BTreeSet<String>, resync: Duration) {
    let context = &workers.context;
    let keep = |found: &Content| (found.name.clone(), drivers.contains(&found.driver));
    let changed = |old: Option<&Content>, new: Option<&Content>| {
        let wish = |content: &Content| (content.is_let_go, content.is_retained);
        // Our own writes must not cut a backoff short.
        let urgency = if old.map(wish) == new.map(wish) { Urgency::InTurn } else { Urgency::Now };
        if let Some(content) = new.or(old).filter(|content| content.is_due()) {
            workers.enqueue_for(&content.driver, &content.snapshot, urgency);
        }
        if let Some(Content { owner, .. }) = new.filter(|content| content.status.is_ready) {
            let source = Some(DataSource::Copy(OriginKind::Snapshot, owner.name.clone()));
            workers.enqueue_waiting(
                |claim| claim.id.namespace == owner.namespace && claim.spec.data_source == source,
                Urgency::Now,
            );
        }
    };
    let (query, mut pauses) = (Query::all(resync), Pauses::default());
    loop {
        match snapshot_api::are_installed(&context.kube).await {
            Ok(true) => {
                let api = context.kube.content_api();
                let cause = context.cache.contents.follow_once(api, query.clone(), |_| {}, keep, changed).await;
                warn!("listing again, since {cause}");
            }
            // Volumes work without them.
            Ok(false) => tokio::time::sleep(resync).await,
            Err(error) => warn!("{error}"),
        }
        pauses.wait().await;
    }
}
