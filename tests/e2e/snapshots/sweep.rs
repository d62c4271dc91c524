//! The crash sweep for snapshots: each effect of a take, a restore and a delete is struck on a snapshot of its own.

use std::collections::BTreeSet;

use serde_json::json;
use wharfinger_tests::eventually;

use super::rig::*;
use super::templates::with_templates;
use crate::sweep::{Local, Stage, Strike, count_down, new_claim};
use crate::world::*;

#[test]
fn copies_of_a_directory_lose_and_leak_nothing_at_any_point() {
    let mut world = World::new("local");
    make_driver(&mut world);
    world.class(json!({}));
    let snapshots = Snapshots::with_class(&world, &world.provisioner());
    let swept = sweep_snapshots(&mut Local::new(world, None), &snapshots, &|_| true);
    assert!(swept.contains("copy-a-piece") && swept.contains("clear-the-storage"), "{swept:?}");
}

#[test]
fn templates_lose_and_leak_nothing_at_any_point() {
    let (world, pool, snapshots) = with_templates("btrfs");
    let swept = sweep_snapshots(&mut Local::new(world, None).with_pool(pool), &snapshots, &|_| true);
    assert!(swept.contains("commands.run") && swept.contains("release-the-content"), "{swept:?}");
}

struct Sweep<'a, S> {
    stage: &'a mut S,
    snapshots: &'a Snapshots,
    source: Claim,
}

/// Returns the effects that it has struck.
pub fn sweep_snapshots(
    stage: &mut impl Stage,
    snapshots: &Snapshots,
    is_swept: &dyn Fn(&str) -> bool,
) -> BTreeSet<String> {
    stage.start("");
    let source = new_claim(stage.world(), "source");
    source.bound();
    stage.put_markers(&[&source]);
    let mut sweep = Sweep { stage, snapshots, source };
    let effects = sweep.sample().map(|all| Vec::from_iter(all.into_iter().filter(|effect| is_swept(name_of(effect)))));
    let [take, restore, delete] = effects.each_ref().map(|effects| {
        let strikes = sweep.stage.strikes();
        Vec::from_iter(effects.iter().flat_map(|effect| strikes.iter().map(move |strike| (effect.as_str(), *strike))))
    });
    let kept = sweep.takes(&take);
    sweep.restores(&restore, &kept[0]);
    sweep.deletes(delete.into_iter().filter(|(_, strike)| strike.is_deleted).collect(), kept);
    sweep.source.reclaim();
    sweep.settle(Vec::new());
    effects.iter().flatten().map(|effect| name_of(effect).into()).collect()
}

fn name_of(effect: &str) -> &str {
    effect.split('#').next().unwrap()
}

