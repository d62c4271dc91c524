//! Three hosts, three backends, and a seeded stream of mishaps. `make soak` runs it for longer.

mod rollback;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};
use wharfinger_tests::driver::Driver;
use wharfinger_tests::{Dice, Host, built, eventually, in_own_process, wait_for, write_atomically};

use self::rollback::Backup;
use crate::csi::rig;
use crate::sweep::stored_in;
use crate::twins::add_twin;
use crate::world::*;

const BACKENDS: [&str; 3] = ["local", "shared", "csi-forward"];
const MAX_CLAIMS: usize = 40;

struct Tracked {
    claim: Claim,
    gibibytes: u64,
    is_retained: bool,
    /// Its marker file, or its CSI handle, once it has been seen Bound.
    proof: Option<Result<PathBuf, String>>,
    /// Another PV that leads to its storage.
    twin: Option<String>,
}

impl Tracked {
    fn new(claim: Claim) -> Self {
        Self { claim, gibibytes: 1, is_retained: false, proof: None, twin: None }
    }

    fn marker(&self) -> Option<&PathBuf> {
        self.proof.as_ref()?.as_ref().ok()
    }
}

struct Soak {
    world: World,
    driver: Driver,
    hosts: Vec<Option<Host>>,
    frozen: Option<(usize, Instant)>,
    live: Vec<Tracked>,
    /// Their claims are gone, and their PVs may be.
    retained: Vec<Tracked>,
    /// Their claims are gone, and only their twins keep them.
    guarded: Vec<Tracked>,
    /// A rollback has left these at odds with the cluster. Nobody touches them again, so their data must stay.
    stranded: Vec<Tracked>,
    /// The volumes that a rollback may have left with no PV, or with no storage.
    unaccounted: BTreeSet<String>,
    /// Of every claim so far.
    volumes: Vec<String>,
    backup: Option<Backup>,
    dice: Dice,
    counts: BTreeMap<&'static str, usize>,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(default)
}

fn marker_of(pv_spec: &Value) -> Option<PathBuf> {
    let path = pv_spec["local"]["path"].as_str().or(pv_spec["nfs"]["path"].as_str())?;
    Some(PathBuf::from(path).join("marker"))
}

impl Soak {
    fn new(seed: u64) -> Self {
        let (world, driver) = rig::forwarding(json!({}));
        for backend in BACKENDS {
            let name = format!("{}-{backend}", world.name);
            world.class(json!({ "metadata": { "name": name }, "provisioner": format!("{name}.wharfinger.dev") }));
            fs::copy(built(&format!("plugins/{backend}.wasm")), world.folder.join(format!("plugins/{name}.wasm")))
                .unwrap();
        }
        let (hosts, dice) = (vec![None, None, None], Dice(seed));
        let mut soak = Self {
            world,
            driver,
            hosts,
            frozen: None,
            live: Vec::new(),
            retained: Vec::new(),
            guarded: Vec::new(),
            stranded: Vec::new(),
            unaccounted: BTreeSet::new(),
            volumes: Vec::new(),
            backup: None,
            dice,
            counts: BTreeMap::new(),
        };
        (0..3).for_each(|index| soak.start(index));
        soak
    }

    fn own_root(&self, index: usize) -> PathBuf {
        self.world.folder.join(format!("root-{index}"))
    }

    fn config_file(&self, index: usize) -> PathBuf {
        self.world.folder.join(format!("host-{index}.yaml"))
    }

    fn start(&mut self, index: usize) {
        let (world, name) = (&self.world, &self.world.name);
        fs::create_dir_all(self.own_root(index)).unwrap();
        let nas = json!({ "server": format!("{name}.example.com"), "path": world.root });
        let mut config = world.config.clone();
        config["backends"] = json!({
            format!("{name}-local"): { "grants": { "dirs": { "root": self.own_root(index) } } },
            format!("{name}-shared"): { "grants": { "dirs": { "root": world.root }, "nfs": nas } },
            format!("{name}-csi-forward"): { "limits": { "timeout": "5s" }, "grants": { "csi": { "socket": self.driver.socket } } },
        });
        let file = self.config_file(index);
        fs::write(&file, config.to_string()).unwrap();
        self.hosts[index] = Some(Host::start(&PLANE.host_kubeconfig(), &file, &format!("node-{index}"), &[]).unwrap());
    }

    fn holder(&self, backend: &str) -> Option<usize> {
        let prefix = format!("wharfinger-{}-{backend}-", self.world.name);
        let lease = API
            .list(LEASES, "")
            .unwrap()
            .into_iter()
            .find(|lease| text(&lease["metadata"]["name"]).starts_with(&prefix))?;
        lease["spec"]["holderIdentity"].as_str()?.strip_prefix("node-")?[..1].parse().ok()
    }

