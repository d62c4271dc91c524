//! What an idle host needs for its plugins.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Signal;
use serde_json::{Map, json};
use wharfinger_tests::built;

use crate::burst::NODE;
use crate::cluster::{Cluster, LOCAL};
use crate::median::report;

const SETTLE: Duration = Duration::from_secs(2);

pub fn as_driver(rounds: u8) -> Result<()> {
    let resident = |is_driver: bool| {
        let cluster = Cluster::start(false)?;
        cluster.add_class(LOCAL)?;
        let mut backend = cluster.backend_in("root")?;
        backend["csiDriver"] = json!(is_driver);
        fs::create_dir_all(cluster.plane.file("kubelet/plugins_registry"))?;
        let config = json!({ "backends": { "local": backend }, "kubeletRoot": cluster.plane.file("kubelet") });
        let host = cluster.host(NODE, config)?;
        cluster.bind("one", 1)?;
        std::thread::sleep(SETTLE);
        host.resident_mib()
    };
    let names = ["resident MiB", "resident MiB with csiDriver"];
    report("An idle host with one volume", rounds, names, || Ok([resident(false)?, resident(true)?])).map(drop)
}

pub fn many_backends(rounds: u8) -> Result<()> {
    const BACKENDS: usize = 64;
    let measure = || {
        let (cluster, mut backends) = (Cluster::start(false)?, Map::new());
        for name in (0..BACKENDS).map(|index| format!("backend-{index}")) {
            let mut backend = cluster.backend_in(&name)?;
            backend["plugin"] = json!("local.wasm");
            backends.insert(name, backend);
        }
        cluster.add_class("backend-0.wharfinger.dev")?;
        let host = cluster.host(NODE, json!({ "backends": backends }))?;
        let starting = host.wait_for_backends(BACKENDS)?;
        cluster.bind("one", 1)?;
        std::thread::sleep(SETTLE);
        Ok([host.peak_mib()?.max(starting)])
    };
    report("64 backends of one plugin", rounds, ["peak MiB"], measure).map(drop)
}

pub fn python(rounds: u8) -> Result<()> {
    let cluster = Cluster::start(false)?;
    cluster.add_class("python.wharfinger.dev")?;
    let config = json!({ "plugins": built("debug/plugins"), "backends": { "python": cluster.backend_in("root")? } });
    let mut starts = 0;
    let mut restart = || {
        let started = Instant::now();
        let mut host = cluster.host(NODE, config.clone())?;
        host.wait_for_backends(1)?;
        let took = started.elapsed().as_secs_f64();
        starts += 1;
        cluster.bind(&format!("start{starts}"), 1)?;
        std::thread::sleep(SETTLE);
        let figures = [took, host.resident_mib()?, host.peak_mib()?];
        host.0.signal(Signal::TERM)?;
        host.0.exit_status().map(|_| figures)
    };
    // So that it is in the cache.
    restart()?;
    let names = ["seconds from a restart to serving", "resident MiB after one volume", "peak MiB"];
    report("The Python example", rounds, names, restart).map(drop)
}
