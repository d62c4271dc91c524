//! The crash sweep, on the test server for TrueNAS.

use std::collections::BTreeMap;

use serde_json::json;
use wharfinger_tests::Host;
use wharfinger_tests::truenas::TrueNas;

use super::rig::*;
use crate::sweep::{Stage, Strike, effects, sweep};
use crate::world::*;

struct OnTrueNas {
    world: World,
    nas: TrueNas,
    host: Option<Host>,
}

impl Stage for OnTrueNas {
    fn world(&self) -> &World {
        &self.world
    }

    fn start(&mut self, faults: &str) {
        let (config, flags) = (self.world.config_file(), ["--log-level=debug"]);
        let host = Host::start_with_faults(&PLANE.host_kubeconfig(), &config, &self.world.name, &flags, Some(faults));
        self.host.insert(host.unwrap()).wait_until_it_reports("serving").unwrap();
    }

    fn kill(&mut self) {
        self.host = None;
        self.world.free_lease();
    }

    fn log(&self) -> String {
        self.host.as_ref().unwrap().daemon.log()
    }

    fn stored(&self) -> BTreeMap<String, bool> {
        let (marks, state) = (marks(&self.world), self.nas.state());
        let datasets: Vec<&str> = state.datasets.keys().filter_map(|name| name.strip_prefix("tank/k8s/")).collect();
        let shares: Vec<String> = state.shares.values().map(|share| text(&share["comment"])).collect();
        let is_whole = |name: &str| {
            let is_published = marks.iter().any(|mark| mark["volume"] == name && mark["state"] == "published");
            is_published && datasets.contains(&name) && shares.iter().filter(|share| *share == name).count() == 1
        };
        let names = marks.iter().map(|mark| text(&mark["volume"])).chain(shares.clone());
        names.chain(datasets.iter().map(|name| name.to_string())).map(|name| (name.clone(), is_whole(&name))).collect()
    }

    fn put_markers(&self, claims: &[&Claim]) {
        for claim in claims {
            self.nas.state().datasets.get_mut(&dataset(claim)).unwrap().data.clone_from(&claim.volume);
        }
    }

    fn markers(&self, claims: &[&Claim]) -> Vec<String> {
        claims.iter().map(|claim| self.nas.state().datasets[&dataset(claim)].data.clone()).collect()
    }

    /// A quota is whole GiB, so the mark tells.
    fn sizes(&self, claims: &[&Claim]) -> Vec<u64> {
        let marks = marks(&self.world);
        let size =
            |claim: &&Claim| marks.iter().find(|mark| mark["volume"] == claim.volume)?["offer"]["bytes"].as_u64();
        claims.iter().map(|claim| size(claim).unwrap()).collect()
    }

    fn strikes(&self) -> Vec<Strike> {
        let is_full = std::env::var_os("WHARFINGER_TEST_EVERY_POINT").is_some();
        Strike::ALL.into_iter().filter(|strike| is_full || strike.how == "after").collect()
    }
}

#[test]
fn truenas_loses_and_leaks_nothing_at_any_point() {
    let (mut world, nas) = on_truenas(json!({}));
    world.config["resync"] = json!("1s");
    world.configure(json!({ "limits": { "concurrency": 256, "timeout": "20s" } }));
    sweep(&mut OnTrueNas { world, nas, host: None }, &effects::TRUENAS);
}
