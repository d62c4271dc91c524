//! The cluster goes back in time, and the driver's volumes do not.

use serde_json::{Value, json};
use wharfinger_tests::{Revisions, eventually, in_own_process};

use super::rig::*;
use crate::world::*;

fn policy(claim: &Claim) -> Value {
    claim.pv()["spec"]["persistentVolumeReclaimPolicy"].take()
}

#[test]
fn a_host_that_runs_through_a_restore_follows_no_order_that_it_saw_withdrawn() {
    in_own_process(|| {
        let (world, driver, host) = running(json!({}));
        let all = ["withdrawn", "removed", "moved", "doomed", "steady"].map(|name| world.claim(name));
        let [withdrawn, removed, moved, doomed, steady] = &all;
        all.iter().for_each(|claim| drop(claim.bound()));
        wait_until_settled(&world, &driver, all.len());
        drop(host);
        [withdrawn, removed, doomed].into_iter().for_each(Claim::release);
        let backup = PLANE.back_up().unwrap();

        [withdrawn, removed, moved].into_iter().for_each(|claim| claim.set_policy("Retain"));
        world.free_lease();
        let _host = world.host();
        doomed.wait_until_pv_is_gone();
        eventually("they are retained", || [withdrawn, removed, moved].iter().all(|claim| !claim.has_our_finalizer()));
        API.delete(PVS, &removed.volume).unwrap();
        removed.wait_until_pv_is_gone();
        moved.release();
        moved.patch_pv(json!({ "spec": { "claimRef": { "name": "heir", "uid": null, "resourceVersion": null } } }));
        world.claim_with("heir", json!({ "spec": { "volumeName": moved.volume } })).bound_to(&moved.volume);
        moved.set_policy("Delete");
        eventually("the host has seen that", || moved.has_our_finalizer());

        PLANE.restore(&backup, Revisions::Bumped).unwrap();

        for (claim, reason) in
            [(withdrawn, "VolumeFailedDelete"), (removed, "VolumeFailedDelete"), (moved, "VolumeUnhealthy")]
        {
            wait_for_pv_warning(&claim.volume, reason, "has been set to Retain, because the cluster has gone back");
            assert_eq!(policy(claim), "Retain");
        }
        doomed.wait_until_pv_is_gone();
        assert_eq!(policy(steady), "Delete");
        wait_until_settled(&world, &driver, 4);

        withdrawn.set_policy("Delete");
        withdrawn.wait_until_pv_is_gone();
        wait_until_settled(&world, &driver, 3);
    });
}
