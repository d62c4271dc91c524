//! The crash sweep. It runs an operation to learn its effects. Then, for each effect, one volume is stopped
//! before it, one after it, and one loses its reply; each twice, to keep one claim and delete the other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};
use wharfinger_tests::driver::Driver;
use wharfinger_tests::{Host, eventually};

use crate::csi::rig;
use crate::world::*;

/// One backend, as the sweep sees it.
pub trait Stage {
    fn world(&self) -> &World;
    /// At log level debug, with these faults.
    fn start(&mut self, faults: &str);
    fn kill(&mut self);
    fn log(&self) -> String;
    /// For each volume that has storage, a mark or anything else: whether it is whole and published.
    fn stored(&self) -> BTreeMap<String, bool>;
    /// Writes each volume's name into its storage.
    fn put_markers(&self, claims: &[Claim]);
    /// Whether each volume holds its marker, and has this size.
    fn holds(&self, claims: &[&Claim], mebibytes: u64) -> bool;

    fn samples(&self) -> usize {
        5
    }

    fn is_swept(&self, _effect: &str) -> bool {
        true
    }

    /// Each with whether the claim is deleted while the host is down.
    fn strikes(&self) -> Vec<(&'static str, bool)> {
        ["before", "after", "lost"].into_iter().flat_map(|how| [(how, false), (how, true)]).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Provision,
    Expand,
    Delete,
}

fn new_claims(world: &World, prefix: &str, count: usize) -> Vec<Claim> {
    let spec = json!({ "spec": { "resources": { "requests": { "storage": "16Mi" } } } });
    (0..count).map(|index| world.claim_with(&format!("{prefix}-{index}"), spec.clone())).collect()
}

fn pvs(world: &World) -> Vec<Value> {
    let mut all = API.list(PVS, "").unwrap();
    all.retain(|pv| pv["spec"]["claimRef"]["namespace"] == world.name);
    all
}

/// Gives up only when the count has stood still.
#[track_caller]
fn count_down(what: &str, mut left: impl FnMut() -> Vec<String>) {
    let mut now = left();
    while let before @ 1.. = now.len() {
        if wharfinger_tests::wait_for(what, || Some(left()).filter(|left| left.len() < before))
            .map(|left| now = left)
            .is_err()
        {
            panic!("gave up waiting until {what}: {:?}", left());
        }
    }
}

/// Waits until exactly these claims have PVs and storage, and no write follows.
#[track_caller]
fn settle(stage: &impl Stage, kept: &[&Claim], mebibytes: u64) {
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
fn wait_until_writes_stop(stage: &impl Stage) {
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

fn order(operation: Operation, world: &World, claims: &[Claim]) {
    for claim in claims {
        match operation {
            Operation::Provision => {}
            Operation::Expand => claim.resize("32Mi"),
            Operation::Delete => drop(API.delete(&world.claims(), &claim.name).unwrap()),
        }
    }
}

fn has_ended(log: &str, operation: Operation, claim: &Claim) -> bool {
    let last = match operation {
        Operation::Provision => ": provisioned ",
        Operation::Expand => "=send-an-event#2",
        Operation::Delete => ": deleted",
    };
    log.lines().any(|line| line.contains(&claim.volume) && line.contains(last))
}

/// Each as `name#count`. What follows a deletion comes of a late cache, and has nothing left to act on.
fn effects_on(claim: &Claim, log: &str) -> Vec<String> {
    let lines = log.lines().filter(|line| line.contains(&claim.volume)).take_while(|line| !line.ends_with(": deleted"));
    let names: Vec<&str> =
        lines.filter_map(|line| line.split_once(&format!("effect {}=", claim.volume))?.1.split('#').next()).collect();
    let count = |index: usize| names[..=index].iter().filter(|name| **name == names[index]).count();
    (0..names.len()).map(|index| format!("{}#{}", names[index], count(index))).collect()
}

/// Returns how many points were struck.
pub fn sweep(stage: &mut impl Stage) -> usize {
    let operations = [(Operation::Provision, 16), (Operation::Expand, 32), (Operation::Delete, 0)];
    stage.start("");
    // A conflict adds a retry to one volume's effects, so only those that all samples share count.
    let samples = new_claims(stage.world(), "sample", stage.samples());
    let mut seen = 0;
    let effects = operations.map(|(operation, size)| {
        order(operation, stage.world(), &samples);
        settle(stage, &samples.iter().filter(|_| size > 0).collect::<Vec<_>>(), size);
        eventually("the work has ended", || {
            samples.iter().all(|claim| has_ended(&stage.log()[seen..], operation, claim))
        });
        let log = stage.log();
        let each: Vec<Vec<String>> = samples.iter().map(|claim| effects_on(claim, &log[seen..])).collect();
        seen = log.len();
        let is_shared =
            |effect: &&String| stage.is_swept(effect) && each.iter().all(|effects| effects.contains(effect));
        each[0].iter().filter(is_shared).cloned().collect::<Vec<_>>()
    });
    let mut struck = 0;
    for ((operation, size), effects) in operations.into_iter().zip(effects) {
        assert!(!effects.is_empty());
        let strikes =
            stage.strikes().into_iter().filter(|(_, is_deleted)| *is_deleted || operation != Operation::Delete);
        let cases: Vec<(&String, &str, bool)> =
            strikes.flat_map(|(how, is_deleted)| effects.iter().map(move |effect| (effect, how, is_deleted))).collect();
        let prefix = format!("{operation:?}").to_lowercase();
        if operation == Operation::Provision {
            stage.kill();
        }
        let claims = new_claims(stage.world(), &prefix, cases.len());
        if operation != Operation::Provision {
            settle(stage, &claims.iter().collect::<Vec<_>>(), 16);
            stage.put_markers(&claims);
            stage.kill();
        }
        order(operation, stage.world(), &claims);
        let faults: Vec<String> = claims
            .iter()
            .zip(&cases)
            .map(|(claim, (effect, how, _))| format!("{}={effect}:{how}", claim.volume))
            .collect();
        // So that a failure, which names a volume, can be traced to its point.
        eprintln!("{}", faults.join("\n"));
        stage.start(&faults.join(","));
        count_down("every fault has struck", || {
            let log = stage.log();
            claims
                .iter()
                .map(|claim| claim.volume.clone())
                .filter(|volume| !log.contains(&format!("struck {volume}")))
                .collect()
        });
        stage.kill();

        let (gone, kept): (Vec<_>, Vec<_>) = claims.iter().zip(&cases).partition(|(_, (.., is_deleted))| *is_deleted);
        let kept: Vec<&Claim> = kept.into_iter().map(|(claim, _)| claim).collect();
        gone.iter().filter(|_| operation != Operation::Delete).for_each(|(claim, _)| claim.delete());
        stage.start("");
        settle(stage, &kept, size);
        wait_until_writes_stop(stage);
        assert!(operation != Operation::Expand || stage.holds(&kept, size));
        kept.iter().for_each(|claim| drop(API.delete(&stage.world().claims(), &claim.name).unwrap()));
        settle(stage, &[], 0);
        struck += cases.len();
    }
    eprintln!("Struck {struck} points.");
    struck
}

/// A host on this machine, with a root or a driver.
pub struct Local {
    world: World,
    driver: Option<Driver>,
    host: Option<Host>,
}

impl Local {
    pub fn new(mut world: World, driver: Option<Driver>) -> Self {
        world.config["resync"] = json!("500ms");
        world.configure(
            json!({ "limits": { "concurrency": 256, "timeout": if driver.is_some() { "5s" } else { "60s" } } }),
        );
        Self { world, driver, host: None }
    }
}

impl Stage for Local {
    fn world(&self) -> &World {
        &self.world
    }

    fn start(&mut self, faults: &str) {
        let (config, flags) = (self.world.config_file(), ["--log-level=debug"]);
        let host =
            Host::start_with_faults(&PLANE.host_kubeconfig(), &config, &self.world.name, &flags, Some(faults)).unwrap();
        self.host.insert(host).wait_until_it_reports("serving").unwrap();
    }

    fn kill(&mut self) {
        self.host = None;
        self.world.free_lease();
    }

    fn log(&self) -> String {
        self.host.as_ref().unwrap().daemon.log()
    }

    fn stored(&self) -> BTreeMap<String, bool> {
        if let Some(driver) = &self.driver {
            let mut stored: BTreeMap<_, _> = driver.state().volumes.keys().map(|name| (name.clone(), true)).collect();
            stored.extend(rig::intents(&self.world).iter().map(|intent| (text(&intent["volume"]), false)));
            return stored;
        }
        stored_in(&self.world.root)
    }

    fn put_markers(&self, claims: &[Claim]) {
        for claim in claims.iter().filter(|_| self.driver.is_none()) {
            fs::write(self.world.root.join(&claim.volume).join("marker"), &claim.volume).unwrap();
        }
    }

    fn holds(&self, claims: &[&Claim], mebibytes: u64) -> bool {
        claims.iter().all(|claim| match &self.driver {
            // A volume that was made again would have another id.
            Some(driver) => {
                let volume = driver.state().volumes[&claim.volume].1.clone();
                (volume.volume_id, volume.capacity_bytes.cast_unsigned()) == (rig::handle(claim), mebibytes << 20)
            }
            None => {
                let marker = fs::read_to_string(self.world.root.join(&claim.volume).join("marker"));
                marker.is_ok_and(|marker| marker == claim.volume)
                    && self.world.mark(claim)["offer"]["bytes"] == mebibytes << 20
            }
        })
    }
}

pub fn stored_in(root: &std::path::Path) -> BTreeMap<String, bool> {
    let parts =
        ["", ".wharfinger/volumes", ".wharfinger/paths", ".wharfinger/scratch"].map(|part| names(&root.join(part)));
    let is_whole = |name: &String| {
        let mark =
            fs::read_to_string(root.join(".wharfinger/volumes").join(name).join("mark.json")).unwrap_or_default();
        parts.each_ref().map(|part| part.contains(name)) == [true, true, true, false]
            && mark.contains(r#""state":"published""#)
    };
    parts.iter().flatten().map(|name| (name.clone(), is_whole(name))).collect()
}

#[test]
fn local_loses_and_leaks_nothing_at_any_point() {
    let world = World::new("local");
    world.class(json!({}));
    assert!(sweep(&mut Local::new(world, None)) > 80);
}

#[test]
fn shared_loses_and_leaks_nothing_at_any_point() {
    let mut world = World::new("shared");
    world.configure(json!({ "grants": { "nfs": { "server": format!("{}.example.com", world.name), "path": "/" } } }));
    world.class(json!({}));
    assert!(sweep(&mut Local::new(world, None)) > 80);
}

#[test]
fn csi_forward_loses_and_leaks_nothing_at_any_point() {
    let (world, driver) = rig::forwarding(json!({}));
    assert!(sweep(&mut Local::new(world, Some(driver))) > 50);
}