    /// Returns what it did.
    fn step(&mut self, number: usize) -> Option<&'static str> {
        let (pick, host, backend) =
            (self.dice.roll(self.live.len().max(1)), self.dice.roll(3), BACKENDS[self.dice.roll(3)]);
        let class = format!("{}-{backend}", self.world.name);
        Some(match self.dice.roll(100) {
            0..35 if self.live.len() < MAX_CLAIMS => {
                let claim =
                    self.world.claim_with(&format!("c{number}"), json!({ "spec": { "storageClassName": class } }));
                self.volumes.push(claim.volume.clone());
                self.live.push(Tracked::new(claim));
                "create"
            }
            35..41 => {
                let is_single = |tracked: &&mut Tracked| tracked.proof.is_some() && tracked.twin.is_none();
                let tracked = self.live.get_mut(pick).filter(is_single)?;
                add_twin(&tracked.claim.pv(), tracked.twin.insert(format!("{}-twin-{number}", self.world.name)));
                "add a twin"
            }
            41..44 => {
                self.remove_twin()?;
                "remove a twin"
            }
            44..55 => {
                let tracked = self.live.get_mut(pick).filter(|tracked| tracked.proof.is_some())?;
                tracked.gibibytes += 1;
                tracked.claim.resize(&format!("{}Gi", tracked.gibibytes));
                "grow"
            }
            55..68 => {
                let tracked = self.live.get_mut(pick).filter(|tracked| tracked.proof.is_some())?;
                tracked.is_retained ^= true;
                let policy = if tracked.is_retained { "Retain" } else { "Delete" };
                tracked.claim.set_policy(policy);
                "change policy"
            }
            68..92 if !self.live.is_empty() => {
                // Often the newest, which is still being made.
                let index = if host == 0 { self.live.len() - 1 } else { pick };
                let mut tracked = self.live.remove(index);
                if backend == "local" && tracked.proof.is_some() {
                    // Just after a change from Retain it may still lack our finalizer, and then it is no order.
                    let pv = API.delete(PVS, &tracked.claim.volume).unwrap();
                    if !tracked.is_retained && !pv["metadata"]["finalizers"].to_string().contains(FINALIZER) {
                        tracked.is_retained = true;
                        eprintln!("PV {} was deleted before it had its finalizer back.", tracked.claim.volume);
                    }
                }
                API.delete(&self.world.claims(), &tracked.claim.name).unwrap();
                if tracked.is_retained {
                    self.retained.push(tracked);
                } else if tracked.twin.is_some() {
                    self.guarded.push(tracked);
                }
                "delete"
            }
            92..94 => {
                // A custom section gives the same code another digest.
                let mut plugin = fs::read(built(&format!("plugins/{backend}.wasm"))).unwrap();
                plugin.extend([0, 3, 1, b'x', number as u8]);
                write_atomically(&self.world.folder.join(format!("plugins/{class}.wasm")), plugin).unwrap();
                "swap a plugin"
            }
            94..96 if self.frozen.is_none_or(|(frozen, _)| frozen != host) => {
                self.hosts[host] = None;
                self.start(host);
                "kill"
            }
            96.. if self.frozen.is_none() => {
                let leader = self.holder(if backend == "local" { "shared" } else { backend })?;
                self.hosts[leader].as_ref()?.daemon.signal(Signal::STOP).unwrap();
                self.frozen = Some((leader, Instant::now()));
                "freeze a leader"
            }
            _ => return None,
        })
    }

    /// That of the volume which has waited longest to be deleted.
    fn remove_twin(&mut self) -> Option<()> {
        let twin = self.guarded.first()?.twin.as_ref()?;
        API.delete(PVS, twin).unwrap();
        self.guarded.remove(0);
        Some(())
    }

    fn thaw(&mut self) {
        let Some((index, _)) = self.frozen.take() else { return };
        self.hosts[index].as_ref().unwrap().daemon.signal(Signal::CONT).unwrap();
    }

    /// Puts a marker into what has been bound, and checks every marker.
    fn check_data(&mut self) {
        let claims = API.list(&self.world.claims(), "").unwrap();
        let is_bound = |uid: &String| {
            claims.iter().any(|claim| claim["metadata"]["uid"] == *uid && claim["status"]["phase"] == "Bound")
        };
        for Tracked { claim, proof, .. } in
            self.live.iter_mut().filter(|tracked| tracked.proof.is_none() && is_bound(&tracked.claim.uid))
        {
            let spec = &claim.pv()["spec"];
            let marker = marker_of(spec);
            marker.iter().for_each(|marker| fs::write(marker, &claim.volume).unwrap());
            *proof = Some(marker.ok_or_else(|| text(&spec["csi"]["volumeHandle"])));
        }
        for Tracked { claim, proof, .. } in
            [&self.live, &self.retained, &self.guarded, &self.stranded].into_iter().flatten()
        {
            match proof {
                Some(Ok(marker)) => assert_eq!(fs::read_to_string(marker).ok().as_ref(), Some(&claim.volume)),
                Some(Err(handle)) => assert_eq!(
                    self.driver.state().volumes.get(&claim.volume).map(|(_, found)| &found.volume_id),
                    Some(handle)
                ),
                None => {}
            }
        }
    }

    /// What has storage and should not, or the other way round.
    fn disagreements(&self) -> Vec<String> {
        let mut stored: Vec<(String, bool)> = (0..3)
            .map(|index| self.own_root(index))
            .chain([self.world.root.clone()])
            .flat_map(|root| stored_in(&root))
            .collect();
        stored.extend(self.driver.state().volumes.keys().map(|name| (name.clone(), true)));
        stored.extend(rig::intents(&self.world).iter().map(|intent| (text(&intent["volume"]), false)));
        stored.retain(|(name, _)| !self.unaccounted.contains(name));
        let mut wanted: BTreeSet<&String> =
            self.live.iter().chain(&self.retained).map(|tracked| &tracked.claim.volume).collect();
        let is_stray = |pv: &Value| {
            let is_released =
                pv["status"]["phase"] != "Bound" && pv["metadata"]["finalizers"].to_string().contains(FINALIZER);
            pv["spec"]["claimRef"]["namespace"] == self.world.name
                && !self.unaccounted.contains(&text(&pv["metadata"]["name"]))
                && (is_released || !wanted.contains(&text(&pv["metadata"]["name"])))
        };
        let mut found: Vec<String> = API
            .list(PVS, "")
            .unwrap()
            .into_iter()
            .filter(is_stray)
            .map(|pv| format!("PV {}", pv["metadata"]["name"]))
            .collect();
        found.extend(
            stored
                .into_iter()
                .filter(|(name, is_whole)| !(*is_whole && wanted.remove(name)))
                .map(|found| format!("stored, and whole: {found:?}")),
        );
        found.into_iter().chain(wanted.into_iter().cloned()).collect()
    }
}

