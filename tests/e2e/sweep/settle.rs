//! Waits until claims, PVs and storage agree.

use std::collections::BTreeSet;

use serde_json::Value;
use wharfinger_tests::{eventually, wait_for};

use super::stage::Stage;
use crate::world::*;

pub fn pvs(world: &World) -> Vec<Value> {
    let mut all = API.list(PVS, "").unwrap();
    all.retain(|pv| pv["spec"]["claimRef"]["namespace"] == world.name);
    all
}

/// Gives up only when the count has stood still.
#[track_caller]
pub fn count_down(what: &str, mut left: impl FnMut() -> Vec<String>) {
    let mut now = left();
    while !now.is_empty() {
        let before = now.len();
        let has_shrunk = wait_for(what, || {
            now = left();
            (now.len() < before).then_some(())
        });
        assert!(has_shrunk.is_ok(), "gave up waiting until {what}: {now:?}");
    }
}

/// Waits until exactly these claims have PVs and storage, of this size.
#[track_caller]
pub fn settle(stage: &impl Stage, kept: &[&Claim], mebibytes: u64) {
    let wanted: BTreeSet<&String> = kept.iter().map(|claim| &claim.volume).collect();
    let size = format!("{mebibytes}Mi");
    count_down("PVs and claims agree", || {
        let is_right = |pv: &&Value| {
            let finalizers = pv["metadata"]["finalizers"].to_string();
            pv["status"]["phase"] == "Bound"
                && pv["spec"]["capacity"]["storage"] == size
                && finalizers.contains(FINALIZER)
        };
        let all = pvs(stage.world());
        let right: BTreeSet<String> = all.iter().filter(is_right).map(|pv| text(&pv["metadata"]["name"])).collect();
        let stray = all.iter().map(|pv| text(&pv["metadata"]["name"])).filter(|name| !wanted.contains(name));
        stray.chain(wanted.iter().filter(|name| !right.contains(**name)).map(|name| name.to_string())).collect()
    });
    count_down("storage and PVs agree", || {
        let stored = stage.stored();
        let stray = stored.keys().filter(|name| !wanted.contains(name)).cloned();
        stray
            .chain(wanted.iter().filter(|name| stored.get(**name) != Some(&true)).map(|name| name.to_string()))
            .collect()
    });
    count_down("no claim is still growing", || {
        let is_growing = |claim: &Value| {
            claim["status"]["capacity"]["storage"] != size && !claim.to_string().contains("NodeResizePending")
        };
        let all = API.list(&stage.world().claims(), "").unwrap();
        all.iter().filter(|claim| is_growing(claim)).map(|claim| text(&claim["metadata"]["name"])).collect()
    });
}

#[track_caller]
pub fn wait_until_writes_stop(stage: &impl Stage) {
    let counts = || ["effect pvc-", "resynced"].map(|words| stage.log().matches(words).count());
    let mut since = counts();
    eventually("two resyncs pass with no write", || match counts() {
        [effects, resyncs] if effects == since[0] => resyncs > since[1] + 1,
        now => {
            since = now;
            false
        }
    });
}
