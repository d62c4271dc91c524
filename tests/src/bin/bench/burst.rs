//! Many claims at once, and one alone, for each provisioner in turn.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use wharfinger_csi::{GetPluginInfo, NodeGetInfo};
use wharfinger_tests::driver::call;
use wharfinger_tests::{run, wait_for};

use self::Contender::{CsiForward, CsiUncached, Floor, Local, Peer, PeerUnlimited};
use crate::Args;
use crate::cluster::{Cluster, LOCAL};
use crate::median::{median, spread};
use crate::process::Process;

pub const FLOOR: &str = "floor.example.com";
pub const NODE: &str = "bench";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Contender {
    Floor,
    Local,
    CsiForward,
    /// csi-forward, with an empty cache
    CsiUncached,
    /// external-provisioner
    Peer,
    /// The same with no rate limit
    PeerUnlimited,
}

pub struct Burst {
    pub per_second: f64,
    pub cpu_ms: f64,
    pub peak_mib: f64,
    /// At the end.
    pub anonymous_mib: f64,
    pub requests: f64,
}

impl fmt::Display for Burst {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { per_second, cpu_ms, peak_mib, anonymous_mib, requests } = self;
        write!(out, "{per_second:6.1} Bound/s {cpu_ms:6.2} ms CPU {peak_mib:6.1} MiB at its peak")?;
        write!(out, " {anonymous_mib:6.1} MiB anonymous {requests:5.2} requests")
    }
}

/// A provisioner that has served one claim.
pub struct Run {
    pub provisioner: Process,
    /// With its compiler.
    starting_mib: f64,
    _driver: Option<Process>,
    pub cluster: Cluster,
}

impl Run {
    pub fn start(args: &Args, contender: Contender) -> Result<Self> {
        let cluster = Cluster::start(true)?;
        let socket = args.socket.clone().unwrap_or_else(|| cluster.plane.file("csi.sock"));
        let (name, driver) = match contender {
            Floor => (FLOOR.into(), None),
            Local => (LOCAL.into(), None),
            CsiForward | CsiUncached | Peer | PeerUnlimited => start_driver(args, &cluster, &socket)?,
        };
        cluster.add_class(&name)?;
        let provisioner = start_provisioner(args, &cluster, contender, &name, &socket)?;
        let is_host = [Local, CsiForward, CsiUncached].contains(&contender);
        let starting_mib = provisioner.wait_for_backends(is_host.into())?;
        cluster.bind("warm", 1)?;
        std::thread::sleep(Duration::from_secs(2));
        Ok(Self { provisioner, starting_mib, _driver: driver, cluster })
    }

    /// CPU and requests are counted until the provisioner has gone quiet, so that late events count too.
    /// A rate limit can hold those back for minutes, so the wait has an end.
    pub fn burst(&self, count: usize) -> Result<Burst> {
        let Self { provisioner, cluster, .. } = self;
        let (cpu, requests) = (provisioner.cpu_ms()?, cluster.requests()?);
        let took = cluster.bind("burst", count)?;
        let (mut last, bound) = (0, Instant::now());
        while let now = cluster.requests()?
            && now > last + 2
            && bound.elapsed() < Duration::from_millis(10 * count as u64 + 15_000)
        {
            last = now;
            std::thread::sleep(Duration::from_secs(2));
        }
        let count = count as f64;
        Ok(Burst {
            per_second: count / took.as_secs_f64(),
            cpu_ms: (provisioner.cpu_ms()? - cpu) / count,
            peak_mib: provisioner.peak_mib()?.max(self.starting_mib),
            anonymous_mib: provisioner.anonymous_mib()?,
            requests: (cluster.requests()? - requests) as f64 / count,
        })
    }
}

/// Returns its name too.
fn start_driver(args: &Args, cluster: &Cluster, socket: &Path) -> Result<(String, Option<Process>)> {
    let start = |line: &String| {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("exec {line}")]).current_dir(cluster.plane.file("")).env("SOCKET", socket);
        cluster.spawn("driver", command)
    };
    let driver = args.driver.as_ref().map(start).transpose()?;
    let name = wait_for("the driver answers", || call(socket, GetPluginInfo {}).ok())?.name;
    let segments = call(socket, NodeGetInfo {})?.accessible_topology.unwrap_or_default().segments;
    cluster.api.create("/api/v1/nodes", &json!({ "metadata": { "name": NODE, "labels": segments } }))?;
    let drivers = json!([{ "name": name, "nodeID": NODE, "topologyKeys": segments.keys().collect::<Vec<_>>() }]);
    let csi_node = json!({ "metadata": { "name": NODE }, "spec": { "drivers": drivers } });
    cluster.api.create("/apis/storage.k8s.io/v1/csinodes", &csi_node)?;
    Ok((name, driver))
}