#[test]
fn nothing_is_lost_or_leaked_whatever_happens() {
    run_soak(false);
}

#[test]
fn nothing_is_lost_when_etcd_or_a_root_goes_back() {
    in_own_process(|| run_soak(true));
}

fn run_soak(with_rollbacks: bool) {
    let (seed, length) =
        (setting("WHARFINGER_SOAK_SEED", 1), Duration::from_secs(setting("WHARFINGER_SOAK_SECONDS", 40)));
    let (mut soak, started) = (Soak::new(seed), Instant::now());
    let mut number = 0;
    let kinds_of_action = if with_rollbacks { 12 } else { 9 };
    while started.elapsed() < length || soak.counts.len() < kinds_of_action {
        number += 1;
        let is_rollback_due = with_rollbacks && number % 50 == 0;
        if let Some(action) = if is_rollback_due { Some(soak.back_up_or_roll_back()) } else { soak.step(number) } {
            *soak.counts.entry(action).or_default() += 1;
        }
        // Past the 15 s of its Lease.
        if soak.frozen.is_some_and(|(_, since)| since.elapsed() > Duration::from_secs(20)) {
            soak.thaw();
        }
        soak.check_data();
        std::thread::sleep(Duration::from_millis(soak.dice.roll(200) as u64));
    }
    soak.thaw();
    while soak.remove_twin().is_some() {}

    soak.live.iter().for_each(|tracked| tracked.claim.wait_for_capacity(&format!("{}Gi", tracked.gibibytes)));
    if wait_for("all agree", || soak.disagreements().is_empty().then_some(())).is_err() {
        panic!("with seed {seed}, storage and PVs disagree on {:?}", soak.disagreements());
    }
    soak.check_data();
    // What a rollback has left at odds is tried again for ever.
    eventually("every host is idle", || {
        let is_idle = |host: &Host| {
            host.http("/metrics")
                .unwrap()
                .lines()
                .all(|line| !line.starts_with("wharfinger_queue") || line.ends_with(" 0"))
        };
        with_rollbacks || soak.hosts.iter().flatten().all(is_idle)
    });
    eprintln!("Seed {seed}: {:?}", soak.counts);
}