impl<S: Stage> Sweep<'_, S> {
    /// As `name#count`, without those that only a conflict or a late cache brings.
    fn effects_on(&self, name: &str) -> Vec<String> {
        let (log, prefix) = (self.stage.log(), format!("effect {name}="));
        let all = log.lines().filter_map(|line| Some(line.split_once(&prefix)?.1.split_once(':')?.0.to_string()));
        all.filter(|effect| !effect.contains("-content") || effect.ends_with("#1"))
            .filter(|effect| !effect.contains("event"))
            .collect()
    }

    /// The effects of a take, a restore and a delete that nothing strikes. Each has a host of its own, which counts
    /// from 1.
    fn sample(&mut self) -> [Vec<String>; 3] {
        let snapshot = self.snapshots.take(&self.source, "sample");
        snapshot.ready();
        let name = snapshot.stored_name();
        let take = self.effects_on(&name);
        let restored = self.restore(&snapshot, "sample");
        restored.bound();
        let mut restore = self.effects_on(&restored.volume);
        restore.truncate(restore.iter().position(|effect| effect == "mark-Offered#1").unwrap());
        restored.reclaim();
        self.stage.kill();
        self.stage.start("");
        snapshot.delete();
        [take, restore, self.effects_on(&name)]
    }

    fn restore(&self, snapshot: &Snapshot, name: &str) -> Claim {
        snapshot.restore(self.stage.world(), name, sized("32Mi"))
    }

    /// The host is down before and after.
    fn strike(&mut self, names: &[String], points: &[(&str, Strike)]) {
        let faults = names.iter().zip(points).map(|(name, (effect, strike))| format!("{name}={effect}:{}", strike.how));
        let faults: Vec<String> = faults.collect();
        eprintln!("{}", faults.join("\n"));
        self.stage.start(&faults.join(","));
        count_down("every fault has struck", || {
            let log = self.stage.log();
            names.iter().filter(|name| !log.contains(&format!("struck {name}"))).cloned().collect()
        });
        self.stage.kill();
    }

    /// Waits until the store has just these.
    fn settle(&self, wanted: Vec<String>) {
        let wanted = BTreeSet::from_iter(wanted);
        count_down("the store has just what is wanted", || {
            BTreeSet::from_iter(self.stage.stored().into_keys()).symmetric_difference(&wanted).cloned().collect()
        });
    }

    fn settle_on(&self, kept: &[Snapshot]) {
        self.settle(kept.iter().map(Snapshot::stored_name).chain([self.source.volume.clone()]).collect());
    }

    fn assert_whole(&self, restored: &[Claim]) {
        count_down("the restores are Bound", || {
            let claims = API.list(&self.stage.world().claims(), "").unwrap();
            let waiting = claims.iter().filter(|claim| claim["status"]["phase"] != "Bound");
            waiting.map(|claim| text(&claim["metadata"]["name"])).collect()
        });
        let markers = self.stage.markers(&restored.iter().collect::<Vec<_>>());
        assert_eq!(markers, vec![self.source.volume.clone(); restored.len()]);
        restored.iter().for_each(|claim| drop(API.delete(&self.stage.world().claims(), &claim.name).unwrap()));
    }

    /// Returns the snapshots that were kept.
    fn takes(&mut self, points: &[(&str, Strike)]) -> Vec<Snapshot> {
        self.stage.kill();
        let all =
            Vec::from_iter((0..points.len()).map(|index| self.snapshots.take(&self.source, &format!("take-{index}"))));
        self.strike(&all.iter().map(Snapshot::stored_name).collect::<Vec<_>>(), points);
        let (deleted, kept): (Vec<_>, Vec<_>) =
            all.into_iter().zip(points).partition(|(_, (_, strike))| strike.is_deleted);
        deleted.iter().for_each(|(snapshot, _)| snapshot.order_deletion());
        self.stage.start("");
        let kept: Vec<Snapshot> = kept.into_iter().map(|(snapshot, _)| snapshot).collect();
        self.settle_on(&kept);
        kept.iter().for_each(|snapshot| drop(snapshot.ready()));
        deleted.iter().for_each(|(snapshot, _)| eventually("it is gone", || snapshot.get().is_null()));
        self.assert_whole(&kept.iter().map(|snapshot| self.restore(snapshot, &snapshot.name)).collect::<Vec<_>>());
        self.settle_on(&kept);
        kept
    }

    fn restores(&mut self, points: &[(&str, Strike)], snapshot: &Snapshot) {
        let before = Vec::from_iter(self.stage.stored().into_keys());
        self.stage.kill();
        let all = Vec::from_iter((0..points.len()).map(|index| self.restore(snapshot, &format!("restore-{index}"))));
        self.strike(&all.iter().map(|claim| claim.volume.clone()).collect::<Vec<_>>(), points);
        let (deleted, kept): (Vec<_>, Vec<_>) =
            all.into_iter().zip(points).partition(|(_, (_, strike))| strike.is_deleted);
        deleted.iter().for_each(|(claim, _)| claim.delete());
        self.stage.start("");
        self.assert_whole(&kept.into_iter().map(|(claim, _)| claim).collect::<Vec<_>>());
        self.settle(before);
    }

    fn deletes(&mut self, points: Vec<(&str, Strike)>, mut ready: Vec<Snapshot>) {
        for index in ready.len()..points.len() {
            ready.push(self.snapshots.take(&self.source, &format!("more-{index}")));
        }
        ready.iter().for_each(|snapshot| drop(snapshot.ready()));
        let names = Vec::from_iter(ready.iter().take(points.len()).map(Snapshot::stored_name));
        self.stage.kill();
        ready.iter().for_each(Snapshot::order_deletion);
        self.strike(&names, &points);
        self.stage.start("");
        self.settle_on(&[]);
        ready.iter().for_each(|snapshot| eventually("it is gone", || snapshot.get().is_null()));
    }
}