fn start_provisioner(
    args: &Args,
    cluster: &Cluster,
    contender: Contender,
    name: &str,
    socket: &Path,
) -> Result<Process> {
    let plane = &cluster.plane;
    match contender {
        Floor => {
            let mut command = Command::new(std::env::current_exe()?);
            command.arg("--be-floor").env("KUBECONFIG", plane.host_kubeconfig());
            cluster.spawn("floor", command)
        }
        Local => cluster.local_host(NODE),
        CsiForward | CsiUncached => {
            let backend = json!({ "provisioner": name, "grants": { "csi": { "socket": socket } } });
            let mut config = json!({ "backends": { "csi-forward": backend } });
            if contender == CsiUncached {
                fs::create_dir(plane.file("plugin-cache"))?;
                config["runtime"] = json!({ "cache": plane.file("plugin-cache") });
            }
            cluster.host(NODE, config)
        }
        Peer | PeerUnlimited => {
            let grant =
                "create clusterrolebinding peer --clusterrole=cluster-admin --serviceaccount=wharfinger:wharfinger";
            run(&mut plane.kubectl(&Vec::from_iter(grant.split(' '))))?;
            let mut command = Command::new(args.peer.as_ref().context("no peer is given")?);
            command.arg("--csi-address").arg(socket).arg("--kubeconfig").arg(plane.host_kubeconfig());
            if contender == PeerUnlimited {
                command.args(["--kube-api-qps=100000", "--kube-api-burst=100000"]);
            }
            cluster.spawn("peer", command)
        }
    }
}

/// The peer's rate limit makes it slow, and the same each time, so it gets one round.
fn lineup(args: &Args, round: u8) -> impl Iterator<Item = Contender> {
    let has_driver = args.socket.is_some() || args.driver.is_some();
    let has_peer = has_driver && args.peer.is_some();
    args.contenders.iter().copied().filter(move |contender| match contender {
        Floor | Local => true,
        CsiForward | CsiUncached => has_driver,
        PeerUnlimited => has_peer,
        Peer => has_peer && round == 0,
    })
}

pub fn one_claim(args: &Args) -> Result<()> {
    let mut results: BTreeMap<Contender, Vec<f64>> = BTreeMap::new();
    let contenders = (0..args.rounds).flat_map(|round| lineup(args, round));
    for contender in contenders.filter(|contender| ![CsiUncached, Peer].contains(contender)) {
        let run = Run::start(args, contender)?;
        let one = |index| {
            std::thread::sleep(Duration::from_millis(200));
            anyhow::Ok(run.cluster.bind(&format!("one{index}"), 1)?.as_secs_f64() * 1000.0)
        };
        let times = (0..15).map(one).collect::<Result<Vec<_>>>()?;
        results.entry(contender).or_default().push(median(times.into_iter()));
    }
    println!("\nOne claim on an idle cluster, in ms. Each run gives the median of 15:");
    for (contender, times) in results {
        println!("{:16} {}", format!("{contender:?}"), spread(times.into_iter()));
    }
    Ok(())
}

pub fn compare(args: &Args) -> Result<()> {
    let mut results: BTreeMap<Contender, Vec<Burst>> = BTreeMap::new();
    for contender in (0..args.rounds).flat_map(|round| lineup(args, round)) {
        let burst = Run::start(args, contender)?.burst(500)?;
        eprintln!("{:16} {burst}", format!("{contender:?}"));
        results.entry(contender).or_default().push(burst);
    }
    println!("\nMedians, for 500 claims at once:");
    let mut medians = BTreeMap::new();
    for (contender, runs) in results {
        let of = |pick: fn(&Burst) -> f64| median(runs.iter().map(pick));
        let burst = Burst {
            per_second: of(|run| run.per_second),
            cpu_ms: of(|run| run.cpu_ms),
            peak_mib: of(|run| run.peak_mib),
            anonymous_mib: of(|run| run.anonymous_mib),
            requests: of(|run| run.requests),
        };
        let speeds = spread(runs.iter().map(|run| run.per_second));
        println!("{:16} {burst}   Bound/s: {speeds}", format!("{contender:?}"));
        medians.insert(contender, burst);
    }
    let pairs = [(Local, Floor), (CsiForward, Peer), (CsiForward, PeerUnlimited), (CsiUncached, PeerUnlimited)];
    for (ours, theirs) in pairs {
        let (Some(a), Some(b)) = (medians.get(&ours), medians.get(&theirs)) else { continue };
        let (speed, cpu, memory) = (a.per_second / b.per_second, a.cpu_ms / b.cpu_ms, a.peak_mib / b.peak_mib);
        println!(
            "{ours:?} against {theirs:?}: {speed:.2} of the speed, {cpu:.2} of the CPU, {memory:.2} of the memory"
        );
    }
    Ok(())
}
