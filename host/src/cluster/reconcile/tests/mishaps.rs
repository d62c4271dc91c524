//! Random histories of claims, twins, kills and restores. PROPTEST_CASES and PROPTEST_RNG_SEED give more of them.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use wharfinger_storage::MarkHome;
use wharfinger_storage::stores::fake::{Contents, Fault, Steps};

use super::api_server::read_pv;
use super::objects::Objects;
use super::oracle::{ORDER, Oracle, Verdict, Witnessed};
use super::world::{DATA, Setup, USUAL, World};
use crate::cluster::objects::volume_name;

const CLAIMS: [&str; 2] = ["a", "b"];

/// What people do. A number picks one of the PVs that the host has made.
#[derive(Clone, Copy, Debug)]
enum Deed {
    Create(&'static str),
    DeleteClaim(&'static str),
    SetPolicy(usize, &'static str),
    DeletePv(usize),
    /// Gives a retained PV to a new claim.
    Rebind(usize, &'static str),
    /// A copy under another name, with or without its annotations.
    AddTwin(usize, bool),
    RemoveTwins,
    BackUpCluster,
    RestoreCluster {
        keeps_revision: bool,
    },
    BackUpStore,
    RestoreStore,
}

/// What the host does after a deed.
#[derive(Clone, Copy, Debug)]
enum Response {
    Settles,
    /// Its watch brings the change, but it has no time to act.
    OnlySees,
    /// With a cache from before the deed.
    LooksUnaware,
    Fails(Fault),
    IsDown,
}

fn deeds(with_restores: bool) -> impl Strategy<Value = Deed> {
    let (claim, pv) = (|| prop::sample::select(&CLAIMS[..]), || 0..2usize);
    let any_deed = prop_oneof![
        5 => claim().prop_map(Deed::Create),
        6 => claim().prop_map(Deed::DeleteClaim),
        4 => pv().prop_map(|pv| Deed::SetPolicy(pv, "Retain")),
        3 => pv().prop_map(|pv| Deed::SetPolicy(pv, "Delete")),
        1 => pv().prop_map(Deed::DeletePv),
        4 => (pv(), claim()).prop_map(|(pv, claim)| Deed::Rebind(pv, claim)),
        1 => (pv(), any::<bool>()).prop_map(|(pv, is_whole)| Deed::AddTwin(pv, is_whole)),
        1 => Just(Deed::RemoveTwins),
        2 => Just(Deed::BackUpCluster),
        2 => any::<bool>().prop_map(|keeps_revision| Deed::RestoreCluster { keeps_revision }),
        1 => Just(Deed::BackUpStore),
        1 => Just(Deed::RestoreStore),
    ];
    any_deed.prop_map(move |deed| match deed {
        Deed::RestoreCluster { .. } | Deed::RestoreStore if !with_restores => Deed::RemoveTwins,
        deed => deed,
    })
}

fn responses() -> impl Strategy<Value = Response> {
    let fault = (0..14usize, any::<bool>(), any::<bool>());
    prop_oneof![
        5 => Just(Response::Settles),
        1 => Just(Response::OnlySees),
        1 => Just(Response::LooksUnaware),
        2 => fault.prop_map(|(step, takes_effect, is_fatal)| Response::Fails(Fault { step, takes_effect, is_fatal })),
        2 => Just(Response::IsDown),
    ]
}

struct History {
    world: World,
    oracle: Oracle,
    /// Of every claim so far.
    volumes: Vec<String>,
    /// With the volumes that it knew of.
    cluster_backup: Option<(Objects, BTreeSet<String>)>,
    store_backup: Option<(Contents, Witnessed)>,
}

impl History {
    fn cluster(&self) -> Objects {
        self.world.api.objects().clone()
    }

    fn store(&self) -> Contents {
        self.world.store.contents().clone()
    }

    fn pv(&self, number: usize) -> Option<(String, Value)> {
        let own: Vec<_> = self.cluster().pvs.into_iter().filter(|(name, _)| self.volumes.contains(name)).collect();
        own.get(number % own.len().max(1)).cloned()
    }

    fn create(&mut self, claim: &str) -> Option<()> {
        if self.cluster().claims.contains_key(claim) {
            return None;
        }
        let uid = uuid::Uuid::from_u128(self.volumes.len() as u128 + 1).to_string();
        self.world.add_claim(claim, &uid);
        self.volumes.push(volume_name(&uid));
        Some(())
    }

    /// `None` if there is nothing to do it to.
    async fn carry_out(&mut self, deed: Deed) -> Option<()> {
        let api = self.world.api.clone();
        match deed {
            Deed::Create(claim) => self.create(claim)?,
            Deed::DeleteClaim(claim) => drop(api.objects().claims.remove(claim)),
            Deed::SetPolicy(pv, policy) => {
                let (name, _) = self.pv(pv).filter(|(_, pv)| pv["spec"]["persistentVolumeReclaimPolicy"] != policy)?;
                api.objects().edit_pv(&name, json!({ "spec": { "persistentVolumeReclaimPolicy": policy } }));
            }
            Deed::DeletePv(pv) => {
                let (name, _) = self.pv(pv)?;
                api.objects().delete_pv(&name);
            }
            Deed::Rebind(pv, claim) => {
                let is_free = |pv: &Value| read_pv(pv).holder().is_some_and(|holder| holder.retained_at.is_some());
                let (name, _) = self.pv(pv).filter(|(_, pv)| is_free(pv) && !read_pv(pv).is_terminating)?;
                self.create(claim)?;
                api.objects().edit_pv(&name, json!({ "spec": { "claimRef": { "name": claim, "uid": null } } }));
            }
            Deed::AddTwin(pv, is_whole) => {
                let (name, mut twin) = self.pv(pv)?;
                let annotations = if is_whole { twin["metadata"]["annotations"].take() } else { json!({}) };
                let is_late = read_pv(&twin).is_terminating;
                twin["metadata"] =
                    json!({ "name": format!("twin-{}", &name[name.len() - 4..]), "annotations": annotations });
                twin["spec"]["claimRef"].take();
                twin["spec"]["persistentVolumeReclaimPolicy"] = json!("Retain");
                api.objects().add_pv(twin);
                // Once a delete is under way, only a twin that the watch has brought can stop it.
                if is_late {
                    api.deliver_pv_events();
                }
            }
            Deed::RemoveTwins => {
                for name in self.cluster().pvs.keys().filter(|name| name.starts_with("twin-")) {
                    api.objects().delete_pv(name);
                }
            }
            Deed::BackUpCluster => {
                let is_known =
                    |volume: &&String| self.store().marks.contains_key(*volume) && !self.oracle.lost.contains(*volume);
                self.cluster_backup = Some((self.cluster(), self.volumes.iter().filter(is_known).cloned().collect()));
            }
            Deed::RestoreCluster { keeps_revision } => {
                let (backup, known) = self.cluster_backup.clone()?;
                let version = if keeps_revision { self.cluster().version } else { backup.version };
                self.oracle.lost = self.volumes.iter().filter(|volume| !known.contains(*volume)).cloned().collect();
                self.oracle.has_gone_back = true;
                *api.objects() = Objects { version, ..backup };
                self.world.list_again().await;
            }
            Deed::BackUpStore => self.store_backup = Some((self.store(), self.oracle.witnessed.clone())),
            Deed::RestoreStore => {
                (*self.world.store.contents(), self.oracle.witnessed) = self.store_backup.clone()?;
                self.oracle.has_gone_back = true;
                self.world.stop_host();
            }
        }
        Some(())
    }

    /// Kubernetes binds and releases, pods write, and each new order gets its number.
    fn run_cluster(&mut self) {
        let mut objects = self.world.api.objects();
        objects.run_pv_controller();
        self.oracle.lost.retain(|volume| !objects.pvs.contains_key(volume));
        for (name, object) in &mut objects.pvs {
            let is_order =
                object["status"]["phase"] == "Released" && object["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
            let annotations = object["metadata"]["annotations"].as_object_mut().unwrap();
            if !is_order {
                annotations.remove(ORDER);
            } else if !annotations.contains_key(ORDER) {
                annotations.insert(ORDER.into(), json!(self.oracle.note_order(name).to_string()));
            }
            let mut store = self.world.store.contents();
            // Storage from a backup that is older than its PV holds nothing yet.
            let is_offered = store.marks.get(name).is_some_and(|mark| mark.offer.is_some());
            if let Some(blob) = store.blobs.get_mut(name).filter(|_| is_offered && object["status"]["phase"] == "Bound")
            {
                blob.data = DATA.into();
            }
        }
    }

    async fn look_at_all(&mut self) -> Verdict {
        for volume in self.volumes.clone() {
            let (cluster, before) = (self.cluster(), self.store());
            self.world.look_at(&volume).await;
            self.oracle.judge(&volume, &cluster, &before, &self.store())?;
        }
        self.run_cluster();
        Ok(())
    }

    async fn settle(&mut self) -> Verdict {
        for _ in 0..12 {
            let before = (self.cluster().version, self.store());
            self.world.refresh_host().await;
            self.look_at_all().await?;
            if before == (self.cluster().version, self.store()) {
                self.oracle.witness(&self.cluster(), &self.store());
                return Ok(());
            }
        }
        Err("the host does not come to rest".into())
    }

    async fn respond(&mut self, response: Response) -> Verdict {
        match response {
            Response::Settles => self.settle().await?,
            Response::OnlySees => self.world.refresh_host().await,
            Response::LooksUnaware => self.look_at_all().await?,
            Response::Fails(fault) => {
                self.world.refresh_host().await;
                self.world.steps.fail_later(fault);
                self.look_at_all().await?;
                self.world.steps.heal();
                if fault.is_fatal {
                    self.world.stop_host();
                }
            }
            Response::IsDown => self.world.stop_host(),
        }
        Ok(())
    }
}

async fn live(marks: MarkHome, events: Vec<(Deed, Response)>) -> Verdict {
    let world = World::empty(Setup { marks, ..USUAL }, Steps::default());
    let mut history =
        History { world, oracle: Oracle::default(), volumes: Vec::new(), cluster_backup: None, store_backup: None };
    for (deed, response) in events.into_iter().chain([(Deed::RemoveTwins, Response::Settles)]) {
        history.carry_out(deed).await;
        history.run_cluster();
        history.respond(response).await?;
    }
    history.oracle.judge_end(&history.cluster(), &history.store(), &history.world.api.warnings())
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

fn check_histories(with_restores: bool) {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let marks = prop::sample::select(&[MarkHome::BesideStorage, MarkHome::OnStorage][..]);
    let histories = (marks, prop::collection::vec((deeds(with_restores), responses()), 1..60));
    let runtime = runtime();
    let check = |(marks, events)| runtime.block_on(live(marks, events)).map_err(TestCaseError::fail);
    if let Err(failure) = TestRunner::new(config).run(&histories, check) {
        panic!("{}", format!("{failure:?}").replace("), (", "),\n("));
    }
}

#[test]
fn nothing_is_lost_or_leaked_among_twins_rebindings_and_kills() {
    check_histories(false);
}

#[test]
fn nothing_is_lost_or_leaked_when_the_cluster_or_the_store_goes_back() {
    check_histories(true);
}

#[test]
fn a_pv_that_goes_under_retain_in_spite_of_a_fault_holds_no_claim_back() {
    let fails = |is_fatal| Response::Fails(Fault { step: 0, takes_effect: false, is_fatal });
    let events = vec![
        (Deed::Create("b"), Response::Settles),
        (Deed::DeletePv(0), Response::Settles),
        (Deed::DeleteClaim("b"), Response::OnlySees),
        (Deed::SetPolicy(0, "Retain"), fails(false)),
        (Deed::Create("b"), fails(true)),
    ];
    assert_eq!(runtime().block_on(live(MarkHome::BesideStorage, events)), Ok(()));
}
