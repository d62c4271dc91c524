//! Hosts of release 0.1.0, built from its commit, beside today's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use wharfinger_tests::{Host, built, eventually, repository, run};

use crate::world::*;

const COMMIT: &str = "20c2e70";
const NODES: [char; 3] = ['a', 'b', 'c'];

struct Rollout {
    world: World,
    claims: Vec<Claim>,
}

impl Rollout {
    fn node(&self, letter: char) -> String {
        format!("{}-{letter}", self.world.name)
    }

    fn root(&self, letter: char) -> PathBuf {
        self.world.folder.join(self.node(letter))
    }

    fn start(&self, program: &Path, letter: char) -> Host {
        let (world, root) = (&self.world, self.root(letter));
        fs::create_dir_all(&root).unwrap();
        let entry = json!({ "backends": { &world.name: { "grants": { "dirs": { "root": root } } } } });
        let file = root.with_extension("yaml");
        fs::write(&file, merged(world.config.clone(), entry).to_string()).unwrap();
        Host::start_program(program, &PLANE.host_kubeconfig(), &file, &self.node(letter), &[], None).unwrap()
    }

    fn add_claims(&mut self) {
        for _ in 0..8 {
            self.claims.push(self.world.claim(&format!("c{}", self.claims.len())));
        }
    }

    fn wait_until_bound(&self) {
        self.claims.iter().for_each(|claim| drop(claim.bound()));
    }

    /// Claims come before, while and after the node has no host.
    fn replace(&mut self, mut host: Host, letter: char, program: &Path) -> Host {
        self.add_claims();
        host.daemon.signal(Signal::TERM).unwrap();
        self.add_claims();
        host.daemon.exit_status().unwrap();
        let host = self.start(program, letter);
        host.wait_until_it_reports("serving").unwrap();
        self.add_claims();
        self.wait_until_bound();
        host
    }
}

#[test]
#[ignore = "builds the released host, so it is left to `make test-all`"]
fn a_rolling_upgrade_with_a_death_and_a_rollback_leaves_no_claim_waiting_and_leaks_nothing() {
    let released = run(Command::new(repository().join("tests/build-commit")).arg(COMMIT)).unwrap();
    let (released, today) = (PathBuf::from(released.trim()), built("wharfinger"));
    let world = World::new("local");
    fs::copy(repository().join("tests/fixtures/release-0.1.0/plugins/local.wasm"), world.plugin_file()).unwrap();
    world.class(json!({}));
    let mut rollout = Rollout { world, claims: Vec::new() };
    let [a, b, c] = NODES.map(|letter| rollout.start(&released, letter));
    rollout.world.wait_for_hosts(3);

    let a = rollout.replace(a, 'a', &today);
    let b = rollout.replace(b, 'b', &today);
    // One new host and one old must agree that it is gone.
    rollout.world.wait_until_quiet(&rollout.node('b'));
    drop(b);
    rollout.add_claims();
    rollout.add_claims();
    rollout.wait_until_bound();
    // The old release takes over a Lease that a witness has marked.
    let b = rollout.start(&released, 'b');
    b.wait_until_it_reports("serving").unwrap();
    let _b = rollout.replace(b, 'b', &today);
    let _c = rollout.replace(c, 'c', &today);
    rollout.world.wait_until_quiet(&rollout.node('a'));
    let _a = rollout.replace(a, 'a', &released);

    for letter in NODES {
        let is_here = |pv: &Value| Path::new(&text(&pv["spec"]["local"]["path"])).starts_with(rollout.root(letter));
        let here = rollout.claims.iter().filter(|claim| is_here(&claim.pv()));
        let mut volumes: Vec<String> = here.map(|claim| claim.volume.clone()).collect();
        volumes.sort();
        assert!(!volumes.is_empty());
        eventually("the root has just the volumes whose PVs lead there", || names(&rollout.root(letter)) == volumes);
    }
    rollout.claims.iter().for_each(Claim::delete);
    eventually("the roots are clean", || NODES.iter().all(|letter| is_clean(&rollout.root(*letter))));
}
