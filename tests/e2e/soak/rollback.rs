//! Takes the soak's etcd, or one node's root, back in time.

use std::collections::BTreeSet;
use std::fs;
use std::mem::take;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use wharfinger_tests::{Revisions, built, eventually, run};

use super::{Soak, Tracked, marker_of};
use crate::world::*;

pub struct Backup {
    subject: Subject,
    /// The volumes that had their proof by then, each with all that the soak had done to it.
    proved: BTreeSet<Snapshot>,
}

enum Subject {
    Etcd(wharfinger_tests::Backup),
    Root(usize),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Snapshot {
    volume: String,
    gibibytes: u64,
    is_retained: bool,
    twin: Option<String>,
}

impl Snapshot {
    fn of(tracked: &Tracked) -> Self {
        let Tracked { claim, gibibytes, is_retained, twin, .. } = tracked;
        Self { volume: claim.volume.clone(), gibibytes: *gibibytes, is_retained: *is_retained, twin: twin.clone() }
    }
}

fn copy(from: &Path, to: &Path) {
    run(Command::new("cp").arg("-a").args([from, to])).unwrap();
}

impl Soak {
    /// Takes turns between etcd and a root. Returns what it did.
    pub(super) fn back_up_or_roll_back(&mut self) -> &'static str {
        self.thaw();
        let Some(Backup { subject, proved }) = self.backup.take() else {
            self.back_up();
            return "back up";
        };
        match subject {
            Subject::Etcd(backup) => {
                let revisions = [Revisions::GoBack, Revisions::Bumped][self.dice.roll(2)];
                PLANE.restore(&backup, revisions).unwrap();
                let forgotten = self.take_forgotten();
                self.strand_all_that_changed(&proved);
                self.apply_again_and_recover(forgotten);
                self.check_stranded_claims();
                "restore etcd"
            }
            Subject::Root(index) => {
                let root = self.own_root(index);
                self.hosts[index] = None;
                fs::remove_dir_all(&root).unwrap();
                fs::rename(self.world.folder.join("backup"), &root).unwrap();
                self.strand_all_that_changed(&proved);
                let is_in_backup = |tracked: &Tracked| tracked.marker().is_some_and(|marker| marker.exists());
                let is_in_root = |tracked: &Tracked| tracked.marker().is_some_and(|marker| marker.starts_with(&root));
                self.stranded.retain(|tracked| !is_in_root(tracked) || is_in_backup(tracked));
                self.start(index);
                "restore a root"
            }
        }
    }

    fn back_up(&mut self) {
        let subject = if self.counts.get("back up").unwrap_or(&0).is_multiple_of(2) {
            Subject::Etcd(PLANE.back_up().unwrap())
        } else {
            let index = self.dice.roll(3);
            self.hosts[index] = None;
            copy(&self.own_root(index), &self.world.folder.join("backup"));
            self.start(index);
            Subject::Root(index)
        };
        let proved = self.live.iter().filter(|tracked| tracked.proof.is_some()).map(Snapshot::of).collect();
        self.backup = Some(Backup { subject, proved });
    }

    /// The live volumes with a mark and with data, whose claims the cluster no longer has.
    fn take_forgotten(&mut self) -> Vec<Tracked> {
        self.live.extract_if(.., |tracked| tracked.marker().is_some() && tracked.claim.get().is_null()).collect()
    }

    fn strand_all_that_changed(&mut self, proved: &BTreeSet<Snapshot>) {
        let changed: Vec<_> = self.live.extract_if(.., |tracked| !proved.contains(&Snapshot::of(tracked))).collect();
        let others = [changed, take(&mut self.retained), take(&mut self.guarded)];
        self.stranded.extend(others.into_iter().flatten().filter(|tracked| tracked.proof.is_some()));
        let is_live = |volume: &&String| self.live.iter().any(|tracked| tracked.claim.volume == **volume);
        self.unaccounted = self.volumes.iter().filter(|volume| !is_live(volume)).cloned().collect();
    }

    /// Follows docs/recovery.md.
    fn apply_again_and_recover(&mut self, forgotten: Vec<Tracked>) {
        let apply = |tracked: &Tracked| {
            let is_shared = tracked.marker().is_some_and(|marker| marker.starts_with(&self.world.root));
            let class = format!("{}-{}", self.world.name, if is_shared { "shared" } else { "local" });
            self.world.claim_with(&tracked.claim.name, json!({ "spec": { "storageClassName": class } }))
        };
        let claims: Vec<Claim> = forgotten.iter().map(apply).collect();
        claims.iter().for_each(|claim| drop(claim.refused("run `wharfinger recover` there")));
        // It passes over a volume whose host has yet to settle its offer.
        eventually("each forgotten volume has a PV", || {
            (0..3).for_each(|index| self.recover_on(index));
            forgotten.iter().all(|tracked| !tracked.claim.pv().is_null())
        });
        for (claim, old) in claims.into_iter().zip(forgotten) {
            self.stranded.push(Tracked { claim: claim.bound_to(&old.claim.volume), ..old });
        }
    }

    fn recover_on(&self, index: usize) {
        let mut command = Command::new(built("wharfinger"));
        command.args(["recover", "--yes", "--node", &format!("node-{index}"), "--config"]).arg(self.config_file(index));
        // It may have to leave a volume that a host is at work on. What counts is what it does to the others.
        if let Err(error) = run(command.env("KUBECONFIG", PLANE.host_kubeconfig())) {
            eprintln!("{error}");
        }
    }

    /// A claim may have gone back to before it was bound.
    fn check_stranded_claims(&self) {
        for tracked in &self.stranded {
            let (claim, found) = (&tracked.claim, tracked.claim.get());
            if found["metadata"]["uid"] == claim.uid && found["metadata"]["deletionTimestamp"].is_null() {
                assert_eq!(marker_of(&claim.bound()["spec"]).as_ref(), tracked.marker(), "{}", claim.name);
            }
        }
    }
}
