//! A host on this machine, with a root or a driver.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use wharfinger_csi::Volume;
use wharfinger_tests::Host;
use wharfinger_tests::driver::Driver;

use super::stage::Stage;
use crate::csi::rig;
use crate::world::*;

const MARKER: &str = "marker";

pub struct Local {
    world: World,
    driver: Option<Driver>,
    /// Where the volumes lie. It is the root, unless commands make them.
    pool: PathBuf,
    host: Option<Host>,
}

impl Local {
    pub fn new(mut world: World, driver: Option<Driver>) -> Self {
        world.config["resync"] = json!("500ms");
        world.configure(
            json!({ "limits": { "concurrency": 256, "timeout": if driver.is_some() { "5s" } else { "60s" } } }),
        );
        Self { pool: world.root.clone(), world, driver, host: None }
    }

    pub fn with_pool(self, pool: PathBuf) -> Self {
        Self { pool, ..self }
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
        let mut stored = stored_in(&self.world.root);
        for name in names(&self.pool).into_iter().filter(|name| name != "id") {
            stored.entry(name).or_insert(false);
        }
        stored
    }

    fn put_markers(&self, claims: &[&Claim]) {
        for claim in claims {
            match &self.driver {
                // The driver keeps no data, but a volume that is made again starts with a new context.
                Some(driver) => {
                    let mut state = driver.state();
                    let (_, volume) = state.volumes.get_mut(&claim.volume).unwrap();
                    volume.volume_context.insert(MARKER.into(), claim.volume.clone());
                }
                None => fs::write(self.pool.join(&claim.volume).join(MARKER), &claim.volume).unwrap(),
            }
        }
    }

    fn markers(&self, claims: &[&Claim]) -> Vec<String> {
        let read = |claim: &&Claim| match &self.driver {
            Some(driver) => volume_behind_pv(driver, claim).volume_context.remove(MARKER),
            None => fs::read_to_string(self.pool.join(&claim.volume).join(MARKER)).ok(),
        };
        claims.iter().map(read).map(Option::unwrap_or_default).collect()
    }

    fn sizes(&self, claims: &[&Claim]) -> Vec<u64> {
        let read = |claim: &&Claim| match &self.driver {
            Some(driver) => volume_behind_pv(driver, claim).capacity_bytes.cast_unsigned(),
            None => self.world.mark(claim)["offer"]["bytes"].as_u64().unwrap(),
        };
        claims.iter().map(read).collect()
    }
}

fn volume_behind_pv(driver: &Driver, claim: &Claim) -> Volume {
    let volume = driver.state().volumes[&claim.volume].1.clone();
    assert_eq!(volume.volume_id, rig::handle(claim), "the PV {} names another volume", claim.volume);
    volume
}

pub fn stored_in(root: &Path) -> BTreeMap<String, bool> {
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
