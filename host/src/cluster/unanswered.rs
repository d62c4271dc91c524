//! Warns of each VolumeSnapshotContent that no running host can answer. Nobody else could tell why it waits.

use std::collections::HashSet;
use std::time::Duration;

use super::context::Context;
use super::events::Note;
use super::objects::Content;
use super::placement;

/// A content gets its Warning if it has waited at two looks in a row.
const BETWEEN_LOOKS: Duration = Duration::from_secs(15);

pub async fn warn_for_ever(context: &Context) {
    let mut earlier = HashSet::new();
    loop {
        tokio::time::sleep(BETWEEN_LOOKS).await;
        let due = context.cache.contents.filter(Content::is_due);
        let waiting: Vec<_> = due.iter().filter_map(|content| Some((content, explain(context, content)?))).collect();
        for (content, message) in waiting.iter().filter(|(content, _)| earlier.contains(&content.uid)) {
            if is_speaker(context, content) {
                let (about, reason) = (content.audience(), content.failure_reason());
                context.events.warning(Note { about, from: &content.driver, reason, message }).await;
            }
        }
        earlier = waiting.iter().map(|(content, _)| content.uid.clone()).collect();
    }
}

fn explain(context: &Context, content: &Content) -> Option<String> {
    const WAY_OUT: &str = "If that is gone for good, delete the content, and take its finalizer off";
    let (store, volume) = (content.store.as_ref()?, content.volume.as_ref());
    let pv = volume.and_then(|volume| context.cache.all_pvs.get(volume));
    // snapshot-controller does not compare the two.
    if let Some(driver) = pv.as_ref().and_then(|pv| pv.leads.csi_driver()).filter(|own| *own != content.driver) {
        return Some(format!(
            "its class is another driver's: delete the snapshot, and take one with a class of {driver}"
        ));
    }
    let has_store = context.backends_of(&content.driver).iter().any(|(_, state)| {
        state.status().is_some_and(|status| status.store.as_ref().is_ok_and(|own| own.ids.contains(store)))
    });
    let is_untouched = !content.is_being_created && content.status == Default::default();
    match content.node.clone().or_else(|| pv?.node) {
        Some(node) if context.cache.has_host_on(&node) => None,
        _ if has_store => None,
        Some(node) => Some(format!("the snapshot waits for the host on node {node}: start it. {WAY_OUT}")),
        None => is_untouched.then(|| format!("no running host has the store {store}: bring it back. {WAY_OUT}")),
    }
}

fn is_speaker(context: &Context, content: &Content) -> bool {
    let peers = context.cache.peers.all();
    let hosts = peers.iter().filter_map(|peer| peer.alive()).filter(|host| host.provisioner == content.driver);
    placement::speaker(&content.uid, &hosts.cloned().collect::<Vec<_>>()) == Some(&context.node_name)
}
